package core

import (
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/store"
)

// Outcome is what a consumer says of a delivery.
type Outcome uint8

const (
	// Accept removes the message.
	Accept Outcome = iota
	// Release gives it back with its delivery count unchanged.
	Release
	// Fail gives it back as a failed attempt, subject to delay and to the limit on attempts.
	Fail
	// ReleaseElsewhere and FailElsewhere also bar this consumer from getting it again.
	ReleaseElsewhere
	FailElsewhere
)

const (
	// freeReleases is how often a message may be released before it backs off.
	freeReleases                = 3
	maxReleaseDelayMilliseconds = 5000
	// Dispatch rests while this much is pinned in memory by delays or awaits its move.
	maxDelayedBytes = 64 << 20
	maxCasualties   = 4096
)

// retries holds the messages that came back and are not ready again yet.
type retries struct {
	delayed      delayedHeap
	delayedBytes int64
	casualties   []casualty
	// burying says that a goroutine is moving the casualties.
	burying bool
}

func (r *retries) backedUp() bool {
	return r.delayedBytes > maxDelayedBytes || len(r.casualties) >= maxCasualties
}

// settle applies a consumer's outcome. It ignores a ticket that the consumer does
// not hold, such as one that ack-timeout took back.
func (q *queue) settle(consumer *Consumer, ticket Ticket, outcome Outcome) {
	at, held := q.acknowledge(consumer, ticket)
	if !held {
		return
	}
	content := at.slot()
	switch {
	case outcome == FailElsewhere && content.envelope.ExpiresAt != 0 && !content.envelope.Expired(q.now):
		// This is how Qpid JMS answers a message that its own clock calls expired.
		q.broker.log.Warn("A client refused a message that has not expired, probably because its clock or the sender's is off. "+
			"The message stays for other consumers. Correct the clock, or set relative-expiry: true for the address",
			append(consumer.client.logAttributes(), "queue", q.Name, "milliseconds-left", content.envelope.ExpiresAt-q.now)...)
		outcome = ReleaseElsewhere
		q.trouble().refusedLive.note(q.now, consumer.client, content.envelope.ExpiresAt-q.now)
	case outcome == Release && !consumer.emptying && content.releases < math.MaxUint8:
		content.releases++
	}
	q.conclude(at, outcome, consumer)
}

// acknowledge notes that a consumer has answered a delivery, and takes it from that consumer.
func (q *queue) acknowledge(consumer *Consumer, ticket Ticket) (at place, held bool) {
	consumer.hungUntil = 0
	at, found := q.find(ticket)
	if !found || at.slot().holder != consumer {
		return at, false
	}
	consumer.window.acked(q.now, int64(uint32(q.now)-at.slot().takenAt), consumer.unacked)
	consumer.pace.acks++
	consumer.lastAckAt = q.now
	return q.takeFrom(consumer, at), true
}

func (q *queue) takeFrom(consumer *Consumer, at place) place {
	at.slot().holder = nil
	consumer.unacked--
	consumer.unackedBytes -= at.slot().envelope.Bytes()
	return at
}

// conclude applies an outcome to a busy message that no consumer holds any more.
func (q *queue) conclude(at place, outcome Outcome, consumer *Consumer) {
	content := at.slot()
	sent := content.envelope
	content.flags |= redeliveredFlag
	if outcome != Accept {
		q.counters.Redelivered++
		q.trouble().returned.note(q.now, consumer.client, int64(content.attempts)+int64(content.releases))
	}
	if outcome == ReleaseElsewhere || outcome == FailElsewhere {
		consumer.refuse(at.ticket())
		if _, g := q.groupOf(sent); g != nil {
			g.moving = true
		}
	}
	switch outcome {
	case Accept:
		q.counters.Acked++
		q.clues.ackedAt = q.now
		q.remove(at)
	case Fail, FailElsewhere:
		q.fail(at)
	default:
		q.requeue(at, releaseDelay(content.releases))
	}
	q.settleGroup(sent)
}

func (q *queue) fail(at place) {
	content := at.slot()
	content.attempts = uint16(min(int(content.attempts)+1, math.MaxUint16))
	if limit := *q.policy().MaxDeliveryAttempts; limit > 0 && int(content.attempts) >= limit {
		q.deadLetter(at, fmt.Sprintf("delivery failed %s, which is max-delivery-attempts", times(int(content.attempts))))
		return
	}
	if batch := q.changesFor(content.flags); batch != nil {
		batch.Attempts = append(batch.Attempts, store.Placement{Position: q.position(at.ticket().key()), Attempts: uint32(content.attempts)})
	}
	q.requeue(at, redeliveryDelay(q.policy(), content.attempts))
}

