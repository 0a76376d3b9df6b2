package core

import (
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	allLanes = 1<<store.Priorities - 1
	// maxRevisits is how many single messages a consumer remembers before it
	// moves its cursor back instead.
	maxRevisits = 32
	// maxRefusals bounds the messages remembered as undeliverable to one consumer.
	// Its cursor has passed them anyway, so forgetting rarely offers one again.
	maxRefusals = 10_000
)

// progress is how far a consumer has looked through its queue. Everything before
// its cursors, apart from revisits, is taken or is not for this consumer.
type progress struct {
	// behindIn has a bit for each lane in which the consumer goes by its own cursor
	// and not by the frontier.
	behindIn uint16
	cursors  [store.Priorities]uint64
	// revisits lists, in order, messages that came back after the cursor had passed.
	// It saves searching again through all that lies between.
	revisits []Ticket
	refused  map[Ticket]struct{}
	// declined is where the consumer first left a message of a group that it owns.
	declined firstTickets
}

func (seen *progress) isBehind(current *lane) bool {
	return seen.behindIn&(1<<current.priority) != 0
}

func (seen *progress) cursor(current *lane) uint64 {
	if seen.isBehind(current) {
		return seen.cursors[current.priority]
	}
	return current.frontier
}

// earliest returns the first sequence number that the consumer has yet to look at.
func (seen *progress) earliest(current *lane) uint64 {
	if index, found := seen.firstRevisit(current); found {
		return min(seen.revisits[index].sequence(), seen.cursor(current))
	}
	return seen.cursor(current)
}

func (seen *progress) firstRevisit(current *lane) (index int, found bool) {
	index, _ = slices.BinarySearch(seen.revisits, newTicket(current.priority, 0))
	return index, index < len(seen.revisits) && seen.revisits[index].priority() == current.priority
}

// seek returns the next waiting message before the frontier.
func (seen *progress) seek(current *lane) (place, bool) {
	cursor := seen.cursors[current.priority]
	for len(seen.revisits) > 0 {
		index, found := seen.firstRevisit(current)
		if !found {
			break
		}
		sequence := seen.revisits[index].sequence()
		if at, waiting := current.seek(sequence, min(sequence+1, cursor)); waiting {
			return at, true
		}
		seen.revisits = slices.Delete(seen.revisits, index, index+1)
	}
	at, found := current.seek(cursor, current.frontier)
	if found {
		seen.cursors[current.priority] = at.sequence
	}
	return at, found
}

// pass records that the consumer has looked at what seek returned.
func (seen *progress) pass(at place) {
	if cursor := &seen.cursors[at.lane.priority]; at.sequence >= *cursor {
		*cursor = at.sequence + 1
	} else if index, found := seen.firstRevisit(at.lane); found {
		seen.revisits = slices.Delete(seen.revisits, index, index+1)
	}
}

func (seen *progress) refuse(ticket Ticket) {
	if seen.refused == nil || len(seen.refused) >= maxRefusals {
		seen.refused = map[Ticket]struct{}{}
	}
	seen.refused[ticket] = struct{}{}
}

func (seen *progress) hasRefused(at place) (refused bool) {
	if seen.refused != nil {
		_, refused = seen.refused[at.ticket()]
	}
	return refused
}

func (c *Consumer) wants(at place, offered *candidate) bool {
	return !c.hasRefused(at) && offered.matches(c.selector) && (c.queue.remote == nil || c.queue.remote.lets(offered))
}

// offerAgain tells the consumers that could take it of a message that came back.
func (q *queue) offerAgain(at place) {
	if q.remote != nil {
		q.remote.lookAgain(at)
	}
	offered := candidate{envelope: at.slot().envelope}
	owner, held := q.groupOwner(at, &offered)
	if held {
		return
	}
	for index := range q.bookmarks {
		mark := &q.bookmarks[index]
		if cursor := &mark.cursors[at.lane.priority]; owner == nil && at.sequence < *cursor && offered.matches(mark.selector) {
			*cursor = at.sequence
		}
	}
	for _, consumer := range q.consumers {
		cursor := consumer.cursor(at.lane)
		if consumer.browsing || at.sequence >= cursor || owner != nil && owner != consumer || !consumer.wants(at, &offered) {
			continue
		}
		if index, listed := slices.BinarySearch(consumer.revisits, at.ticket()); len(consumer.revisits) >= maxRevisits {
			cursor = at.sequence
		} else if !listed {
			consumer.revisits = slices.Insert(consumer.revisits, index, at.ticket())
		}
		q.fallBehind(consumer, at.lane, cursor)
	}
}

// rewind has every consumer but one, if any, look through a lane again from a sequence number on.
func (q *queue) rewind(current *lane, sequence uint64, except *Consumer) {
	if sequence >= current.frontier {
		return
	}
	for index := range q.bookmarks {
		cursor := &q.bookmarks[index].cursors[current.priority]
		*cursor = min(*cursor, sequence)
	}
	for _, consumer := range q.consumers {
		if !consumer.browsing && consumer != except && sequence < consumer.cursor(current) {
			q.fallBehind(consumer, current, sequence)
		}
	}
}

func (q *queue) fallBehind(consumer *Consumer, current *lane, cursor uint64) {
	consumer.cursors[current.priority] = cursor
	consumer.behindIn |= 1 << current.priority
	q.listBehind(consumer)
}
