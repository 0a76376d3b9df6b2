package amqp

import (
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

var declare = section(wire.SectionValue, wire.Described{Descriptor: wire.Symbol("amqp:declare:list"), Value: []any{}})

func discharge(id []byte, fail bool) []byte {
	return section(wire.SectionValue, wire.Described{Descriptor: uint64(wire.Discharge), Value: []any{id, fail}})
}

func (peer *peer) coordinator() uint32 { return peer.sender(&wire.Terminus{Coordinator: true}) }

func (peer *peer) declare(coordinator uint32) []byte {
	peer.t.Helper()
	peer.send(coordinator, declare)
	return peer.outcome(wire.Declared, "").State.Transaction
}

func (peer *peer) sendWithin(id []byte, handle uint32, payload []byte) {
	peer.t.Helper()
	peer.write(peer.first(wire.Transfer{Handle: handle, State: wire.State{Transaction: id}}, payload))
}

func TestTransactionCoversSendsAndAcks(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	coordinator, results := peer.coordinator(), peer.sender(terminus("results"))
	peer.put(peer.sender(terminus("jobs")), "job")
	peer.receiver(terminus("jobs"), 9)
	id := peer.declare(coordinator)
	for attempts, fail := range []bool{true, false} {
		peer.settle(peer.receiveText("job", uint32(attempts)).DeliveryID, wire.State{Outcome: wire.Accepted, Transaction: id})
		peer.sendWithin(id, results, text("result"))
		equal(t, "transaction", string(peer.outcome(wire.Accepted, "").State.Transaction), string(id))
		awaitMessages(t, broker, "results", 0)

		// Qpid JMS sends these together, and needs their answers in order.
		peer.write(append(peer.first(wire.Transfer{Handle: coordinator}, discharge(id, fail)), peer.first(wire.Transfer{Handle: coordinator}, declare)...))
		peer.outcome(wire.Accepted, "")
		id = peer.outcome(wire.Declared, "").State.Transaction
	}
	awaitMessages(t, broker, "results", 1)
	awaitMessages(t, broker, "jobs", 0)
}

func TestUnsettledAckStaysWithItsConsumerAfterARollback(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	coordinator := peer.coordinator()
	peer.put(peer.sender(terminus("jobs")), "job")
	handle := peer.receiver(terminus("jobs"), 9)
	delivery := peer.receive().DeliveryID
	for _, fail := range []bool{true, false} {
		equal(t, "redelivered", peer.drain(handle, 1), 0)
		id := peer.declare(coordinator)
		peer.write((&wire.Disposition{Role: wire.Receiver, First: delivery, Last: delivery, State: wire.State{Outcome: wire.Accepted, Transaction: id}}).Append(nil, 0))
		peer.send(coordinator, discharge(id, fail))
		if settled := peer.outcome(wire.Accepted, ""); (settled.Role == wire.Sender) == fail || !settled.Settled {
			t.Fatalf("got %+v", settled)
		}
	}
	peer.outcome(wire.Accepted, "")
	awaitMessages(t, broker, "jobs", 0)
}

func TestTransactionFailures(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	coordinator, results := peer.coordinator(), peer.sender(terminus("results"))
	peer.send(coordinator, discharge([]byte("unknown"), false))
	peer.outcome(wire.Rejected, wire.UnknownTransaction)
	peer.send(coordinator, text("neither"))
	peer.outcome(wire.Rejected, wire.DecodeError)

	id := peer.declare(coordinator)
	peer.sendWithin(id, results, text("good"))
	peer.outcome(wire.Accepted, "")
	peer.sendWithin(id, results, []byte("bad"))
	peer.outcome(wire.Rejected, wire.DecodeError)
	peer.send(coordinator, discharge(id, false))
	peer.outcome(wire.Rejected, wire.DecodeError)

	id = peer.declare(coordinator)
	peer.detach(coordinator, true)
	peer.sendWithin(id, results, text("too late"))
	peer.outcome(wire.Rejected, wire.UnknownTransaction)
	awaitMessages(t, broker, "results", 0)
}

func TestCoordinatorRefillsItsCredit(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	coordinator := peer.coordinator()
	for range coordinatorCredit {
		peer.send(coordinator, discharge(peer.declare(coordinator), false))
		peer.outcome(wire.Accepted, "")
	}
}
