package stomp

import (
	"bytes"
	"errors"

	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

var errStoredHead = errors.New("the head is not as a broker keeps it")

// Check keeps out of a MESSAGE whatever would break its framing or pass for the broker's word.
func (codec) Check(head, _ []byte, _ bool) error {
	if len(head) < linesOffset || head[0] != headVersion || bytes.ContainsAny(head[linesOffset:], "\x00\r") {
		return errStoredHead
	}
	for line := range bytes.Lines(head[linesOffset:]) {
		name, _, found := bytes.Cut(line, []byte{':'})
		if role := roleOf(name); !found || line[len(line)-1] != '\n' || role != userHeader && role < contentTypeHeader {
			return errStoredHead
		}
		if bytes.IndexByte(line, '\\') >= 0 {
			if _, valid := frame.Unescape(nil, frame.V12, line); !valid {
				return errStoredHead
			}
		}
	}
	return nil
}
