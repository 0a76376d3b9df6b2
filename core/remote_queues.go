package core

import (
	"context"
	"encoding/hex"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

// The cluster's own queues are on addresses of their own, each with the limits of the
// address that it ends in:
//
//	$cluster.forward.NODE.ADDRESS   what producers have sent
//	$cluster.move.NODE.ADDRESS      what comes out of a queue here
//	$cluster.groups.ADDRESS         the groups that have their home here
//
// Moved messages go apart because new ones may be waiting for them to make room.
const (
	internalPrefix = "$cluster."
	forwardPrefix  = internalPrefix + "forward."
	movePrefix     = internalPrefix + "move."
	stagingPrefix  = internalPrefix + "groups."
)

// maxForwardingNameBytes is past what people write. A longer name ends in a digest instead.
const maxForwardingNameBytes = 4096

func isInternal(name string) bool { return strings.HasPrefix(name, internalPrefix) }

func checkNotInternal(name string) error {
	if !isInternal(name) {
		return nil
	}
	return fmt.Errorf("%w: %.200q starts with %s, which is kept for the cluster's own queues", ErrForbidden, name, internalPrefix)
}

type queueRole uint8

const (
	clientQueue queueRole = iota
	forwardingQueue
	stagingQueue
)

// sharedQueue is what a queue has in a cluster.
type sharedQueue struct {
	role queueRole
	// node is where a forwarding queue leads.
	node string
	// announced says that the other nodes are told of it, and homed that its groups have homes.
	announced, homed bool
	demand           atomic.Pointer[demand]
	// leaving says that the queue only passes on what it has or still gets.
	leaving atomic.Bool
	// carriesGroups says that a hand-over has to wait for this forwarding queue.
	carriesGroups atomic.Bool
	holders       *holders
	// turn rotates over a multicast queue and its namesakes.
	turn atomic.Uint32

	// The queue's lock guards the rest.
	consumers   map[string]int
	demandSince int64
	fence       fence
	// heir is the node that a leaving queue prefers.
	heir string
	mover
	express
}

// parseInternal takes apart the name of one of the cluster's addresses.
func parseInternal(name string) (role queueRole, node, addressName string) {
	if rest, found := strings.CutPrefix(name, stagingPrefix); found {
		return stagingQueue, "", rest
	}
	for _, prefix := range [...]string{forwardPrefix, movePrefix} {
		if rest, found := strings.CutPrefix(name, prefix); found {
			node, addressName, _ = strings.Cut(rest, ".")
			return forwardingQueue, node, addressName
		}
	}
	return clientQueue, "", name
}

// internalPolicy keeps an address's limits and where its dead letters go, and nothing
// that would drop, reorder or take back a message.
func (all *policies) internalPolicy(name string) *policy {
	_, _, addressName := parseInternal(name)
	own, rules := all.of(addressName), settings.DefaultAddressSetting()
	rules.MaxSizeBytes, rules.MaxSizeMessages, rules.AddressFullPolicy = own.MaxSizeBytes, own.MaxSizeMessages, own.AddressFullPolicy
	rules.PageLimitBytes, rules.PageFullPolicy, rules.BlockTimeout = own.PageLimitBytes, own.PageFullPolicy, own.BlockTimeout
	rules.DeadLetterAddress, rules.ExpiryAddress = own.DeadLetterAddress, own.ExpiryAddress
	rules.MaxDeliveryAttempts, rules.FairDispatch, rules.DefaultGroupBuckets = new(settings.Unlimited), new(false), new(0)
	return &rules
}

// added is called, with the registry's lock, for each new queue.
func (r *Remote) added(q *queue) {
	state := &sharedQueue{demandSince: nowMilliseconds()}
	state.role, state.node, _ = parseInternal(q.Address)
	state.demand.Store(noDemand)
	state.active = true
	q.remote = state
	if state.role == clientQueue {
		state.announced = r.announces(q.Address)
		state.homed = state.announced && r.homesGroups(q.Address, q.traits.shared)
		r.announce(q, false)
		return
	}
	if state.role == stagingQueue {
		state.holders = newHolders(q)
	}
	r.internal[q] = struct{}{}
	if r.started.Load() {
		r.announceInternal(q, true)
	}
}

// deleted is called, with the registry's lock and the queue's, for each queue that ends.
func (r *Remote) deleted(q *queue) {
	q.setShedding(false)
	r.announce(q, false)
	if q.remote.leaving.Load() {
		r.Write(leavingPrefix+q.Name, nil)
	}
	if len(q.remote.fence) > 0 {
		r.Write(fencePrefix+q.Name, nil)
	}
	if q.remote.role != clientQueue {
		delete(r.internal, q)
		r.announceInternal(q, false)
	}
}

func (r *Remote) announceInternal(q *queue, exists bool) {
	if q.remote.role == forwardingQueue && r.transport != nil {
		// What is routed to a node that has just been given up goes elsewhere.
		q.remote.leaving.Store(!r.transport.IsMember(q.remote.node))
		r.transport.Forward(q.remote.node, q.Name, exists)
	}
}

func forwardingName(moved bool, node, addressName string) string {
	prefix := forwardPrefix
	if moved {
		prefix = movePrefix
	}
	name := prefix + node + "." + addressName
	if parsed, _, err := parseName(name); err != nil || parsed != name || len(name) > maxForwardingNameBytes {
		short := digestOf(addressName)
		return prefix + node + "." + hex.EncodeToString(short[:])
	}
	return name
}

// provideInternal is called with the registry's lock.
func (r *Remote) provideInternal(defined definition) *queue {
	q := r.broker.registry.queues[defined.Name]
	if q == nil {
		defined.Durable = true
		// Only a filter can fail.
		q, _ = r.broker.registry.addQueue(defined, settings.Queue{})
	}
	return q
}

// findInternal locks, and makes the queue if need be.
func (r *Remote) findInternal(defined definition) *queue {
	all := &r.broker.registry
	all.mutex.RLock()
	q := all.queues[defined.Name]
	all.mutex.RUnlock()
	if q != nil {
		return q
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	return r.provideInternal(defined)
}

// internalQueues locks.
func (r *Remote) internalQueues(wanted func(*queue) bool) []*queue {
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(r.internal)), func(q *queue) bool { return !wanted(q) })
}

