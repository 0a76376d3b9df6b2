package wire

import (
	"encoding/binary"
	"math"
	"slices"
)

// Writer appends a described list or map, element by element.
type Writer struct {
	buffer []byte
	start  int
	count  int
	// A list ends after its last field that is not null.
	keptCount, keptEnd int
}

// List starts a composite.
func List(buffer []byte, descriptor Descriptor) Writer {
	buffer = append(buffer, codeDescribed, codeSmallUlong, byte(descriptor), codeList8, 0, 0)
	return Writer{buffer: buffer, start: len(buffer) - 3, keptEnd: len(buffer)}
}

// Pairs starts a described map, whose keys and values are then written in turn.
func Pairs(buffer []byte, descriptor Descriptor) Writer {
	writer := List(buffer, descriptor)
	writer.buffer[writer.start] = codeMap8
	return writer
}

// End returns the buffer with the finished value.
func (writer *Writer) End() []byte {
	buffer, count, start := writer.buffer, writer.count, writer.start
	if buffer[start] == codeList8 {
		buffer, count = buffer[:writer.keptEnd], writer.keptCount
		if count == 0 {
			return append(buffer[:start], codeList0)
		}
	}
	if size := len(buffer) - start - 2; size <= math.MaxUint8 {
		buffer[start+1], buffer[start+2] = byte(size), byte(count)
		return buffer
	}
	buffer = slices.Insert(buffer, start+1, 0, 0, 0, 0, 0, 0)
	buffer[start] |= wide
	binary.BigEndian.PutUint32(buffer[start+1:], uint32(len(buffer)-start-5))
	binary.BigEndian.PutUint32(buffer[start+5:], uint32(count))
	return buffer
}

func (writer *Writer) wrote(buffer []byte) {
	writer.count++
	writer.buffer, writer.keptCount, writer.keptEnd = buffer, writer.count, len(buffer)
}

// Null leaves a field at its default.
func (writer *Writer) Null() {
	writer.buffer = append(writer.buffer, codeNull)
	writer.count++
}

// Any writes what Append does.
func (writer *Writer) Any(value any) {
	if value == nil {
		writer.Null()
		return
	}
	writer.wrote(Append(writer.buffer, value))
}

// Raw writes a value that is already encoded.
func (writer *Writer) Raw(value Value) {
	if value.IsNull() {
		writer.Null()
		return
	}
	writer.wrote(append(writer.buffer, value...))
}

// Uint writes a uint.
func (writer *Writer) Uint(number uint32) { writer.wrote(appendUint(writer.buffer, number)) }

// OptionalUint writes a uint, or null unless it is present.
func (writer *Writer) OptionalUint(number uint32, present bool) {
	if !present {
		writer.Null()
		return
	}
	writer.Uint(number)
}

// Ubyte writes a ubyte.
func (writer *Writer) Ubyte(number uint8) { writer.wrote(append(writer.buffer, codeUbyte, number)) }

// Flag writes a boolean whose default is false.
func (writer *Writer) Flag(set bool) {
	if set {
		writer.wrote(append(writer.buffer, codeTrue))
		return
	}
	writer.buffer = append(writer.buffer, codeFalse)
	writer.count++
}

func (writer *Writer) role(role Role) {
	if role == Receiver {
		writer.wrote(append(writer.buffer, codeTrue))
		return
	}
	writer.wrote(append(writer.buffer, codeFalse))
}

// Binary writes a binary, or null for nil.
func (writer *Writer) Binary(content []byte) {
	if content == nil {
		writer.Null()
		return
	}
	writer.wrote(append(appendSize(writer.buffer, codeBinary8, int64(len(content))), content...))
}

// Text writes a string, or null for an empty one.
func (writer *Writer) Text(text string) { writer.text(codeString8, text) }

// Symbol writes a symbol, or null for an empty one.
func (writer *Writer) Symbol(name Symbol) { writer.text(codeSymbol8, string(name)) }

func (writer *Writer) text(code byte, text string) {
	if text == "" {
		writer.Null()
		return
	}
	writer.wrote(appendText(writer.buffer, code, text))
}

func (writer *Writer) symbols(names []Symbol) {
	if len(names) == 0 {
		writer.Null()
		return
	}
	elements := make(Array, len(names))
	for index, name := range names {
		elements[index] = name
	}
	writer.Any(elements)
}

func (writer *Writer) pairs(pairs Map) {
	if len(pairs) == 0 {
		writer.Null()
		return
	}
	writer.Any(pairs)
}
