package mqtt

import (
	"errors"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

var errTopicLeadsNowhere = refusal(packet.TopicNameInvalid, "a topic cannot start with $share/, and $queue/ needs a name")

// publisher is the side of a connection that takes the client's messages.
type publisher struct {
	producer *core.Producer
	// last saves a client that repeats its topic from having it checked and mapped again.
	last       route
	aliases    map[uint16]route
	aliasBytes int

	// unconfirmed counts the sends that the core has yet to confirm, unacked those
	// of them at QoS 1, and awaited those that the connection would linger for.
	unconfirmed, unacked, awaited int
	confirmed                     uint64
	// backlogBytes is what was sent since nothing was unconfirmed.
	backlogBytes int64
}

func (c *connection) becomePublisher() {
	if c.publisher == nil {
		c.publisher = new(publisher)
	}
}

// route is a topic and where it leads. The name is empty if it leads nowhere.
type route struct {
	topic string
	to    message.Destination
}

// upload is a PUBLISH whose payload is still arriving. Without send.Upload, it is skipped.
type upload struct {
	send      core.Send
	leftBytes int
}

// envelopeOverheadBytes is about what a held message takes beside its own bytes.
const envelopeOverheadBytes = 256

// A send's tag is its packet id, its QoS and these flags.
const (
	tagQoSShift  = 16
	tagRetained  = 1 << 18
	tagTemporary = 1 << 19
	tagAwaited   = 1 << 20
	tagWill      = 1 << 21
)

// framePublish is frame for the body of a PUBLISH, of which start has arrived.
func (c *connection) framePublish(header packet.Header, start []byte) (size int, err error) {
	offset := packet.PayloadOffset(header, start, c.peer.Version)
	payloadBytes := int64(header.Remaining - offset)
	options := c.transport.Options()
	switch {
	case payloadBytes < 0:
		return 0, refusal(packet.MalformedPacket, "a PUBLISH ends before its payload")
	case offset > maxControlBytes:
		return 0, refusal(packet.PacketTooLarge, "a PUBLISH has %d bytes before its payload; the limit is %d", offset, maxControlBytes)
	case offset > len(start):
		return offset, nil
	case payloadBytes > options.MaxMessageBytes && options.MaxMessageBytes > 0:
		return 0, refusal(packet.PacketTooLarge, "a payload of %d bytes; the limit is %d (max-message-size)", payloadBytes, options.MaxMessageBytes)
	case payloadBytes > maxRetainedPayloadBytes && header.Retain():
		return 0, refusal(packet.PacketTooLarge, "a retained payload of %d bytes; the limit is %d", payloadBytes, maxRetainedPayloadBytes)
	}
	large := payloadBytes > options.MinLargeMessageBytes
	size = header.Remaining
	if large && !header.Retain() {
		size = offset
	}
	if size > len(start) {
		return size, nil
	}

	var publish packet.Publish
	payload, err := publish.Read(header, start[:size], c.peer.Version)
	if err != nil {
		return 0, err
	}
	var send core.Send
	if err := c.admit(&send, &publish, payload, large); err != nil {
		return 0, err
	}
	if size < header.Remaining {
		c.upload = &upload{send: send, leftBytes: header.Remaining - size}
	} else if send.Envelope != nil {
		c.send(&send)
	}
	return size, nil
}

// admit fills in the send for a PUBLISH, or answers it and leaves the send empty.
func (c *connection) admit(send *core.Send, publish *packet.Publish, payload []byte, large bool) error {
	if c.mustFollow() {
		return errStalled
	}
	c.becomePublisher()
	previous := c.last.topic
	if err := c.resolve(publish); err != nil {
		return err
	}
	if c.unconfirmed > 0 && c.last.topic != previous && c.protocol.merging.Load() > 0 {
		// The core fills one queue after another, so a client that reads several
		// could see a batch of mixed topics out of order.
		c.runCore()
	}
	if publish.QoS == 2 {
		if _, repeated := c.session.received[publish.ID]; repeated {
			return c.answerInTurn(publish, nil)
		}
	}
	if publish.QoS > 0 && c.peer.Version == packet.V5 && c.unacked+len(c.session.received) >= receiveMaximum {
		if c.unacked > 0 && !c.producer.Blocked() {
			return errStalled // Some clients ignore the limit, and a sync's wait cures that.
		}
		return refusal(packet.ReceiveMaximumExceeded, "more than %d publishes are unfinished", receiveMaximum)
	}
	if c.last.to.Name == "" {
		return c.answerInTurn(publish, errTopicLeadsNowhere)
	}

	var room [256]byte
	head := appendHead(room[:0], publish.QoS, publish.Retain && c.last.to.Kind == message.Topic, publish.Properties)
	expiresAt := expiryFromNow(publish.ExpirySeconds)
	tag := uint64(publish.ID) | uint64(publish.QoS)<<tagQoSShift
	var planned unroutedValue
	if headRetain(head) {
		if len(payload) > 0 && c.protocol.broker.DiskFull() {
			// The core holds only messages that have a queue, and a record would draw on the store's reserve.
			return errStalled
		}
		kept := &keptMessage{topic: c.last.topic, head: slices.Clone(head), body: payload, expiresAt: expiresAt}
		var err error
		if planned, err = c.planRetained(kept, c.last.to.Name); err != nil {
			return c.answerInTurn(publish, err)
		}
		tag |= tagRetained
	}
	if large {
		send.Upload = c.client.NewUpload()
		if len(payload) > 0 {
			send.Upload.Write(payload)
		}
		payload = nil
	}
	fillSend(send, c.last.to, envelope.New(Codec, head, payload), expiresAt, tag)
	if tag&tagRetained != 0 {
		c.retainOnceRouted(planned, send.Envelope)
		if publish.QoS == 2 && c.session.stored {
			// After a crash, a stored packet id would make the repeat set nothing.
			send.Records = []store.Record{planned.value.record}
		}
	}
	return nil
}

func expiryFromNow(seconds uint32) int64 {
	if seconds == 0 {
		return 0
	}
	return nowMilliseconds() + 1000*int64(seconds)
}

func fillSend(send *core.Send, to message.Destination, sent *envelope.Envelope, expiresAt int64, tag uint64) {
	sent.ExpiresAt = expiresAt
	send.Envelope, send.DuplicateID = sent, readRouting(sent)
	send.To, send.Publish, send.Tag = to, to.Kind == message.Topic, tag
	if to.Kind == message.TemporaryQueue {
		send.Tag |= tagTemporary
	}
}

// mustFollow reports whether the client's last connection has messages that must go first.
func (c *connection) mustFollow() bool {
	c.followsLingering = c.followsLingering && c.protocol.hasLingering(c.seat)
	return c.followsLingering
}

// resolve sets c.last to the route of a PUBLISH, and keeps its alias.
func (c *connection) resolve(publish *packet.Publish) error {
	switch {
	case publish.Alias > maxAliases:
		return refusal(packet.TopicAliasInvalid, "topic alias %d is above the maximum of %d", publish.Alias, maxAliases)
	case len(publish.Topic) == 0:
		aliased, known := c.aliases[publish.Alias]
		if !known {
			return refusal(packet.ProtocolError, "a PUBLISH has neither a topic nor an alias that was given one")
		}
		c.last = aliased
		return nil
	case string(publish.Topic) != c.last.topic:
		if err := packet.CheckTopic(publish.Topic); err != nil {
			return err
		}
		c.last = route{topic: string(publish.Topic)}
		if to, valid := destinationOf(c.last.topic); valid {
			c.last.to = to
		}
	}
	if publish.Alias == 0 {
		return nil
	}
	if c.aliases == nil {
		c.aliases = map[uint16]route{}
	}
	c.aliasBytes += len(c.last.topic) - len(c.aliases[publish.Alias].topic)
	c.aliases[publish.Alias] = c.last
	if c.aliasBytes > maxAliasBytes {
		return refusal(packet.QuotaExceeded, "the topics behind the aliases take more than %d bytes", maxAliasBytes)
	}
	return nil
}

func (c *connection) continueUpload(data []byte) (rest []byte) {
	current := c.upload
	taken := min(len(data), current.leftBytes)
	if current.send.Upload != nil {
		current.send.Upload.Write(data[:taken])
	}
	if current.leftBytes -= taken; current.leftBytes == 0 {
		c.upload = nil
		if current.send.Upload != nil {
			c.send(&current.send)
		}
	}
	return data[taken:]
}

func (c *connection) send(send *core.Send) {
	switch id := uint16(send.Tag); send.Tag >> tagQoSShift & 3 {
	case 1:
		c.unacked++
	case 2:
		if c.session.received == nil {
			c.session.received = map[uint16]bool{}
		}
		c.session.received[id] = false
		if c.session.stored {
			send.Records = append(send.Records, c.session.receivedRecord(id))
			send.Tag |= tagAwaited
		}
	}
	if c.unconfirmed++; c.unconfirmed == 1 {
		c.backlogBytes = 0
	}
	c.backlogBytes += send.Envelope.Bytes() + envelopeOverheadBytes
	if send.Tag&tagAwaited != 0 {
		c.awaited++
	}
	if c.producer == nil {
		var err error
		if c.producer, err = c.client.NewProducer(message.Destination{}, c); err != nil {
			c.Confirmed(send.Tag, err)
			return
		}
	}
	c.producer.Send(*send)
}

func (c *connection) sendWill(due *will) {
	c.becomePublisher()
	kept := due.message
	kept.expiresAt = expiryFromNow(due.expirySeconds)
	to, _ := destinationOf(kept.topic)
	var send core.Send
	fillSend(&send, to, envelope.New(Codec, kept.head, kept.body), kept.expiresAt, tagWill|tagAwaited)
	if headRetain(kept.head) && to.Kind == message.Topic {
		if planned, err := c.planRetained(&kept, to.Name); err == nil {
			c.retainOnceRouted(planned, send.Envelope)
		} else {
			c.protocol.broker.Log().Warn("an MQTT will was not retained", "client", c.seat.clientID, "reason", err.Error())
		}
	}
	c.send(&send)
}

// Unblocked is the core's call. Reading follows Congested alone.
func (c *connection) Unblocked() {}

// Confirmed is the core's call.
func (c *connection) Confirmed(tag uint64, err error) {
	id, qos := uint16(tag), uint8(tag>>tagQoSShift&3)
	c.settleRetained()
	c.confirmed++
	c.unconfirmed--
	c.stirred = c.stirred || c.stall != nil
	if tag&tagAwaited != 0 {
		c.awaited--
	}
	if err != nil && tag&tagTemporary != 0 && errors.Is(err, core.ErrNotFound) {
		// That a requester has gone is no fault of the responder's.
		err = errNobodyListens
	}
	if qos == 1 {
		c.unacked--
	} else if qos == 2 && (!c.finished || tag&tagAwaited != 0) {
		c.noteReceived(id, err == nil || errors.Is(err, errNobodyListens))
	}
	switch {
	case tag&tagWill != 0 && err != nil:
		c.protocol.broker.Log().Warn("an MQTT will was refused", "client", c.seat.clientID, "reason", err.Error())
	case !c.finished:
		if tag&tagRetained != 0 && qos > 0 {
			c.awaitSync()
		}
		c.answer(id, qos, err)
	}
}

var errNobodyListens = refusal(packet.NoMatchingSubscribers, "")

func (c *connection) noteReceived(id uint16, safe bool) {
	if c.finished {
		// The session may have a new owner, which leaves these ids alone meanwhile unless it discards them.
		c.protocol.mutex.Lock()
		defer c.protocol.mutex.Unlock()
	}
	if safe {
		c.session.received[id] = true
	} else {
		delete(c.session.received, id)
	}
}

// answerInTurn answers a PUBLISH that is not routed, after those before it.
func (c *connection) answerInTurn(publish *packet.Publish, err error) error {
	if c.unconfirmed > 0 {
		return errStalled
	}
	if err != nil && publish.QoS > 0 && c.peer.Version == packet.V5 {
		c.protocol.broker.Log().Warn("an MQTT publish was refused", "client", c.seat.clientID, "reason", err.Error())
	}
	c.answer(publish.ID, publish.QoS, err)
	return nil
}

// answer acknowledges a PUBLISH. Where no acknowledgement can carry a refusal, it closes the connection.
func (c *connection) answer(id uint16, qos uint8, err error) {
	reason, text := packet.Success, ""
	if err != nil {
		reason, text = reasonOf(err, packet.TopicNameInvalid), err.Error()
	}
	switch {
	case reason.Failed() && (qos == 0 || c.peer.Version != packet.V5):
		c.fail(err)
	case qos > 0:
		out := c.out()
		*out = c.peer.AppendAck(*out, packet.TypePuback+packet.Type(qos-1), id, reason, text)
	}
}

func (c *connection) pubrel(id uint16) error {
	if c.mustFollow() {
		return errStalled
	}
	safe, known := c.session.received[id]
	if known && !safe {
		return errStalled
	}
	reason := packet.PacketIDNotFound
	if known {
		reason = packet.Success
		delete(c.session.received, id)
		if c.session.stored {
			c.client.Write(deletion(c.session.receivedRecord(id)))
			c.awaitSync()
		}
	}
	out := c.out()
	*out = c.peer.AppendAck(*out, packet.TypePubcomp, id, reason, "")
	return nil
}
