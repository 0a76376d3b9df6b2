package amqp

import (
	"slices"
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

// promise gives a delivery an outcome and leaves it unsettled, as Proton does in a transaction.
func (peer *peer) promise(deliveryID uint32, state wire.State) {
	peer.t.Helper()
	peer.write((&wire.Disposition{Role: wire.Receiver, First: deliveryID, Last: deliveryID, State: state}).Append(nil, 0))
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
		peer.promise(delivery, wire.State{Outcome: wire.Accepted, Transaction: id})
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

func TestUnsettledAcksOpenTheFairWindowOnArrival(t *testing.T) {
	const count = 40
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	coordinator := peer.coordinator()
	peer.put(peer.sender(terminus("jobs")), slices.Repeat([]string{"job"}, count)...)
	id := peer.declare(coordinator)
	peer.receiver(terminus("jobs"), count)
	for range count {
		if peer.roundTrip(); peer.count(wire.DescribesTransfer) == 0 {
			t.Fatal("no message follows, though each so far has its outcome")
		}
		peer.promise(peer.receive().DeliveryID, wire.State{Outcome: wire.Accepted, Transaction: id})
	}
	awaitMessages(t, broker, "jobs", count)
	peer.send(coordinator, discharge(id, false))
	awaitMessages(t, broker, "jobs", 0)
}

func TestUnsettledAckMayChangeBeforeTheDischarge(t *testing.T) {
	broker := start(t, settings.Config{})
	peer := connect(t, broker, "app")
	coordinator := peer.coordinator()
	peer.put(peer.sender(terminus("jobs")), "released", "settled", "repeated", "rolled back")
	kept, undone := peer.declare(coordinator), peer.declare(coordinator)
	peer.receiver(terminus("jobs"), 9)
	inKept := wire.State{Outcome: wire.Accepted, Transaction: kept}
	for range 4 {
		peer.promise(peer.receive().DeliveryID, inKept)
	}
	peer.settle(1, wire.State{})
	peer.settle(2, inKept)
	peer.promise(3, wire.State{Outcome: wire.Accepted, Transaction: undone})
	peer.settle(0, wire.State{Outcome: wire.Released})
	peer.receiveText("released", 0)
	peer.send(coordinator, discharge(kept, false))
	peer.outcome(wire.Accepted, "")
	peer.send(coordinator, discharge(undone, true))
	peer.outcome(wire.Accepted, "")
	awaitMessages(t, broker, "jobs", 2)
	peer.settle(3, wire.State{Outcome: wire.Released})
	peer.receiveText("rolled back", 0)
}

func TestSendsAreAnsweredBeforeTheirCommit(t *testing.T) {
	peer := connect(t, start(t, settings.Config{}), "app")
	coordinator, results := peer.coordinator(), peer.sender(terminus("results"))
	id := peer.declare(coordinator)
	send := peer.first(wire.Transfer{Handle: results, State: wire.State{Transaction: id}}, text("result"))
	peer.write(append(send, peer.first(wire.Transfer{Handle: coordinator}, discharge(id, false))...))
	equal(t, "the delivery answered first", peer.outcome(wire.Accepted, "").First, 1)
}
