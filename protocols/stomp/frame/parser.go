package frame

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"unicode/utf8"
)

const (
	// MaxHeadBytes bounds a frame's command and headers together.
	MaxHeadBytes = 256 << 10
	// MaxHeaders bounds the header lines of a frame.
	MaxHeaders = 1000

	unknownLength = -1
	// maxPooledBytes keeps a raised large-message threshold from pinning memory.
	maxPooledBytes = 1 << 20
)

// Parser cuts a stream into frames. The stream may be split at any byte, and
// only a frame that is split gets copied.
type Parser struct {
	// Version may change between frames.
	Version Version
	// MaxWholeBytes is the size past which a body comes in pieces.
	MaxWholeBytes int64
	MaxBodyBytes  int64
	// HeadLimitBytes, unless zero, stands in for MaxHeadBytes.
	HeadLimitBytes int

	frame  Frame
	stage  stage
	line   lineState
	length int64
	// bodyBytes counts the body so far.
	bodyBytes int64
	spare     *buffers
}

type stage uint8

const (
	betweenFrames stage = iota
	inHead
	inBody
)

// lineState is what the search for the head's blank line carries over a split.
type lineState uint8

const (
	withinLine lineState = iota
	atLineStart
	afterLeadingCR
)

// buffers hold what cannot stay in the caller's data. They are pooled, so that
// an idle connection has none.
type buffers struct {
	head, body, unescaped []byte
}

var pool = sync.Pool{New: func() any { return new(buffers) }}

func (parser *Parser) buffers() *buffers {
	if parser.spare == nil {
		parser.spare, _ = pool.Get().(*buffers)
	}
	return parser.spare
}

func (parser *Parser) release() {
	spare := parser.spare
	if spare == nil {
		return
	}
	parser.spare = nil
	if cap(spare.body) <= maxPooledBytes {
		spare.head, spare.body = spare.head[:0], spare.body[:0]
		pool.Put(spare)
	}
}

// Next returns the next frame, or piece of one, and the data behind it. It
// returns no frame once it has taken all the data. A frame is valid until the
// next call, and no longer than data.
//
// An error ends the stream. It comes with as much of the frame as was understood.
func (parser *Parser) Next(data []byte) (frame *Frame, rest []byte, err error) {
	if parser.stage == betweenFrames {
		parser.release()
		for len(data) > 0 && (data[0] == '\n' || data[0] == '\r') {
			data = data[1:]
		}
		parser.frame = Frame{Headers: parser.frame.Headers[:0]}
		if len(data) == 0 {
			// The headers would keep the buffers that they point into alive.
			clear(parser.frame.Headers[:cap(parser.frame.Headers)])
			return nil, nil, nil
		}
		parser.stage, parser.line, parser.bodyBytes = inHead, withinLine, 0
	}
	if parser.stage == inHead {
		if data, err = parser.readHead(data); err != nil {
			return &parser.frame, nil, err
		}
		if parser.stage == inHead {
			return nil, nil, nil
		}
		if parser.stage == betweenFrames {
			return &parser.frame, data, nil
		}
	}
	return parser.readBody(data)
}

// MidFrame reports that a frame has begun and not ended.
func (parser *Parser) MidFrame() bool { return parser.stage != betweenFrames }

// readHead also takes the body where the whole frame lies in data.
func (parser *Parser) readHead(data []byte) (rest []byte, err error) {
	limit := cmp.Or(parser.HeadLimitBytes, MaxHeadBytes)
	room := limit
	if parser.spare != nil {
		room -= len(parser.spare.head)
	}
	end, complete := parser.findHeadEnd(data[:min(len(data), room)])
	head, rest := data[:end], data[end:]
	switch {
	case bytes.IndexByte(head, 0) >= 0:
		return nil, errors.New("a NUL came before the blank line that ends the headers")
	case !complete && len(rest) > 0:
		return nil, fmt.Errorf("the command and headers are over the limit of %d bytes", limit)
	}
	if complete && parser.spare == nil {
		if err := parser.parseHead(head); err != nil {
			return nil, err
		}
		if size := parser.bodyIn(rest); size < len(rest) && rest[size] == 0 && int64(size) <= min(parser.MaxWholeBytes, parser.MaxBodyBytes) {
			parser.frame.Body, parser.stage = rest[:size], betweenFrames
			return rest[size+1:], nil
		}
	}
	spare := parser.buffers()
	spare.head = append(spare.head, head...)
	if !complete {
		return nil, nil
	}
	parser.stage = inBody
	return rest, parser.parseHead(spare.head)
}

func (parser *Parser) findHeadEnd(data []byte) (end int, complete bool) {
	for end < len(data) {
		switch {
		case parser.line != withinLine && data[end] == '\n':
			return end + 1, true
		case parser.line == atLineStart && data[end] == '\r':
			parser.line = afterLeadingCR
			end++
		default:
			length := bytes.IndexByte(data[end:], '\n')
			if length < 0 {
				parser.line = withinLine
				return len(data), false
			}
			parser.line = atLineStart
			end += length + 1
		}
	}
	return end, false
}

