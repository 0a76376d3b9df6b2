package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

// transferBytes is the size of a transfer frame without its payload.
const transferBytes = amqpFrameHeaderBytes + 21

type amqpProducer struct {
	*amqpClient
	settled byte
	// prefix is a message up to its body's length.
	prefix    []byte
	confirmed int64
}

func openAMQPProducer(ctx context.Context, link Link) (Producer, error) {
	client, err := dialAMQP(ctx, link, false)
	if err != nil {
		return nil, err
	}
	prefix := []byte{0, 0x53, amqpHeader, 0xc0, 2, 1, boolean(link.Durable)[0], 0, 0x53, amqpData, 0xb0}
	return &amqpProducer{amqpClient: client, settled: boolean(link.Unacked)[0], prefix: prefix}, nil
}

// beginTransfer waits for credit and room, and stages a frame up to its payload.
func (p *amqpProducer) beginTransfer(payloadBytes int, first, more bool) error {
	for int32(p.outgoingLimit-p.nextOutgoingID) <= 0 || first && int32(p.deliveryLimit-p.deliveryCount) <= 0 {
		if err := p.readAnswer(); err != nil {
			return err
		}
	}
	frame := [transferBytes]byte{4: 2, 9: 0x53, amqpTransfer, 0xc0, 16, 6, 0x43, 0x70, 20: 0xa0, 4, 26: 0x43, p.settled, 0x42}
	binary.BigEndian.PutUint32(frame[:], uint32(transferBytes+payloadBytes))
	binary.BigEndian.PutUint32(frame[16:], p.deliveryCount)
	binary.BigEndian.PutUint32(frame[22:], p.deliveryCount)
	if more {
		frame[transferBytes-1] = 0x41
	} else {
		p.deliveryCount++
	}
	p.nextOutgoingID++
	p.output = append(p.output, frame[:]...)
	return nil
}

func (p *amqpProducer) Send(head, rest []byte) error {
	size := len(head) + len(rest)
	payloadBytes := len(p.prefix) + 4 + size
	if transferBytes+payloadBytes > p.peerMaxFrameBytes {
		return p.Stream(io.MultiReader(bytes.NewReader(head), bytes.NewReader(rest)), int64(size))
	}
	if err := p.beginTransfer(payloadBytes, true, false); err != nil {
		return err
	}
	output := binary.BigEndian.AppendUint32(append(p.output, p.prefix...), uint32(size))
	p.output = append(append(output, head...), rest...)
	return p.flushBatch()
}

func (p *amqpProducer) Stream(body io.Reader, size int64) error {
	if size > math.MaxUint32 {
		return fmt.Errorf("one AMQP data section cannot carry %d bytes", size)
	}
	prefix := binary.BigEndian.AppendUint32(bytes.Clone(p.prefix), uint32(size))
	payload := io.MultiReader(bytes.NewReader(prefix), body)
	for left, first := size+int64(len(prefix)), true; left > 0; first = false {
		chunkBytes := int(min(left, int64(p.peerMaxFrameBytes-transferBytes)))
		left -= int64(chunkBytes)
		if err := p.beginTransfer(chunkBytes, first, left > 0); err != nil {
			return err
		}
		start := len(p.output)
		p.output = slices.Grow(p.output, chunkBytes)[:start+chunkBytes]
		if _, err := io.ReadFull(payload, p.output[start:]); err != nil {
			p.output = p.output[:start-transferBytes]
			return err
		}
		if err := p.flushBatch(); err != nil {
			return err
		}
	}
	return nil
}

func (p *amqpProducer) readAnswer() error {
	descriptor, err := p.readFrame()
	if err != nil || descriptor != amqpDisposition {
		return err
	}
	var details [1]value
	if outcome, _ := cutComposite(p.fields[4], details[:]); outcome != amqpAccepted {
		return fmt.Errorf("the broker did not accept a message: outcome %#x %q", outcome, describeError(details[0]))
	}
	p.confirmed++
	if !p.fields[2].absent() {
		p.confirmed += int64(p.fields[2].number() - p.fields[1].number())
	}
	return nil
}

func (p *amqpProducer) Await(count int64) (int64, error) {
	for p.confirmed < count || len(p.buffered()) > 0 {
		if err := p.readAnswer(); err != nil {
			return p.confirmed, err
		}
	}
	return p.confirmed, nil
}

