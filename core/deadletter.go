package core

import (
	"slices"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
)

// moveRetryMilliseconds is how long a message rests when it cannot be moved.
const moveRetryMilliseconds = 1000

// casualty is a message on its way to the dead-letter or expiry address.
type casualty struct {
	ticket   Ticket
	envelope *envelope.Envelope
	stored   bool
	expired  bool
	reason   string
}

// deadLetter sends a busy message to the dead-letter address.
func (q *queue) deadLetter(at place, reason string) {
	switch *q.policy().DeadLetterAddress {
	case "":
		q.drop(at, undeliverable, "reason", reason)
	case q.Address:
		// It is a dead letter already, and has nowhere else to go.
		q.requeue(at, moveRetryMilliseconds)
	default:
		q.condemn(at, casualty{reason: reason})
	}
}

// drop discards a busy message, as a policy asks.
func (q *queue) drop(at place, cause dropCause, attributes ...any) {
	q.counters.Dropped++
	q.broker.countDrop(cause, append(attributes, "queue", q.Name)...)
	q.remove(at)
}

func (q *queue) condemn(at place, dead casualty) {
	dead.ticket, dead.envelope, dead.stored = at.ticket(), at.slot().envelope, at.slot().flags&storedFlag != 0
	q.retries.casualties = append(q.retries.casualties, dead)
	if !q.retries.burying {
		q.retries.burying = true
		q.broker.spawn(q.bury)
	}
}

// bury moves the casualties until none is left. It needs the lock of a second
// queue, so it runs on a goroutine of its own.
func (q *queue) bury() {
	q.lock()
	defer q.unlock()
	for len(q.retries.casualties) > 0 {
		dead := q.retries.casualties
		q.retries.casualties = nil
		q.unlock()
		err := q.move(dead)
		q.lock()
		if q.deleted {
			return
		}
		for _, one := range dead {
			q.finishMove(one, err)
		}
		q.dispatch()
	}
	q.retries.burying = false
}

// move puts the messages on their new address and takes them out of the durable
// store's copy of this queue, in one atomic batch.
func (q *queue) move(dead []casualty) error {
	moves := q.broker.newPlan()
	moves.atomic = true
	var deadLetters, expiries route
	for _, one := range dead {
		target, path := *q.policy().DeadLetterAddress, &deadLetters
		marks := message.Properties{
			{Name: envelope.OriginalAddressProperty, Value: one.envelope.Address},
			{Name: envelope.OriginalQueueProperty, Value: q.Name},
			{Name: envelope.OriginalIDProperty, Value: int64(one.envelope.ID)},
			{Name: envelope.ReasonProperty, Value: one.reason},
		}
		if one.expired {
			target, path = *q.policy().ExpiryAddress, &expiries
			marks = append(marks, message.Property{Name: envelope.ActualExpiryProperty, Value: moves.now})
		}
		if path.policy == nil {
			if err := q.broker.registry.resolveLastResort(path, target); err != nil {
				moves.abandon()
				return err
			}
		}
		if !moves.hold(one.envelope) {
			continue
		}
		moved := one.envelope.Amended(envelope.Amendment{Properties: marks, ClearTimes: true})
		moved.Address, moved.Sender, moved.ID = target, "", q.broker.lastMessageID.Add(1)
		if !moves.place(moved, path, false) {
			q.broker.countDrop(undeliverable, "queue", q.Name, "reason", one.reason, "no-queue-takes-it-on", target)
		}
		if one.stored {
			moves.batch.Removals = append(moves.batch.Removals, q.position(one.ticket.key()))
		}
	}
	err := moves.executeAndWait()
	if index := slices.IndexFunc(dead, func(one casualty) bool { return !one.expired }); err == nil && index >= 0 {
		q.broker.log.Warn("Messages went to the dead-letter address",
			"queue", q.Name, "dead-letter-address", *q.policy().DeadLetterAddress, "reason", dead[index].reason)
	}
	return err
}

func (q *queue) finishMove(one casualty, err error) {
	at, _ := q.find(one.ticket)
	switch {
	case err != nil:
		q.broker.log.Warn("A dead letter could not be moved and stays in its queue", "queue", q.Name, "error", err)
		q.requeue(at, moveRetryMilliseconds)
		return
	case one.expired:
		q.counters.Expired++
	default:
		q.counters.DeadLettered++
		q.trouble().deadReason = one.reason
	}
	q.retire(at)
}

// retire takes out a busy message whose removal was part of a durable batch.
func (q *queue) retire(at place) {
	at.slot().flags &^= storedFlag
	q.remove(at)
}
