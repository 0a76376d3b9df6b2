package core

import (
	"fmt"
	"math/bits"
)

// trim drops the oldest messages of a ring queue, or of a subscription whose
// backlog is past its bound, starting with the lowest priority.
func (q *queue) trim() {
	q.forgetIdleGroups()
	q.shed()
	for priority := 0; priority < len(q.lanes) && q.skipsLeft > 0; {
		cause, over := q.overBound()
		if !over {
			return
		}
		var at place
		var found bool
		if current := q.lanes[priority]; current != nil {
			at, found = current.seek(0, current.next)
		}
		switch {
		case found && at.isPaged():
			q.requestLoad(at)
			return
		case found && at.isReady():
			q.skipsLeft--
			q.markBusy(at)
			q.drop(at, cause)
		default:
			priority++
		}
	}
}

func (q *queue) overBound() (cause dropCause, over bool) {
	if size := q.traits.ringSize; size >= 0 && q.waiting > int64(size) {
		return ringFull, true
	}
	bound := int64(*q.policy().MaxSubscriberBacklog)
	bounded := q.Subscription && (q.Lifetime == Volatile || q.BoundedWhenIdle && len(q.consumers) == 0)
	// One large message may be bigger than the bound without being a backlog.
	return backlogFull, bounded && bound >= 0 && q.waiting > 1 &&
		(q.waitingBytes > bound || q.largeBytes-bound > q.broker.maxMessageBytes)
}

// reaper is the place that the search for expired messages has reached.
type reaper struct {
	active   bool
	priority int
	sequence uint64
}

// reap goes on with the search for expired messages, which reads from disk only
// the parts of a backlog that have some.
func (q *queue) reap() {
	for search := &q.reaper; search.active && q.mayGoOn(); {
		current := q.lanes[search.priority]
		if current == nil || current.index(search.sequence) == len(current.nodes) {
			*search = reaper{active: search.priority+1 < len(q.lanes), priority: search.priority + 1}
			continue
		}
		chunk := current.nodes[current.index(search.sequence)]
		from := max(search.sequence, chunk.first)
		switch due := chunk.earliestExpiry <= q.now; {
		case due && chunk.slots == nil:
			q.requestLoad(place{current, chunk, from})
			return
		case due && chunk.paged != 0:
			q.requestLoad(place{current, chunk, chunk.first + uint64(bits.TrailingZeros64(chunk.paged))})
			return
		case due:
			search.sequence = chunk.end
			q.reapChunk(current, chunk)
		default:
			search.sequence = chunk.end
		}
	}
}

func (q *queue) reapChunk(current *lane, chunk *node) {
	q.skipsLeft--
	chunk.earliestExpiry = never
	var due uint64
	for offset, content := range chunk.slots {
		switch sent := content.envelope; {
		case sent == nil || sent.ExpiresAt == 0:
		case sent.Expired(q.now) && chunk.ready&(1<<offset) != 0:
			due |= 1 << offset
		default:
			chunk.earliestExpiry = min(chunk.earliestExpiry, sent.ExpiresAt)
		}
	}
	for first := chunk.first; due != 0; due &= due - 1 {
		q.expireIfDue(place{current, chunk, first + uint64(bits.TrailingZeros64(due))})
	}
}

// lastValue returns the key under which a message replaces older ones.
func (q *queue) lastValue(at place) (key string, keyed bool) {
	value, found := at.slot().envelope.Fields().Properties.Get(q.traits.lastValueKey)
	return fmt.Sprint(value), found && value != nil
}

// supersede removes the waiting message that has the same key as a new one.
func (q *queue) supersede(at place) {
	key, keyed := q.lastValue(at)
	if !keyed {
		return
	}
	ticket, replaces := q.lastValues[key]
	if replaces && ticket.priority() == at.lane.priority && ticket > at.ticket() {
		// A later value came in while this one waited for its sync.
		ticket = at.ticket()
	} else {
		q.lastValues[key] = at.ticket()
	}
	if older, found := q.find(ticket); replaces && found && older.isReady() {
		q.markBusy(older)
		q.removeReplaced(older)
	}
}

func (q *queue) removeReplaced(at place) {
	q.broker.drops[replaced].Add(1)
	q.remove(at)
}

// superseded reports whether a newer value came while a message was out for delivery.
func (q *queue) superseded(at place) bool {
	key, keyed := q.lastValue(at)
	latest, known := q.lastValues[key]
	return keyed && (!known || latest != at.ticket())
}

func (q *queue) forgetLastValue(at place) {
	if key, keyed := q.lastValue(at); keyed && q.lastValues[key] == at.ticket() {
		delete(q.lastValues, key)
	}
}