type amqpConsumer struct {
	*amqpClient
	window uint32
	// creditedAt is the delivery count at the latest flow.
	creditedAt uint32
	latestID   uint32
	settled    bool
	// ackCount deliveries from firstAck await their one disposition.
	firstAck, ackCount uint32
	joined             bytes.Buffer
}

func openAMQPConsumer(ctx context.Context, link Link) (Consumer, error) {
	client, err := dialAMQP(ctx, link, true)
	if err != nil {
		return nil, err
	}
	consumer := &amqpConsumer{amqpClient: client, window: uint32(link.Window)}
	consumer.stageCredit()
	client.stageAcks = func() {
		consumer.stageDisposition()
		if 4*(consumer.deliveryCount-consumer.creditedAt) >= consumer.window {
			consumer.stageCredit()
		}
	}
	if err := client.Flush(); err != nil {
		client.Close()
		return nil, err
	}
	return consumer, nil
}

func (c *amqpConsumer) stageCredit() {
	c.creditedAt = c.deliveryCount
	c.stage(amqpFlow, unsigned(c.nextIncomingID), unsigned(amqpSessionWindow), unsigned(0), unsigned(amqpSessionWindow),
		unsigned(0), unsigned(c.deliveryCount), unsigned(c.window))
}

func (c *amqpConsumer) stageDisposition() {
	if c.ackCount > 0 {
		c.stage(amqpDisposition, boolean(true), unsigned(c.firstAck), unsigned(c.firstAck+c.ackCount-1), boolean(true), value{0, 0x53, amqpAccepted, 0x45})
		c.ackCount = 0
	}
}

func (c *amqpConsumer) Ack() {
	if c.settled {
		return
	}
	if c.latestID != c.firstAck+c.ackCount || c.latestID == 0 {
		c.stageDisposition()
	}
	if c.ackCount == 0 {
		c.firstAck = c.latestID
	}
	c.ackCount++
}

// nextTransfer leaves a frame's share of a message in payload.
func (c *amqpConsumer) nextTransfer(first bool) (more bool, err error) {
	if err := c.expect(amqpTransfer); err != nil {
		return false, err
	}
	if first {
		c.latestID, c.settled = c.fields[1].number(), false
	}
	c.settled = c.settled || c.fields[4].number() == 1
	if c.fields[9].number() == 1 {
		return false, errors.New("the broker aborted a delivery")
	}
	if more = c.fields[5].number() == 1; !more {
		c.deliveryCount++
	}
	return more, nil
}

func (c *amqpConsumer) Next() ([]byte, error) {
	more, err := c.nextTransfer(true)
	if err != nil {
		return nil, err
	}
	if content, size, found := findBody(c.payload); found && !more && size <= len(content) {
		return content[:size], nil
	}
	c.joined.Reset()
	err = c.copyBody(&c.joined, more, MaxBodyBytes)
	return c.joined.Bytes(), err
}

func (c *amqpConsumer) Copy(to io.Writer) error {
	more, err := c.nextTransfer(true)
	if err != nil {
		return err
	}
	return c.copyBody(to, more, math.MaxInt)
}

// copyBody goes on from a message's first frame.
func (c *amqpConsumer) copyBody(to io.Writer, more bool, limit int) (err error) {
	content, left, found := findBody(c.payload)
	var start []byte
	for !found && more && len(start) < amqpMaxFrameBytes {
		if start == nil {
			start = bytes.Clone(c.payload)
		}
		if more, err = c.nextTransfer(false); err != nil {
			return err
		}
		start = append(start, c.payload...)
		content, left, found = findBody(start)
	}
	if !found || left > limit {
		return errors.New("a message has no body of bytes or text, or too large a one")
	}
	for {
		written, err := to.Write(content[:min(left, len(content))])
		if left -= written; err != nil || !more && left == 0 {
			return err
		}
		if !more {
			return errMalformedAMQP
		}
		if more, err = c.nextTransfer(false); err != nil {
			return err
		}
		content = c.payload
	}
}

// findBody returns what payload has of the body and all after it, and the body's size.
func findBody(payload []byte) (content []byte, size int, found bool) {
	for len(payload) > 0 {
		descriptor, section := cutDescriptor(payload)
		if descriptor != amqpData && descriptor != amqpValue {
			_, payload = cutValue(section)
			continue
		}
		prefix, size, whole := sizePrefix(section)
		if !whole || section[0]&0xe0 != 0xa0 {
			break
		}
		return section[prefix:], size, true
	}
	return nil, 0, false
}
