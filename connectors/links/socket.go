package links

import (
	"context"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/protocols"
)

const (
	readBytes     = 256 << 10
	writableBytes = 512 << 10
	// maxOutputBytes of unwritten answers stop the reading.
	maxOutputBytes = 16 << 20
	// lingerTime is how long a closing connection has to write its last.
	lingerTime = time.Second
)

// socket is the protocols.Transport of a dialed connection. One goroutine reads and
// another writes, so that two brokers that both write cannot wait for each other.
type socket struct {
	connection net.Conn
	options    protocols.Options
	woken      chan struct{}
	heartbeat  *time.Timer
	// handshake ends a connection whose peer keeps it alive and answers nothing.
	handshake *time.Timer

	// mutex is held during each pass.
	mutex                    sync.Mutex
	mayRead                  sync.Cond
	session                  protocols.Session
	output                   []byte
	idleTimeout, heartPeriod time.Duration
	paused, closed           bool
}

// drive runs a session until its connection has ended.
func drive(ctx context.Context, connection net.Conn, config *settings.Config, start func(protocols.Transport) protocols.Session) {
	driven := &socket{
		connection: connection, woken: make(chan struct{}, 1), heartbeat: time.NewTimer(time.Hour),
		options: protocols.Options{MinLargeMessageBytes: int64(config.MinLargeMessageSize), MaxMessageBytes: int64(config.MaxMessageSize)},
	}
	driven.mayRead.L = &driven.mutex
	driven.heartbeat.Stop()
	driven.session = start(driven)
	driven.handshake = time.AfterFunc(3*driven.idleTimeout, func() { driven.pass(driven.session.TimedOut) })
	defer driven.handshake.Stop()
	defer context.AfterFunc(ctx, func() { driven.pass(driven.session.Shutdown) })()

	var reading sync.WaitGroup
	reading.Go(driven.read)
	driven.Wake()
	driven.write()
	_ = connection.Close()
	driven.mutex.Lock()
	driven.closed = true
	driven.mayRead.Signal()
	driven.session.Closed()
	driven.mutex.Unlock()
	reading.Wait()
}

func (socket *socket) pass(event func()) {
	socket.mutex.Lock()
	defer socket.mutex.Unlock()
	if !socket.closed {
		event()
	}
	if !socket.closed {
		socket.session.Flush()
	}
	if len(socket.output) > 0 {
		socket.Wake()
	}
}

func (socket *socket) read() {
	buffer := make([]byte, readBytes)
	for {
		socket.mutex.Lock()
		for !socket.closed && (socket.paused || len(socket.output) > maxOutputBytes) {
			socket.mayRead.Wait()
		}
		deadline := time.Now().Add(socket.idleTimeout)
		socket.mutex.Unlock()

		_ = socket.connection.SetReadDeadline(deadline)
		count, err := socket.connection.Read(buffer)
		socket.pass(func() {
			socket.session.Receive(buffer[:count])
			if errors.Is(err, os.ErrDeadlineExceeded) && !socket.closed {
				socket.session.TimedOut()
			}
			if err != nil {
				socket.Close()
			}
		})
		if err != nil {
			return
		}
	}
}

func (socket *socket) write() {
	var writing []byte
	for {
		beat := false
		select {
		case <-socket.woken:
		case <-socket.heartbeat.C:
			beat = true
		}
		socket.mutex.Lock()
		if beat && !socket.closed {
			socket.session.Heartbeat()
		}
		if !socket.closed {
			socket.session.Flush()
		}
		writing, socket.output = socket.output, kept(writing)
		closed := socket.closed
		if (beat || len(writing) > 0) && socket.heartPeriod > 0 {
			socket.heartbeat.Reset(socket.heartPeriod)
		}
		socket.mayRead.Signal()
		socket.mutex.Unlock()

		if len(writing) >= writableBytes {
			socket.Wake()
		}
		if len(writing) > 0 {
			if _, err := socket.connection.Write(writing); err != nil {
				return
			}
		}
		if closed {
			return
		}
	}
}

func (socket *socket) Output() *[]byte { return &socket.output }

func (socket *socket) Writable() bool { return len(socket.output) < writableBytes }

func (socket *socket) Wake() {
	select {
	case socket.woken <- struct{}{}:
	default:
	}
}

func (socket *socket) PauseReading(paused bool) { socket.paused = paused }

func (socket *socket) Established() { socket.handshake.Stop() }

func (socket *socket) SetIdleTimeout(timeout time.Duration) { socket.idleTimeout = timeout }

func (socket *socket) SetHeartbeat(interval time.Duration) {
	socket.heartPeriod = interval
	socket.heartbeat.Reset(interval)
}

func (socket *socket) Close() {
	if !socket.closed {
		socket.closed = true
		_ = socket.connection.SetWriteDeadline(time.Now().Add(lingerTime))
		socket.Wake()
	}
}

func (socket *socket) RemoteAddress() string { return socket.connection.RemoteAddr().String() }

func (*socket) Certificates() []*x509.Certificate { return nil }

func (socket *socket) Options() *protocols.Options { return &socket.options }
