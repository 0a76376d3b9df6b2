package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// PacketType is an MQTT control packet's type.
type PacketType byte

// The types of packet that a connected client meets.
const (
	Publish PacketType = 3
	Puback  PacketType = 4
	Pubrec  PacketType = 5
	Pubrel  PacketType = 6
	Pubcomp PacketType = 7

	connect    PacketType = 1
	connack    PacketType = 2
	subscribe  PacketType = 8
	suback     PacketType = 9
	disconnect PacketType = 14
)

const maxRemainingLength = 1<<28 - 1

var errMalformedPacket = errors.New("the broker sent a malformed MQTT packet")

// Packet is an MQTT packet. The slices of one that was read last until the next read.
type Packet struct {
	Type      PacketType
	QoS       byte
	Duplicate bool
	Retain    bool
	ID        uint16
	Topic     []byte
	Payload   []byte
}

// MQTTClient is an MQTT 3.1.1 connection, packet by packet.
type MQTTClient struct {
	*socket
	// SessionPresent is what the broker said in CONNACK.
	SessionPresent bool
}

// DialMQTT connects, with no keep-alive.
func DialMQTT(ctx context.Context, endpoint Endpoint, cleanSession bool) (*MQTTClient, error) {
	opened, err := dial(ctx, endpoint.Address)
	if err != nil {
		return nil, err
	}
	client := &MQTTClient{socket: opened}
	var flags byte
	payload := appendMQTTText(nil, endpoint.clientID())
	if cleanSession {
		flags |= 0x02
	}
	if endpoint.User != "" {
		flags |= 0xc0
		payload = appendMQTTText(appendMQTTText(payload, endpoint.User), endpoint.Password)
	}
	client.stage(byte(connect)<<4, append(append(appendMQTTText(nil, "MQTT"), 4, flags, 0, 0), payload...))
	var answer Packet
	if err = client.Read(&answer); err == nil && (answer.Type != connack || answer.ID&0xff != 0) {
		err = fmt.Errorf("the broker refused the MQTT connection with packet type %d, code %d", answer.Type, answer.ID&0xff)
	}
	if err != nil {
		client.Cut()
		return nil, err
	}
	client.SessionPresent = answer.ID&0x100 != 0
	return client, nil
}

func appendMQTTText(to []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint16(to, uint16(len(text))), text...)
}

func (c *MQTTClient) stage(first byte, body []byte) {
	c.output = append(binary.AppendUvarint(append(c.output, first), uint64(len(body))), body...)
}

// Subscribe waits for the broker's answer, unless a message of a kept session comes first.
func (c *MQTTClient) Subscribe(filter string, qos byte) error {
	c.stage(byte(subscribe)<<4|2, append(appendMQTTText([]byte{0, 1}, filter), qos))
	first, err := c.peek(1)
	if err != nil || PacketType(first[0]>>4) != suback {
		return err
	}
	var answer Packet
	if err := c.Read(&answer); err != nil {
		return err
	}
	if len(answer.Payload) != 1 || answer.Payload[0] != qos {
		return fmt.Errorf("the broker answered a subscription to %q at QoS %d with %v", filter, qos, answer.Payload)
	}
	return nil
}

// Stage adds a PUBLISH or one of its acks to the output.
func (c *MQTTClient) Stage(packet *Packet) {
	if packet.Type == Publish {
		c.stagePublishHeader(packet, len(packet.Payload))
		c.output = append(c.output, packet.Payload...)
		return
	}
	first := byte(packet.Type) << 4
	if packet.Type == Pubrel {
		first |= 2
	}
	c.output = append(c.output, first, 2, byte(packet.ID>>8), byte(packet.ID))
}

func (c *MQTTClient) stagePublishHeader(packet *Packet, payloadBytes int) {
	first := byte(Publish)<<4 | packet.QoS<<1
	if packet.Duplicate {
		first |= 8
	}
	if packet.Retain {
		first |= 1
	}
	length := 2 + len(packet.Topic) + payloadBytes
	if packet.QoS > 0 {
		length += 2
	}
	output := binary.AppendUvarint(append(c.output, first), uint64(length))
	output = append(binary.BigEndian.AppendUint16(output, uint16(len(packet.Topic))), packet.Topic...)
	if packet.QoS > 0 {
		output = binary.BigEndian.AppendUint16(output, packet.ID)
	}
	c.output = output
}

// Read waits for the next packet.
func (c *MQTTClient) Read(packet *Packet) error {
	return c.readPacket(packet, nil)
}

