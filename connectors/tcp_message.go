package connectors

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/clientcheck"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// maxTimeToLive is the most that the header's 32 bits of milliseconds hold.
const maxTimeToLive = (math.MaxUint32 - 1) * time.Millisecond

// jmsKindNames are in the order of convert.JMSKinds.
var jmsKindNames = []string{"queue", "topic", "temporary-queue", "temporary-topic"}

func capabilities(kind message.Kind) []string {
	if index := slices.Index(convert.JMSKinds, kind); index >= 0 {
		return []string{jmsKindNames[index]}
	}
	return nil
}

// toAMQP returns a message that shares no memory with the model.
func toAMQP(to message.Destination, model *message.Message) (*amqp.Message, error) {
	encoded := &amqp.Message{
		Header: &amqp.MessageHeader{Durable: model.Durable, Priority: message.DefaultPriority},
		Properties: &amqp.MessageProperties{
			MessageID:          identifierValue(model.ID),
			To:                 &to.Name,
			Subject:            unlessZero(model.Subject),
			ReplyTo:            unlessZero(model.ReplyTo.Name),
			CorrelationID:      identifierValue(model.Correlation),
			ContentType:        unlessZero(model.ContentType),
			AbsoluteExpiryTime: unlessZero(model.Expires),
			CreationTime:       unlessZero(model.Created),
			GroupID:            unlessZero(model.Group),
			GroupSequence:      unlessZero(uint32(model.GroupSequence)),
		},
	}
	if model.Priority != nil {
		encoded.Header.Priority = uint8(*model.Priority)
	}
	// With a duration, expiry does not depend on the two clocks agreeing.
	if left := time.Until(model.Expires); left >= time.Millisecond && left <= maxTimeToLive {
		encoded.Header.TTL = left
	}
	annotations := amqp.Annotations{}
	if index := slices.Index(convert.JMSKinds, model.ReplyTo.Kind); index >= 0 && model.ReplyTo.Name != "" {
		annotations[convert.ReplyTypeAnnotation] = int8(index)
	}
	if !model.DeliverAt.IsZero() {
		annotations[convert.DeliveryTimeAnnotation] = model.DeliverAt.UnixMilli()
	}
	if len(annotations) > 0 {
		encoded.Annotations = annotations
	}
	if len(model.Properties) > 0 {
		encoded.ApplicationProperties = make(map[string]any, len(model.Properties))
	}
	// Backwards, so that of a repeated name the first counts, as it does for Get.
	for _, property := range slices.Backward(model.Properties) {
		if data, binary := property.Value.([]byte); binary {
			property.Value = bytes.Clone(data)
		}
		encoded.ApplicationProperties[property.Name] = property.Value
	}
	return encoded, setContent(encoded, model)
}

func setContent(encoded *amqp.Message, model *message.Message) (err error) {
	content := bytes.Clone(model.Body)
	if model.Stream != nil {
		if content, err = io.ReadAll(model.Stream); err != nil {
			return fmt.Errorf("reading the message's stream: %w", err)
		}
	}
	switch {
	case int64(len(content)) > math.MaxUint32:
		return fmt.Errorf("%w: the content has %d bytes, and over TCP it must be under 4 GiB", ErrTooLarge, len(content))
	case !model.Text:
		encoded.Data = [][]byte{content}
	case utf8.Valid(content):
		encoded.Value = string(content)
	default:
		return invalid(clientcheck.ErrNotText)
	}
	return nil
}

