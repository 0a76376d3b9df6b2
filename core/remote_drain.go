package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/store"
)

// drainWorkers is how many queues are handed on at once, so that they share syncs.
const drainWorkers = 32

var errDraining = fmt.Errorf("%w: this node is being drained; connect to another", ErrStopped)

// SetDraining closes the clients' connections and refuses new ones, or ends that and
// opens the queues again. spared are the remote addresses of the other nodes.
func (r *Remote) SetDraining(draining bool, spared []string) {
	r.draining.Store(draining)
	if draining {
		for _, c := range r.broker.roster.all() {
			if !slices.Contains(spared, c.options.RemoteAddress) {
				c.kill(errDraining)
			}
		}
		return
	}
	all := &r.broker.registry
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for _, q := range all.queues {
		if q.remote.role == clientQueue && !q.Subscription {
			r.setLeaving(q, false, "")
		}
	}
}

func (r *Remote) isDraining() bool { return r != nil && r.draining.Load() }

// refusesLogin keeps clients off a draining node, if the other nodes can be told from them.
func (r *Remote) refusesLogin(identity *access.Identity) error {
	if r.isDraining() && !identity.Trusted && r.broker.config.ClusterUser != "" {
		return errDraining
	}
	return nil
}

// Remaining counts the messages that a drain has yet to move.
func (r *Remote) Remaining() (count int64) {
	for _, q := range r.broker.registry.allQueues() {
		if drains(q) {
			q.lock()
			count += q.total + q.schedule.count
			q.unlock()
		}
	}
	return count
}

// drains leaves out what ends with a connection.
func drains(q *queue) bool {
	return !isTemporaryName(q.Address) && (!q.Subscription || q.Lifetime != Volatile || q.remote.leaving.Load())
}

// Evacuate is one round of a drain: it gives every queue to one of some nodes, and
// reports whether no message is left here and none on its way.
func (r *Remote) Evacuate(ctx context.Context, nodes []string) (finished bool, err error) {
	queues := slices.DeleteFunc(r.broker.registry.allQueues(), func(q *queue) bool { return !drains(q) || q.remote.role == forwardingQueue })
	var workers sync.WaitGroup
	failures := make([]error, drainWorkers)
	for worker := range drainWorkers {
		workers.Go(func() {
			for index := worker; index < len(queues); index += drainWorkers {
				failures[worker] = cmp.Or(failures[worker], r.evacuate(ctx, queues[index], nodes))
			}
		})
	}
	workers.Wait()
	if err := cmp.Or(failures...); err != nil || r.Remaining() > 0 {
		return false, err
	}
	for _, home := range r.Homes().Current.Members {
		err = errors.Join(err, r.tell(ctx, home, shedSubject, shedRequest{Reach: nodes, Leaving: true}))
	}
	if err == nil {
		err = r.awaitStragglers(ctx)
	}
	return err == nil && r.Remaining() == 0, err
}

func (r *Remote) evacuate(ctx context.Context, q *queue, nodes []string) error {
	q.lock()
	heir := q.remote.heir
	q.unlock()
	if !slices.Contains(nodes, heir) {
		heir = nodes[slotOf(q.Name)%len(nodes)]
		r.broker.registry.mutex.RLock()
		if far := fittest(r.copiesOf(q.clusterName()), ""); far != nil && slices.Contains(nodes, far.way.node()) {
			heir = far.way.node()
		}
		r.broker.registry.mutex.RUnlock()
		if q.remote.role == clientQueue {
			if err := r.handOn(ctx, q, heir); err != nil {
				return err
			}
		}
	}
	_, err := r.sendScheduled(q, heir)
	return err
}

// Forget gives up a node for good, whose forwarders have been closed. What waits for
// it goes to other queues, and its groups to other holders.
func (r *Remote) Forget(node string) {
	r.forgetQueuesOf(node)
	for _, q := range r.broker.registry.allQueues() {
		switch held := q.remote.holders; {
		case held != nil:
			held.mutex.Lock()
			r.write(held.forget(node)...)
			held.mutex.Unlock()
			q.reviewMoves()
		case q.remote.node == node:
			q.remote.leaving.Store(true)
			q.reviewMoves()
		default:
			q.liftFence(func(_ int, order shedOrder) bool { return order.To == node })
		}
	}
}

// Welcome undoes Forget for a node that has come back.
func (r *Remote) Welcome(node string) {
	for _, q := range r.internalQueues(func(q *queue) bool { return q.remote.node == node }) {
		q.remote.leaving.Store(false)
	}
	for _, q := range r.internalQueues(func(q *queue) bool { return q.remote.role == stagingQueue }) {
		q.reviewMoves()
	}
}

func (held *holders) forget(node string) (records []store.Record) {
	for slot, one := range held.bySlot {
		switch {
		case one.From == node:
			records = append(records, held.set(slot, holding{Node: one.Node}))
		case one.From != "" && one.Node == node:
			records = append(records, held.set(slot, holding{Node: one.From}))
		}
	}
	return append(records, held.release(func(_ int, one holding) bool { return one.Node == node })...)
}

// salvageOrders empty a forwarding queue whose node has been removed.
type salvageOrders struct{ to *destination }

func (given salvageOrders) decide(*candidate) *destination { return given.to }

func (salvageOrders) decided() {}

// salvageable returns the parts that this node can take over. Those for the
// subscribers of the node that is gone end with it.
func salvageable(itinerary, addressName string) (trip journey, kept []part) {
	trip, parts, _ := parseItinerary(itinerary, addressName)
	for _, one := range parts {
		if one.path = nil; one.kind != audiencePart {
			kept = append(kept, one)
		}
	}
	trip.moved = true
	return trip, kept
}
