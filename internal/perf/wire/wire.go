// Package wire has small, fast clients for AMQP 1.0, MQTT 3.1.1 and STOMP 1.2,
// for putting load on any broker. It is a part of the broker and not for import.
//
// The clients share no code with the broker's codecs, so they cannot share a
// mistake with them. Each belongs to one goroutine. What it sends is staged, and
// written when enough has gathered or before it waits for the broker. The end of
// the context that a client was opened with cuts its connection.
package wire

import (
	"context"
	"errors"
	"fmt"
	"io"
)

// ErrInterrupted ends a wait that Interrupt has cut short.
var ErrInterrupted = errors.New("interrupted")

// Protocol is one of the three.
type Protocol string

// The protocols.
const (
	AMQP  Protocol = "amqp"
	MQTT  Protocol = "mqtt"
	STOMP Protocol = "stomp"
)

// Endpoint says where a broker listens, and who connects.
type Endpoint struct {
	Protocol Protocol
	// Address is HOST:PORT.
	Address  string
	User     string
	Password string
	// ClientID is generated when empty.
	ClientID string
}

// Link describes a producer or a consumer.
type Link struct {
	Endpoint
	// Destination is in the protocol's own spelling.
	Destination string
	// Topic chooses AMQP's capability. The other protocols say it in the name.
	Topic bool
	// Durable marks messages so in AMQP and STOMP, and keeps an MQTT session.
	Durable bool
	// Unacked does without confirmations and acks: pre-settled, QoS 0, ack:auto.
	Unacked bool
	// Window is the prefetch that a consumer asks for.
	Window int
	// Headers, as "name:value", go on STOMP's SEND or SUBSCRIBE.
	Headers []string
}

// Producer sends to one destination.
type Producer interface {
	// Send stages a message whose body is head and then rest. It waits for credit.
	Send(head, rest []byte) error
	// Stream sends a message without holding it in memory.
	Stream(body io.Reader, size int64) error
	Flush() error
	// Await waits until at least so many messages are confirmed, and says how many are.
	Await(count int64) (int64, error)
	// Close takes leave of the broker.
	Close()
}

// Consumer receives from one destination.
type Consumer interface {
	// Next returns a body, which is valid until the next call.
	Next() ([]byte, error)
	// Copy is Next for a body that need not fit in memory.
	Copy(to io.Writer) error
	// Ack stages the ack of the latest message.
	Ack()
	// BeforeWait sets a function to call whenever the input has run out.
	BeforeWait(func())
	// Interrupt, from any goroutine, makes Next and Copy return ErrInterrupted once
	// the input has run out.
	Interrupt()
	// Close sends the staged acks and takes leave of the broker.
	Close()
}

// OpenProducer connects a producer.
func OpenProducer(ctx context.Context, link Link) (Producer, error) {
	switch link.Protocol {
	case AMQP:
		return openAMQPProducer(ctx, link)
	case MQTT:
		return openMQTTProducer(ctx, link)
	case STOMP:
		return openSTOMPProducer(ctx, link)
	}
	return nil, fmt.Errorf("unknown protocol %q", link.Protocol)
}

// OpenConsumer connects a consumer, and returns once it is subscribed.
func OpenConsumer(ctx context.Context, link Link) (Consumer, error) {
	link.Window = max(link.Window, 1)
	switch link.Protocol {
	case AMQP:
		return openAMQPConsumer(ctx, link)
	case MQTT:
		return openMQTTConsumer(ctx, link)
	case STOMP:
		return openSTOMPConsumer(ctx, link)
	}
	return nil, fmt.Errorf("unknown protocol %q", link.Protocol)
}
