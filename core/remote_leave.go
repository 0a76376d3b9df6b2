package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	adoptSubject = "queues.adopt"
	flushSubject = "queues.flush"

	// departureTimeout bounds one attempt to see a leaving subscription off, and departureRetry follows it.
	departureTimeout, departureRetry = 10 * time.Second, 2 * time.Second
)

func (r *Remote) serveMoves() {
	Serve(r.transport, adoptSubject, r.adopt)
	Serve(r.transport, flushSubject, func(ctx context.Context, from string, _ none) (none, error) {
		if err := r.outwaitRouting(ctx); err != nil {
			return none{}, err
		}
		return none{}, r.flush(ctx, func(q *queue) bool { return q.remote.node == from })
	})
}

// departure is stored under leavingPrefix and the queue's name.
type departure struct {
	Queue store.QueueID `json:"queue"`
	Heir  string        `json:"heir,omitempty"`
}

func (r *Remote) recoverLeaving(name string, decode func(any) error) error {
	var stored departure
	err := decode(&stored)
	if q := r.broker.registry.queues[name]; err == nil && q != nil && q.ID == stored.Queue {
		q.remote.leaving.Store(true)
		q.remote.heir = stored.Heir
	} else if err == nil {
		r.Write(leavingPrefix+name, nil)
	}
	return err
}

// setLeaving has a queue pass on all its messages, or stop that. To the other nodes a leaving
// queue is gone, but it stays for what they have sent already. The caller has the registry's lock.
func (r *Remote) setLeaving(q *queue, leaving bool, heir string) {
	q.lock()
	defer q.unlock()
	if q.deleted || q.remote.leaving.Load() == leaving && q.remote.heir == heir {
		return
	}
	q.remote.leaving.Store(leaving)
	if q.remote.heir = heir; leaving {
		r.Write(leavingPrefix+q.Name, departure{q.ID, heir})
		signal(r.departures)
	} else {
		r.Write(leavingPrefix+q.Name, nil)
	}
	r.broker.registry.generation.Add(1)
	r.announce(q, false)
	q.restartMover()
	q.dispatch()
}

// outlives is asked, with the registry's lock, before a subscription ends. One that is shared
// with other nodes leaves instead, once it has no consumer, so that they get its messages.
func (r *Remote) outlives(q *queue) bool {
	if r == nil || q.remote.leaving.Load() {
		return r != nil
	}
	// A subscription of MQTT has members that are not connected, and of those only their nodes know.
	inUse := func(far *remoteQueue) bool { return q.BoundedWhenIdle || far.demand.any() }
	if !q.Shared || !slices.ContainsFunc(r.copiesOf(q.clusterName()), inUse) {
		return false
	}
	q.lock()
	unused := q.hasNoConsumers()
	q.unlock()
	if unused {
		r.setLeaving(q, true, "")
	}
	return true
}

// unsubscribed has the other nodes end their copies of a durable subscription.
func (r *Remote) unsubscribed(q *queue) {
	if r != nil && q.Subscription && !q.BoundedWhenIdle {
		r.announce(q, true)
	}
}

func (changes *revision) unsubscribe(name string) {
	all := &changes.broker.registry
	if q := all.queues[name]; q != nil && q.isDurableSubscription() {
		all.deleteQueueIf(q, q.hasNoConsumers)
	}
}

func (q *queue) isDurableSubscription() bool {
	return q.Subscription && q.Lifetime != Volatile && !q.BoundedWhenIdle
}

// supersede ends a durable subscription that its owner now reads on another node with another topic or selector.
func (changes *revision) supersede(far *remoteQueue) {
	all := &changes.broker.registry
	q := all.queues[far.Name]
	if q == nil || !q.isDurableSubscription() || !far.Subscription || !far.demand.any() || far.Owner != q.Owner {
		return
	}
	if (far.Address != q.Address || far.Filter != q.Filter) && all.deleteQueueIf(q, q.hasNoConsumers) {
		changes.log.Info("A subscription was made anew on another node, without its messages, as its topic or selector changed", "queue", q.Name)
	}
}

