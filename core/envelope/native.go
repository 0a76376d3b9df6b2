package envelope

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/trivium-mq/trivium/core/message"
)

// The stored head of a message that a Go program sent, in the terms of stored.go:
//
//	content-type  id  subject  reply-to  correlation          strings
//	text  reply-kind  group-sequence  created                 numbers
//	name  type  value                                         for each property
//
// The types are stored, so their numbers never change.
const (
	nilType = iota
	boolType
	stringType
	bytesType
	timeType
	intType
	int8Type
	int16Type
	int32Type
	int64Type
	uintType
	uint8Type
	uint16Type
	uint32Type
	uint64Type
	float32Type
	float64Type
)

func modelBytes(model *message.Message) int {
	const structBytes, propertyBytes = 256, 40
	size := structBytes + len(model.ContentType) + len(model.ID) + len(model.Subject) + len(model.ReplyTo.Name) + len(model.Correlation)
	for _, property := range model.Properties {
		size += propertyBytes + len(property.Name)
		switch value := property.Value.(type) {
		case string:
			size += len(value)
		case []byte:
			size += len(value)
		}
	}
	return size
}

func appendModel(out []byte, model *message.Message) []byte {
	for _, text := range [...]string{model.ContentType, model.ID, model.Subject, model.ReplyTo.Name, model.Correlation} {
		out = appendString(out, text)
	}
	for _, number := range [...]int64{int64(flagIf(model.Text, 1)), int64(model.ReplyTo.Kind), int64(model.GroupSequence), unixMilliseconds(model.Created)} {
		out = binary.AppendVarint(out, number)
	}
	for _, property := range model.Properties {
		out = appendValue(appendString(out, property.Name), property.Value)
	}
	return out
}

func appendValue(out []byte, value any) []byte {
	number := func(valueType byte, bits int64) []byte { return binary.AppendVarint(append(out, valueType), bits) }
	switch typed := value.(type) {
	case nil:
		return number(nilType, 0)
	case bool:
		return number(boolType, int64(flagIf(typed, 1)))
	case []byte:
		return appendString(append(out, bytesType), typed)
	case time.Time:
		return number(timeType, typed.UnixMilli())
	case int:
		return number(intType, int64(typed))
	case int8:
		return number(int8Type, int64(typed))
	case int16:
		return number(int16Type, int64(typed))
	case int32:
		return number(int32Type, int64(typed))
	case int64:
		return number(int64Type, typed)
	case uint:
		return number(uintType, int64(typed))
	case uint8:
		return number(uint8Type, int64(typed))
	case uint16:
		return number(uint16Type, int64(typed))
	case uint32:
		return number(uint32Type, int64(typed))
	case uint64:
		return number(uint64Type, int64(typed))
	case float32:
		return number(float32Type, int64(math.Float32bits(typed)))
	case float64:
		return number(float64Type, int64(math.Float64bits(typed)))
	}
	return appendString(append(out, stringType), fmt.Sprint(value))
}

func parseModel(head []byte) (message.Message, error) {
	var model message.Message
	in := reader{rest: head}
	for _, text := range [...]*string{&model.ContentType, &model.ID, &model.Subject, &model.ReplyTo.Name, &model.Correlation} {
		*text = string(in.bytes())
	}
	model.Text = in.signed() != 0
	model.ReplyTo.Kind = message.Kind(in.signed())
	model.GroupSequence = int32(in.signed())
	model.Created = fromUnixMilliseconds(in.signed())
	for len(in.rest) > 0 {
		model.Properties = append(model.Properties, message.Property{Name: string(in.bytes()), Value: in.value()})
	}
	if in.failed {
		return model, errTruncated
	}
	return model, nil
}

func (in *reader) value() any {
	valueType := in.unsigned()
	switch valueType {
	case stringType:
		return string(in.bytes())
	case bytesType:
		return in.bytes()
	}
	bits := in.signed()
	switch valueType {
	case boolType:
		return bits != 0
	case timeType:
		return time.UnixMilli(bits)
	case intType:
		return int(bits)
	case int8Type:
		return int8(bits)
	case int16Type:
		return int16(bits)
	case int32Type:
		return int32(bits)
	case int64Type:
		return bits
	case uintType:
		return uint(bits)
	case uint8Type:
		return uint8(bits)
	case uint16Type:
		return uint16(bits)
	case uint32Type:
		return uint32(bits)
	case uint64Type:
		return uint64(bits)
	case float32Type:
		return math.Float32frombits(uint32(bits))
	case float64Type:
		return math.Float64frombits(uint64(bits))
	}
	return nil
}
