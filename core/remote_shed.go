package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/store"
)

// A holder that has messages of groups and no consumer, or that is drained, sheds its slots.
// One with consumers sheds a slot whose messages only another node's selectors match.
//
//  1. It asks their home, which stores the new holders and stops sending those slots.
//  2. The holder stores a fence: no consumer of its own gets them now, and they move on.
//     Slots that a new consumer has begun with get none, and the home gives them back.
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
	holder := &fencer{Remote: r}
	Serve(r.transport, shedSubject, r.shed)
	Serve(r.transport, fenceSubject, holder.raiseFence)
	Serve(r.transport, liftSubject, holder.finishFence)
	Serve(r.transport, inheritSubject, r.inherit)
}

type shedRequest struct {
	// Queue is nil for all queues.
	Queue *queueName `json:"queue"`
	// Slots are those that the node has messages of, whoever holds them, with the node that each should go to.
	Slots map[int]string `json:"slots"`
	// Selective says that the node keeps its other slots. Otherwise any node with a consumer will do.
	Selective bool `json:"selective"`
	// Reach lists the nodes that it has a link to.
	Reach []string `json:"reach"`
	// Leaving says that any node will do, with consumers or not.
	Leaving bool `json:"leaving"`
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

// askHomes starts a shed in the background with each home that has none under way. No home
// waits for another, whose shed may need the room that its messages take. The caller holds the queue's lock.
func (r *Remote) askHomes(q *queue, slots map[int]string) {
	state, byHome, failed := r.homes.state.Load(), map[string]*shedRequest{}, len(slots) == 0
	for slot, node := range slots {
		if state.isMoving(slot) {
			failed = true
			continue
		}
		home := state.now[slot]
		if byHome[home] == nil {
			byHome[home] = &shedRequest{Queue: new(q.clusterName()), Leaving: q.remote.leaving.Load(), Selective: node != ""}
		}
		put(&byHome[home].Slots, slot, node)
	}
	if len(byHome) == 0 {
		q.endAsking(failed)
		return
	}
	q.remote.asked = true
	for home, request := range byHome {
		if q.remote.asking[home] {
			continue
		}
		put(&q.remote.asking, home, r.broker.spawn(func() {
			request.Reach = r.neighbours()
			err := r.tell(r.ctx, home, shedSubject, request)
			q.lock()
			defer q.unlock()
			delete(q.remote.asking, home)
			q.endAsking(failed || err != nil)
			q.dispatch()
		}))
	}
}

// endAsking has the queue looked through again. The caller holds its lock.
func (q *queue) endAsking(failed bool) {
	m := &q.remote.mover
	// Each attempt reads the backlog again, so they grow rare.
	if m.askPause = min(max(2*m.askPause, firstAskPause), lastAskPause); !failed {
		m.askPause = 0
	}
	m.restartAt = q.now + m.askPause.Milliseconds()
}

// needsShedForRoom reports that the queue is giving up slots, and has messages but none that
// a consumer here is about to take away. The caller holds its lock.
func (q *queue) needsShedForRoom() bool {
	state := q.remote
	if q.waiting == 0 || !state.sheds && !state.asked && len(state.fence) == 0 {
		return false
	}
	isAtWork := func(consumer *Consumer) bool { return consumer.unacked > 0 }
	return state.sheds || len(q.rings) > 0 && !q.Paused && !slices.ContainsFunc(q.consumers, isAtWork)
}

// setShedding is called with the queue's lock.
func (q *queue) setShedding(shedding bool) {
	switch m := &q.remote.mover; {
	case shedding && !m.shedding:
		q.address.shedding.Add(1)
	case !shedding && m.shedding:
		q.address.shedding.Add(-1)
	}
	q.remote.shedding = shedding
}

// overflows reports that the address takes moved messages past a limit of its own. A queue
// that sheds has no consumer to make room, and its sheds wait for what is on its way to it.
// That is bounded: a home stops sending once it is asked.
func (a *address) overflows(cause string) bool {
	own := cause == "max-size-bytes" || cause == "max-size-messages" || cause == "page-limit-bytes"
	return own && a.shedding.Load() > 0 && a.broker.flow.memoryBytes.Load() < a.broker.maxMemoryBytes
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
	if !r.broker.spawn(func() { done <- r.runShed(held, from, before, request.Selective) }) {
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
		if one.Node == from && !request.Selective {
			slots[slot] = true
		}
	}
	for slot := range request.Slots {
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
			able := prospects
			if request.Selective {
				able = slices.DeleteFunc(slices.Clone(able), func(one prospect) bool { return one.node != request.Slots[slot] })
			}
			to = r.pick(able, slot, (*demand).any)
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
				held.shedding[one.From] = r.broker.spawn(func() { _ = r.runShed(held, one.From, nil, false) })
			}
		}
		held.mutex.Unlock()
	}
}

// runShed is steps 2 to 5. Only on its first attempt can it be sure that nothing has
// moved, and so let the holder keep all.
func (r *Remote) runShed(held *holders, from string, before map[int]holding, selective bool) error {
	request := fenceRequest{Queue: held.queue, Optional: before != nil, Selective: selective}
	for ; r.attemptShed(held, from, before, request) != nil; request.Optional = false {
		request.GivenUp = time.Since(processStart)
		select {
		case <-r.ctx.Done():
			return ErrStopped
		case <-time.After(shedRetry):
		}
	}
	held.mutex.Lock()
	defer held.mutex.Unlock()
	r.endShed(held, from, held.toShed(from))
	delete(held.shedding, from)
	return nil
}

func (r *Remote) attemptShed(held *holders, from string, before map[int]holding, request fenceRequest) error {
	held.mutex.Lock()
	request.Targets = held.toShed(from)
	held.mutex.Unlock()
	if len(request.Targets) == 0 {
		return nil
	}
	if err := r.Sync(); err != nil {
		return err
	}
	kept, err := Ask[map[int]bool](r.ctx, r.transport, from, fenceSubject, request.stamped())
	if err != nil {
		return err
	}
	if len(kept) > 0 {
		restored := map[int]string{}
		for slot := range kept {
			restored[slot] = cmp.Or(before[slot].Node, from)
			delete(request.Targets, slot)
		}
		held.mutex.Lock()
		r.endShed(held, from, restored)
		held.mutex.Unlock()
	}
	if len(request.Targets) == 0 {
		return nil
	}
	lane := forwardingName(true, from, request.Queue.Address)
	if err := r.flush(r.ctx, func(q *queue) bool { return q.Name == lane }); err != nil {
		return err
	}
	return r.tell(r.ctx, from, liftSubject, request.stamped())
}

// toShed has the slots that a node has yet to give up, with their next holders. The caller has the holders' lock.
func (held *holders) toShed(from string) map[int]string {
	targets := map[int]string{}
	for slot, one := range held.bySlot {
		if one.From == from {
			targets[slot] = one.Node
		}
	}
	return targets
}

// endShed lets some slots' messages go on, to these holders. The caller has the holders' lock.
func (r *Remote) endShed(held *holders, from string, nodes map[int]string) {
	var records []store.Record
	for slot, node := range nodes {
		if held.bySlot[slot].From == from {
			records = append(records, held.set(slot, holding{Node: node}))
		}
	}
	r.write(records...)
	held.staging.reviewMoves()
}
