package core

import (
	"cmp"
	"slices"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/selector"
)

const (
	// skipBudget is how many messages one dispatch may pass over before it gives up
	// the lock, so that a long search does not hold up an event loop.
	skipBudget = 2048
	// searchBudget is one consumer's part of that, so that it holds up no other consumer.
	searchBudget = skipBudget / 2
)

// dispatcher decides which consumer gets which message.
//
// Each lane's frontier moves forward once, offering every message to the consumers
// that have room. A consumer without room falls behind: it keeps a cursor, and
// later catches up alone over what the others left. So nothing is ever set aside
// in memory for a busy consumer, and nobody waits for one.
type dispatcher struct {
	// rings hold the consumers that have room, one ring for each consumer
	// priority, highest first. Each entry is the consumer whose turn is next.
	rings []*Consumer
	// behind lists those in the rings that have a lane to catch up in.
	behind   []*Consumer
	browsers []*Consumer
	// parked consumers wait for the disk, or for tick to go on with a search, outside the rings.
	parked []*Consumer
	// bookmarks are what departed consumers had looked through, the latest last.
	bookmarks []bookmark
	// windowLimited and draining count the consumers in those states.
	windowLimited, draining int
	skipsLeft               int
	// interrupted says that a dispatch ran out of budget and tick will go on.
	// searching says that a consumer ran out of its own, and is parked until then.
	interrupted, searching bool
}

// candidate decodes a message's fields once, however many selectors look at it.
type candidate struct {
	envelope *envelope.Envelope
	fields   *message.Message
}

func (offered *candidate) matches(wanted *selector.Selector) bool {
	if wanted == nil {
		return true
	}
	if offered.fields == nil {
		offered.fields = new(offered.envelope.Fields())
	}
	return wanted.Matches(offered.envelope, offered.fields)
}

// dispatch hands out all that can be handed out now.
func (q *queue) dispatch() {
	if q.deleted {
		return
	}
	q.skipsLeft = skipBudget
	for current := range q.lanesByUrgency() {
		if q.waiting == 0 || len(q.rings) == 0 || q.Paused {
			break
		}
		q.catchUp(current)
		q.advance(current)
		q.readOn(current)
	}
	for _, browser := range q.browsers {
		q.browse(browser)
	}
	q.trim()
	q.reap()
	if q.remote != nil {
		q.reviewExpress(false)
		q.stirMover()
	}

	if q.skipsLeft <= 0 {
		q.interrupted = true
		q.wakeAt(q.now)
	}
	if q.windowLimited > 0 && q.waiting > 0 {
		q.wakeAt(q.now + windowCheckMilliseconds)
	}
	if q.draining > 0 && !q.interrupted {
		for _, consumer := range q.consumers {
			if consumer.draining && !consumer.parked {
				consumer.signal()
			}
		}
	}
}

// mayGoOn reports whether dispatch may look at another message.
func (q *queue) mayGoOn() bool {
	return q.skipsLeft > 0 && !q.retries.backedUp()
}

// catchUp serves the consumers that are behind in a lane, in turn, until each has
// reached the frontier or left the rings.
func (q *queue) catchUp(current *lane) {
	if len(q.behind) == 0 {
		return
	}
	slices.SortStableFunc(q.behind, func(a, b *Consumer) int { return cmp.Compare(b.priority, a.priority) })
	for start, end := 0, 0; start < len(q.behind); start = end {
		for end < len(q.behind) && q.behind[end].priority == q.behind[start].priority {
			end++
		}
		for again := true; again; {
			again = false
			for index := start; index < end; index++ {
				again = q.catchUpOne(q.behind[index], current) || again
			}
		}
	}
	q.behind = slices.DeleteFunc(q.behind, func(consumer *Consumer) bool {
		consumer.listed = consumer.next != nil && consumer.behindIn&q.usedLanes != 0
		return !consumer.listed
	})
}

// catchUpOne gives a consumer the next message from before the frontier that it wants,
// and reports whether it should have another turn.
func (q *queue) catchUpOne(consumer *Consumer, current *lane) (again bool) {
	for budget := q.skipsLeft; consumer.next != nil && consumer.isBehind(current) && q.mayGoOn(); {
		if budget-q.skipsLeft >= searchBudget {
			q.searching = true
			q.park(consumer)
			q.wakeAt(q.now)
			break
		}
		at, found := consumer.seek(current)
		if !found {
			consumer.behindIn &^= 1 << current.priority
			break
		}
		if at.isPaged() {
			q.requestLoad(at)
			q.park(consumer)
			break
		}
		consumer.pass(at)
		if q.expireIfDue(at) {
			continue
		}
		offered := candidate{envelope: at.slot().envelope}
		owner, held := q.groupOwner(at, &offered)
		free := owner == nil && !held
		if owner == consumer || free && consumer.wants(at, &offered) {
			q.deliver(consumer, at)
			return true
		}
		q.skipsLeft--
		if free && consumer.hasRefused(at) {
			// Another gets its turn at this message, before this consumer claims the group anew.
			return true
		}
	}
	return false
}

