package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
)

const (
	amqpFrameHeaderBytes = 8
	// amqpMaxFrameBytes is what Qpid JMS asks for too.
	amqpMaxFrameBytes = 1 << 20
	amqpSessionWindow = math.MaxInt32
)

var errMalformedAMQP = errors.New("the broker sent a malformed AMQP frame")

// amqpClient is a connection with one session and one link.
type amqpClient struct {
	*socket
	// fields and payload belong to the latest frame.
	fields  [10]value
	payload []byte

	peerMaxFrameBytes int
	stopHeartbeats    context.CancelFunc
	// The session counts transfer frames, and the link deliveries. A limit is the
	// count at which the peer's window or credit runs out.
	nextIncomingID, nextOutgoingID, outgoingLimit uint32
	deliveryCount, deliveryLimit                  uint32
}

func dialAMQP(ctx context.Context, link Link, receiver bool) (*amqpClient, error) {
	opened, err := dial(ctx, link.Address)
	if err != nil {
		return nil, err
	}
	client := &amqpClient{socket: opened, stopHeartbeats: func() {}}
	if err = client.login(link.Endpoint); err == nil {
		err = client.open(ctx, link.Endpoint)
	}
	if err == nil {
		err = client.attach(link, receiver)
	}
	if err != nil {
		client.stopHeartbeats()
		client.Cut()
		return nil, err
	}
	return client, nil
}

func (c *amqpClient) exchangeHeaders(layer byte) error {
	header := string([]byte{'A', 'M', 'Q', 'P', layer, 1, 0, 0})
	c.output = append(c.output, header...)
	answer, err := c.take(len(header))
	if err == nil && string(answer) != header {
		return fmt.Errorf("the broker answered the AMQP 1.0 header with %q", answer)
	}
	return err
}

func (c *amqpClient) login(endpoint Endpoint) error {
	if err := c.exchangeHeaders(3); err != nil {
		return err
	}
	if _, err := c.readFrame(); err != nil {
		return err
	}
	choice := composite(saslInit, symbol("ANONYMOUS"), blob(""))
	if endpoint.User != "" {
		choice = composite(saslInit, symbol("PLAIN"), blob("\x00"+endpoint.User+"\x00"+endpoint.Password))
	}
	c.stageFrame(1, choice)
	if err := c.expect(saslOutcome); err != nil {
		return err
	}
	if code := c.fields[0].number(); code != 0 {
		return fmt.Errorf("the broker refused the login with SASL code %d", code)
	}
	return nil
}

func (c *amqpClient) open(ctx context.Context, endpoint Endpoint) error {
	if err := c.exchangeHeaders(0); err != nil {
		return err
	}
	c.stage(amqpOpen, text(endpoint.clientID()), null, unsigned(amqpMaxFrameBytes))
	if err := c.expect(amqpOpen); err != nil {
		return err
	}
	c.peerMaxFrameBytes = amqpMaxFrameBytes
	if !c.fields[2].absent() {
		c.peerMaxFrameBytes = int(min(max(c.fields[2].number(), 512), amqpMaxFrameBytes))
	}
	if idle := c.fields[4].number(); idle > 0 {
		ctx, c.stopHeartbeats = context.WithCancel(ctx)
		go c.sendHeartbeats(ctx, time.Duration(idle)*time.Millisecond/2)
	}
	c.stage(amqpBegin, null, unsigned(0), unsigned(amqpSessionWindow), unsigned(amqpSessionWindow))
	if err := c.expect(amqpBegin); err != nil {
		return err
	}
	c.nextIncomingID, c.outgoingLimit = c.fields[1].number(), c.fields[2].number()
	return nil
}

// sendHeartbeats may write beside the client's goroutine, which writes whole frames.
func (c *amqpClient) sendHeartbeats(ctx context.Context, interval time.Duration) {
	ticks := time.Tick(interval)
	for {
		select {
		case <-ticks:
			_, _ = c.conn.Write([]byte{0, 0, 0, amqpFrameHeaderBytes, 2, 0, 0, 0})
		case <-ctx.Done():
			return
		}
	}
}

func (c *amqpClient) attach(link Link, receiver bool) error {
	capability, settleMode := symbol("queue"), value{0x50, 0}
	if link.Topic {
		capability = symbol("topic")
	}
	if link.Unacked {
		settleMode[1] = 1
	}
	source, target := composite(amqpSource), composite(amqpTarget, text(link.Destination), null, null, null, null, null, capability)
	terminus := 6
	if receiver {
		source = composite(amqpSource, text(link.Destination), null, null, null, null, null, null, null, null, null, capability)
		target, terminus = composite(amqpTarget), 5
	}
	c.stage(amqpAttach, text("perf"), unsigned(0), boolean(receiver), settleMode, value{0x50, 0}, source, target, null, null, unsigned(0))
	if err := c.expect(amqpAttach); err != nil {
		return err
	}
	if c.fields[terminus].absent() {
		// A refusal: the detach that follows has the reason.
		return c.expect(amqpDetach)
	}
	if receiver {
		c.deliveryCount = c.fields[9].number()
	}
	return nil
}

func (c *amqpClient) stage(descriptor byte, fields ...value) {
	c.stageFrame(0, composite(descriptor, fields...))
}

func (c *amqpClient) stageFrame(frameType byte, body value) {
	c.output = binary.BigEndian.AppendUint32(c.output, uint32(amqpFrameHeaderBytes+len(body)))
	c.output = append(append(c.output, 2, frameType, 0, 0), body...)
}

func (c *amqpClient) expect(wanted byte) error {
	for {
		if descriptor, err := c.readFrame(); err != nil || descriptor == wanted {
			return err
		}
	}
}

// readFrame returns 0 for a heart-beat, and an error for a frame that ends the link.
func (c *amqpClient) readFrame() (descriptor byte, err error) {
	frame, err := c.peek(amqpFrameHeaderBytes)
	if err != nil {
		return 0, err
	}
	size, offset := int(binary.BigEndian.Uint32(frame)), 4*int(frame[4])
	if offset < amqpFrameHeaderBytes || offset > size {
		return 0, errMalformedAMQP
	}
	if frame, err = c.take(size); err != nil {
		return 0, err
	}
	descriptor, c.payload = cutComposite(frame[offset:], c.fields[:])
	switch descriptor {
	case amqpTransfer:
		c.nextIncomingID++
	case amqpFlow:
		c.outgoingLimit = c.fields[0].number() + min(c.fields[1].number(), math.MaxInt32)
		if !c.fields[4].absent() {
			c.deliveryLimit = c.fields[5].number() + min(c.fields[6].number(), math.MaxInt32)
		}
	case amqpDetach:
		err = fmt.Errorf("the broker detached the link: %q", describeError(c.fields[2]))
	case amqpEnd, amqpClose:
		err = fmt.Errorf("the broker ended the session or connection: %q", describeError(c.fields[0]))
	}
	return descriptor, err
}

func (c *amqpClient) Close() {
	c.stopHeartbeats()
	if c.stageAcks != nil {
		c.stageAcks()
	}
	// Ending the session first makes every broker finish with the acks.
	c.stage(amqpEnd)
	c.leave(func() {
		_ = c.expect(amqpEnd)
		c.stage(amqpClose)
		_ = c.expect(amqpClose)
	})
}
