package amqp

import (
	"math"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// The message annotations that JMS and Artemis have made customary.
const (
	messageTypeAnnotation     = "x-opt-jms-msg-type"
	destinationTypeAnnotation = "x-opt-jms-dest"
	routingTypeAnnotation     = "x-opt-routing-type"
	deliveryDelayAnnotation   = "x-opt-delivery-delay"
)

// Values of messageTypeAnnotation.
const (
	jmsBytesMessage int8 = 3
	jmsTextMessage  int8 = 5
)

// routingKinds is indexed by the value of routingTypeAnnotation.
var routingKinds = []message.Kind{message.Topic, message.Queue}

func annotatedKind(kinds []message.Kind, value wire.Value) message.Kind {
	if index, ok := value.Integer(); ok && index >= 0 && index < int64(len(kinds)) {
		return kinds[index]
	}
	return message.Any
}

// header is the header section. A time to live of zero is none.
type header struct {
	durable         bool
	priority        uint8
	ttlMilliseconds uint32
	firstAcquirer   bool
	deliveryCount   uint32
}

func readHeader(section wire.Value) (header, error) {
	fields := elementsOf(section)
	read := header{
		durable:         fields.Bool(),
		priority:        uint8(fields.Unsigned(message.DefaultPriority, math.MaxUint8)),
		ttlMilliseconds: fields.Uint(0),
		firstAcquirer:   fields.Bool(),
		deliveryCount:   fields.Uint(0),
	}
	return read, fields.Err()
}

func (header header) append(buffer []byte) []byte {
	fields := wire.List(buffer, wire.SectionHeader)
	fields.Flag(header.durable)
	fields.Ubyte(header.priority)
	fields.OptionalUint(header.ttlMilliseconds, header.ttlMilliseconds != 0)
	fields.Flag(header.firstAcquirer)
	fields.OptionalUint(header.deliveryCount, header.deliveryCount != 0)
	return fields.End()
}

// properties is what the broker reads of the properties section. It shares the
// section's memory, and a time of zero is none.
type properties struct {
	messageID, correlationID wire.Value
	to, subject, replyTo     []byte
	contentType, groupID     []byte
	expiresAt, createdAt     int64
	groupSequence            int32
}

// absoluteExpiryField is the place of absolute-expiry-time in the section.
const absoluteExpiryField = 8

func (properties *properties) read(section wire.Value) error {
	fields := elementsOf(section)
	properties.messageID = fields.Next()
	fields.Bytes() // user-id
	properties.to, properties.subject, properties.replyTo = fields.Bytes(), fields.Bytes(), fields.Bytes()
	properties.correlationID = fields.Next()
	properties.contentType = fields.Bytes()
	fields.Bytes() // content-encoding
	properties.expiresAt, properties.createdAt = fields.Timestamp(), fields.Timestamp()
	properties.groupID = fields.Bytes()
	properties.groupSequence = int32(fields.Uint(0))
	return fields.Err()
}

// untypedReplyAddress returns a head's reply address, unless an annotation gives its type.
func untypedReplyAddress(head []byte) []byte {
	const replyToField = 4
	sections := layoutOf(head)
	fields := elementsOf(sections.properties)
	for range replyToField {
		fields.Next()
	}
	if address := fields.Bytes(); len(address) > 0 && annotation(sections.annotations, convert.ReplyTypeAnnotation).IsNull() {
		return address
	}
	return nil
}

func appendWithoutExpiry(buffer []byte, section wire.Value) []byte {
	if len(section) == 0 {
		return buffer
	}
	from, into := elementsOf(section), wire.List(buffer, wire.SectionProperties)
	for index := 0; from.More(); index++ {
		if value := from.Next(); index == absoluteExpiryField {
			into.Null()
		} else {
			into.Raw(value)
		}
	}
	return into.End()
}
