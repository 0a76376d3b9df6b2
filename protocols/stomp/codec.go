package stomp

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/convert"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

// A head is stored, so it has a version:
//
//	+-------------+-------+-------------------------------------------+
//	| version (1) | flags | "name:value\n" ..., escaped as STOMP 1.2  |
//	+-------------+-------+-------------------------------------------+
//
// The lines go into every MESSAGE as they are. They leave out what the envelope
// holds and what differs from one delivery to the next.
const (
	headVersion = 1
	flagsOffset = 1
	linesOffset = 2

	// textFlag says that the body is meant as text. A large body has it only if
	// it is valid UTF-8; a small one is checked when it is converted.
	textFlag = 1 << 0
	// createdFlag says that the lines have a timestamp.
	createdFlag = 1 << 1
	// bytesFlag says that the body is not text, whatever its content type.
	bytesFlag = 1 << 2
)

// Codec maps STOMP's form of a message to and from the shared model.
var Codec envelope.Codec = codec{}

type codec struct{}

func (codec) ID() envelope.CodecID { return envelope.STOMP }

func (codec) DecodeHead(into *message.Message, head []byte) {
	// One copy serves every name and value that has no escape.
	for line := range strings.Lines(string(head[linesOffset:])) {
		name, value, _ := strings.Cut(line[:len(line)-1], ":")
		decodeHeader(into, unescape(name), unescape(value))
	}
	if head[flagsOffset]&bytesFlag != 0 && convert.Textual(into.ContentType) {
		// In its own place it would make the body text again.
		into.Properties = append(into.Properties, message.Property{Name: "content-type", Value: into.ContentType})
		into.ContentType = ""
	}
	for _, stamp := range stampHeaders {
		if _, stamped := into.Properties.Get(stamp.property); stamped {
			into.Properties = slices.DeleteFunc(into.Properties, func(property message.Property) bool { return property.Name == stamp.header })
		}
	}
}

func unescape(text string) string {
	if !strings.Contains(text, `\`) {
		return text
	}
	plain, _ := frame.Unescape(nil, frame.V12, []byte(text))
	return string(plain)
}

func decodeHeader(into *message.Message, name, value string) {
	switch roleOf([]byte(name)) {
	case contentTypeHeader:
		into.ContentType = value
		return
	case correlationHeader:
		into.Correlation = value
		return
	case replyToHeader:
		into.ReplyTo = parseReplyTo(value)
		return
	case subjectHeader:
		into.Subject = value
		return
	case messageIDHeader:
		into.ID = value
		return
	case groupSequenceHeader:
		sequence, _ := parseNumber([]byte(value))
		into.GroupSequence = int32(sequence)
		return
	case createdHeader:
		// Scripts also use this name for dates of their own, which stay properties.
		if milliseconds, valid := parseNumber([]byte(value)); valid && 0 <= milliseconds && milliseconds <= convert.MaxUnixMilliseconds {
			if milliseconds != 0 {
				into.Created = time.UnixMilli(milliseconds)
			}
			return
		}
	}
	if own, prefixed := strings.CutPrefix(name, propertyPrefix); prefixed && needsPrefix([]byte(own)) {
		name = own
	}
	into.Properties = append(into.Properties, message.Property{Name: name, Value: value})
}

func (codec) DecodeBody(into *message.Message, head, body []byte) {
	into.Body = body
	into.Text = head[flagsOffset]&textFlag != 0 && utf8.Valid(body)
}

func (codec) OpenBody(into *message.Message, head []byte, body *io.SectionReader) error {
	into.Stream, into.StreamBytes = body, body.Size()
	into.Text = head[flagsOffset]&textFlag != 0
	return nil
}

func (codec) EncodeHead(from *message.Message) []byte {
	head := append(make([]byte, 0, 64), headVersion, 0)
	if from.Text {
		head[flagsOffset] |= textFlag
	}
	head = appendStampHeaders(head, from.Properties)
	head = appendField(head, "content-type", from.ContentType)
	head = appendField(head, "correlation-id", from.Correlation)
	head = appendField(head, "reply-to", formatReplyTo(from.ReplyTo))
	head = appendField(head, convert.SubjectName, from.Subject)
	head = appendField(head, convert.MessageIDName, from.ID)
	if !from.Created.IsZero() {
		head[flagsOffset] |= createdFlag
		head = appendNumber(head, convert.CreatedName+":", from.Created.UnixMilli())
	}
	if from.GroupSequence != 0 {
		head = appendNumber(head, convert.GroupSequenceName+":", int64(from.GroupSequence))
	}
	for _, property := range from.Properties {
		if repeatsStamp(property.Name, from.Properties) {
			continue
		}
		name := headerName(property.Name)
		// Applications like to call a property "type". It keeps the name while that is free.
		if property.Name == convert.SubjectName && from.Subject == "" {
			name = property.Name
		}
		head = frame.AppendHeader(head, frame.V12, name, clean(convert.PropertyText(property.Value)))
	}
	return head
}

func appendField(head []byte, name, value string) []byte {
	if value == "" {
		return head
	}
	return frame.AppendHeader(head, frame.V12, name, clean(value))
}

func headerName(propertyName string) string {
	name := clean(propertyName)
	if needsPrefix([]byte(name)) {
		return propertyPrefix + name
	}
	return name
}

// stampHeaders are the headers in which Artemis's clients look for a stamp.
var stampHeaders = [...]struct{ property, header string }{
	{envelope.ValidatedUserProperty, envelope.UserIDName},
	{envelope.IngressTimestampProperty, envelope.IngressHeaderName},
}

func appendStampHeaders(head []byte, properties message.Properties) []byte {
	for _, stamp := range stampHeaders {
		if value, stamped := properties.Get(stamp.property); stamped {
			head = appendField(head, stamp.header, convert.PropertyText(value))
		}
	}
	return head
}

// repeatsStamp reports whether appendStampHeaders has taken a name.
func repeatsStamp(name string, properties message.Properties) bool {
	for _, stamp := range stampHeaders {
		if name == stamp.header {
			_, stamped := properties.Get(stamp.property)
			return stamped
		}
	}
	return false
}

// Amend has no times to clear: they are in the envelope alone.
func (codec) Amend(head []byte, changes envelope.Amendment) []byte {
	added := appendStampHeaders(nil, changes.Properties)
	replaced := map[string]bool{}
	for _, property := range changes.Properties {
		name := headerName(property.Name)
		replaced[name] = true
		added = frame.AppendHeader(added, frame.V12, name, clean(convert.PropertyText(property.Value)))
	}
	amended := append(make([]byte, 0, len(head)+len(added)), head[:linesOffset]...)
	for line := range bytes.Lines(head[linesOffset:]) {
		escaped, _, _ := bytes.Cut(line, []byte{':'})
		if name := unescape(string(escaped)); !replaced[name] && !changes.Replaces(name) {
			amended = append(amended, line...)
		}
	}
	return append(amended, added...)
}
