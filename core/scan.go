package core

import "time"

// idleness is what the last scan saw of a queue that could be auto-deleted.
type idleness struct {
	// since is zero unless the queue was idle then.
	since int64
	added int64
}

// runScans looks for expired messages, and for queues and addresses that nobody uses.
func (b *Broker) runScans() {
	expiry, unused := time.Tick(b.config.MessageExpiryScanPeriod), time.Tick(b.config.AddressQueueScanPeriod)
	for {
		select {
		case <-b.stopping:
			return
		case <-expiry:
			for _, q := range b.registry.allQueues() {
				q.startReaping()
			}
		case <-unused:
			b.registry.deleteUnusedQueues()
			b.registry.deleteUnusedAddresses()
		}
	}
}

// deleteUnusedQueues locks, a queue at a time.
func (r *registry) deleteUnusedQueues() {
	for _, q := range r.allQueues() {
		if *q.policy().AutoDeleteQueues && !q.remembersCopies() {
			r.mutex.Lock()
			r.deleteQueueIf(q, q.hasStayedIdle)
			r.mutex.Unlock()
		}
	}
}

// hasStayedIdle reports that two scans in a row, at least the delay apart, found
// the queue empty and without consumers, and that nothing passed in between.
func (q *queue) hasStayedIdle() bool {
	switch {
	case !q.AutoCreated || q.Paused || len(q.consumers) > 0 || q.total > 0 || q.schedule.count > 0 || q.schedule.promoting:
		q.idle = idleness{}
	case q.idle.since == 0 || q.idle.added != q.counters.Added:
		q.idle = idleness{since: q.now, added: q.counters.Added}
	default:
		q.successor = q.now-q.idle.since >= q.policy().AutoDeleteQueuesDelay.Milliseconds()
	}
	return q.successor
}

// deleteUnusedAddresses locks, an address at a time.
func (r *registry) deleteUnusedAddresses() {
	now := nowMilliseconds()
	for _, a := range r.allAddresses() {
		r.mutex.Lock()
		switch {
		case r.addresses[a.name] != a || len(a.queues) > 0 || a.configured || a.created || a.owner != nil || !*a.policy().AutoDeleteAddresses:
		case a.emptySince == 0:
			a.emptySince = now
		case now-a.emptySince >= a.policy().AutoDeleteAddressesDelay.Milliseconds():
			r.deleteAddress(a)
		}
		r.mutex.Unlock()
	}
}
