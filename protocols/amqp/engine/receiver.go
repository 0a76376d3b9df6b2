package engine

import "github.com/trivium-mq/trivium/protocols/amqp/wire"

// Part is one frame of an arriving delivery.
type Part struct {
	DeliveryID uint32
	Format     uint32
	// First and Last mark the delivery's ends. An aborted delivery ends at once.
	First, Last, Aborted bool
	// Settled says that this frame or an earlier one settled the delivery.
	Settled bool
	// Transaction is the one that this frame names, if any.
	Transaction []byte
	Payload     []byte
}

// Grant sets a receiving link's credit.
func (link *Link) Grant(credit uint32, drain bool) {
	if link.usable() {
		link.credit, link.drain = credit, drain
		link.session.sendFlow(link)
	}
}

func (link *Link) receiveTransfer(transfer *wire.Transfer, payload []byte) *wire.Error {
	part := &link.received
	part.First = !link.midDelivery
	switch {
	case link.role == wire.Sender:
		return wire.Errorf(wire.IllegalState, "a transfer from the receiving end of a link")
	case !part.First:
		if transfer.HasDeliveryID && transfer.DeliveryID != part.DeliveryID {
			return wire.Errorf(wire.InvalidField, "delivery %d starts before delivery %d has ended", transfer.DeliveryID, part.DeliveryID)
		}
	case !transfer.HasDeliveryID:
		return wire.Errorf(wire.InvalidField, "the first transfer of a delivery has no delivery-id")
	case link.credit == 0:
		link.Detach(true, wire.Errorf(wire.TransferLimitExceeded, "a message was sent without credit"))
		return nil
	default:
		link.credit--
		link.deliveryCount++
		part.DeliveryID, part.Format, part.Settled = transfer.DeliveryID, transfer.Format, false
	}
	link.midDelivery = transfer.More && !transfer.Aborted
	part.Last, part.Aborted, part.Settled = !link.midDelivery, transfer.Aborted, part.Settled || transfer.Settled
	part.Transaction, part.Payload = transfer.State.Transaction, payload
	link.Handler.Transferred(part)
	part.Transaction, part.Payload = nil, nil
	return nil
}

// Dispose tells the peer the state of a delivery. Consecutive acceptances share
// one frame, so the state's Transaction must not change before Connection.Flush.
func (link *Link) Dispose(deliveryID uint32, settled bool, state *wire.State) {
	if link.usable() {
		link.session.dispose(link.role, deliveryID, settled, state)
	}
}
