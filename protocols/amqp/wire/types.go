// Package wire encodes and decodes AMQP 1.0: its types, frames and performatives.
// It is a part of the broker and not for import.
//
// Decoding trusts no length or count, bounds nesting, and copies nothing but
// strings: a decoded []byte or [Value] shares memory with its input. Transfers,
// dispositions and flows are encoded and decoded without allocating.
package wire

import "errors"

// The format codes, from part 1 of the specification. The upper four bits give
// the width of the content, or of its size field.
const (
	codeDescribed  = 0x00
	codeNull       = 0x40
	codeTrue       = 0x41
	codeFalse      = 0x42
	codeUint0      = 0x43
	codeUlong0     = 0x44
	codeList0      = 0x45
	codeUbyte      = 0x50
	codeByte       = 0x51
	codeSmallUint  = 0x52
	codeSmallUlong = 0x53
	codeSmallInt   = 0x54
	codeSmallLong  = 0x55
	codeBoolean    = 0x56
	codeUshort     = 0x60
	codeShort      = 0x61
	codeUint       = 0x70
	codeInt        = 0x71
	codeFloat      = 0x72
	codeChar       = 0x73
	codeDecimal32  = 0x74
	codeUlong      = 0x80
	codeLong       = 0x81
	codeDouble     = 0x82
	codeTimestamp  = 0x83
	codeDecimal64  = 0x84
	codeDecimal128 = 0x94
	codeUUID       = 0x98
	codeBinary8    = 0xa0
	codeString8    = 0xa1
	codeSymbol8    = 0xa3
	codeBinary32   = 0xb0
	codeString32   = 0xb1
	codeSymbol32   = 0xb3
	codeList8      = 0xc0
	codeMap8       = 0xc1
	codeList32     = 0xd0
	codeMap32      = 0xd1
	codeArray8     = 0xe0
	codeArray32    = 0xf0

	// wide turns a code with a one-byte size into its sibling with four.
	wide = 0x10
)

const (
	// MaxDepth bounds the nesting of lists, maps, arrays and described values.
	MaxDepth = 64
	// maxEmptyElements bounds, in one value, the array elements that take no bytes.
	// They are the only ones whose count the input's length does not bound.
	maxEmptyElements = 4096
)

// The ways in which input can be malformed.
var (
	// ErrShort says that the input ends before the value does.
	ErrShort = errors.New("a value is cut short")

	errCode      = errors.New("unknown format code")
	errType      = errors.New("a field has the wrong type")
	errCount     = errors.New("a count does not match its size")
	errDepth     = errors.New("values are nested more than 64 deep")
	errText      = errors.New("a string is not valid UTF-8")
	errMandatory = errors.New("a mandatory field is missing")
	errRange     = errors.New("a field is out of its range")
)

// These stand for the AMQP types that Go lacks. The others decode to nil, bool,
// the sized integers and floats, time.Time, uuid.UUID, []byte, string and []any.
type (
	// Symbol is a name from a constrained domain.
	Symbol string
	// Char is one Unicode code point.
	Char rune
	// Decimal is an IEEE 754 decimal number of 4, 8 or 16 bytes.
	Decimal []byte
	// Array is a sequence of values of one type.
	Array []any
	// Map keeps its pairs in order, and its keys may be of any type.
	Map []Pair
	// Pair is one entry of a Map.
	Pair struct{ Key, Value any }
	// Described is a value with a descriptor, which is a uint64 or a Symbol.
	Described struct{ Descriptor, Value any }
)

// Get returns the value under a key that is a symbol or a string, or nil.
func (pairs Map) Get(name string) any {
	for _, pair := range pairs {
		if pair.Key == Symbol(name) || pair.Key == name {
			return pair.Value
		}
	}
	return nil
}
