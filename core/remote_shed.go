package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/store"
)

// A holder that has messages of groups and no consumer, or that is drained, sheds its slots:
//
//  1. It asks their home, which stores the new holders and stops sending those slots.
//  2. The holder stores a fence: no consumer of its own gets them now, and they move on.
//  3. The home waits until all that it sent has arrived.
//  4. The holder waits until nothing of them is left or unsettled, and lifts the fence.
//  5. The home goes on, with the new holders.
//
// From 2 on each step can be repeated, and the home does so after a crash of either.
const (
	shedSubject    = "groups.shed"
	fenceSubject   = "groups.fence"
	liftSubject    = "groups.lift"
	inheritSubject = "groups.inherit"

	shedRetry                   = 200 * time.Millisecond
	firstAskPause, lastAskPause = 20 * time.Millisecond, 5 * time.Second
)

func (r *Remote) serveGroups() {
	Serve(r.transport, shedSubject, r.shed)
	Serve(r.transport, fenceSubject, r.raiseFence)
	Serve(r.transport, liftSubject, r.finishFence)
	Serve(r.transport, inheritSubject, r.inherit)
}

type shedRequest struct {
	// Queue is nil for all queues.
	Queue *queueName `json:"queue"`
	// Slots are those that the node has messages of, whoever holds them.
	Slots []int `json:"slots"`
	// Reach lists the nodes that it has a link to.
	Reach []string `json:"reach"`
	// Leaving says that any node will do, with consumers or not.
	Leaving bool `json:"leaving"`
}

// fence has the slots that a queue is giving up. It is stored under fencePrefix and the queue's name.
type fence map[int]shedOrder

type shedOrder struct {
	To   string `json:"to"`
	Home string `json:"home"`
}

type fenceRequest struct {
	Queue   queueName      `json:"queue"`
	Targets map[int]string `json:"targets"`
	// Optional lets a node that has a consumer again refuse.
	Optional bool `json:"optional"`
}

// lets reports whether a local consumer may have a message.
func (state *sharedQueue) lets(offered *candidate) bool {
	return len(state.fence) == 0 || offered.envelope.Group == "" || state.fence[slotOf(offered.envelope.Group)].To == ""
}

