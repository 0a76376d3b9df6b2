package amqp

import (
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// Codec maps AMQP messages to and from the shared model.
var Codec envelope.Codec = codec{}

type codec struct{}

func (codec) ID() envelope.CodecID { return envelope.AMQP }

func (codec) DecodeHead(into *message.Message, head []byte) {
	sections := layoutOf(head)
	var fields properties
	if fields.read(sections.properties) == nil {
		into.ID, into.Correlation = identifierText(fields.messageID), identifierText(fields.correlationID)
		into.Subject, into.ContentType = string(fields.subject), string(fields.contentType)
		into.ReplyTo.Name, into.GroupSequence = string(fields.replyTo), fields.groupSequence
		if fields.createdAt != 0 {
			into.Created = time.UnixMilli(fields.createdAt)
		}
	}
	if into.ReplyTo.Name != "" {
		into.ReplyTo.Kind = annotatedKind(convert.JMSKinds, annotation(sections.annotations, convert.ReplyTypeAnnotation))
	}
	for pairs := elementsOf(sections.applicationProperties); pairs.More(); {
		into.Properties = append(into.Properties, message.Property{Name: pairs.Text(), Value: propertyValue(pairs.Next())})
	}
}

func annotation(section wire.Value, name string) wire.Value {
	for pairs := elementsOf(section); pairs.More(); {
		if key, value := pairs.Next(), pairs.Next(); string(key.Bytes()) == name {
			return value
		}
	}
	return nil
}

func identifierText(value wire.Value) string {
	identifier, err := value.Decode()
	if err != nil {
		return ""
	}
	return convert.IdentifierText(identifier)
}

// propertyValue returns the nearest of the types that the model allows.
func propertyValue(value wire.Value) any {
	decoded, err := value.Decode()
	if err != nil {
		return nil
	}
	return modelValue(decoded)
}

func modelValue(decoded any) any {
	switch typed := decoded.(type) {
	case wire.Symbol:
		return string(typed)
	case wire.Char:
		return string(rune(typed))
	case uuid.UUID:
		return typed.String()
	case wire.Decimal:
		return []byte(typed)
	case wire.Described:
		return modelValue(typed.Value)
	case []any, wire.Array, wire.Map:
		return string(toJSON(decoded))
	}
	return decoded
}