func (parser *Parser) parseHead(head []byte) error {
	frame := &parser.frame
	frame.Headers = frame.Headers[:0]
	if !utf8.Valid(head) {
		return errors.New("the command and headers are not UTF-8")
	}
	command, lines := cutAt(head, '\n')
	frame.Command = trimCR(command)
	// Before 1.2 a CR is data. One after the command shows a client that writes CRLF anyway.
	crlf := parser.Version == V12 || len(frame.Command) < len(command)
	escaped := parser.Version != V10 && bytes.IndexByte(lines, '\\') >= 0
	if escaped {
		// With room for all of it, no header moves while later ones are added.
		parser.buffers().unescaped = slices.Grow(parser.buffers().unescaped[:0], len(lines))
	}
	for len(lines) > len("\r\n") {
		var line []byte
		if line, lines = cutAt(lines, '\n'); crlf {
			line = trimCR(line)
		}
		if err := parser.addHeader(line, escaped); err != nil {
			return err
		}
	}
	return parser.readLength()
}

func (parser *Parser) addHeader(line []byte, escaped bool) error {
	colon := bytes.IndexByte(line, ':')
	switch {
	case len(parser.frame.Headers) == MaxHeaders:
		return fmt.Errorf("the frame is over the limit of %d headers", MaxHeaders)
	case colon < 0:
		return fmt.Errorf("the header line %.60q has no colon", line)
	}
	header := Header{line[:colon], line[colon+1:]}
	if parser.Version == V10 {
		header = Header{trimSpaces(header.Name), trimSpaces(header.Value)}
	} else if escaped && (!parser.unescape(&header.Name) || !parser.unescape(&header.Value)) {
		return fmt.Errorf("the header %.60q has an escape that STOMP %s lacks; write a backslash twice", line, parser.Version)
	}
	if len(header.Name) == 0 {
		return fmt.Errorf("the header line %.60q has no name", line)
	}
	parser.frame.Headers = append(parser.frame.Headers, header)
	return nil
}

func (parser *Parser) unescape(text *[]byte) (valid bool) {
	spare := parser.spare
	start := len(spare.unescaped)
	spare.unescaped, valid = Unescape(spare.unescaped, parser.Version, *text)
	*text = spare.unescaped[start:]
	return valid
}

func (parser *Parser) readLength() error {
	parser.length = unknownLength
	digits, found := parser.frame.Lookup("content-length")
	if !found {
		return nil
	}
	length, err := strconv.ParseUint(string(trimSpaces(digits)), 10, 63)
	if err != nil {
		return fmt.Errorf("content-length %.60q is not a number of bytes", digits)
	}
	if parser.length = int64(length); parser.length > parser.MaxBodyBytes {
		return parser.tooLarge()
	}
	return nil
}

func (parser *Parser) tooLarge() error {
	return fmt.Errorf("the body is over the limit of %d bytes; send less or raise max-message-size", parser.MaxBodyBytes)
}

// bodyIn returns how many of data's first bytes belong to the body.
func (parser *Parser) bodyIn(data []byte) int {
	if parser.length != unknownLength {
		return int(min(parser.length-parser.bodyBytes, int64(len(data))))
	}
	if size := bytes.IndexByte(data, 0); size >= 0 {
		return size
	}
	return len(data)
}

func (parser *Parser) readBody(data []byte) (*Frame, []byte, error) {
	if len(data) == 0 {
		return nil, nil, nil
	}
	frame, spare := &parser.frame, parser.spare
	size := parser.bodyIn(data)
	total, last := parser.bodyBytes+int64(size), size < len(data)
	switch {
	case total > parser.MaxBodyBytes:
		return frame, nil, parser.tooLarge()
	case last && data[size] != 0:
		return frame, nil, fmt.Errorf("no NUL follows the %d bytes of content-length; it counts bytes, not characters", parser.length)
	case !frame.Large && max(total, parser.length) > parser.MaxWholeBytes:
		// What was kept while the body might still be small is the first piece.
		frame.Body, frame.Large, frame.More = spare.body, true, true
		return frame, data, nil
	}
	parser.bodyBytes = total
	frame.Body, frame.More = data[:size], !last
	if !frame.Large {
		spare.body = append(spare.body, frame.Body...)
		frame.Body = spare.body
	}
	switch {
	case last:
		parser.stage = betweenFrames
		return frame, data[size+1:], nil
	case frame.Large:
		return frame, nil, nil
	}
	return nil, nil, nil
}

// cutAt needs the separator to be there.
func cutAt(data []byte, separator byte) (before, after []byte) {
	index := bytes.IndexByte(data, separator)
	return data[:index], data[index+1:]
}

func trimCR(line []byte) []byte {
	if last := len(line) - 1; last >= 0 && line[last] == '\r' {
		return line[:last]
	}
	return line
}

// trimSpaces never returns nil, which Get keeps for a missing header.
func trimSpaces(text []byte) []byte {
	for len(text) > 0 && text[0] == ' ' {
		text = text[1:]
	}
	for len(text) > 0 && text[len(text)-1] == ' ' {
		text = text[:len(text)-1]
	}
	return text
}
