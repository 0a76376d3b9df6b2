package wire

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

const (
	// MaxBodyBytes bounds a body that is held in memory.
	MaxBodyBytes = 64 << 20
	// maxFrameBytes leaves room for the headers around such a body.
	maxFrameBytes = MaxBodyBytes + 1<<20
	// batchBytes of output are written without waiting for more, so that the
	// broker works while the rest is made.
	batchBytes      = 64 << 10
	firstInputBytes = 1 << 10
	fullInputBytes  = 256 << 10
	leaveTimeout    = 2 * time.Second
)

var errHungUp = errors.New("the broker closed the connection")

// socket is a connection with a buffer each way.
type socket struct {
	conn   net.Conn
	unbind func() bool
	// input[start:end] is read and not yet used.
	input      []byte
	start, end int
	output     []byte
	// stageAcks and beforeWait run before each read.
	stageAcks  func()
	beforeWait func()
}

func dial(ctx context.Context, address string) (*socket, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	unbind := context.AfterFunc(ctx, func() { _ = conn.Close() })
	return &socket{conn: conn, unbind: unbind, input: make([]byte, firstInputBytes)}, nil
}

func (endpoint Endpoint) clientID() string {
	return cmp.Or(endpoint.ClientID, "perf"+rand.Text()[:16])
}

func (s *socket) BeforeWait(call func()) {
	s.beforeWait = call
}

func (s *socket) Interrupt() {
	_ = s.conn.SetReadDeadline(time.Now())
}

// Flush writes what is staged.
func (s *socket) Flush() error {
	if len(s.output) == 0 {
		return nil
	}
	_, err := s.conn.Write(s.output)
	s.output = s.output[:0]
	return err
}

func (s *socket) flushBatch() error {
	if len(s.output) < batchBytes {
		return nil
	}
	return s.Flush()
}

func (s *socket) buffered() []byte {
	return s.input[s.start:s.end]
}

// peek waits for size bytes. Reading invalidates the slices returned before.
func (s *socket) peek(size int) ([]byte, error) {
	for s.end-s.start < size {
		if err := s.read(size); err != nil {
			return nil, err
		}
	}
	return s.input[s.start : s.start+size], nil
}

func (s *socket) take(size int) ([]byte, error) {
	data, err := s.peek(size)
	s.start += len(data)
	return data, err
}

// read reads once, into a buffer with room for wanted bytes.
func (s *socket) read(wanted int) error {
	if wanted > maxFrameBytes {
		return fmt.Errorf("the broker sent a frame of %d bytes, and the limit is %d", wanted, maxFrameBytes)
	}
	if s.stageAcks != nil {
		s.stageAcks()
	}
	if s.beforeWait != nil {
		s.beforeWait()
	}
	if err := s.Flush(); err != nil {
		return err
	}
	rest := s.buffered()
	grow := wanted > len(s.input) || s.end == len(s.input) && len(s.input) < fullInputBytes
	if grow {
		s.input = make([]byte, max(wanted, 2*len(s.input)))
	}
	if grow || s.start > 0 {
		s.start, s.end = 0, copy(s.input, rest)
	}
	count, err := s.conn.Read(s.input[s.end:])
	s.end += count
	if errors.Is(err, io.EOF) {
		return errHungUp
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return ErrInterrupted
	}
	return err
}

func (s *socket) copyInput(to io.Writer, size int) error {
	for size > 0 {
		chunk, err := s.take(min(size, fullInputBytes))
		if err != nil {
			return err
		}
		if _, err := to.Write(chunk); err != nil {
			return err
		}
		size -= len(chunk)
	}
	return nil
}

func (s *socket) copyOutput(from io.Reader, size int64) error {
	if err := s.Flush(); err != nil {
		return err
	}
	_, err := io.CopyN(s.conn, from, size)
	return err
}

// leave sends the staged farewell and lets the broker answer, which shows that it
// has read all that came before.
func (s *socket) leave(awaitAnswer func()) {
	s.stageAcks, s.beforeWait = nil, nil
	_ = s.conn.SetDeadline(time.Now().Add(leaveTimeout))
	if s.Flush() == nil {
		awaitAnswer()
	}
	s.Cut()
}

// Cut ends the connection without a word.
func (s *socket) Cut() {
	s.unbind()
	_ = s.conn.Close()
}
