package wire

import (
	"encoding/binary"
	"math"
)

// Value is one encoded value, from its constructor to its last byte, as Split
// returns it. An empty Value is null.
type Value []byte

// Measure reads the start of a value: its descriptors, constructor and size
// field, which are its prefix. The content need not have arrived.
func Measure(data []byte) (prefixBytes int, contentBytes int64, err error) {
	for depth := 0; prefixBytes < len(data); depth++ {
		code := data[prefixBytes]
		prefixBytes++
		if code != codeDescribed {
			sizeBytes, contentBytes, err := measureContent(code, data[prefixBytes:])
			return prefixBytes + sizeBytes, contentBytes, err
		}
		if depth == MaxDepth {
			return 0, 0, errDepth
		}
		if prefixBytes == len(data) {
			break
		}
		_, rest, err := splitContent(data[prefixBytes], data[prefixBytes+1:])
		if err != nil {
			return 0, 0, err
		}
		prefixBytes = len(data) - len(rest)
	}
	return 0, 0, ErrShort
}

func measureContent(code byte, data []byte) (sizeBytes int, contentBytes int64, err error) {
	switch category := code >> 4; {
	case category < 0x4:
		return 0, 0, errCode
	case category < 0xa:
		return 0, int64(1) << (category - 0x4) >> 1, nil
	case code&wide == 0 && len(data) >= 1:
		return 1, int64(data[0]), nil
	case len(data) >= 4:
		return 4, int64(binary.BigEndian.Uint32(data)), nil
	}
	return 0, 0, ErrShort
}

func splitContent(code byte, data []byte) (content, rest []byte, err error) {
	sizeBytes, contentBytes, err := measureContent(code, data)
	if err != nil {
		return nil, nil, err
	}
	if contentBytes > int64(len(data)-sizeBytes) {
		return nil, nil, ErrShort
	}
	end := sizeBytes + int(contentBytes)
	return data[sizeBytes:end:end], data[end:], nil
}

// Split cuts the first value from data. It does not look inside: see Check.
func Split(data []byte) (value Value, rest []byte, err error) {
	prefixBytes, contentBytes, err := Measure(data)
	if err != nil {
		return nil, nil, err
	}
	if contentBytes > int64(len(data)-prefixBytes) {
		return nil, nil, ErrShort
	}
	end := prefixBytes + int(contentBytes)
	return data[:end], data[end:], nil
}

func (value Value) code() byte {
	if len(value) == 0 {
		return codeNull
	}
	return value[0]
}

// IsNull reports whether the value is null or absent.
func (value Value) IsNull() bool { return value.code() == codeNull }

// IsBinary reports whether the value is a binary. Like its siblings and Describe,
// it needs only the value's prefix.
func (value Value) IsBinary() bool { return value.code()&^wide == codeBinary8 }

// IsText reports whether the value is a string or a symbol.
func (value Value) IsText() bool {
	code := value.code() &^ wide
	return code == codeString8 || code == codeSymbol8
}

// IsList reports whether the value is a list.
func (value Value) IsList() bool {
	return value.code() == codeList0 || value.code()&^wide == codeList8
}

// IsMap reports whether the value is a map.
func (value Value) IsMap() bool { return value.code()&^wide == codeMap8 }

// Describe returns a described value's descriptor and what it describes. For any
// other value it returns Unknown and the value itself.
func (value Value) Describe() (Descriptor, Value) {
	if len(value) < 2 || value[0] != codeDescribed {
		return Unknown, value
	}
	if value[1] == codeSmallUlong && len(value) >= 3 {
		return Descriptor(value[2]), value[3:]
	}
	descriptor, inner, err := Split(value[1:])
	if err != nil {
		return Unknown, value
	}
	if number, ok := descriptor.Unsigned(); ok {
		return Descriptor(number), inner
	}
	if code, known := descriptorsByName[string(descriptor.Bytes())]; known {
		return code, inner
	}
	return Unknown, inner
}

// Bytes returns the content of a binary, a string or a symbol, or else nil.
func (value Value) Bytes() []byte {
	switch value.code() {
	case codeBinary8, codeString8, codeSymbol8:
		return value[2:]
	case codeBinary32, codeString32, codeSymbol32:
		return value[5:]
	}
	return nil
}

// Unsigned returns an unsigned integer of any width.
func (value Value) Unsigned() (number uint64, ok bool) {
	switch value.code() {
	case codeUint0, codeUlong0:
		return 0, true
	case codeUbyte, codeSmallUint, codeSmallUlong:
		return uint64(value[1]), true
	case codeUshort:
		return uint64(binary.BigEndian.Uint16(value[1:])), true
	case codeUint:
		return uint64(binary.BigEndian.Uint32(value[1:])), true
	case codeUlong:
		return binary.BigEndian.Uint64(value[1:]), true
	}
	return 0, false
}

// Integer returns an integer of any type that fits, or a timestamp's milliseconds.
func (value Value) Integer() (number int64, ok bool) {
	switch value.code() {
	case codeByte, codeSmallInt, codeSmallLong:
		return int64(int8(value[1])), true
	case codeShort:
		return int64(int16(binary.BigEndian.Uint16(value[1:]))), true
	case codeInt:
		return int64(int32(binary.BigEndian.Uint32(value[1:]))), true
	case codeLong, codeTimestamp:
		return int64(binary.BigEndian.Uint64(value[1:])), true
	}
	unsigned, ok := value.Unsigned()
	return int64(unsigned), ok && unsigned <= math.MaxInt64
}

// Elements returns a reader of a list's elements, or of a map's keys and values
// in turn. Null has none.
func (value Value) Elements() Reader {
	switch code := value.code(); code {
	case codeNull, codeList0:
		return Reader{}
	case codeList8, codeMap8:
		return readCounted(code, value[2:])
	case codeList32, codeMap32:
		return readCounted(code, value[5:])
	}
	return Reader{err: errType}
}

func readCounted(code byte, content []byte) Reader {
	countBytes, count, err := measureContent(code, content)
	if err != nil {
		return Reader{err: err}
	}
	return Reader{data: content[countBytes:], left: uint32(count)}
}
