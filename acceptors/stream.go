package acceptors

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// A stream's read buffer starts small, and grows when a read fills it.
	minReadBytes = 1 << 10
	maxReadBytes = 64 << 10
	// resetCheckPeriod is how often a socket that is not read is checked for a reset.
	resetCheckPeriod = time.Second
)

// wire is the top of a stream's layers: TCP, TLS or WebSocket.
type wire interface {
	io.ReadWriter
	CloseWrite() error
}

// stream is a connection on the goroutine driver. One goroutine reads. Others
// are started to serve a Wake and to write, and end when they are done.
type stream struct {
	// mutex is held for every pass, and never during I/O that can wait.
	mutex sync.Mutex
	connection
	raw  *net.TCPConn
	wire wire
	// expiry is nil unless the client has shown a certificate.
	expiry *time.Timer
	// resumed prods the reader while reading is stopped.
	resumed        chan struct{}
	readingStopped bool
	writing        bool
	// spare says that the goroutine of this pass has nothing else to do, and
	// transmit clears it to make that goroutine the writer.
	spare bool
	// endedHalves counts the two directions as they end.
	endedHalves int
}

func newStream(port *acceptor, raw *net.TCPConn) *stream {
	s := &stream{raw: raw, wire: raw, resumed: make(chan struct{}, 1)}
	s.acceptor, s.socket = port, s
	if remote := raw.RemoteAddr(); remote != nil {
		s.remote = remote.String()
	}
	return s
}

// start begins to read. received has been read from the socket already.
func (s *stream) start(received []byte, deadline time.Duration) {
	s.locked(func() {
		s.deadline = deadline
		s.arm()
	})
	s.acceptor.server.working.Go(func() {
		orderly := s.read(received)
		s.locked(func() {
			if orderly {
				s.endInput()
			} else {
				s.Close()
				s.endPass()
			}
		})
		_, _ = io.Copy(io.Discard, s.raw)
		s.locked(s.endHalf)
	})
}

func (s *stream) locked(work func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	defer s.containPanic()
	work()
}

func (s *stream) endHalf() {
	if s.endedHalves++; s.endedHalves == 2 {
		s.release()
	}
}

// read reports whether it came to an orderly end of the peer's bytes.
func (s *stream) read(received []byte) (orderly bool) {
	defer func() {
		if fault := recover(); fault != nil {
			// The lock is needed to contain it.
			s.locked(func() { panic(fault) })
		}
	}()
	source, ok := s.negotiate(received)
	if !ok {
		return false
	}
	buffer := make([]byte, minReadBytes)
	for {
		count, err := source.Read(buffer)
		if count > 0 && !s.pass(buffer[:count]) {
			return false
		}
		if err != nil {
			if violation, ok := errors.AsType[webSocketError](err); ok {
				s.warn("closed a connection that broke the WebSocket protocol", "error", violation)
			}
			return errors.Is(err, io.EOF)
		}
		if count == len(buffer) && count < maxReadBytes {
			buffer = make([]byte, 4*count)
		}
	}
}

// negotiate takes the PROXY header, sets up TLS and WebSocket, and returns the protocol's own bytes.
func (s *stream) negotiate(received []byte) (io.Reader, bool) {
	var top wire = s.raw
	var ok bool
	if s.awaitsProxy {
		if received, ok = s.readProxyHeader(); !ok {
			return nil, false
		}
	}
	if s.acceptor.security != nil {
		if top, ok = s.secure(received); !ok {
			return nil, false
		}
		received = nil
	}
	for detect(received) == undecided {
		more := make([]byte, maxGreetingBytes)
		count, err := io.ReadAtLeast(top, more, 1)
		if err != nil {
			return nil, false
		}
		received = append(received, more[:count]...)
	}
	source := io.MultiReader(bytes.NewReader(received), top)
	if detect(received) != speaksHTTP {
		return source, true
	}
	framed, ok := s.acceptWebSocket(source, top)
	if ok {
		s.locked(func() { s.wire = framed })
	}
	return framed, ok
}

// pass hands over one read, and waits while reading is stopped. It reports
// whether the session wants more.
func (s *stream) pass(data []byte) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.receive(data)
	for s.readingStopped && s.state == open {
		s.mutex.Unlock()
		select {
		case <-s.resumed:
		case <-time.After(resetCheckPeriod):
		}
		s.mutex.Lock()
		// An empty write never waits, and fails after a reset. So does a real one.
		if s.readingStopped && !s.writing && s.state == open {
			if _, err := s.raw.Write(nil); err != nil && s.finishes() {
				s.writeFailed()
				s.adjust()
			} else if err != nil {
				s.release()
			}
		}
	}
	return s.state == open
}

func (s *stream) schedule() {
	go func() {
		s.mutex.Lock()
		s.spare = true
		s.serve()
		claimed := !s.spare
		s.spare = false
		s.mutex.Unlock()
		if claimed {
			s.write()
		}
	}()
}

func (s *stream) wakeAfterOthers() { s.Wake() }

func (s *stream) transmit() {
	if len(s.waiting()) == 0 || s.writing {
		return
	}
	s.writing = true
	if s.spare {
		s.spare = false
	} else {
		go s.write()
	}
}

func (s *stream) write() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for s.state != closed && len(s.waiting()) > 0 {
		buffer, wire := s.output, s.wire
		s.output, s.inFlight = nil, len(*buffer)
		s.mutex.Unlock()
		_, err := wire.Write(*buffer)
		recycle(buffer)
		s.mutex.Lock()
		s.inFlight = 0
		if err != nil {
			s.writeFailed()
		} else {
			s.wrote()
		}
		s.adjust()
	}
	s.writing = false
}

func (s *stream) stopReading() { s.readingStopped = true }

func (s *stream) resumeReading() {
	if s.readingStopped {
		s.readingStopped = false
		select {
		case s.resumed <- struct{}{}:
		default:
		}
	}
}

// upgrade has been tried by negotiate, so this request came inside a WebSocket.
func (s *stream) upgrade([]byte) bool { return false }

func (s *stream) closeWrite() {
	wire := s.wire
	s.acceptor.server.working.Go(func() {
		_ = wire.CloseWrite()
		_ = s.raw.CloseWrite()
		s.locked(s.endHalf)
	})
}

func (s *stream) destroy() {
	if s.expiry != nil {
		s.expiry.Stop()
	}
	s.resumeReading()
	_ = s.raw.Close()
}