// flush waits until the messages that some of the cluster's queues have now are gone from them.
func (r *Remote) flush(ctx context.Context, wanted func(*queue) bool) error {
	queues := r.internalQueues(wanted)
	marks := make([][store.Priorities]uint64, len(queues))
	for index, q := range queues {
		q.mark(&marks[index])
	}
	for index, q := range queues {
		if err := poll(ctx, func() bool { return q.hasPassed(&marks[index]) }); err != nil {
			return fmt.Errorf("queue %.200q still has messages: %w", q.Name, err)
		}
	}
	return nil
}

func (q *queue) mark(marks *[store.Priorities]uint64) {
	q.lock()
	defer q.unlock()
	for current := range q.lanesByUrgency() {
		marks[current.priority] = current.next
	}
}

func (q *queue) hasPassed(marks *[store.Priorities]uint64) bool {
	q.lock()
	defer q.unlock()
	for current := range q.lanesByUrgency() {
		for _, one := range current.nodes {
			first := one.first
			if one.slots != nil {
				first += uint64(bits.TrailingZeros64(one.ready | one.paged | one.pending | one.busy))
			}
			if first < min(marks[current.priority], one.end) {
				return false
			}
			if first < one.end {
				break
			}
		}
	}
	return true
}

// runUpkeep deletes the cluster's queues that two scans in a row found unused.
func (r *Remote) runUpkeep() {
	scans := time.Tick(r.broker.config.AddressQueueScanPeriod)
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.broker.stopping:
			return
		case now := <-scans:
			r.forgetLost(now)
			for _, q := range r.internalQueues(func(*queue) bool { return true }) {
				r.deleteIfUnused(q)
			}
		}
	}
}

func (r *Remote) deleteIfUnused(q *queue) {
	held := q.remote.holders
	if held != nil {
		if !held.mutex.TryLock() {
			return
		}
		defer held.mutex.Unlock()
	}
	all := &r.broker.registry
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if held != nil && !r.mayForget(held) {
		return
	}
	deleted := all.deleteQueueIf(q, func() bool {
		before := q.idle
		q.idle = idleness{since: q.now, added: q.counters.Added}
		q.successor = q.total+q.schedule.count == 0 && !q.schedule.promoting && before.since != 0 && before.added == q.counters.Added
		if q.successor {
			// Before the forwarder loses its consumer, which it would take for a fault.
			r.announceInternal(q, false)
		}
		return q.successor
	})
	if deleted && held != nil {
		r.write(held.release(func(int, holding) bool { return true })...)
	}
}

// Backlog describes what waits here for another node.
type Backlog struct {
	Messages int64
	// Oldest is when the first of them arrived, if that one is in memory.
	Oldest time.Time
	// Queues are the forwarding queues that have messages, and Addresses what those stand for.
	Queues, Addresses []string
}

// Backlogs are by the node that is waited for.
func (r *Remote) Backlogs() map[string]Backlog {
	all := map[string]Backlog{}
	for _, q := range r.internalQueues(func(q *queue) bool { return q.remote.role == forwardingQueue }) {
		one := all[q.remote.node]
		q.lock()
		count := q.total
		for current := range q.lanesByUrgency() {
			if len(current.nodes) == 0 || current.nodes[0].filled == 0 {
				continue
			}
			first := current.nodes[0]
			arrived := time.UnixMilli(first.slots[bits.TrailingZeros64(first.ready|first.pending|first.busy)].envelope.ArrivedAt)
			if one.Oldest.IsZero() || arrived.Before(one.Oldest) {
				one.Oldest = arrived
			}
		}
		q.unlock()
		if count > 0 {
			_, _, addressName := parseInternal(q.Address)
			one.Messages, one.Queues, one.Addresses = one.Messages+count, append(one.Queues, q.Name), append(one.Addresses, addressName)
			all[q.remote.node] = one
		}
	}
	return all
}
