package core

import "math"

// Promise is an outcome in a transaction that its consumer may still take back.
type Promise struct {
	transaction *Transaction
	index       int
}

// noTicket has a priority that no lane has.
const noTicket Ticket = math.MaxUint64

// Promise is Settle for a delivery that the client has not let go of. It makes none
// in a transaction that cannot commit, and the consumer then keeps the delivery.
func (t *Transaction) Promise(consumer *Consumer, ticket Ticket, outcome Outcome) (_ Promise, made bool) {
	index := len(t.settled)
	if t.failure == nil {
		t.Settle(consumer, ticket, outcome)
	}
	return Promise{t, index}, len(t.settled) > index
}

// Retract gives the delivery back to its consumer, unsettled, unless the transaction
// or the consumer is closed. Call it at most once.
func (promise Promise) Retract() {
	if promise.transaction.closed {
		return
	}
	one := &promise.transaction.settled[promise.index]
	consumer := one.consumer
	if consumer.closed {
		return
	}
	consumer.update(func(q *queue) {
		if at, found := q.find(one.ticket); found {
			content := at.slot()
			content.holder, content.takenAt = consumer, uint32(q.now)
			consumer.unacked++
			consumer.unackedBytes += content.envelope.Bytes()
			consumer.enlistedBytes -= memoryBytes(content.envelope)
		}
	})
	// The entry stays, so that other promises keep their places.
	one.ticket, one.stored = noTicket, false
}
