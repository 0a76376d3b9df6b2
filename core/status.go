package core

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

// MemoryBytes is what counts toward global-max-size now.
func (b *Broker) MemoryBytes() int64 {
	return b.flow.memoryBytes.Load()
}

// Queues describes every queue, in the order of their names. It does not wait for
// the disk, and so leaves out the ages.
func (b *Broker) Queues() []report.Queue {
	var all []report.Queue
	for _, q := range sortedByName(b.registry.allQueues()) {
		q.lock()
		all = append(all, q.counts())
		q.unlock()
	}
	return all
}

func sortedByName(queues []*queue) []*queue {
	slices.SortFunc(queues, func(a, b *queue) int { return cmp.Compare(a.Name, b.Name) })
	return queues
}

func routingType(multicast bool) string {
	if multicast {
		return string(settings.Multicast)
	}
	return string(settings.Anycast)
}

func seconds(milliseconds int64) float64 {
	return float64(max(milliseconds, 0)) / 1000
}

func (q *queue) counts() report.Queue {
	status := report.Queue{
		Name: q.Name, Address: q.Address, RoutingType: routingType(q.Multicast), Filter: q.Filter,
		Durable: q.Durable, Temporary: q.address.owner != nil || q.Subscription && q.Lifetime == Volatile, Paused: q.Paused,
		Messages: q.total + q.schedule.count, Ready: q.waiting, Scheduled: q.schedule.count, Paged: q.pagedMessages(),
		Bytes:     max(q.waitingBytes, 0) + q.largeBytes + q.schedule.bytes,
		Consumers: len(q.consumers), Groups: len(q.groups.byKey), Counters: q.counters,
	}
	for _, consumer := range q.consumers {
		status.Unacked += int64(consumer.unacked)
		status.Bytes += consumer.unackedBytes
	}
	return status
}

// status locks, and may wait for the disk.
func (q *queue) status() report.Queue {
	q.lock()
	defer q.unlock()
	status := q.counts()
	for _, held := range q.longestHeld() {
		status.OldestUnackedSeconds = max(status.OldestUnackedSeconds, seconds(held))
	}
	for current := range q.lanesByUrgency() {
		if since := q.readySince(current); since != 0 {
			status.OldestReadySeconds = max(status.OldestReadySeconds, seconds(q.now-since))
		}
		if q.deleted {
			break
		}
	}
	return status
}

// longestHeld says for how many milliseconds each consumer has had its oldest delivery.
func (q *queue) longestHeld() map[*Consumer]int64 {
	if !slices.ContainsFunc(q.consumers, func(consumer *Consumer) bool { return consumer.unacked > 0 }) {
		return nil
	}
	longest := map[*Consumer]int64{}
	for current := range q.lanesByUrgency() {
		for _, chunk := range current.nodes {
			for rest := chunk.busy; rest != 0; rest &= rest - 1 {
				if content := &chunk.slots[bits.TrailingZeros64(rest)]; content.holder != nil {
					longest[content.holder] = max(longest[content.holder], content.heldMilliseconds(q.now))
				}
			}
		}
	}
	return longest
}

// readySince returns when the first waiting message of a lane became ready, or zero.
// It gives up the lock if it has to read that message.
func (q *queue) readySince(current *lane) int64 {
	readyAt := func(sent *envelope.Envelope) int64 { return max(sent.ArrivedAt, sent.DeliverAt) }
	at, found := current.seek(0, current.next)
	switch {
	case !found:
		return 0
	case !at.isPaged():
		return readyAt(at.slot().envelope)
	case current.oldest.readyAt == 0 || current.oldest.sequence != at.sequence:
		end, spilled := newTicket(current.priority, current.next), q.hasSpilled
		q.unlock()
		first := q.peek(at.ticket().key(), end.key(), spilled)
		q.lock()
		if len(first) == 0 {
			return 0
		}
		current.oldest.sequence, current.oldest.readyAt = at.sequence, readyAt(first[0].content.envelope)
	}
	return current.oldest.readyAt
}

// peek reads the first entry of a range, and gives up on a database that is away.
func (q *queue) peek(from, to store.Key, spilled bool) []entry {
	b, read := q.broker, make(chan []entry, 1)
	started := !b.store.Away() && b.spawn(func() {
		first, _, _ := q.scan(from, to, store.Limit{Count: 1, Bytes: 1}, spilled)
		read <- first
	})
	for started && !b.store.Away() {
		select {
		case first := <-read:
			return first
		case <-time.After(sweepRetry):
		}
	}
	return nil
}

func addCounters(sum *report.Counters, more report.Counters) {
	sum.Added += more.Added
	sum.Acked += more.Acked
	sum.Expired += more.Expired
	sum.DeadLettered += more.DeadLettered
	sum.Dropped += more.Dropped
	sum.Redelivered += more.Redelivered
}