// neighbours locks, and lists the nodes that this one has a link to now.
func (r *Remote) neighbours() (nodes []string) {
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	for node := range r.shortest {
		if r.transport.Reachable(node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// askHomes starts a shed in the background. Once it is over, the queue is looked through again.
func (r *Remote) askHomes(q *queue, slots map[int]bool) {
	q.lock()
	defer q.unlock()
	if q.remote.asking {
		return
	}
	q.remote.asking = r.broker.spawn(func() {
		state, byHome, failed := r.homes.state.Load(), map[string][]int{}, false
		for slot := range slots {
			if failed = failed || state.isMoving(slot); !state.isMoving(slot) {
				byHome[state.now[slot]] = append(byHome[state.now[slot]], slot)
			}
		}
		for home, own := range byHome {
			request := shedRequest{Queue: new(q.clusterName()), Slots: own, Reach: r.neighbours(), Leaving: q.remote.leaving.Load()}
			failed = r.tell(r.ctx, home, shedSubject, request) != nil || failed
		}
		q.lock()
		defer q.unlock()
		// Each attempt reads the backlog again, so they grow rare.
		if q.remote.askPause = min(max(2*q.remote.askPause, firstAskPause), lastAskPause); !failed {
			q.remote.askPause = 0
		}
		q.remote.asking, q.remote.restartAt = false, q.now+q.remote.askPause.Milliseconds()
		q.dispatch()
	})
}

// shed runs on the home.
func (r *Remote) shed(ctx context.Context, from string, request shedRequest) (_ none, err error) {
	if request.Queue != nil {
		return none{}, r.shedQueue(ctx, from, *request.Queue, request)
	}
	for _, q := range r.internalQueues(func(q *queue) bool { return q.remote.role == stagingQueue }) {
		err = errors.Join(err, r.shedQueue(ctx, from, q.remote.holders.queue, request))
	}
	return none{}, err
}

func (r *Remote) shedQueue(ctx context.Context, from string, name queueName, request shedRequest) error {
	held, err := r.lockHolders(name)
	if err != nil {
		return err
	}
	before, err := r.reassign(held, from, request)
	held.mutex.Unlock()
	if len(before) == 0 && request.Queue != nil {
		return cmp.Or(err, fmt.Errorf("%w: none of the slots has its home here", ErrNotFound))
	} else if len(before) == 0 {
		return err
	}
	done := make(chan error, 1)
	if !r.broker.spawn(func() { done <- r.runShed(held, from, before) }) {
		return ErrStopped
	}
	select {
	case err = <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// reassign is step 1. It returns what held before for the slots that it has changed.
func (r *Remote) reassign(held *holders, from string, request shedRequest) (before map[int]holding, err error) {
	state := r.homes.state.Load()
	if state.now == nil || state.Next != nil || held.shedding[from] {
		return nil, fmt.Errorf("%w: groups are being handed over", ErrInUse)
	}
	slots := map[int]bool{}
	for slot, one := range held.bySlot {
		if one.Node == from {
			slots[slot] = true
		}
	}
	for _, slot := range request.Slots {
		if 0 <= slot && slot < homeSlots && state.now[slot] == r.self() {
			slots[slot] = true
		}
	}
	prospects := slices.DeleteFunc(r.prospects(held.queue), func(one prospect) bool {
		return one.node == from || !slices.Contains(request.Reach, one.node) || !request.Leaving && !one.demand.any()
	})
	var records []store.Record
	before = map[int]holding{}
	for slot := range slots {
		one := held.bySlot[slot]
		to := one.Node
		if to == "" || to == from {
			to = r.pick(prospects, slot, (*demand).any)
		}
		if to == "" && request.Leaving && from != r.self() {
			to = r.self()
		}
		if to == "" || one.From != "" {
			err = fmt.Errorf("%w: no other node can take the groups of queue %.200q now", ErrNotFound, held.queue.Name)
			continue
		}
		before[slot] = one
		records = append(records, held.set(slot, holding{Node: to, From: from}))
	}
	if len(records) > 0 {
		held.shedding[from] = true
		r.write(records...)
	}
	return before, err
}

// resumeSheds goes on with those that a restart interrupted.
func (r *Remote) resumeSheds() {
	for _, q := range r.internalQueues(func(q *queue) bool { return q.remote.role == stagingQueue }) {
		held := q.remote.holders
		held.mutex.Lock()
		for _, one := range held.bySlot {
			if one.From != "" && !held.shedding[one.From] {
				held.shedding[one.From] = r.broker.spawn(func() { _ = r.runShed(held, one.From, nil) })
			}
		}
		held.mutex.Unlock()
	}
}

// runShed is steps 2 to 5. Only on its first attempt can it be sure that nothing has
// moved, and so go back to what held before.
func (r *Remote) runShed(held *holders, from string, before map[int]holding) (err error) {
	request := fenceRequest{Queue: held.queue, Optional: before != nil}
	for raised := true; ; request.Optional = false {
		request.Targets = map[int]string{}
		held.mutex.Lock()
		for slot, one := range held.bySlot {
			if one.From == from {
				request.Targets[slot] = one.Node
			}
		}
		held.mutex.Unlock()
		if err = nil; len(request.Targets) > 0 {
			raised, err = r.attemptShed(from, request)
		}
		if err == nil {
			r.endShed(held, from, before, raised)
			return nil
		}
		select {
		case <-r.ctx.Done():
			return ErrStopped
		case <-time.After(shedRetry):
		}
	}
}

func (r *Remote) attemptShed(from string, request fenceRequest) (raised bool, err error) {
	if err := r.Sync(); err != nil {
		return false, err
	}
	if raised, err = Ask[bool](r.ctx, r.transport, from, fenceSubject, request); err != nil || !raised {
		return false, err
	}
	lane := forwardingName(true, from, request.Queue.Address)
	if err := r.flush(r.ctx, func(q *queue) bool { return q.Name == lane }); err != nil {
		return true, err
	}
	return true, r.tell(r.ctx, from, liftSubject, request)
}

func (r *Remote) endShed(held *holders, from string, before map[int]holding, moved bool) {
	var records []store.Record
	held.mutex.Lock()
	for slot, one := range held.bySlot {
		if one.From == from && moved {
			records = append(records, held.set(slot, holding{Node: one.Node}))
		} else if one.From == from {
			records = append(records, held.set(slot, holding{Node: cmp.Or(before[slot].Node, from)}))
		}
	}
	r.write(records...)
	delete(held.shedding, from)
	held.staging.reviewMoves()
	held.mutex.Unlock()
}

// raiseFence is step 2. The queue is made if need be, since messages may be on their way to it.
func (r *Remote) raiseFence(_ context.Context, home string, request fenceRequest) (raised bool, err error) {
	q := r.localQueue(request.Queue)
	if q == nil {
		r.direct(new(route), request.Queue.Address, journey{}, []part{{kind: namedPart, queue: request.Queue}})
		if q = r.localQueue(request.Queue); q == nil {
			return true, nil
		}
	}
	q.lock()
	if raised = !request.Optional || q.remote.leaving.Load() || !q.remote.demand.Load().any(); raised && !q.deleted {
		if q.remote.fence == nil {
			q.remote.fence = fence{}
		}
		for slot, node := range request.Targets {
			q.remote.fence[slot] = shedOrder{To: node, Home: home}
		}
		r.Write(fencePrefix+q.Name, q.remote.fence)
		q.restartMover()
		q.dispatch()
	}
	q.unlock()
	return raised, r.Sync()
}

// finishFence is step 4.
func (r *Remote) finishFence(ctx context.Context, home string, request fenceRequest) (none, error) {
	q := r.localQueue(request.Queue)
	if q != nil {
		// The queue may have been deleted as unused, with its fence, and made anew.
		request.Optional = false
		if _, err := r.raiseFence(ctx, home, request); err != nil {
			return none{}, err
		}
		if err := poll(ctx, q.hasShed); err != nil {
			return none{}, err
		}
	}
	targets := slices.Collect(maps.Values(request.Targets))
	slices.Sort(targets)
	for _, node := range slices.Compact(targets) {
		lane := forwardingName(true, node, request.Queue.Address)
		if err := r.flush(ctx, func(q *queue) bool { return q.Name == lane }); err != nil {
			return none{}, err
		}
	}
	if q != nil {
		q.liftFence(func(slot int, order shedOrder) bool { return order.Home == home && request.Targets[slot] != "" })
	}
	return none{}, r.Sync()
}

// hasShed reports that the mover has looked at every message, and has left none that is fenced.
func (q *queue) hasShed() bool {
	q.lock()
	defer q.unlock()
	for current := range q.lanesByUrgency() {
		if at, found := current.seek(q.remote.cursors[current.priority], current.next); found && (at.isReady() || at.isPaged()) {
			return false
		}
	}
	return (!q.remote.stalled || q.waiting == 0) && !q.hasFenced(func(chunk *node) uint64 { return chunk.busy | chunk.pending | chunk.ready })
}

func busySlots(chunk *node) uint64 { return chunk.busy }

// hasFenced looks through some of the messages in memory. The caller holds the queue's lock.
func (q *queue) hasFenced(pick func(*node) uint64) bool {
	if len(q.remote.fence) == 0 {
		return false
	}
	fenced := func(content *slot) bool { return !q.remote.lets(&candidate{envelope: content.envelope}) }
	for current := range q.lanesByUrgency() {
		if len(current.each(nil, pick, fenced)) > 0 {
			return true
		}
	}
	return false
}

// liftFence locks.
func (q *queue) liftFence(lifted func(int, shedOrder) bool) {
	q.lock()
	defer q.unlock()
	before := len(q.remote.fence)
	maps.DeleteFunc(q.remote.fence, lifted)
	switch left := len(q.remote.fence); {
	case left == before || q.deleted:
		return
	case left == 0:
		q.broker.remote.Write(fencePrefix+q.Name, nil)
	default:
		q.broker.remote.Write(fencePrefix+q.Name, q.remote.fence)
	}
	// What is left of those slots, if the shed was given up, is for the consumers again.
	for current := range q.lanesByUrgency() {
		q.rewind(current, 0, nil)
	}
	q.restartMover()
	q.dispatch()
}

func (r *Remote) recoverFence(name string, decode func(any) error) error {
	q := r.broker.registry.queues[name]
	if q == nil {
		r.Write(fencePrefix+name, nil)
		return nil
	}
	q.lock()
	defer q.unlock()
	return decode(&q.remote.fence)
}

// localQueue locks.
func (r *Remote) localQueue(name queueName) *queue {
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	if q := r.broker.registry.queues[name.Name]; q != nil && q.clusterName() == name && q.remote.role == clientQueue {
		return q
	}
	return nil
}
