package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/store"
)

// Mark names a message for good. Its key finds it without a search, and its id
// tells it from any other that has had that key.
type Mark struct {
	Key store.Key
	ID  uint64
}

// Key is where the message of a ticket is in the store.
func (ticket Ticket) Key() store.Key { return ticket.key() }

// pagerPause is how long a removal lets a read that is under way go on.
const pagerPause = time.Millisecond

func (r *registry) named(name string) *queue {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return r.queues[name]
}

// RemoveMarked takes out of a queue the messages that another broker has dealt with.
// Those that are gone already, or whose queue is, are no error. It waits for the
// disk to read, but not for the removal to be safe.
func (b *Broker) RemoveMarked(queueName string, marks []Mark) error {
	q := b.registry.named(queueName)
	if q == nil {
		return nil
	}
	marks = slices.SortedFunc(slices.Values(marks), func(a, b Mark) int { return a.Key.Compare(b.Key) })
	for len(marks) > 0 {
		count, read, err := q.removeMarked(marks)
		if err != nil {
			return err
		}
		if marks = marks[count:]; read != nil {
			read()
		}
		select {
		case <-b.stopping:
			return ErrStopped
		default:
		}
	}
	return nil
}

// removeMarked locks, and deals with the first marks. It returns what must be
// done, without the lock, before it can go on.
func (q *queue) removeMarked(marks []Mark) (count int, read func(), err error) {
	q.lock()
	defer q.unlock()
	if q.deleted {
		return len(marks), nil, nil
	}
	defer q.dispatch()
	for ; count < min(len(marks), skipBudget); count++ {
		key := marks[count].Key
		if key.Rank >= store.Priorities {
			if q.schedule.promoting {
				return count, func() { time.Sleep(pagerPause) }, nil
			}
			return count + 1, nil, q.removeScheduled(marks[count])
		}
		current := q.lanes[key.Rank]
		if current == nil {
			continue
		}
		at, found := current.at(key.Sequence)
		switch {
		case !found:
		case !at.isPaged():
			if err := q.removeInMemory(at, marks[count].ID); err != nil {
				return count, nil, err
			}
		case q.retryAt != 0:
			return count, nil, fmt.Errorf("the paged messages of queue %.200q cannot be read", q.Name)
		case q.loading:
			return count, func() { time.Sleep(pagerPause) }, nil
		default:
			return count, q.readMarked(at, marks[count:]), nil
		}
	}
	return count, nil, nil
}

// readMarked is startLoad for no more than the marks that lie close together.
func (q *queue) readMarked(at place, marks []Mark) (read func()) {
	end := at.node.end
	if at.node.slots != nil {
		at.sequence = at.node.first
	} else {
		reach := at.sequence
		for _, mark := range marks[:min(len(marks), maxReadAheadMessages)] {
			if mark.Key.Rank == marks[0].Key.Rank && mark.Key.Sequence-reach < chunkSlots {
				reach = mark.Key.Sequence
			}
		}
		end = min(end, reach+1)
	}
	q.loading, at.node.loading = true, true
	wanted, spilled := at.node.paged, q.hasSpilled
	return func() { q.load(at, end, wanted, spilled) }
}

func (q *queue) removeInMemory(at place, id uint64) error {
	sent, holder := at.slot().envelope, at.slot().holder
	switch {
	case sent == nil || sent.ID != id:
		return nil
	case at.isReady():
		q.markBusy(at)
		q.remove(at)
	case holder != nil:
		q.remove(q.takeFrom(holder, at))
		q.settleGroup(sent)
		q.refresh(holder)
	default:
		return fmt.Errorf("%w: a message of queue %.200q is in a transaction or waits for its redelivery", ErrInUse, q.Name)
	}
	q.counters.Acked++
	// Removals here and there must not leave a backlog in pieces.
	at.lane.joinSpans(at.lane.index(at.sequence) - 1)
	return nil
}

// removeScheduled gives up the lock while it reads, and keeps promote away meanwhile.
func (q *queue) removeScheduled(mark Mark) error {
	q.schedule.promoting = true
	q.unlock()
	found, _, err := q.scan(mark.Key, store.Key{Rank: mark.Key.Rank, Sequence: mark.Key.Sequence + 1}, store.Limit{Count: 1, Bytes: 1}, false)
	q.lock()
	q.schedule.promoting = false
	if q.deleted {
		return nil
	}
	if len(found) > 0 && found[0].content.envelope.ID == mark.ID {
		q.forgetScheduled(mark.Key, found[0].content.envelope)
		batch := q.changesFor(storedFlag)
		batch.Removals = append(batch.Removals, q.position(mark.Key))
	}
	if q.schedule.nextDue != 0 {
		q.wakeAt(q.schedule.nextDue)
	}
	return err
}
