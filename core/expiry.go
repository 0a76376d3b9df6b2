package core

import (
	"math/bits"
	"strings"
)

// reaper is the place that the search for expired messages has reached.
type reaper struct {
	active   bool
	priority int
	sequence uint64
}

func (q *queue) startReaping() {
	q.lock()
	defer q.unlock()
	if q.waiting > 0 && !q.reaper.active {
		q.reaper = reaper{active: true}
		q.dispatch()
	}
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

// expireIfDue takes out a ready message whose time has run out.
func (q *queue) expireIfDue(at place) bool {
	if !at.slot().envelope.Expired(q.now) {
		return false
	}
	q.skipsLeft--
	q.markBusy(at)
	if sent := at.slot().envelope; sent.ExpiresAt < sent.ArrivedAt {
		q.trouble().bornExpired.note(q.now, nil, sent.ArrivedAt-sent.ExpiresAt)
		// A mirror's copy has its origin there, which is not for clients to know.
		q.trouble().lateSender, _, _ = strings.Cut(sent.Sender, "\x00")
	}
	if target := *q.policy().ExpiryAddress; target == "" || target == q.Address {
		q.counters.Expired++
		q.broker.countDrop(expired, "queue", q.Name)
		q.remove(at)
	} else {
		q.condemn(at, casualty{expired: true, reason: "it expired"})
	}
	return true
}