// mayShare refuses a subscription that another user has on another node. The caller has the registry's lock.
func (r *Remote) mayShare(c *Client, name string) (err error) {
	if r != nil {
		r.each(r.byName[name], func(far *remoteQueue) {
			if !far.Shared {
				err = cmp.Or(err, c.MayTakeOver(far.Owner))
			}
		})
	}
	return err
}

// runDepartures deletes the leaving subscriptions for which nothing is on its way any more.
func (r *Remote) runDepartures() {
	var retry <-chan time.Time
	for {
		select {
		case <-r.ctx.Done():
			return
		case <-r.broker.stopping:
			return
		case <-r.departures:
		case <-retry:
		}
		retry = nil
		if !r.seeOff() {
			retry = time.After(departureRetry)
		}
	}
}

func (r *Remote) seeOff() (finished bool) {
	all := &r.broker.registry
	leaving := slices.DeleteFunc(all.allQueues(), func(q *queue) bool { return !q.Subscription || !q.remote.leaving.Load() })
	if len(leaving) == 0 {
		return true
	}
	ctx, cancel := context.WithTimeout(r.ctx, departureTimeout)
	defer cancel()
	if r.awaitStragglers(ctx) != nil {
		return false
	}
	finished = true
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for _, q := range leaving {
		// Without a namesake, the subscription has ended everywhere.
		ended := q.remote.announced && r.byName[q.Name] == nil && !r.draining.Load()
		deleted := all.deleteQueueIf(q, func() bool {
			return q.remote.leaving.Load() && q.hasNoConsumers() && (ended || q.total+q.schedule.count == 0)
		})
		finished = finished && (deleted || !q.remote.leaving.Load())
	}
	return finished
}

// awaitStragglers returns once the other nodes know which queues are leaving, and have
// delivered what they sent before that.
func (r *Remote) awaitStragglers(ctx context.Context) error {
	peers := r.transport.Peers()
	for _, node := range peers {
		if !r.transport.Reachable(node) {
			return fmt.Errorf("%w: %s", ErrUnreachable, node)
		}
	}
	err := cmp.Or(r.awaitKnown(ctx, peers), r.outwaitRouting(ctx))
	for _, node := range peers {
		if err == nil {
			err = r.tell(ctx, node, flushSubject, none{})
		}
	}
	return err
}

type adoption struct {
	Definition definition `json:"definition"`
	Durable    bool       `json:"durable"`
}

// adopt makes a queue for the messages of another node's.
func (r *Remote) adopt(ctx context.Context, from string, request adoption) (none, error) {
	defined := request.Definition
	defined.ID, defined.Durable, defined.Expiring = 0, request.Durable, false
	if err := cmp.Or(checkName(defined.Name), checkAddressName(defined.Address)); err != nil {
		return none{}, err
	}
	if r.draining.Load() || isInternal(defined.Address) || isInternal(defined.Name) {
		return none{}, fmt.Errorf("%w: the node cannot take queue %.200q", ErrForbidden, defined.Name)
	}
	all := &r.broker.registry
	all.mutex.Lock()
	var err error
	switch q := all.queues[defined.Name]; {
	case q == nil:
		if err = all.checkRoom(len(all.queues), "queues"); err == nil {
			_, err = all.addQueue(defined, settings.Queue{})
		}
	case q.clusterName() != defined.clusterName():
		err = fmt.Errorf("%w: the other node has a queue %.200q too, of the %s %.200q", ErrInUse, q.Name, typeWord(q.Multicast), q.Address)
	default:
		r.setLeaving(q, false, "")
	}
	all.mutex.Unlock()
	if err != nil {
		return none{}, err
	}
	// No node may hear that the old queue is gone before it has heard of this one.
	known := make(chan struct{})
	r.whenKnown(func() { close(known) })
	<-known
	return none{}, cmp.Or(r.Sync(), r.awaitKnown(ctx, []string{from}))
}

