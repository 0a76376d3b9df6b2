package wire

import (
	"encoding/binary"
	"slices"
)

// The descriptors of AMQP 1.0 that the clients use.
const (
	amqpOpen        = 0x10
	amqpBegin       = 0x11
	amqpAttach      = 0x12
	amqpFlow        = 0x13
	amqpTransfer    = 0x14
	amqpDisposition = 0x15
	amqpDetach      = 0x16
	amqpEnd         = 0x17
	amqpClose       = 0x18
	amqpAccepted    = 0x24
	amqpSource      = 0x28
	amqpTarget      = 0x29
	saslInit        = 0x41
	saslOutcome     = 0x44
	amqpHeader      = 0x70
	amqpData        = 0x75
	amqpValue       = 0x77
)

// value is one encoded AMQP value. An empty one is absent.
type value []byte

var null = value{0x40}

func boolean(truth bool) value {
	if truth {
		return value{0x41}
	}
	return value{0x42}
}

func unsigned(number uint32) value {
	return binary.BigEndian.AppendUint32(value{0x70}, number)
}

func sized(constructor byte, content string) value {
	return append(binary.BigEndian.AppendUint32(value{constructor}, uint32(len(content))), content...)
}

func blob(content string) value   { return sized(0xb0, content) }
func text(content string) value   { return sized(0xb1, content) }
func symbol(content string) value { return sized(0xb3, content) }

func composite(descriptor byte, fields ...value) value {
	content := slices.Concat(fields...)
	list := binary.BigEndian.AppendUint32(value{0, 0x53, descriptor, 0xd0}, uint32(4+len(content)))
	return append(binary.BigEndian.AppendUint32(list, uint32(len(fields))), content...)
}

// fixedWidths are the sizes of the values whose constructors start with 0x4 to 0x9.
var fixedWidths = [...]int{1, 2, 3, 5, 9, 17}

// cutValue splits off the first value, which is empty if data is malformed or cut short.
func cutValue(data []byte) (first value, rest []byte) {
	position := 0
	// A described value is a zero and then two values.
	for pending := 1; pending > 0; pending-- {
		if position >= len(data) {
			return nil, nil
		}
		switch category := data[position] >> 4; {
		case data[position] == 0:
			position++
			pending += 2
		case category < 4:
			return nil, nil
		case category <= 9:
			position += fixedWidths[category-4]
		default:
			prefix, size, whole := sizePrefix(data[position:])
			if !whole {
				return nil, nil
			}
			position += prefix + size
		}
	}
	if position > len(data) {
		return nil, nil
	}
	return data[:position], data[position:]
}

// sizePrefix reads the constructor and the size of a value of variable width.
func sizePrefix(data []byte) (prefix, size int, whole bool) {
	switch {
	case len(data) >= 2 && data[0]&0x10 == 0:
		return 2, int(data[1]), true
	case len(data) >= 5:
		return 5, int(binary.BigEndian.Uint32(data[1:])), true
	}
	return 0, 0, false
}

func (v value) absent() bool {
	return len(v) == 0 || v[0] == 0x40
}

// number reads an unsigned integer or a boolean of any width.
func (v value) number() (number uint32) {
	if len(v) == 1 && v[0] == 0x41 {
		return 1
	}
	for _, digit := range v[min(1, len(v)):] {
		number = number<<8 | uint32(digit)
	}
	return number
}

// content returns the bytes of a binary, string, symbol or compound.
func (v value) content() []byte {
	if prefix, _, whole := sizePrefix(v); whole && v[0] >= 0xa0 {
		return v[prefix:]
	}
	return nil
}

// cutDescriptor splits a described value that has a numeric descriptor.
func cutDescriptor(data []byte) (descriptor byte, rest []byte) {
	if len(data) == 0 || data[0] != 0 {
		return 0, nil
	}
	code, rest := cutValue(data[1:])
	return byte(code.number()), rest
}

// cutComposite puts a described list's first fields in fields, and leaves the others absent.
func cutComposite(data []byte, fields []value) (descriptor byte, rest []byte) {
	descriptor, rest = cutDescriptor(data)
	list, rest := cutValue(rest)
	items := list.content()
	countBytes := 1
	if len(list) > 0 && list[0] == 0xd0 {
		countBytes = 4
	}
	items = items[min(countBytes, len(items)):]
	for index := range fields {
		fields[index], items = cutValue(items)
	}
	return descriptor, rest
}

// describeError returns the text of an error composite.
func describeError(encoded value) string {
	var fields [2]value
	cutComposite(encoded, fields[:])
	return string(fields[0].content()) + " " + string(fields[1].content())
}
