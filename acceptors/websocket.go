package acceptors

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"unicode/utf8"

	"github.com/gobwas/ws"
)

// maxFrameBytes is the most that we put in one frame: what Netty's clients take.
const maxFrameBytes = 1<<16 - 1

// webSocketError is a fault of the peer's.
type webSocketError struct {
	error
}

// webSocket makes a stream of bytes out of WebSocket frames. Neither frames nor
// messages mean anything to the protocols, so none is ever collected.
type webSocket struct {
	source *bufio.Reader
	// header is that of the data frame being read, of which consumed bytes are done.
	header     ws.Header
	consumed   int64
	fragmented bool
	// greeted says that the first byte has been seen, and binaryOnly what it told.
	greeted    bool
	binaryOnly bool

	// text is set for a STOMP client that began in a text frame. Pages that
	// speak STOMP by hand can read nothing else.
	text   atomic.Bool
	status atomic.Uint32

	// writing keeps the reader's pongs out of the writer's frames.
	writing sync.Mutex
	beneath wire
}

func newWebSocket(source io.Reader, beneath wire) *webSocket {
	w := &webSocket{source: bufio.NewReader(source), beneath: beneath}
	w.status.Store(uint32(ws.StatusNormalClosure))
	return w
}

// Read returns the payload of as many frames as have arrived, so that they share a pass.
func (w *webSocket) Read(buffer []byte) (int, error) {
	filled := 0
	for filled < len(buffer) {
		left := w.header.Length - w.consumed
		if left == 0 {
			if filled > 0 && w.source.Buffered() < ws.MaxHeaderSize+ws.MaxControlFramePayloadSize {
				break
			}
			if err := w.nextFrame(); err != nil {
				return filled, err
			}
			continue
		}
		if filled > 0 && w.source.Buffered() == 0 {
			break
		}
		part := buffer[filled:]
		count, err := w.source.Read(part[:min(int64(len(part)), left)])
		ws.Cipher(part[:count], w.header.Mask, int(w.consumed%4))
		w.consumed += int64(count)
		if count > 0 {
			if err := w.checkKind(part[0]); err != nil {
				return filled, err
			}
		}
		filled += count
		if err != nil {
			return filled, err
		}
	}
	return filled, nil
}

// checkKind holds MQTT and AMQP to binary frames, as their standards demand.
func (w *webSocket) checkKind(first byte) error {
	if !w.greeted {
		w.greeted = true
		w.binaryOnly = first == 0x10 || first == 'A'
		w.text.Store(!w.binaryOnly && w.header.OpCode == ws.OpText)
	}
	if w.binaryOnly && w.header.OpCode == ws.OpText {
		return w.violation(ws.StatusUnsupportedData, errors.New("MQTT and AMQP travel in binary frames only"))
	}
	return nil
}

func (w *webSocket) violation(status ws.StatusCode, cause error) error {
	w.status.Store(uint32(status))
	return webSocketError{cause}
}

// nextFrame reads a data frame's header, or a whole control frame.
func (w *webSocket) nextFrame() error {
	header, err := ws.ReadHeader(w.source)
	if errors.Is(err, ws.ErrHeaderLengthMSB) {
		return w.violation(ws.StatusProtocolError, err)
	} else if err != nil {
		return err
	}
	state := ws.StateServerSide
	if w.fragmented {
		state = state.Set(ws.StateFragmented)
	}
	if err := ws.CheckHeader(header, state); err != nil {
		return w.violation(ws.StatusProtocolError, err)
	}
	if !header.OpCode.IsControl() {
		if header.OpCode == ws.OpContinuation {
			header.OpCode = w.header.OpCode
		}
		w.header, w.consumed, w.fragmented = header, 0, !header.Fin
		return nil
	}
	payload := make([]byte, header.Length)
	if _, err := io.ReadFull(w.source, payload); err != nil {
		return err
	}
	ws.Cipher(payload, header.Mask, 0)
	switch header.OpCode {
	case ws.OpClose:
		return io.EOF
	case ws.OpPing:
		return w.send(ws.MustCompileFrame(ws.NewPongFrame(payload)))
	default:
		return nil
	}
}

// Write sends data as whole messages, in one write.
func (w *webSocket) Write(data []byte) (int, error) {
	pooled := buffers.Get().(*[]byte)
	defer recycle(pooled)
	frames := bytes.NewBuffer(*pooled)
	for rest := data; len(rest) > 0; {
		part := rest[:min(len(rest), maxFrameBytes)]
		kind := ws.OpBinary
		if w.text.Load() {
			end := len(part)
			for end < len(rest) && end > len(part)-utf8.UTFMax && !utf8.RuneStart(rest[end]) {
				end--
			}
			// A browser drops the connection over a text frame that is not UTF-8.
			if utf8.Valid(part[:end]) {
				kind, part = ws.OpText, part[:end]
			}
		}
		_ = ws.WriteFrame(frames, ws.NewFrame(kind, true, part))
		rest = rest[len(part):]
	}
	*pooled = frames.Bytes()
	if err := w.send(*pooled); err != nil {
		return 0, err
	}
	return len(data), nil
}

// CloseWrite sends the closing frame.
func (w *webSocket) CloseWrite() error {
	body := ws.NewCloseFrameBody(ws.StatusCode(w.status.Load()), "")
	return errors.Join(w.send(ws.MustCompileFrame(ws.NewCloseFrame(body))), w.beneath.CloseWrite())
}

func (w *webSocket) send(frames []byte) error {
	w.writing.Lock()
	defer w.writing.Unlock()
	_, err := w.beneath.Write(frames)
	return err
}
