package core

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"time"

	"github.com/trivium-mq/trivium/core/store"
)

// sweepRetry is how soon a sweep looks again at what another goroutine is busy with.
const sweepRetry = 20 * time.Millisecond

var errUnreadable = errors.New("the queue's next messages cannot be read from disk; the broker's log has the cause")

// sweep walks an operator through what a queue held when it began: the lanes from the
// most urgent down, then the scheduled messages. It keeps no more than its position.
type sweep struct {
	queue *queue
	// next has the rank of a lane, or that of a scheduled message.
	next store.Key
	ends [store.Priorities + 1]uint64
	done bool
	// waited says that the disk has been asked for the next message.
	waited bool
	// pagedEnd is the end of the last span that it met in this lane.
	pagedEnd uint64
}

// newSweep locks. It also returns how many messages wait or are scheduled.
func (q *queue) newSweep() (_ *sweep, total int64) {
	q.lock()
	defer q.unlock()
	s := &sweep{queue: q, next: store.Key{Rank: store.Priorities - 1}}
	for current := range q.lanesByUrgency() {
		s.ends[current.priority] = current.next
	}
	s.ends[store.Priorities] = q.schedule.nextSequence
	return s, q.waiting + q.schedule.count
}

func (s *sweep) inLanes() bool {
	return s.next.Rank < store.Priorities
}

func (q *queue) errDeleted() error {
	return fmt.Errorf("%w: queue %.200q was deleted", ErrNotFound, q.Name)
}

// stepLanes visits some ready and busy messages under the queue's lock, for as long as
// visit wants more. It may wait for the disk instead.
func (s *sweep) stepLanes(ctx context.Context, visit func(at place) (more bool)) error {
	q := s.queue
	q.lock()
	if q.deleted {
		q.unlock()
		return q.errDeleted()
	}
	var loaded chan struct{}
	for budget, more := skipBudget, true; budget > 0 && more && s.inLanes(); budget-- {
		at, found := q.lanes[s.next.Rank].seekAny(s.next.Sequence, s.ends[s.next.Rank])
		switch {
		case !found && s.next.Rank == 0:
			s.next = store.Key{Rank: store.Priorities}
		case !found:
			s.next, s.pagedEnd = store.Key{Rank: s.next.Rank - 1}, 0
		case !at.isPaged():
			s.next.Sequence, s.waited = at.sequence+1, false
			// What it has read and leaves goes back out, or a preview would fill the memory with a backlog.
			if more = visit(at); at.sequence < s.pagedEnd && at.mayPageOut() {
				q.pageOut(at)
			}
		case budget < skipBudget-store.Priorities:
			// What was visited is dealt with first.
			more = false
		case q.retryAt != 0 && s.waited:
			q.unlock()
			return errUnreadable
		default:
			if q.requestLoad(at); at.node.slots == nil {
				s.pagedEnd = at.node.end
			}
			if q.loaded == nil {
				q.loaded = make(chan struct{})
			}
			loaded, more, s.waited = q.loaded, false, true
		}
	}
	q.unlock()
	if loaded != nil {
		return q.broker.rest(ctx, loadRetryMilliseconds*time.Millisecond, loaded)
	}
	return ctx.Err()
}

// seekAny returns the first place in [from, to) that is ready, paged or busy.
func (l *lane) seekAny(from, to uint64) (place, bool) {
	if from >= to {
		return place{}, false
	}
	for _, current := range l.nodes[l.index(from):] {
		sequence := max(from, current.first)
		if current.slots != nil {
			present := (current.ready | current.paged | current.busy) >> (sequence - current.first)
			if present == 0 {
				continue
			}
			sequence += uint64(bits.TrailingZeros64(present))
		}
		return place{l, current, sequence}, sequence < to
	}
	return place{}, false
}

// stepScheduled visits some scheduled messages, without the lock, for as long as visit wants more.
func (s *sweep) stepScheduled(visit func(one entry) (more bool)) error {
	q := s.queue
	q.lock()
	spilled, count := q.hasSpilled, q.schedule.count
	q.unlock()
	if s.done = count == 0; s.done {
		return nil
	}
	found, _, err := q.scan(s.next, store.Key{Rank: never}, store.Limit{Count: maxReadAheadMessages, Bytes: maxReadAheadBytes}, spilled)
	if s.done = len(found) == 0; err != nil {
		return q.broker.storeError(err)
	}
	q.lock()
	for _, one := range found {
		if one.content.flags&spilledFlag != 0 {
			one.content.envelope.Large = q.bodies[one.key]
		}
	}
	q.unlock()
	for _, one := range found {
		s.next = one.key.Next()
		if one.key.Sequence < s.ends[store.Priorities] && !visit(one) {
			break
		}
	}
	return nil
}

// rest waits for a while, or until something happens.
func (b *Broker) rest(ctx context.Context, duration time.Duration, until <-chan struct{}) error {
	select {
	case <-until:
	case <-time.After(duration):
	case <-ctx.Done():
	case <-b.stopping:
		return ErrStopped
	}
	return ctx.Err()
}