func releaseDelay(releases uint8) (milliseconds int64) {
	if releases <= freeReleases {
		return 0
	}
	return min(int64(5)<<min(releases-freeReleases, 16), maxReleaseDelayMilliseconds)
}

func redeliveryDelay(rules *policy, attempts uint16) (milliseconds int64) {
	first := float64(rules.RedeliveryDelay.Milliseconds())
	if first <= 0 {
		return 0
	}
	limit := float64(rules.MaxRedeliveryDelay.Milliseconds())
	if limit <= 0 {
		limit = 10 * first
	}
	delay := min(first*math.Pow(*rules.RedeliveryDelayMultiplier, float64(attempts-1)), limit)
	spread := *rules.RedeliveryCollisionAvoidanceFactor * (2*rand.Float64() - 1)
	return int64(min(delay*(1+spread), limit))
}

// requeue makes a busy message ready again in its old place, after a delay.
func (q *queue) requeue(at place, delayMilliseconds int64) {
	sent := at.slot().envelope
	if delayMilliseconds > 0 {
		_, g := q.groupOf(sent)
		if g != nil {
			g.delayed++
		}
		heap.Push(&q.retries.delayed, delayedMessage{q.now + delayMilliseconds, at.ticket(), g})
		q.retries.delayedBytes += sent.Bytes()
		q.wakeAt(q.now + delayMilliseconds)
		return
	}
	if q.traits.lastValueKey != "" && q.superseded(at) {
		q.removeReplaced(at)
		return
	}
	q.markReady(at)
	q.offerAgain(at)
}

func (q *queue) releaseDelayed() {
	for len(q.retries.delayed) > 0 {
		if due := q.retries.delayed[0].due; due > q.now {
			q.wakeAt(due)
			return
		}
		entry, _ := heap.Pop(&q.retries.delayed).(delayedMessage)
		at, _ := q.find(entry.ticket)
		sent := at.slot().envelope
		q.retries.delayedBytes -= sent.Bytes()
		q.requeue(at, 0)
		if entry.group != nil {
			key, _ := q.groupKey(sent)
			entry.group.delayed--
			q.reviewGroup(key, entry.group)
		}
	}
	q.retries.delayed = nil
}

// withdraw takes back all but the first keep deliveries of a list that the
// consumer has not seen yet, as if they had never been made.
func (q *queue) withdraw(consumer *Consumer, list *fifo.List[Delivery], keep int) {
	for _, delivery := range slices.Backward(list.Items()[keep:]) {
		consumer.credit++
		if consumer.browsing {
			consumer.cursors[delivery.Ticket.priority()] = delivery.Ticket.sequence()
		} else if at, found := q.find(delivery.Ticket); found && at.slot().holder == consumer {
			sent := at.slot().envelope
			q.requeue(q.takeFrom(consumer, at), 0)
			q.settleGroup(sent)
		}
	}
	list.Truncate(keep)
	if consumer.inbox.Len() == 0 {
		consumer.inboxBytes = 0
	}
}

// returnAll takes back everything that a consumer holds.
func (q *queue) returnAll(consumer *Consumer, outcome Outcome) {
	if consumer.unacked == 0 {
		return
	}
	for _, ticket := range q.busyTickets(func(content *slot) bool { return content.holder == consumer }) {
		at, _ := q.find(ticket)
		q.conclude(q.takeFrom(consumer, at), outcome, consumer)
	}
}

func (q *queue) busyTickets(keep func(*slot) bool) (tickets []Ticket) {
	for current := range q.lanesByUrgency() {
		tickets = current.each(tickets, func(chunk *node) uint64 { return chunk.busy }, keep)
	}
	return tickets
}

type delayedMessage struct {
	due    int64
	ticket Ticket
	group  *group
}

type delayedHeap []delayedMessage

func (h *delayedHeap) Len() int           { return len(*h) }
func (h *delayedHeap) Less(a, b int) bool { return (*h)[a].due < (*h)[b].due }
func (h *delayedHeap) Swap(a, b int)      { (*h)[a], (*h)[b] = (*h)[b], (*h)[a] }

func (h *delayedHeap) Push(item any) {
	entry, _ := item.(delayedMessage)
	*h = append(*h, entry)
}

func (h *delayedHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
