package mqtt

import (
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// A stored session's QoS 2 delivery is exactly once through a crash because each
// step is on disk before the packet that tells of it:
//
//	PUBLISH   after its packet id is stored with the message's id
//	PUBREL    after the message is acked and the packet id marked, in one batch
//	PUBCOMP   deletes the packet id; if that is lost, a PUBREL is repeated

// orphanKey names a message that went back to its queue with a flight unfinished.
type orphanKey struct {
	sub        *subscription
	envelopeID uint64
}

// sharedChargeBytes is the least that a message taken from a shared queue counts
// against maxKeptBytes, so that one client cannot take many from the others.
const sharedChargeBytes = maxKeptBytes / 16

func (c *connection) startFlight(sub *subscription, delivery *core.Delivery, qos uint8) uint16 {
	started := c.session.flights.start(qos)
	c.attach(started, sub, delivery)
	c.storeFlight(started)
	return started.id
}

func (c *connection) attach(to *flight, sub *subscription, delivery *core.Delivery) {
	to.sub, to.ticket, to.envelopeID, to.expiresAt = sub, delivery.Ticket, delivery.Envelope.ID, delivery.Envelope.ExpiresAt
	to.live, to.missed = true, false
	sub.unsettled++
	c.inFlight++
}

// startKeptFlight leaves it to the caller to store the flight.
func (c *connection) startKeptFlight(kept *keptMessage, agreed terms, leastChargeBytes int) *flight {
	started := c.session.flights.start(agreed.qos)
	started.live = true
	c.inFlight++
	if c.session.stored {
		agreed.identifiers = slices.Clone(agreed.identifiers)
		started.kept = &keptDelivery{message: kept, terms: agreed, chargeBytes: max(kept.size(), leastChargeBytes)}
		c.session.flights.keptBytes += started.kept.chargeBytes
	}
	return started
}

func (c *connection) isStored(f *flight) bool { return f.qos == 2 && c.session.stored }

func (c *connection) storeFlight(changed *flight) {
	if c.isStored(changed) {
		c.client.Write(c.session.flightRecord(changed))
		c.awaitSync()
	}
}

// acceptAndStore takes a message from its queue and stores a flight, in one batch.
// Each has a transaction of its own, so that one whose message ack-timeout has
// taken back fails alone. A failure of the disk shows in the sync.
func (c *connection) acceptAndStore(sub *subscription, ticket core.Ticket, changed *flight) {
	transaction, err := c.client.Begin()
	if err != nil {
		c.abort(err)
		return
	}
	transaction.Settle(sub.consumer, ticket, core.Accept)
	transaction.Write(c.session.flightRecord(changed))
	transaction.Commit(func(error) {})
	c.awaitSync()
}

func (c *connection) orphanOf(sub *subscription, sent *envelope.Envelope) *flight {
	if len(c.orphans) > 0 {
		if id, found := c.orphans[orphanKey{sub, sent.ID}]; found {
			return c.session.flights.find(id)
		}
	}
	return nil
}

// acknowledged handles a PUBACK, a PUBREC or a PUBCOMP.
func (c *connection) acknowledged(kind packet.Type, id uint16, reason packet.Reason) error {
	acked := c.session.flights.find(id)
	switch {
	case acked == nil && kind == packet.TypePubrec && !reason.Failed():
		out := c.out()
		*out = c.peer.AppendAck(*out, packet.TypePubrel, id, packet.PacketIDNotFound, "")
	case acked == nil || !acked.live:
		// A repeated ack is harmless, and what is yet to be resent will be acked again.
	case (kind == packet.TypePuback) != (acked.qos == 1) || kind == packet.TypePubcomp && !acked.released:
		return refusal(packet.ProtocolError, "packet %d, sent at QoS %d, got the wrong kind of acknowledgement", id, acked.qos)
	case kind == packet.TypePubrec && (acked.released || !reason.Failed()):
		c.releaseFlight(acked)
	default:
		sub, ticket := acked.sub, acked.ticket
		c.endFlight(acked)
		if sub != nil {
			sub.settle(ticket, reason)
			c.settled(sub)
		}
	}
	return nil
}

func (sub *subscription) settle(ticket core.Ticket, reason packet.Reason) {
	if sub.consumer == nil {
		return
	}
	if !reason.Failed() {
		sub.consumer.Settle(ticket, core.Accept)
		return
	}
	text := fmt.Sprintf("the MQTT client refused it with reason code 0x%02X", uint8(reason))
	if sub.kind == queueFilter {
		sub.consumer.Reject(ticket, text)
	} else {
		sub.consumer.Discard(ticket, text)
	}
}

func (c *connection) endFlight(ended *flight) {
	if ended.live {
		c.inFlight--
	}
	if c.isStored(ended) {
		c.client.Write(c.session.flightDeletion(ended.id))
	}
	c.session.flights.remove(ended)
}

// releaseFlight sends the PUBREL of a QoS 2 flight.
func (c *connection) releaseFlight(released *flight) {
	sub := released.sub
	if !released.live {
		sub, released.live = nil, true
		c.inFlight++
	}
	if !released.released {
		c.session.flights.dropMessage(released)
		released.released, released.order = true, c.session.flights.nextOrder()
		switch {
		case sub == nil || sub.consumer == nil:
			c.storeFlight(released)
		case c.session.stored:
			c.acceptAndStore(sub, released.ticket, released)
		default:
			sub.consumer.Settle(released.ticket, core.Accept)
		}
	}
	out := c.out()
	*out = packet.AppendAck(*out, packet.TypePubrel, released.id)
	if sub != nil {
		c.settled(sub)
	}
}

// giveUp ends a flight whose message will not be sent again. At QoS 2 the client
// may hold the id, and would take its next use for a repeat, so it gets a PUBREL.
func (c *connection) giveUp(lost *flight) {
	if lost.qos == 2 {
		c.releaseFlight(lost)
	} else {
		c.endFlight(lost)
	}
}

// suspendFlights leaves the flights for the session's next connection.
func (c *connection) suspendFlights() {
	for _, suspended := range c.session.flights.inOrder() {
		sub := suspended.sub
		if suspended.live && suspended.qos == 2 && !c.session.stored && sub != nil && sub.kind == sharedFilter && sub.consumer != nil {
			sub.consumer.Discard(suspended.ticket, "its QoS 2 delivery had begun when the MQTT session ended") // [MQTT-4.8.2-5]
		}
		suspended.missed, suspended.live = !suspended.live, false
	}
	c.session.flights.trim()
}

// resumeFlights repeats the PUBRELs, and prepares to repeat each PUBLISH with its id.
func (c *connection) resumeFlights() {
	flights := c.session.flights.inOrder()
	now := nowMilliseconds()
	for index, resumed := range flights {
		sub := resumed.sub
		switch {
		case resumed.kept != nil:
			c.resends = append(c.resends, resumed.id)
		case sub == nil || sub.left, // Those already released are among these.
			resumed.expiresAt != 0 && resumed.expiresAt <= now,
			resumed.missed && sub.kind != ownFilter,
			len(flights)-index > maxOrphans:
			c.giveUp(resumed)
		default:
			if c.orphans == nil {
				c.orphans = map[orphanKey]uint16{}
			}
			c.orphans[orphanKey{sub, resumed.envelopeID}] = resumed.id
		}
	}
}

func (c *connection) resendKept() (more bool) {
	if c.inFlight >= int(c.window) {
		return false
	}
	resent := c.session.flights.find(c.resends[0])
	c.resends = c.resends[1:]
	kept := resent.kept.message
	publish, fits := c.prepareKept(kept, resent.kept.terms)
	if !fits || c.client.Permit(access.Consume, addressOf(kept.topic, false)) != nil {
		c.giveUp(resent)
		return true
	}
	resent.live = true
	c.inFlight++
	publish.ID, publish.Duplicate = resent.id, true
	c.writePublish(&publish, kept.body, int64(len(kept.body)))
	return true
}
