package core

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// fence has the slots that a queue is giving up. It is stored under fencePrefix and the queue's name.
type fence map[int]shedOrder

type shedOrder struct {
	To   string `json:"to"`
	Home string `json:"home"`
}

type fenceRequest struct {
	Queue   queueName      `json:"queue"`
	Targets map[int]string `json:"targets"`
	// Optional lets a node keep all that has a consumer again, or if Selective, a message for one.
	Optional  bool `json:"optional"`
	Selective bool `json:"selective"`
	// Run names the home's process. Sent, and GivenUp for the attempt before this one, count from its start.
	Run     int64         `json:"run"`
	Sent    time.Duration `json:"sent"`
	GivenUp time.Duration `json:"given-up"`
}

// processStart gives the requests a clock that is never set back.
var processStart = time.Now()

func (request fenceRequest) stamped() fenceRequest {
	request.Run, request.Sent = processStart.UnixNano(), time.Since(processStart)
	return request
}

// fencer is the holder's side of the sheds. A request that its home has given up may
// still arrive, even after its shed has ended, and nobody would lift its fence.
type fencer struct {
	*Remote
	// latestMutex comes after a queue's lock.
	latestMutex sync.Mutex
	// latest has, by home, the Run and the last GivenUp that it has told of.
	latest map[string]fenceRequest
}

// checkCurrent refuses a request that its home may have given up; if it has not, it asks again. The
// context covers the home's earlier runs, as their links are closed before that of a new one is taken.
func (r *fencer) checkCurrent(ctx context.Context, home string, request fenceRequest) error {
	r.latestMutex.Lock()
	defer r.latestMutex.Unlock()
	switch latest := r.latest[home]; {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case request.Run != latest.Run || request.GivenUp > latest.GivenUp:
		put(&r.latest, home, fenceRequest{Run: request.Run, GivenUp: request.GivenUp})
	case request.Sent < latest.GivenUp:
		return fmt.Errorf("%w: a later request for a fence has overtaken this one", ErrInUse)
	}
	return nil
}

// lets reports whether a local consumer may have a message.
func (state *sharedQueue) lets(offered *candidate) bool {
	return len(state.fence) == 0 || offered.envelope.Group == "" || state.fence[slotOf(offered.envelope.Group)].To == ""
}

// raiseFence is step 2, and returns the slots that stay. The queue is made if need be,
// since messages may be on their way to it.
func (r *fencer) raiseFence(ctx context.Context, home string, request fenceRequest) (kept map[int]bool, err error) {
	q := r.localQueue(request.Queue)
	if q == nil {
		r.direct(new(route), request.Queue.Address, journey{}, []part{{kind: namedPart, queue: request.Queue}})
		if q = r.localQueue(request.Queue); q == nil {
			return nil, r.checkCurrent(ctx, home, request)
		}
	}
	q.lock()
	if err := r.checkCurrent(ctx, home, request); err != nil {
		q.unlock()
		return nil, err
	}
	kept = q.slotsToKeep(request)
	maps.DeleteFunc(request.Targets, func(slot int, _ string) bool { return kept[slot] })
	q.fenceOff(home, request.Targets)
	q.unlock()
	return kept, r.Sync()
}

// fenceOff is called with the queue's lock.
func (q *queue) fenceOff(home string, targets map[int]string) {
	if len(targets) == 0 || q.deleted {
		return
	}
	if q.remote.fence == nil {
		q.remote.fence = fence{}
	}
	for slot, node := range targets {
		q.remote.fence[slot] = shedOrder{To: node, Home: home}
	}
	for _, consumer := range q.consumers {
		maps.DeleteFunc(consumer.slots, func(slot int, _ bool) bool { return targets[slot] != "" })
	}
	q.broker.remote.Write(fencePrefix+q.Name, q.remote.fence)
	q.restartMover()
	q.dispatch()
}

// slotsToKeep takes no group from a consumer that came after the shed was asked for. That is
// safe on any attempt: a fence clears the consumers' slots, so these have never had one.
// The caller holds the queue's lock.
func (q *queue) slotsToKeep(request fenceRequest) (kept map[int]bool) {
	switch {
	case request.Optional && !q.canSpare(request):
		for slot := range request.Targets {
			put(&kept, slot, true)
		}
	case !request.Selective && !q.remote.leaving.Load():
		for _, consumer := range q.consumers {
			for slot := range consumer.slots {
				if request.Targets[slot] != "" {
					put(&kept, slot, true)
				}
			}
		}
	}
	return kept
}

// canSpare is called with the queue's lock.
func (q *queue) canSpare(request fenceRequest) bool {
	if !request.Selective {
		return q.remote.leaving.Load() || !q.remote.demand.Load().any()
	}
	for slot := range q.slotsInUse() {
		if request.Targets[slot] != "" {
			return false
		}
	}
	return true
}

// finishFence is step 4.
func (r *fencer) finishFence(ctx context.Context, home string, request fenceRequest) (none, error) {
	q := r.localQueue(request.Queue)
	if q != nil {
		// The queue may have been deleted as unused, with its fence, and made anew.
		q.lock()
		if err := r.checkCurrent(ctx, home, request); err != nil {
			q.unlock()
			return none{}, err
		}
		q.fenceOff(home, request.Targets)
		q.unlock()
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
	return !q.moverIsBehind() && (!q.remote.stalled || q.waiting == 0) && !q.hasFenced(slotsInMemory)
}

func slotsInMemory(chunk *node) uint64 { return chunk.busy | chunk.pending | chunk.ready }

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