// Overview describes the broker as a whole.
func (o Operator) Overview() (report.Overview, error) {
	if err := o.Permit(access.View, access.ManagementAddress); err != nil {
		return report.Overview{}, err
	}
	b := o.broker
	overview := report.Overview{
		Name: b.Name(), NodeID: b.nodeID, Version: b.version, StartedAt: b.startedAt.UTC().Truncate(time.Millisecond),
		MemoryBytes: b.MemoryBytes(), MaxMemoryBytes: b.maxMemoryBytes, DiskFull: b.DiskFull() && !b.store.Away(),
		Connections: map[string]int{}, Drops: b.Drops(),
	}
	r := &b.registry
	r.mutex.RLock()
	overview.Addresses, overview.Queues, overview.Counters = len(r.addresses), len(r.queues), b.retired
	queues := slices.Collect(maps.Values(r.queues))
	r.mutex.RUnlock()
	for _, q := range queues {
		q.lock()
		overview.Messages += q.total + q.schedule.count
		addCounters(&overview.Counters, q.counters)
		q.unlock()
	}
	for _, c := range b.roster.all() {
		overview.Connections[c.options.Protocol]++
	}
	for _, blocked := range b.flow.blockages() {
		overview.BlockedProducers += len(blocked.clients)
	}
	return overview, nil
}

// Addresses describes those that the operator may view, in the order of their names.
func (o Operator) Addresses() []report.Address {
	r, blockages, all := &o.broker.registry, o.broker.flow.blockages(), []report.Address{}
	for _, a := range r.allAddresses() {
		if !o.broker.allows(o.who, access.View, a.name, "") {
			continue
		}
		status := report.Address{
			Name: a.name, Temporary: a.owner != nil, BlockedProducers: len(blockages[a].clients),
			MemoryBytes: a.memoryBytes.Load(), PagedBytes: a.pagedBytes.Load() + a.largeBytes.Load(),
		}
		_, status.FullBecause = a.pressure()
		r.mutex.RLock()
		status.Queues = len(a.queues)
		for _, multicast := range []bool{false, true} {
			if a.has(multicast) {
				status.RoutingTypes = append(status.RoutingTypes, routingType(multicast))
			}
		}
		r.mutex.RUnlock()
		all = append(all, status)
	}
	slices.SortFunc(all, func(a, b report.Address) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Queues describes those that the operator may view, in the order of their names.
func (o Operator) Queues() []report.Queue {
	all := []report.Queue{}
	for _, q := range sortedByName(o.broker.registry.allQueues()) {
		if o.broker.allows(o.who, access.View, q.Address, q.Name) {
			all = append(all, q.status())
		}
	}
	return all
}

// Queue describes one queue.
func (o Operator) Queue(name string) (report.Queue, error) {
	q, err := o.queue(name, access.View)
	if err != nil {
		return report.Queue{}, err
	}
	return q.status(), nil
}

// Consumers describes the consumers of a queue, the oldest first.
func (o Operator) Consumers(name string) ([]report.Consumer, error) {
	q, err := o.queue(name, access.View)
	if err != nil {
		return nil, err
	}
	q.lock()
	defer q.unlock()
	all, held := []report.Consumer{}, q.longestHeld()
	for _, consumer := range q.consumers {
		status := report.Consumer{
			Connection: consumer.client.describe(), Queue: q.Name, Selector: consumer.selectorText, Browsing: consumer.browsing,
			Unacked: consumer.unacked, OldestUnackedSeconds: seconds(held[consumer]),
		}
		if consumer.manualCredit {
			status.Credit = new(consumer.credit)
		}
		all = append(all, status)
	}
	return all, nil
}

// Groups describes the groups of a queue that have an owner, in the order of their names.
func (o Operator) Groups(name string) ([]report.Group, error) {
	q, err := o.queue(name, access.View)
	if err != nil {
		return nil, err
	}
	all := []report.Group{}
	q.lock()
	for key, g := range q.groups.byKey {
		if owner := g.owner(); owner != nil {
			all = append(all, report.Group{Name: key, Owner: owner.client.describe(), Unacked: int(g.unsettled)})
		}
	}
	q.unlock()
	slices.SortFunc(all, func(a, b report.Group) int { return cmp.Compare(a.Name, b.Name) })
	return all, nil
}

// Connections describes the clients that have logged in, the oldest first.
func (o Operator) Connections() ([]report.Connection, error) {
	if err := o.Permit(access.View, access.ManagementAddress); err != nil {
		return nil, err
	}
	return describeAll(o.broker.roster.all()), nil
}

func describeAll(clients []*Client) []report.Connection {
	all := make([]report.Connection, len(clients))
	for index, c := range clients {
		all[index] = c.describe()
	}
	slices.SortFunc(all, func(a, b report.Connection) int { return cmp.Compare(a.ID, b.ID) })
	return slices.Compact(all)
}

// Links describes the bridges, the mirrors and the ways to other nodes.
func (o Operator) Links() ([]report.Link, error) {
	if err := o.Permit(access.View, access.ManagementAddress); err != nil {
		return nil, err
	}
	return o.broker.links(), nil
}