// handOn makes a queue leave for a node.
func (r *Remote) handOn(ctx context.Context, q *queue, node string) error {
	// A node that had yet to hear that the consumers here have gone would send the messages back, out of order.
	if err := r.awaitKnown(ctx, []string{node}); err != nil {
		return fmt.Errorf("queue %.200q: %w", q.Name, err)
	}
	q.lock()
	request := adoption{q.definition, q.Durable}
	q.unlock()
	if err := r.tell(ctx, node, adoptSubject, request); err != nil {
		return fmt.Errorf("queue %.200q: %w", q.Name, err)
	}
	r.broker.registry.mutex.Lock()
	defer r.broker.registry.mutex.Unlock()
	r.setLeaving(q, true, node)
	return nil
}

// sendScheduled moves the scheduled messages of a leaving queue, as far as there is room.
func (r *Remote) sendScheduled(q *queue, node string) (found bool, err error) {
	named, staged := namedAt([]string{node}, q.clusterName(), true), &destination{part: part{kind: stagedPart, path: []string{node}, queue: q.clusterName()}}
	if held := q.remote.holders; held != nil {
		staged.part.queue = held.queue
	}
	return r.moveScheduled(q, func(sent *envelope.Envelope) *destination {
		if q.remote.role == stagingQueue || q.remote.homed && sent.Group != "" {
			return staged
		}
		return named
	})
}

// moveScheduled sends one batch of a leaving queue's scheduled messages on, with their
// times, and reports whether there was any.
func (r *Remote) moveScheduled(q *queue, destinationOf func(*envelope.Envelope) *destination) (found bool, err error) {
	q.lock()
	busy, spilled, count := q.schedule.promoting, q.hasSpilled, q.schedule.count
	if count == 0 || busy {
		q.unlock()
		return busy, nil
	}
	q.schedule.promoting = true
	q.unlock()
	defer func() {
		q.lock()
		defer q.unlock()
		if q.schedule.promoting = false; !q.deleted && q.schedule.count > 0 {
			q.expectDue(q.now)
		}
	}()

	entries, _, err := q.scan(store.Key{Rank: store.Priorities}, store.Key{Rank: never}, store.Limit{Count: maxMoveMessages, Bytes: maxMoveBytes}, spilled)
	if err != nil {
		return true, r.broker.storeError(err)
	}
	var taken []movingMessage
	q.lock()
	for _, one := range entries {
		if one.content.flags&spilledFlag != 0 {
			one.content.envelope.Large = q.bodies[one.key]
		}
		taken = append(taken, movingMessage{one.key, one.content, destinationOf(one.content.envelope)})
	}
	q.unlock()
	moved, _, err := r.relocate(q, taken)
	if err == nil {
		q.forgetPromoted(entries[:moved])
	}
	return true, err
}

// MoveQueue is that of Cluster.
func (r *Remote) MoveQueue(ctx context.Context, name, node string) error {
	all := &r.broker.registry
	all.mutex.RLock()
	q := all.queues[name]
	all.mutex.RUnlock()
	if q == nil || node == r.self() {
		return nil
	}
	if !q.Subscription {
		return fmt.Errorf("%w: queue %.200q is no subscription", ErrInvalid, name)
	}
	err := r.handOn(ctx, q, node)
	if err != nil {
		return err
	}
	var marks [store.Priorities]uint64
	q.mark(&marks)
	var failure error
	err = poll(ctx, func() bool {
		var scheduled bool
		scheduled, failure = r.sendScheduled(q, node)
		return failure != nil || !q.remote.leaving.Load() || !scheduled && q.hasPassed(&marks)
	})
	if err = cmp.Or(err, failure); err != nil {
		return err
	}
	lane := forwardingName(true, node, q.Address)
	return r.flush(ctx, func(q *queue) bool { return q.Name == lane })
}
