package amqp

import (
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

var coordinatorCapabilities = []wire.Symbol{"amqp:local-transactions", "amqp:multi-txns-per-ssn", "amqp:multi-ssns-per-txn"}

// coordinator is a link on which the client declares and discharges transactions.
type coordinator struct {
	*link
	open    map[*transaction]bool
	partial []byte
	// replies go out in the order of the requests: Qpid JMS sends its next declare
	// behind a discharge, and forgets the new transaction if that is answered first.
	replies []*reply
}

type reply struct {
	deliveryID uint32
	state      wire.State
}

func (link *link) startCoordinator(request *wire.Attach) {
	link.transport.Handler = &coordinator{link: link, open: map[*transaction]bool{}}
	request.Target.Capabilities, request.SettleSecond = coordinatorCapabilities, false
	link.transport.Attach(answer(request))
	link.transport.Grant(coordinatorCredit, false)
}

func (coordinator *coordinator) Transferred(part *engine.Part) {
	switch {
	case part.Aborted:
		coordinator.partial = nil
		coordinator.sendReplies()
		return
	case len(coordinator.partial)+len(part.Payload) > maxControlBytes:
		coordinator.transport.Detach(true, wire.Errorf(wire.MessageSizeExceeded, "a message to the coordinator has more than %d bytes", maxControlBytes))
		return
	case part.Settled:
		coordinator.transport.Detach(true, wire.Errorf(wire.IllegalState, "a message to the coordinator must not be sent settled"))
		return
	}
	if coordinator.partial = append(coordinator.partial, part.Payload...); !part.Last {
		return
	}
	request := coordinator.partial
	coordinator.partial = request[:0]
	pending := &reply{deliveryID: part.DeliveryID}
	coordinator.replies = append(coordinator.replies, pending)
	if err := coordinator.serve(request, pending); err != nil {
		coordinator.finish(pending, err)
	}
}

func (coordinator *coordinator) serve(request []byte, pending *reply) error {
	var sections layout
	if err := sections.parse(request); err != nil {
		return malformedMessage(err)
	}
	body, _, err := wire.Split(request[sections.headBytes-len(sections.prefix):])
	if err != nil {
		return malformedMessage(err)
	}
	_, value := body.Describe()
	kind, list := value.Describe()
	switch fields := list.Elements(); kind {
	case wire.Declare:
		if !fields.Next().IsNull() {
			return wire.Errorf(wire.NotImplemented, "distributed transactions are not supported")
		}
		transaction, err := coordinator.declare()
		if err != nil {
			return err
		}
		pending.state = wire.State{Outcome: wire.Declared, Transaction: transaction.id}
		coordinator.sendReplies()
		return nil
	case wire.Discharge:
		id, fail := fields.Bytes(), fields.Bool()
		if err := fields.Err(); err != nil {
			return malformedMessage(err)
		}
		return coordinator.discharge(id, fail, pending)
	}
	return wire.Errorf(wire.DecodeError, "a message to the coordinator is neither a declare nor a discharge")
}

func (coordinator *coordinator) discharge(id []byte, fail bool, pending *reply) error {
	client := coordinator.connection.client
	transaction := coordinator.connection.transactions[string(id)]
	switch {
	case transaction == nil:
		return errUnknownTransaction
	case fail:
		transaction.rollback()
		client.Sync(func(err error) { coordinator.finish(pending, err) })
	case transaction.failure != nil:
		transaction.rollback()
		// Not amqp:transaction:rollback, which Qpid JMS takes here for "in doubt".
		failure := wire.Errorf(transaction.failure.Condition, "rolled back, because a send or an outcome was refused: %s", transaction.failure.Description)
		client.Sync(func(error) { coordinator.finish(pending, failure) })
	default:
		transaction.commit(func(err error) { coordinator.finish(pending, err) })
	}
	return nil
}

func (coordinator *coordinator) finish(pending *reply, err error) {
	pending.state = wire.State{Outcome: wire.Accepted}
	if err != nil {
		pending.state = wire.State{Outcome: wire.Rejected, Error: refusal(err)}
	}
	coordinator.sendReplies()
}

func (coordinator *coordinator) sendReplies() {
	for len(coordinator.replies) > 0 && coordinator.replies[0].state.Outcome != 0 {
		first := coordinator.replies[0]
		coordinator.replies = coordinator.replies[1:]
		coordinator.transport.Dispose(first.deliveryID, true, &first.state)
	}
	if allowed := uint32(coordinatorCredit - len(coordinator.replies)); allowed > 0 && coordinator.transport.Credit() <= allowed/2 {
		coordinator.transport.Grant(allowed, false)
	}
}

func (coordinator *coordinator) Detached(ending engine.Ending) {
	for transaction := range coordinator.open {
		transaction.rollback()
	}
	coordinator.link.Detached(ending)
}
