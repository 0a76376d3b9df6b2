package amqp

import (
	"cmp"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// largeTextContentType tells clients other than JMS that a data section is text.
const largeTextContentType = "text/plain; charset=utf-8"

func (codec) EncodeHead(from *message.Message) []byte {
	large := from.Stream != nil
	text := (from.Text || convert.Textual(from.ContentType)) && (large || utf8.Valid(from.Body))
	contentType := from.ContentType
	if text && large {
		contentType = cmp.Or(contentType, largeTextContentType)
	}

	head := make([]byte, 0, 96+len(from.Address))
	if from.Durable || from.Priority != nil {
		fields := header{durable: from.Durable, priority: message.DefaultPriority}
		if from.Priority != nil {
			fields.priority = uint8(min(max(*from.Priority, 0), 9))
		}
		head = fields.append(head)
	}
	head = appendAnnotations(head, from, text)
	head = appendProperties(head, from, contentType)
	head = appendApplicationProperties(head, from.Properties)
	switch {
	case large:
		return wire.AppendDataPrefix(head, from.StreamBytes)
	case text:
		return wire.AppendStringPrefix(head, int64(len(from.Body)))
	}
	return wire.AppendDataPrefix(head, int64(len(from.Body)))
}

func appendAnnotations(head []byte, from *message.Message, text bool) []byte {
	pairs := wire.Pairs(head, wire.SectionMessageAnnotations)
	pairs.Symbol(messageTypeAnnotation)
	if text {
		pairs.Any(jmsTextMessage)
	} else {
		pairs.Any(jmsBytesMessage)
	}
	if jmsType := slices.Index(convert.JMSKinds, from.ReplyTo.Kind); jmsType >= 0 && from.ReplyTo.Name != "" {
		pairs.Symbol(convert.ReplyTypeAnnotation)
		pairs.Any(int8(jmsType))
	}
	if stamp, stamped := from.Properties.Get(envelope.IngressTimestampProperty); stamped {
		if arrivedAt, err := strconv.ParseInt(convert.PropertyText(stamp), 10, 64); err == nil {
			pairs.Symbol(envelope.IngressAnnotationName)
			pairs.Any(arrivedAt)
		}
	}
	if !from.DeliverAt.IsZero() {
		pairs.Symbol(convert.DeliveryTimeAnnotation)
		pairs.Any(from.DeliverAt.UnixMilli())
	}
	return pairs.End()
}

func appendProperties(head []byte, from *message.Message, contentType string) []byte {
	fields := wire.List(head, wire.SectionProperties)
	fields.Any(identifier(from.ID))
	fields.Binary(userID(from.Properties))
	fields.Text(from.Address)
	fields.Text(from.Subject)
	fields.Text(from.ReplyTo.Name)
	fields.Any(identifier(from.Correlation))
	fields.Symbol(wire.Symbol(contentType))
	fields.Null() // content-encoding
	fields.Any(timestamp(from.Expires))
	fields.Any(timestamp(from.Created))
	fields.Text(from.Group)
	fields.OptionalUint(uint32(from.GroupSequence), from.GroupSequence != 0)
	return fields.End()
}

func identifier(text string) any {
	if text == "" {
		return nil
	}
	return convert.IdentifierValue(text)
}

func timestamp(moment time.Time) any {
	if moment.IsZero() {
		return nil
	}
	return moment
}

// appendApplicationProperties keeps the first value of a name that repeats, as it
// may in MQTT but not in an AMQP map.
func appendApplicationProperties(head []byte, properties message.Properties) []byte {
	if len(properties) == 0 {
		return head
	}
	pairs := wire.Pairs(head, wire.SectionApplicationProperties)
	seen := make(map[string]bool, len(properties))
	for _, property := range properties {
		if !seen[property.Name] {
			seen[property.Name] = true
			pairs.Any(property.Name)
			pairs.Any(property.Value)
		}
	}
	return pairs.End()
}

// userID returns the stamped user, or nil.
func userID(properties message.Properties) []byte {
	stamp, _ := properties.Get(envelope.ValidatedUserProperty)
	if user, _ := stamp.(string); user != "" {
		return []byte(user)
	}
	return nil
}
