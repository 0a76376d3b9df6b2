package wire

import (
	"bytes"
	"encoding/binary"
	"math"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
)

// Check reports whether the value is well formed throughout, without allocating.
// Decode succeeds on a value that passes, and on every value inside it.
func (value Value) Check() error {
	_, err := value.walk(false)
	return err
}

// Decode returns the value as a Go value that shares no memory with it.
func (value Value) Decode() (any, error) { return value.walk(true) }

func (value Value) walk(build bool) (any, error) {
	if len(value) == 0 {
		return nil, nil
	}
	walker := walker{build: build, emptyElementsLeft: maxEmptyElements}
	decoded, _, err := walker.value(value, 0)
	return decoded, err
}

// walker visits every part of a value. Checking and decoding share it, so that
// they cannot disagree.
type walker struct {
	build             bool
	emptyElementsLeft int64
}

func (walker *walker) value(data []byte, depth int) (decoded any, rest []byte, err error) {
	if len(data) == 0 {
		return nil, nil, ErrShort
	}
	if data[0] != codeDescribed {
		return walker.content(data[0], data[1:], depth)
	}
	descriptor, rest, err := walker.descriptor(data[1:], depth)
	if err != nil {
		return nil, nil, err
	}
	decoded, rest, err = walker.value(rest, depth+1)
	if err != nil || !walker.build {
		return nil, rest, err
	}
	return Described{descriptor, decoded}, rest, nil
}

func (walker *walker) descriptor(data []byte, depth int) (decoded any, rest []byte, err error) {
	switch {
	case depth >= MaxDepth:
		return nil, nil, errDepth
	case len(data) == 0:
		return nil, nil, ErrShort
	}
	return walker.content(data[0], data[1:], depth+1)
}

func (walker *walker) content(code byte, data []byte, depth int) (decoded any, rest []byte, err error) {
	content, rest, err := splitContent(code, data)
	if err != nil {
		return nil, nil, err
	}
	switch code {
	case codeList8, codeList32, codeMap8, codeMap32:
		decoded, err = walker.compound(code, content, depth+1)
		return decoded, rest, err
	case codeArray8, codeArray32:
		decoded, err = walker.array(code, content, depth+1)
		return decoded, rest, err
	case codeString8, codeString32, codeSymbol8, codeSymbol32:
		if !utf8.Valid(content) {
			return nil, nil, errText
		}
	}
	decode := scalars[code]
	switch {
	case decode == nil:
		return nil, nil, errCode
	case !walker.build:
		return nil, rest, nil
	}
	return decode(content), rest, nil
}

func (walker *walker) compound(code byte, content []byte, depth int) (any, error) {
	reader := readCounted(code, content)
	isMap := code&^wide == codeMap8
	switch {
	case depth > MaxDepth:
		return nil, errDepth
	case reader.err != nil:
		return nil, reader.err
	case int64(reader.left) > int64(len(reader.data)), isMap && reader.left%2 != 0:
		return nil, errCount
	}
	// Nested counts may each claim the same bytes, so none sizes an allocation.
	elements := []any{}
	data := reader.data
	for range reader.left {
		element, rest, err := walker.value(data, depth)
		if err != nil {
			return nil, err
		}
		if data = rest; walker.build {
			elements = append(elements, element)
		}
	}
	switch {
	case len(data) > 0:
		return nil, errCount
	case !walker.build:
		return nil, nil
	case !isMap:
		return elements, nil
	}
	pairs := make(Map, len(elements)/2)
	for index := range pairs {
		pairs[index] = Pair{elements[2*index], elements[2*index+1]}
	}
	return pairs, nil
}

// array leaves out the descriptor that the elements may share: repeating it for
// each would let a few bytes grow into many.
func (walker *walker) array(code byte, content []byte, depth int) (any, error) {
	reader := readCounted(code, content)
	data, err := reader.data, reader.err
	if depth > MaxDepth {
		return nil, errDepth
	}
	for err == nil && len(data) > 0 && data[0] == codeDescribed {
		_, data, err = walker.descriptor(data[1:], depth)
		depth++
	}
	switch {
	case err != nil:
		return nil, err
	case len(data) == 0 && reader.left > 0:
		return nil, ErrShort
	}
	elements := Array{}
	if len(data) > 0 {
		code, data = data[0], data[1:]
	}
	if code>>4 == 0x4 {
		if walker.emptyElementsLeft -= int64(reader.left); walker.emptyElementsLeft < 0 {
			return nil, errCount
		}
	}
	for range reader.left {
		var element any
		if element, data, err = walker.content(code, data, depth); err != nil {
			return nil, err
		}
		if walker.build {
			elements = append(elements, element)
		}
	}
	switch {
	case len(data) > 0:
		return nil, errCount
	case !walker.build:
		return nil, nil
	}
	return elements, nil
}

// scalars decodes, by format code, each type that holds no other values.
var scalars = [256]func(content []byte) any{
	codeNull:       func([]byte) any { return nil },
	codeTrue:       func([]byte) any { return true },
	codeFalse:      func([]byte) any { return false },
	codeUint0:      func([]byte) any { return uint32(0) },
	codeUlong0:     func([]byte) any { return uint64(0) },
	codeList0:      func([]byte) any { return []any{} },
	codeUbyte:      func(content []byte) any { return content[0] },
	codeByte:       func(content []byte) any { return int8(content[0]) },
	codeSmallUint:  func(content []byte) any { return uint32(content[0]) },
	codeSmallUlong: func(content []byte) any { return uint64(content[0]) },
	codeSmallInt:   func(content []byte) any { return int32(int8(content[0])) },
	codeSmallLong:  func(content []byte) any { return int64(int8(content[0])) },
	codeBoolean:    func(content []byte) any { return content[0] != 0 },
	codeUshort:     func(content []byte) any { return binary.BigEndian.Uint16(content) },
	codeShort:      func(content []byte) any { return int16(binary.BigEndian.Uint16(content)) },
	codeUint:       func(content []byte) any { return binary.BigEndian.Uint32(content) },
	codeInt:        func(content []byte) any { return int32(binary.BigEndian.Uint32(content)) },
	codeFloat:      func(content []byte) any { return math.Float32frombits(binary.BigEndian.Uint32(content)) },
	codeChar:       func(content []byte) any { return Char(binary.BigEndian.Uint32(content)) },
	codeUlong:      func(content []byte) any { return binary.BigEndian.Uint64(content) },
	codeLong:       func(content []byte) any { return int64(binary.BigEndian.Uint64(content)) },
	codeDouble:     func(content []byte) any { return math.Float64frombits(binary.BigEndian.Uint64(content)) },
	codeTimestamp:  func(content []byte) any { return time.UnixMilli(int64(binary.BigEndian.Uint64(content))) },
	codeUUID:       func(content []byte) any { return uuid.UUID(content) },
	codeDecimal32:  decodeDecimal,
	codeDecimal64:  decodeDecimal,
	codeDecimal128: decodeDecimal,
	codeBinary8:    decodeBinary,
	codeBinary32:   decodeBinary,
	codeString8:    decodeString,
	codeString32:   decodeString,
	codeSymbol8:    decodeSymbol,
	codeSymbol32:   decodeSymbol,
}

func decodeDecimal(content []byte) any { return Decimal(bytes.Clone(content)) }
func decodeBinary(content []byte) any  { return bytes.Clone(content) }
func decodeString(content []byte) any  { return string(content) }
func decodeSymbol(content []byte) any  { return Symbol(content) }
