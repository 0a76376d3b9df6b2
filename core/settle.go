package core

import (
	"fmt"
	"math"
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

type settlement struct {
	consumer *Consumer
	ticket   Ticket
	outcome  Outcome
}

var settlementPool fifo.Pool[settlement]

// Settle stages a delivery's outcome. A stale or repeated ticket is harmless.
func (c *Consumer) Settle(ticket Ticket, outcome Outcome) {
	if !c.closed && !c.browsing {
		c.client.settlements.Push(&settlementPool, settlement{c, ticket, outcome})
	}
}

func (c *Client) applySettlements() {
	for rest := c.settlements.Items(); len(rest) > 0; {
		consumer := rest[0].consumer
		count := slices.IndexFunc(rest, func(one settlement) bool { return one.consumer != consumer })
		if count < 0 {
			count = len(rest)
		}
		consumer.update(func(q *queue) {
			for _, one := range rest[:count] {
				q.settle(consumer, one.ticket, one.outcome)
			}
			c.dirty = c.dirty || q.changes != nil
		})
		rest = rest[count:]
	}
	c.settlements.Truncate(0)
}

// Reject sends a delivery to the dead-letter address, with a reason.
func (c *Consumer) Reject(ticket Ticket, reason string) {
	c.dispose(ticket, func(q *queue, at place) { q.deadLetter(at, reason) })
}

// Discard drops a delivery that this consumer can never take, and counts it.
func (c *Consumer) Discard(ticket Ticket, reason string) {
	c.dispose(ticket, func(q *queue, at place) { q.drop(at, discarded, append(c.client.logAttributes(), "reason", reason)...) })
}

func (c *Consumer) dispose(ticket Ticket, disposal func(*queue, place)) {
	if c.closed || c.browsing || !c.client.flush() {
		return
	}
	c.update(func(q *queue) {
		if at, held := q.acknowledge(c, ticket); held {
			sent := at.slot().envelope
			disposal(q, at)
			q.settleGroup(sent)
		}
	})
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