func fromAMQPMessage(received *amqp.Message, from message.Destination) message.Message {
	model := message.Message{Address: from.Name}
	if header := received.Header; header != nil {
		model.Durable = header.Durable
		if header.Priority != message.DefaultPriority {
			model.Priority = new(int(min(header.Priority, 9)))
		}
		if header.TTL > 0 {
			model.Expires = time.UnixMilli(time.Now().Add(header.TTL).UnixMilli())
		}
	}
	if fields := received.Properties; fields != nil {
		model.ID, model.Correlation = identifierText(fields.MessageID), identifierText(fields.CorrelationID)
		copySet(&model.Address, fields.To)
		copySet(&model.Subject, fields.Subject)
		copySet(&model.ReplyTo.Name, fields.ReplyTo)
		copySet(&model.ContentType, fields.ContentType)
		copySet(&model.Group, fields.GroupID)
		copyTime(&model.Expires, fields.AbsoluteExpiryTime)
		copyTime(&model.Created, fields.CreationTime)
		if fields.GroupSequence != nil {
			model.GroupSequence = int32(*fields.GroupSequence)
		}
	}
	model.Address, _, _ = strings.Cut(model.Address, "::")
	if index, stated := received.Annotations[convert.ReplyTypeAnnotation].(int8); stated && index >= 0 && int(index) < len(convert.JMSKinds) && model.ReplyTo.Name != "" {
		model.ReplyTo.Kind = convert.JMSKinds[index]
	}
	switch due := received.Annotations[convert.DeliveryTimeAnnotation].(type) {
	case int64:
		copyTime(&model.DeliverAt, new(time.UnixMilli(due)))
	case time.Time:
		copyTime(&model.DeliverAt, &due)
	}
	for _, name := range slices.Sorted(maps.Keys(received.ApplicationProperties)) {
		model.Properties = append(model.Properties, message.Property{Name: name, Value: propertyValue(received.ApplicationProperties[name])})
	}
	readContent(&model, received)
	return model
}

func readContent(model *message.Message, received *amqp.Message) {
	value := received.Value
	if received.Sequence != nil {
		value = slices.Concat(received.Sequence...)
	}
	switch content := value.(type) {
	case nil:
		model.Body = received.GetData()
		if len(received.Data) > 1 {
			model.Body = slices.Concat(received.Data...)
		}
		model.Text = convert.Textual(model.ContentType) && utf8.Valid(model.Body)
	case []byte:
		model.Body = content
	case string:
		model.Body, model.Text = []byte(content), true
	default:
		var text bytes.Buffer
		encoder := json.NewEncoder(&text)
		encoder.SetEscapeHTML(false)
		// jsonValue leaves nothing that JSON cannot express.
		_ = encoder.Encode(jsonValue(content))
		model.Body = bytes.TrimSpace(text.Bytes())
		model.Text, model.ContentType = true, "application/json"
	}
}

func jsonValue(value any) any {
	switch typed := value.(type) {
	case map[string]any:
		for key, member := range typed {
			typed[key] = jsonValue(member)
		}
		return typed
	case map[any]any:
		object := make(map[string]any, len(typed))
		for key, member := range typed {
			object[convert.PropertyText(key)] = jsonValue(member)
		}
		return object
	case []any:
		list := make([]any, len(typed))
		for index, member := range typed {
			list[index] = jsonValue(member)
		}
		return list
	case time.Time:
		return typed.UnixMilli()
	case amqp.UUID:
		return typed.String()
	}
	if _, err := json.Marshal(value); err != nil {
		return fmt.Sprint(value)
	}
	return value
}

// propertyValue narrows AMQP's types to the model's.
func propertyValue(value any) any {
	switch typed := value.(type) {
	case nil, bool, string, []byte, float32, float64, int8, int16, int32, int64, uint8, uint16, uint32, uint64:
		return value
	case time.Time:
		return time.UnixMilli(typed.UnixMilli())
	}
	return fmt.Sprint(value)
}

func identifierValue(text string) any {
	if text == "" {
		return nil
	}
	value := convert.IdentifierValue(text)
	if identifier, isUUID := value.(uuid.UUID); isUUID {
		return amqp.UUID(identifier)
	}
	return value
}

func identifierText(value any) string {
	if identifier, isUUID := value.(amqp.UUID); isUUID {
		value = uuid.UUID(identifier)
	}
	return convert.IdentifierText(value)
}

func unlessZero[Value comparable](value Value) *Value {
	var zero Value
	if value == zero {
		return nil
	}
	return &value
}

func copySet(into, from *string) {
	if from != nil {
		*into = *from
	}
}

// copyTime takes a zero timestamp for none, as JMS does.
func copyTime(into, from *time.Time) {
	if from != nil && from.UnixMilli() != 0 {
		*into = time.UnixMilli(from.UnixMilli())
	}
}
