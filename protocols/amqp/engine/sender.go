package engine

import (
	"encoding/binary"

	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// transferOverheadBytes is more than a frame's header and our transfer ever take.
const transferOverheadBytes = 48

// Sent names a delivery that we sent.
type Sent struct {
	ID uint32
	// Cookie is the sender's own name for it.
	Cookie uint64
}

// Outgoing is a delivery that is being sent. Transfer consumes Head, then Body.
type Outgoing struct {
	Head, Body []byte
	// More says that further bytes will be put in Body.
	More bool
	// Settled sends it settled. Otherwise Disposed will name its Cookie, unless
	// it is Untracked.
	Settled, Untracked bool
	Cookie             uint64
}

// Draining reports whether the receiver has asked for its credit to be used up.
func (link *Link) Draining() bool { return link.drain }

// MidDelivery reports whether a delivery has started and not ended.
func (link *Link) MidDelivery() bool { return link.midDelivery }

// Unsettled counts the tracked deliveries that await an outcome.
func (link *Link) Unsettled() int { return link.unsettledCount }

// CanTransfer reports whether the window and the credit allow another frame.
func (link *Link) CanTransfer() bool {
	return link.session.peerWindow > 0 && (link.credit > 0 || link.midDelivery) && link.usable()
}

// Transfer writes the next frame of a delivery, which CanTransfer must allow, and
// reports whether it was the last.
func (link *Link) Transfer(delivery *Outgoing) (done bool) {
	session := link.session
	transfer := wire.Transfer{Handle: link.handle, Settled: delivery.Settled}
	var tag [4]byte
	if !link.midDelivery {
		// Ids are given at the time of writing: clients fail on a gap between them.
		id := session.unsettled.nextID
		session.unsettled.nextID++
		if !delivery.Settled && !delivery.Untracked {
			session.unsettled.add(id, link, delivery.Cookie)
		}
		binary.BigEndian.PutUint32(tag[:], link.deliveryCount)
		transfer.DeliveryID, transfer.HasDeliveryID, transfer.Tag = uint32(id), true, tag[:]
		link.deliveryCount++
		link.credit--
	}
	room := session.connection.peerMaxFrameBytes - transferOverheadBytes
	head := delivery.Head[:min(room, len(delivery.Head))]
	body := delivery.Body[:min(room-len(head), len(delivery.Body))]
	delivery.Head, delivery.Body = delivery.Head[len(head):], delivery.Body[len(body):]
	transfer.More = delivery.More || len(delivery.Head)+len(delivery.Body) > 0
	link.midDelivery = transfer.More
	session.nextOutgoingID++
	session.peerWindow--
	output := session.connection.output()
	*output = transfer.Append(*output, session.channel, head, body)
	return !transfer.More
}

// FinishDrain uses up the credit that is left, and tells the receiver.
func (link *Link) FinishDrain() {
	if link.usable() {
		link.deliveryCount += link.credit
		link.credit = 0
		link.session.sendFlow(link)
		link.drain = false
	}
}

// Forget stops Disposed for a delivery that the handler had kept open.
func (link *Link) Forget(deliveryID uint32) {
	for entry := range link.session.unsettled.between(deliveryID, deliveryID) {
		link.session.unsettled.forget(entry)
	}
}
