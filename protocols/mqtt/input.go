package mqtt

import (
	"errors"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// errStalled says that a packet, and so all behind it, must wait for something
// that another pass will follow. Its handler has changed nothing.
var errStalled = errors.New("stalled")

// input cuts the stream into packets. It copies only those that a read has split.
type input struct {
	// partial is the start of a packet, worth another look once it has neededBytes.
	// While stalled, it is all the input that waits.
	partial     []byte
	neededBytes int
	stall       *stall
	upload      *upload
}

func (c *connection) Receive(data []byte) {
	if c.finished || c.closing {
		return
	}
	c.resumeRetaining()
	defer c.pauseRetaining()
	for len(c.partial) > 0 && len(data) > 0 && !c.closing {
		if c.stall != nil {
			c.partial = append(c.partial, data...)
			if !c.greeted && len(c.partial) > maxConnectBytes+protocols.MaxPipelinedBytes {
				c.fail(refusal(packet.QuotaExceeded, "more than %d bytes came before the CONNECT was answered", protocols.MaxPipelinedBytes))
			}
			return
		}
		taken := min(len(data), c.neededBytes-len(c.partial))
		c.partial, data = append(c.partial, data[:taken]...), data[taken:]
		if len(c.partial) == c.neededBytes {
			c.partial = c.consume(c.partial)
		}
	}
	if len(data) > 0 {
		c.partial = slices.Clone(c.consume(data))
	}
}

func (c *connection) resumeInput() {
	old, waitingBytes := c.stall, len(c.partial)
	if old == nil || c.closing {
		return
	}
	c.stall = nil
	if c.partial = c.consume(c.partial); c.stall == nil {
		return
	}
	if c.stall.nextWake = old.nextWake; len(c.partial) == waitingBytes {
		c.stall = old
	}
}

func (c *connection) abandonInput() {
	if c.upload != nil && c.upload.send.Upload != nil {
		c.upload.send.Upload.Abort()
	}
	if c.stall != nil && c.greeted {
		c.protocol.broker.Log().Warn("an MQTT connection ended while packets waited their turn; they were neither taken nor acknowledged",
			"client", c.seat.clientID, "bytes", len(c.partial))
	}
	c.partial, c.upload, c.stall = nil, nil, nil
}

// consume handles the packets in data, and returns what it could not use yet.
func (c *connection) consume(data []byte) (rest []byte) {
	for len(data) > 0 && !c.closing {
		if c.upload != nil {
			data = c.continueUpload(data)
			continue
		}
		size, err := c.frame(data)
		switch {
		case err == nil && size <= len(data):
			data = data[size:]
		case err == nil:
			c.neededBytes = size
			return data
		case errors.Is(err, errStalled):
			c.stall = &stall{since: time.Now()}
			return data
		default:
			c.fail(err)
		}
	}
	return nil
}

// frame handles the first packet of data and returns its size, without a payload
// that is to be streamed. If that is more than data has, it has done nothing.
func (c *connection) frame(data []byte) (size int, err error) {
	header, err := packet.ReadHeader(data, c.peer.Version)
	if err != nil || header.Bytes == 0 {
		return len(data) + 1, err
	}
	size = header.Bytes + header.Remaining
	body := data[header.Bytes:min(size, len(data))]
	switch {
	case (header.Type == packet.TypeConnect) == c.greeted:
		return 0, refusal(packet.ProtocolError, "CONNECT must come first, and only once")
	case header.Type == packet.TypePublish:
		bodyBytes, err := c.framePublish(header, body)
		return header.Bytes + bodyBytes, err
	case !c.greeted && header.Remaining > maxConnectBytes:
		peer, whole := packet.PeerOf(body)
		if !whole {
			return len(data) + 1, nil
		}
		c.peer = peer
		return 0, refusal(packet.PacketTooLarge, "a CONNECT of %d bytes; the limit is %d", header.Remaining, maxConnectBytes)
	case header.Remaining > maxControlBytes:
		return 0, refusal(packet.PacketTooLarge, "a packet of %d bytes; the limit for all but PUBLISH is %d", header.Remaining, maxControlBytes)
	case size > len(data):
		return size, nil
	}
	return size, c.handle(header.Type, body)
}

func (c *connection) handle(kind packet.Type, body []byte) error {
	switch kind {
	case packet.TypeConnect:
		return c.connect(body)
	case packet.TypePuback, packet.TypePubrec, packet.TypePubrel, packet.TypePubcomp:
		id, reason, err := packet.ReadAck(body, c.peer.Version)
		if err != nil {
			return err
		}
		if kind == packet.TypePubrel {
			return c.pubrel(id)
		}
		return c.acknowledged(kind, id, reason)
	case packet.TypeSubscribe, packet.TypeUnsubscribe:
		return c.changeSubscriptions(kind, body)
	case packet.TypePingreq:
		if len(body) > 0 {
			return refusal(packet.MalformedPacket, "a PINGREQ has a body")
		}
		c.session.flights.trim()
		out := c.out()
		*out = packet.AppendPingresp(*out)
		return nil
	case packet.TypeDisconnect:
		return c.disconnect(body)
	case packet.TypeAuth:
		return c.renew(body)
	case 0:
		return refusal(packet.MalformedPacket, "packet type 0 is reserved")
	default:
		return refusal(packet.ProtocolError, "a packet of type %d is not expected from this client", kind)
	}
}
