// Package message is the model that AMQP, MQTT, STOMP and Go programs share.
//
// Each protocol maps its own fields to and from a [Message]; docs/conversion.md
// has the table.
package message

import (
	"io"
	"time"
)

// DefaultPriority is the priority of a message that states none.
const DefaultPriority = 4

// Message is a message as every protocol can express it. The zero value is an
// empty, non-durable message of the default priority.
type Message struct {
	// Address is where the message was sent. It is set on a received message
	// and ignored on one being sent.
	Address string

	// Body is the content, unless Stream is set.
	Body []byte
	// Stream carries the content of a large message in place of Body.
	Stream io.Reader
	// StreamBytes is the length of a received Stream. A sender need not set it.
	StreamBytes int64
	// Text says that the content is UTF-8 text, which JMS sees as a TextMessage.
	Text bool
	// ContentType is the content's media type.
	ContentType string

	// Durable asks that the message survive a restart in durable queues.
	Durable bool
	// Priority runs from 0 to 9, the most urgent. Nil means DefaultPriority.
	Priority *int

	// ID is the identifier that the sender chose, if any.
	ID string
	// Subject is JMSType in JMS and the type header in STOMP.
	Subject string
	// ReplyTo is where the sender wants answers.
	ReplyTo Destination
	// Correlation ties a reply to its request. One that is not plain text has a
	// form such as "ID:AMQP_BINARY:00FF"; copy it into the reply as it is.
	Correlation string

	// Group names messages that go to one consumer, in order.
	Group string
	// GroupSequence numbers a group's messages. -1 closes the group.
	GroupSequence int32

	// Created is when the sender made the message, if it said so.
	Created time.Time
	// Expires is when the message stops being delivered. Zero means never.
	Expires time.Time
	// DeliverAt holds the message back until then.
	DeliverAt time.Time

	// Properties are the application's own fields.
	Properties Properties
}

// Destination names an address, or one queue as "address::queue".
type Destination struct {
	Name string
	Kind Kind
}

// Kind says how a destination hands out its messages.
type Kind uint8

const (
	// Any takes the kind that the address has, and means Queue for a new one.
	Any Kind = iota
	// Queue gives each message to one consumer (anycast).
	Queue
	// Topic gives each message to every subscription (multicast).
	Topic
	// TemporaryQueue is a Queue that ends with the connection that made it.
	TemporaryQueue
	// TemporaryTopic is a Topic that ends with the connection that made it.
	TemporaryTopic
)
