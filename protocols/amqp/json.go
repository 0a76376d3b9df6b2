package amqp

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// toJSON writes a decoded value, with each map's pairs in their order.
func toJSON(value any) []byte {
	writer := new(jsonWriter)
	writer.scalars = json.NewEncoder(&writer.Buffer)
	writer.scalars.SetEscapeHTML(false)
	writer.value(value)
	return writer.Bytes()
}

type jsonWriter struct {
	bytes.Buffer
	scalars *json.Encoder
}

func (writer *jsonWriter) value(value any) {
	switch typed := value.(type) {
	case wire.Described:
		writer.value(typed.Value)
	case wire.Array:
		writer.value([]any(typed))
	case []any:
		writer.WriteByte('[')
		for index, element := range typed {
			if index > 0 {
				writer.WriteByte(',')
			}
			writer.value(element)
		}
		writer.WriteByte(']')
	case wire.Map:
		writer.WriteByte('{')
		for index, pair := range typed {
			if index > 0 {
				writer.WriteByte(',')
			}
			writer.scalar(keyText(pair.Key))
			writer.WriteByte(':')
			writer.value(pair.Value)
		}
		writer.WriteByte('}')
	case time.Time:
		writer.scalar(typed.UnixMilli())
	default:
		writer.scalar(modelValue(value))
	}
}

func (writer *jsonWriter) scalar(value any) {
	if writer.scalars.Encode(value) != nil {
		// JSON has no number for NaN and the infinities.
		writer.scalar(convert.PropertyText(value))
		return
	}
	writer.Truncate(writer.Len() - len("\n"))
}

func keyText(key any) string {
	switch key.(type) {
	case []any, wire.Array, wire.Map, wire.Described:
		// JSON within a key within a key would double its escapes at every level.
		return convert.PropertyText(wire.Append(nil, key))
	}
	return convert.PropertyText(modelValue(key))
}