// advance moves a lane's frontier for as long as any consumer has room.
func (q *queue) advance(current *lane) {
	for len(q.rings) > 0 && q.mayGoOn() {
		at, found := current.seek(current.frontier, current.next)
		if !found {
			current.frontier = current.next
			return
		}
		current.frontier = at.sequence
		if at.isPaged() {
			// Nobody may take a less urgent message meanwhile.
			q.requestLoad(at)
			for len(q.rings) > 0 {
				q.park(q.rings[0])
			}
			return
		}
		if !at.isReady() {
			return
		}
		current.frontier++
		if q.expireIfDue(at) {
			continue
		}
		if taker := q.choose(at); taker != nil {
			q.deliver(taker, at)
		} else {
			q.skipsLeft--
		}
	}
}

// choose returns the consumer with room that gets a message at the frontier.
func (q *queue) choose(at place) *Consumer {
	offered := candidate{envelope: at.slot().envelope}
	owner, held := q.groupOwner(at, &offered)
	if held {
		return nil
	}
	if owner != nil {
		if owner.next != nil && !owner.isBehind(at.lane) {
			return owner
		}
		return nil
	}
	for index, first := range q.rings {
		for consumer := first; ; consumer = consumer.next {
			if !consumer.isBehind(at.lane) && consumer.wants(at, &offered) {
				q.rings[index] = consumer
				if !consumer.window.extendTurn(q.waiting > 1 && offered.envelope.Group == "") {
					q.rings[index] = consumer.next
				}
				return consumer
			}
			if consumer.next == first {
				break
			}
		}
	}
	return nil
}

func (q *queue) deliver(consumer *Consumer, at place) {
	content := at.slot()
	sent := content.envelope
	q.markBusy(at)
	content.holder, content.takenAt = consumer, uint32(q.now)
	if consumer.unacked == 0 {
		consumer.window.quietSince = q.now
	}
	consumer.unacked++
	consumer.unackedBytes += sent.Bytes()
	consumer.lastTakenAt = q.now
	if first := q.claimGroup(consumer, sent); first && q.traits.groupFirstKey != "" {
		sent = sent.Amended(envelope.Amendment{Properties: message.Properties{{Name: q.traits.groupFirstKey, Value: true}}})
	}
	consumer.receive(sent, at)
	q.refresh(consumer)
}

// browse gives a browser copies of what waits, from its own cursors.
func (q *queue) browse(browser *Consumer) {
	for current := range q.lanesByUrgency() {
		for {
			if !browser.hasRoom() || browser.parked || q.skipsLeft <= 0 {
				return
			}
			at, found := current.seek(browser.cursors[current.priority], current.next)
			if found && at.isPaged() {
				q.requestLoad(at)
				q.park(browser)
				return
			}
			if !found || !at.isReady() {
				break
			}
			browser.pass(at)
			if sent := at.slot().envelope; !sent.Expired(q.now) && browser.wants(at, &candidate{envelope: sent}) {
				browser.receive(sent, at)
			} else {
				q.skipsLeft--
			}
		}
	}
}

func (q *queue) park(consumer *Consumer) {
	consumer.parked = true
	q.parked = append(q.parked, consumer)
	q.refresh(consumer)
}

func (q *queue) unparkAll() {
	for _, consumer := range q.parked {
		consumer.parked = false
		q.refresh(consumer)
	}
	q.parked = nil
}

// refresh puts a consumer into the rings or takes it out, as its state requires.
func (q *queue) refresh(consumer *Consumer) {
	if consumer.browsing {
		return
	}
	able := consumer.hasRoom() && !consumer.parked && !consumer.detached && consumer.hungUntil == 0
	limited := able && consumer.window.size > 0 && consumer.unacked >= consumer.window.size
	if limited != consumer.window.full {
		consumer.window.full = limited
		if limited {
			q.windowLimited++
		} else {
			q.windowLimited--
		}
	}
	switch inRing := consumer.next != nil; {
	case able && !limited && !inRing:
		q.joinRing(consumer)
	case (!able || limited) && inRing:
		q.leaveRing(consumer)
	}
}

func (q *queue) ringIndex(priority int) (index int, found bool) {
	return slices.BinarySearchFunc(q.rings, priority, func(first *Consumer, priority int) int {
		return cmp.Compare(priority, first.priority)
	})
}

func (q *queue) joinRing(consumer *Consumer) {
	if index, found := q.ringIndex(consumer.priority); found {
		first := q.rings[index]
		consumer.previous, consumer.next = first.previous, first
		first.previous.next, first.previous = consumer, consumer
	} else {
		consumer.previous, consumer.next = consumer, consumer
		q.rings = slices.Insert(q.rings, index, consumer)
	}
	// In a lane that does not exist yet there is nothing to catch up on.
	consumer.behindIn &= q.usedLanes
	q.listBehind(consumer)
}

func (q *queue) leaveRing(consumer *Consumer) {
	for current := range q.lanesByUrgency() {
		consumer.cursors[current.priority] = consumer.cursor(current)
	}
	consumer.behindIn = allLanes
	index, _ := q.ringIndex(consumer.priority)
	if consumer.next == consumer {
		q.rings = slices.Delete(q.rings, index, index+1)
	} else {
		consumer.previous.next, consumer.next.previous = consumer.next, consumer.previous
		if q.rings[index] == consumer {
			q.rings[index] = consumer.next
		}
	}
	consumer.previous, consumer.next = nil, nil
}

func (q *queue) listBehind(consumer *Consumer) {
	if consumer.next != nil && !consumer.listed {
		consumer.listed = true
		q.behind = append(q.behind, consumer)
	}
}
