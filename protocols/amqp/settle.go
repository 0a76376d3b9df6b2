package amqp

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// provisional is an outcome that a transaction holds while the delivery stays
// unsettled. A rollback leaves such a delivery with its consumer (section 4.4.4.2).
type provisional struct {
	transaction *transaction
	promise     core.Promise
	outcome     core.Outcome
	stated      wire.Descriptor
}

// lateSettlement answers a receiver that settles second.
type lateSettlement struct {
	link       *engine.Link
	deliveryID uint32
	outcome    wire.Descriptor
}

func (consumer *consumer) Disposed(delivery engine.Sent, state *wire.State, settled bool) (done bool) {
	connection, ticket := consumer.connection, core.Ticket(delivery.Cookie)
	if kept, found := consumer.provisional[delivery]; found {
		stands := state.Outcome == 0 || (bytes.Equal(state.Transaction, kept.transaction.id) && outcomeOf(state) == kept.outcome)
		if stands && !settled {
			return false
		}
		if delete(consumer.provisional, delivery); stands {
			return true
		}
		kept.promise.Retract()
	}
	transactionID := state.Transaction
	if state.Outcome == 0 {
		state = &consumer.defaultOutcome
	}
	switch {
	case consumer.browses:
	case transactionID != nil:
		return consumer.disposeWithin(connection.transactions[string(transactionID)], delivery, state, settled)
	case state.Outcome == wire.Rejected:
		consumer.core.Reject(ticket, rejectionReason(state.Error))
	default:
		consumer.core.Settle(ticket, outcomeOf(state))
	}
	if !settled {
		connection.lateSettlements = append(connection.lateSettlements, lateSettlement{consumer.transport, delivery.ID, state.Outcome})
	}
	return true
}

func (consumer *consumer) disposeWithin(transaction *transaction, delivery engine.Sent, state *wire.State, settled bool) (done bool) {
	switch {
	case transaction == nil:
		consumer.transport.Detach(true, errUnknownTransaction)
	case settled:
		transaction.core.Settle(consumer.core, core.Ticket(delivery.Cookie), outcomeOf(state))
	case len(consumer.provisional) >= maxProvisional:
		transaction.fail(errTooManyProvisional)
		return false
	default:
		if promise, made := transaction.core.Promise(consumer.core, core.Ticket(delivery.Cookie), outcomeOf(state)); made {
			if consumer.provisional == nil {
				consumer.provisional = map[engine.Sent]provisional{}
			}
			consumer.provisional[delivery] = provisional{transaction, promise, outcomeOf(state), state.Outcome}
			transaction.note(consumer)
		}
		return false
	}
	return true
}

// outcomeOf takes a rejection, which only a transaction brings here, as a failure.
func outcomeOf(state *wire.State) core.Outcome {
	switch {
	case state.Outcome == wire.Accepted:
		return core.Accept
	case state.Failed && state.UndeliverableHere:
		return core.FailElsewhere
	case state.Failed, state.Outcome == wire.Rejected:
		return core.Fail
	case state.UndeliverableHere:
		return core.ReleaseElsewhere
	}
	return core.Release
}

func rejectionReason(failure *wire.Error) string {
	const unstated = "rejected by its consumer"
	if failure == nil {
		return unstated
	}
	reason := cmp.Or(failure.Description, string(failure.Condition), unstated)
	// The copy lets go of the whole description.
	return strings.Clone(strings.ToValidUTF8(reason[:min(len(reason), maxReasonBytes)], ""))
}

// awaitSettlements settles back once the acks are on disk, which is what a receiver
// that settles second is waiting to know.
func (connection *connection) awaitSettlements() {
	waiting := connection.lateSettlements
	if len(waiting) == 0 {
		return
	}
	connection.lateSettlements = nil
	connection.client.Sync(func(err error) {
		if err != nil {
			connection.engine.Close(refusal(err))
			return
		}
		settleBack(waiting)
	})
}

func settleBack(settlements []lateSettlement) {
	for _, settlement := range settlements {
		settlement.link.Dispose(settlement.deliveryID, true, &wire.State{Outcome: settlement.outcome})
	}
}
