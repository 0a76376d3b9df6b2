package wire

import (
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"

	"github.com/google/uuid"
)

// Append encodes any value that Decode returns, a Value as it is, and Go's int
// and uint as long and ulong. Any other type is written as its text.
func Append(buffer []byte, value any) []byte {
	switch typed := value.(type) {
	case nil:
		return append(buffer, codeNull)
	case Value:
		if len(typed) == 0 {
			return append(buffer, codeNull)
		}
		return append(buffer, typed...)
	case bool:
		if typed {
			return append(buffer, codeTrue)
		}
		return append(buffer, codeFalse)
	case uint32:
		return appendUint(buffer, typed)
	case uint64:
		return appendUlong(buffer, typed)
	case uint:
		return appendUlong(buffer, uint64(typed))
	case string:
		return appendText(buffer, codeString8, typed)
	case Symbol:
		return appendText(buffer, codeSymbol8, string(typed))
	case []byte:
		return append(appendSize(buffer, codeBinary8, int64(len(typed))), typed...)
	case Described:
		return Append(Append(append(buffer, codeDescribed), typed.Descriptor), typed.Value)
	}
	return appendFull(buffer, value)
}

// appendFull writes the widest form of a value, which all of its type can share
// as elements of an array.
func appendFull(buffer []byte, value any) []byte {
	switch typed := value.(type) {
	case nil:
		return append(buffer, codeNull)
	case bool:
		if typed {
			return append(buffer, codeBoolean, 1)
		}
		return append(buffer, codeBoolean, 0)
	case uint8:
		return append(buffer, codeUbyte, typed)
	case int8:
		return append(buffer, codeByte, byte(typed))
	case uint16:
		return binary.BigEndian.AppendUint16(append(buffer, codeUshort), typed)
	case int16:
		return binary.BigEndian.AppendUint16(append(buffer, codeShort), uint16(typed))
	case uint32:
		return binary.BigEndian.AppendUint32(append(buffer, codeUint), typed)
	case int32:
		return binary.BigEndian.AppendUint32(append(buffer, codeInt), uint32(typed))
	case Char:
		return binary.BigEndian.AppendUint32(append(buffer, codeChar), uint32(typed))
	case float32:
		return binary.BigEndian.AppendUint32(append(buffer, codeFloat), math.Float32bits(typed))
	case uint64:
		return binary.BigEndian.AppendUint64(append(buffer, codeUlong), typed)
	case int64:
		return binary.BigEndian.AppendUint64(append(buffer, codeLong), uint64(typed))
	case int:
		return appendFull(buffer, int64(typed))
	case float64:
		return binary.BigEndian.AppendUint64(append(buffer, codeDouble), math.Float64bits(typed))
	case time.Time:
		return binary.BigEndian.AppendUint64(append(buffer, codeTimestamp), uint64(typed.UnixMilli()))
	case uuid.UUID:
		return append(append(buffer, codeUUID), typed[:]...)
	case Decimal:
		return append(append(buffer, codeDecimal32+byte(len(typed)/8)<<4), typed...)
	case []byte:
		return appendWide(buffer, codeBinary32, typed)
	case string:
		return appendWide(buffer, codeString32, typed)
	case Symbol:
		return appendWide(buffer, codeSymbol32, typed)
	case []any:
		return appendCounted(buffer, codeList32, len(typed), func(buffer []byte) []byte {
			for _, element := range typed {
				buffer = Append(buffer, element)
			}
			return buffer
		})
	case Map:
		return appendCounted(buffer, codeMap32, 2*len(typed), func(buffer []byte) []byte {
			for _, pair := range typed {
				buffer = Append(Append(buffer, pair.Key), pair.Value)
			}
			return buffer
		})
	case Array:
		return appendArray(buffer, typed)
	}
	return appendFull(buffer, strings.ToValidUTF8(fmt.Sprint(value), "\uFFFD"))
}

func appendArray(buffer []byte, elements Array) []byte {
	return appendCounted(buffer, codeArray32, len(elements), func(buffer []byte) []byte {
		if len(elements) == 0 {
			return append(buffer, codeNull)
		}
		buffer = appendFull(buffer, elements[0])
		for _, element := range elements[1:] {
			if reflect.TypeOf(element) != reflect.TypeOf(elements[0]) {
				panic("wire: an array of mixed types")
			}
			start := len(buffer)
			buffer = appendFull(buffer, element)
			buffer = append(buffer[:start], buffer[start+1:]...)
		}
		return buffer
	})
}

func appendCounted(buffer []byte, code byte, count int, elements func([]byte) []byte) []byte {
	start := len(buffer)
	buffer = elements(binary.BigEndian.AppendUint32(append(buffer, code, 0, 0, 0, 0), uint32(count)))
	binary.BigEndian.PutUint32(buffer[start+1:], uint32(len(buffer)-start-5))
	return buffer
}

func appendWide[Content ~string | ~[]byte](buffer []byte, code byte, content Content) []byte {
	return append(binary.BigEndian.AppendUint32(append(buffer, code), uint32(len(content))), content...)
}

func appendUint(buffer []byte, number uint32) []byte {
	switch {
	case number == 0:
		return append(buffer, codeUint0)
	case number <= math.MaxUint8:
		return append(buffer, codeSmallUint, byte(number))
	}
	return append(buffer, codeUint, byte(number>>24), byte(number>>16), byte(number>>8), byte(number))
}

func appendUlong(buffer []byte, number uint64) []byte {
	if number <= math.MaxUint8 {
		return append(buffer, codeSmallUlong, byte(number))
	}
	return binary.BigEndian.AppendUint64(append(buffer, codeUlong), number)
}

func appendSize(buffer []byte, narrowCode byte, size int64) []byte {
	if size <= math.MaxUint8 {
		return append(buffer, narrowCode, byte(size))
	}
	return binary.BigEndian.AppendUint32(append(buffer, narrowCode|wide), uint32(size))
}

func appendText(buffer []byte, narrowCode byte, text string) []byte {
	text = strings.ToValidUTF8(text, "\uFFFD")
	return append(appendSize(buffer, narrowCode, int64(len(text))), text...)
}

// AppendDescriptor starts a described value. What it describes must follow.
func AppendDescriptor(buffer []byte, descriptor Descriptor) []byte {
	return appendUlong(append(buffer, codeDescribed), uint64(descriptor))
}

// AppendDataPrefix starts a data section of size bytes, at most 2³²-1.
func AppendDataPrefix(buffer []byte, size int64) []byte {
	return appendSize(AppendDescriptor(buffer, SectionData), codeBinary8, size)
}

// AppendStringPrefix starts an amqp-value section that holds a string of size bytes.
func AppendStringPrefix(buffer []byte, size int64) []byte {
	return appendSize(AppendDescriptor(buffer, SectionValue), codeString8, size)
}
