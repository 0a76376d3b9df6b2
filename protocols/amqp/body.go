package amqp

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

const (
	jsonContentType = "application/json"
	// sectionsContentType marks a body that is passed on as its AMQP encoding.
	sectionsContentType = "application/x-amqp"
)

// isPlain reports whether the body is bytes or text, and not a value to be decoded.
func (layout *layout) isPlain() bool {
	_, inner := layout.prefix.Describe()
	switch layout.bodyKind {
	case wire.SectionSequence:
		return false
	case wire.SectionValue:
		return inner.IsBinary() || inner.IsText() || inner.IsNull()
	}
	return true
}

func (layout *layout) claimsText(contentType string) bool {
	_, inner := layout.prefix.Describe()
	jmsType, _ := annotation(layout.annotations, messageTypeAnnotation).Integer()
	return inner.IsText() || jmsType == int64(jmsTextMessage) || convert.Textual(contentType)
}

// firstContent is the length of the content at the start of a plain body.
func (layout *layout) firstContent(bodyBytes int64) int64 {
	if layout.bodyKind == wire.SectionFooter {
		return 0
	}
	return min(layout.contentBytes, bodyBytes)
}

func (codec) DecodeBody(into *message.Message, head, body []byte) {
	sections := layoutOf(head)
	if !sections.isPlain() {
		into.Body = sections.structured(into, body)
		return
	}
	first := sections.firstContent(int64(len(body)))
	into.Body = body[:first:first]
	for rest := body[first:]; sections.bodyKind == wire.SectionData && len(rest) > 0; {
		section, after, err := wire.Split(rest)
		if err != nil {
			break
		}
		_, content := section.Describe()
		into.Body, rest = append(into.Body, content.Bytes()...), after
	}
	into.Text = sections.claimsText(into.ContentType) && utf8.Valid(into.Body)
}

// structured returns the content of a body that is not plain, and sets its type.
func (layout *layout) structured(into *message.Message, body []byte) []byte {
	encoded := slices.Concat([]byte(layout.prefix), body)
	if len(body) <= maxJSONSourceBytes {
		if value, err := decodeSections(encoded); err == nil {
			into.Text, into.ContentType = true, jsonContentType
			return toJSON(value)
		}
	}
	into.Text, into.ContentType = false, sectionsContentType
	return encoded
}

// decodeSections returns an amqp-value, or the elements of all amqp-sequences.
func decodeSections(encoded []byte) (any, error) {
	// As one list, the sections share one bound on what decoding may build.
	var sections []any
	for len(encoded) > 0 {
		section, rest, err := wire.Split(encoded)
		if err != nil {
			return nil, err
		}
		kind, inner := section.Describe()
		if kind == wire.SectionValue {
			return inner.Decode()
		}
		if encoded = rest; kind == wire.SectionSequence && inner.IsList() {
			sections = append(sections, inner)
		}
	}
	decoded, err := wire.Value(wire.Append(nil, sections)).Decode()
	lists, _ := decoded.([]any)
	elements := []any{}
	for _, list := range lists {
		sequence, _ := list.([]any)
		elements = append(elements, sequence...)
	}
	return elements, err
}

func (codec) OpenBody(into *message.Message, head []byte, body *io.SectionReader) error {
	sections := layoutOf(head)
	switch {
	case sections.isPlain():
		return sections.openPlain(into, body)
	case body.Size() > maxJSONSourceBytes:
		into.Text, into.ContentType = false, sectionsContentType
		into.Stream = io.MultiReader(bytes.NewReader(sections.prefix), body)
		into.StreamBytes = int64(len(sections.prefix)) + body.Size()
		return nil
	}
	encoded, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	content := sections.structured(into, encoded)
	into.Stream, into.StreamBytes = bytes.NewReader(content), int64(len(content))
	return nil
}

func (layout *layout) openPlain(into *message.Message, body *io.SectionReader) (err error) {
	first := layout.firstContent(body.Size())
	open := func() io.Reader { return io.NewSectionReader(body, 0, first) }
	into.StreamBytes, into.Text = first, false
	if layout.bodyKind == wire.SectionData && first < body.Size() {
		open = func() io.Reader { return &dataReader{body: body, left: first} }
		if into.StreamBytes, err = (&dataReader{body: body, left: first}).size(); err != nil {
			return err
		}
	}
	if into.Stream = open(); layout.claimsText(into.ContentType) {
		into.Text, err = convert.IsUTF8(open())
	}
	return err
}

// dataReader reads the content of a run of data sections.
type dataReader struct {
	body *io.SectionReader
	// left is how much of the current section lies at offset.
	offset, left int64
	// window holds bytes from windowStart, so that tiny sections cost no read each.
	window      []byte
	windowStart int64
}

func (reader *dataReader) Read(into []byte) (int, error) {
	for reader.left == 0 {
		if err := reader.nextSection(); err != nil {
			return 0, err
		}
	}
	into = into[:min(int64(len(into)), reader.left)]
	count := copy(into, reader.ahead())
	var err error
	if count == 0 {
		count, err = reader.body.ReadAt(into, reader.offset)
	}
	reader.offset += int64(count)
	reader.left -= int64(count)
	return count, err
}

// size uses up the reader to count the content, without reading it.
func (reader *dataReader) size() (total int64, err error) {
	for err == nil {
		total += reader.left
		reader.offset += reader.left
		err = reader.nextSection()
	}
	if errors.Is(err, io.EOF) {
		return total, nil
	}
	return 0, err
}

func (reader *dataReader) ahead() []byte {
	return reader.window[min(reader.offset-reader.windowStart, int64(len(reader.window))):]
}

// nextSection moves to the next section's content, or returns io.EOF.
func (reader *dataReader) nextSection() error {
	const windowBytes = 4 << 10
	if len(reader.ahead()) < maxPrefixBytes {
		window := slices.Grow(reader.window[:0], windowBytes)[:windowBytes]
		count, err := reader.body.ReadAt(window, reader.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		reader.window, reader.windowStart = window[:count], reader.offset
	}
	ahead := reader.ahead()
	prefixBytes, contentBytes, err := wire.Measure(ahead)
	if kind, _ := wire.Value(ahead[:prefixBytes]).Describe(); err != nil || kind != wire.SectionData {
		return io.EOF
	}
	reader.offset += int64(prefixBytes)
	reader.left = min(contentBytes, reader.body.Size()-reader.offset)
	return nil
}