// readPacket sends a PUBLISH's payload to large, unless that is nil.
func (c *MQTTClient) readPacket(packet *Packet, large io.Writer) error {
	first, length, err := c.readFixedHeader()
	if err != nil {
		return err
	}
	*packet = Packet{Type: PacketType(first >> 4)}
	held := length
	if packet.Type == Publish {
		packet.QoS, packet.Duplicate, packet.Retain = first>>1&3, first&8 != 0, first&1 != 0
		if large != nil {
			held = min(length, 1<<16+4)
		}
	}
	body, err := c.take(held)
	if err != nil {
		return err
	}
	if packet.Type == Publish {
		if len(body) < 2 || len(body) < 2+int(binary.BigEndian.Uint16(body)) {
			return errMalformedPacket
		}
		end := 2 + int(binary.BigEndian.Uint16(body))
		packet.Topic, body = body[2:end], body[end:]
	}
	if packet.Type != Publish || packet.QoS > 0 {
		if len(body) < 2 {
			return errMalformedPacket
		}
		packet.ID, body = binary.BigEndian.Uint16(body), body[2:]
	}
	packet.Payload = body
	if large == nil || packet.Type != Publish {
		return nil
	}
	if _, err := large.Write(body); err != nil {
		return err
	}
	return c.copyInput(large, length-held)
}

func (c *MQTTClient) readFixedHeader() (first byte, length int, err error) {
	for size := 2; size <= 5; size++ {
		header, err := c.peek(size)
		if err != nil {
			return 0, 0, err
		}
		length |= int(header[size-1]&0x7f) << (7 * (size - 2))
		if header[size-1] < 0x80 {
			c.start += size
			return header[0], length, nil
		}
	}
	return 0, 0, errMalformedPacket
}

// Close sends DISCONNECT and waits for the broker to hang up.
func (c *MQTTClient) Close() {
	c.stage(byte(disconnect)<<4, nil)
	c.leave(func() {
		if halves, ok := c.conn.(interface{ CloseWrite() error }); ok {
			_ = halves.CloseWrite()
		}
		_, _ = io.Copy(io.Discard, c.conn)
	})
}

func (link Link) qos() byte {
	if link.Unacked {
		return 0
	}
	return 1
}

type mqttProducer struct {
	*MQTTClient
	publish   Packet
	confirmed int64
}

func openMQTTProducer(ctx context.Context, link Link) (Producer, error) {
	client, err := DialMQTT(ctx, link.Endpoint, true)
	if err != nil {
		return nil, err
	}
	return &mqttProducer{MQTTClient: client, publish: Packet{Type: Publish, QoS: link.qos(), Topic: []byte(link.Destination)}}, nil
}

func (p *mqttProducer) begin(payloadBytes int) {
	p.publish.ID = max(p.publish.ID+1, 1)
	p.stagePublishHeader(&p.publish, payloadBytes)
}

func (p *mqttProducer) Send(head, rest []byte) error {
	p.begin(len(head) + len(rest))
	p.output = append(append(p.output, head...), rest...)
	return p.flushBatch()
}

func (p *mqttProducer) Stream(body io.Reader, size int64) error {
	if size > int64(maxRemainingLength-4-len(p.publish.Topic)) {
		return fmt.Errorf("MQTT cannot carry %d bytes", size)
	}
	p.begin(int(size))
	return p.copyOutput(body, size)
}

func (p *mqttProducer) Await(count int64) (int64, error) {
	var answer Packet
	for p.confirmed < count || len(p.buffered()) > 0 {
		if err := p.Read(&answer); err != nil {
			return p.confirmed, err
		}
		if answer.Type == Puback {
			p.confirmed++
		}
	}
	return p.confirmed, nil
}

type mqttConsumer struct {
	*MQTTClient
	latest Packet
}

func openMQTTConsumer(ctx context.Context, link Link) (Consumer, error) {
	client, err := DialMQTT(ctx, link.Endpoint, !link.Durable)
	if err != nil {
		return nil, err
	}
	if err := client.Subscribe(link.Destination, link.qos()); err != nil {
		client.Cut()
		return nil, err
	}
	return &mqttConsumer{MQTTClient: client}, nil
}

func (c *mqttConsumer) Next() ([]byte, error) {
	err := c.Copy(nil)
	return c.latest.Payload, err
}

func (c *mqttConsumer) Copy(to io.Writer) error {
	for {
		if err := c.readPacket(&c.latest, to); err != nil || c.latest.Type == Publish {
			return err
		}
	}
}

func (c *mqttConsumer) Ack() {
	if c.latest.QoS > 0 {
		c.Stage(&Packet{Type: Puback, ID: c.latest.ID})
	}
}
