package wire

import "math"

// Reader reads the fields of a composite in order. Fields past its end are null.
// After the first fault every field is null, and Err says why.
type Reader struct {
	data []byte
	left uint32
	err  error
}

// Err returns the first fault.
func (reader *Reader) Err() error { return reader.err }

// More reports whether any element is left.
func (reader *Reader) More() bool { return reader.left > 0 }

func (reader *Reader) fail(err error) {
	if reader.err == nil && err != nil {
		reader.err, reader.left = err, 0
	}
}

func (reader *Reader) require(present bool) {
	if !present {
		reader.fail(errMandatory)
	}
}

// Next returns the next field as it is encoded.
func (reader *Reader) Next() Value {
	if reader.left == 0 {
		return nil
	}
	reader.left--
	return reader.next()
}

func (reader *Reader) next() Value {
	data := reader.data
	if len(data) > 0 && data[0] >= codeNull && data[0] < codeBinary8 {
		if end := 1 + 1<<(data[0]>>4-0x4)>>1; end <= len(data) {
			reader.data = data[end:]
			return data[:end]
		}
	}
	value, rest, err := Split(data)
	reader.data = rest
	reader.fail(err)
	return value
}

// Unsigned reads an unsigned integer of at most limit. Null gives fallback.
func (reader *Reader) Unsigned(fallback, limit uint64) uint64 {
	value := reader.Next()
	number, ok := value.Unsigned()
	switch {
	case ok && number <= limit:
		return number
	case ok:
		reader.fail(errRange)
	case !value.IsNull():
		reader.fail(errType)
	}
	return fallback
}

// Uint reads a uint. Null gives fallback.
func (reader *Reader) Uint(fallback uint32) uint32 {
	return uint32(reader.Unsigned(uint64(fallback), math.MaxUint32))
}

// OptionalUint reads a uint that has no default.
func (reader *Reader) OptionalUint() (number uint32, present bool) {
	read := reader.Unsigned(math.MaxUint64, math.MaxUint32)
	if read == math.MaxUint64 {
		return 0, false
	}
	return uint32(read), true
}

func (reader *Reader) mandatoryUint() uint32 {
	number, present := reader.OptionalUint()
	reader.require(present)
	return number
}

// Bool reads a boolean. Null gives false.
func (reader *Reader) Bool() bool {
	switch value := reader.Next(); value.code() {
	case codeTrue:
		return true
	case codeBoolean:
		return value[1] != 0
	case codeFalse, codeNull:
	default:
		reader.fail(errType)
	}
	return false
}

// Bytes reads a binary, a string or a symbol. Null alone gives nil.
func (reader *Reader) Bytes() []byte {
	value := reader.Next()
	content := value.Bytes()
	if content == nil && !value.IsNull() {
		reader.fail(errType)
	}
	return content
}

// Text is Bytes as a string.
func (reader *Reader) Text() string { return string(reader.Bytes()) }

// Timestamp reads Unix milliseconds. Null gives zero.
func (reader *Reader) Timestamp() int64 {
	value := reader.Next()
	milliseconds, ok := value.Integer()
	if !ok && !value.IsNull() {
		reader.fail(errType)
	}
	return milliseconds
}

func (reader *Reader) decoded() any {
	decoded, err := reader.Next().Decode()
	reader.fail(err)
	return decoded
}

func (reader *Reader) pairs() Map {
	decoded := reader.decoded()
	pairs, ok := decoded.(Map)
	if !ok && decoded != nil {
		reader.fail(errType)
	}
	return pairs
}

// symbols reads a "multiple" field: null, one symbol or an array of them.
func (reader *Reader) symbols() []Symbol {
	var symbols []Symbol
	decoded := reader.decoded()
	elements, several := decoded.(Array)
	if !several && decoded != nil {
		elements = Array{decoded}
	}
	for _, element := range elements {
		switch name := element.(type) {
		case Symbol:
			symbols = append(symbols, name)
		case string:
			symbols = append(symbols, Symbol(name))
		default:
			reader.fail(errType)
		}
	}
	return symbols
}
