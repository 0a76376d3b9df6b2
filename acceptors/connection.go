package acceptors

import (
	"crypto/x509"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/protocols"
)

const (
	// lingerTimeout bounds the sending of a closing connection's last bytes and
	// the wait for the peer's close. To close with input unread would send a
	// reset, which can overtake those bytes.
	lingerTimeout = 5 * time.Second
	// When the broker stops, a session has stopTimeout to say its last words,
	// and its peer then has stopLinger to close.
	stopTimeout = 2 * time.Second
	stopLinger  = 100 * time.Millisecond
)

// socket is a driver as a connection sees it. No method waits, and all but
// schedule are called from within a pass.
type socket interface {
	// schedule arranges one call of serve. Any goroutine may call it.
	schedule()
	// wakeAfterOthers arranges a Wake once other connections have had a turn.
	wakeAfterOthers()
	// transmit starts on the output, and calls wrote or writeFailed.
	transmit()
	// stopReading follows a read that had to be held, and resumeReading undoes it.
	stopReading()
	resumeReading()
	// upgrade takes over a connection that began with an HTTP request, if it can.
	upgrade(received []byte) bool
	// closeWrite tells the peer that no more is coming.
	closeWrite()
	// destroy closes the socket at once.
	destroy()
}

// The reasons for a pass, as bits of connection.events.
const (
	// eventScheduled says that a call of serve is on its way.
	eventScheduled uint32 = 1 << iota
	eventWake
	eventTimer
	eventStop
	eventDisplaced
	eventRevocations
	eventCertificateExpired
)

type state uint8

const (
	open state = iota
	// closing sends what is left, halfClosed awaits the peer's close, and both
	// discard what they read.
	closing
	halfClosed
	closed
)

// connection implements protocols.Transport. Apart from events, it belongs to
// its driver's event loop or lock.
type connection struct {
	acceptor *acceptor
	socket   socket
	// session is nil before the protocol is known and after Closed.
	session protocols.Session
	remote  string
	// chain is the client's certificates, as TLS has verified them.
	chain []*x509.Certificate
	// greeting is the first bytes, while they do not yet tell the protocol.
	greeting []byte
	// held was read after the pause began. A pause costs nothing until then.
	held []byte

	outbound
	timers
	pending

	events atomic.Uint32
	state  state
	// paused is the session's wish.
	paused bool
	// inputEnded says that the socket has nothing more to read.
	inputEnded bool
	// awaitsProxy says that the load balancer's header is not yet whole.
	awaitsProxy bool
}

// RemoteAddress names the peer.
func (c *connection) RemoteAddress() string { return c.remote }

// Options returns the acceptor's settings.
func (c *connection) Options() *protocols.Options { return &c.acceptor.options }

// Wake asks for a pass.
func (c *connection) Wake() { c.post(eventWake) }

func (c *connection) post(event uint32) {
	if c.events.Or(event|eventScheduled)&eventScheduled == 0 {
		c.socket.schedule()
	}
}

// PauseReading stops or resumes the calls of Receive.
func (c *connection) PauseReading(paused bool) {
	if c.paused && !paused {
		c.noteInput()
	}
	c.paused = paused
}

// Close begins a lingering close.
func (c *connection) Close() {
	if c.state != open {
		return
	}
	c.state = closing
	c.greeting, c.held = nil, nil
	c.idleTimeout, c.heartbeat = 0, 0
	if !c.stopping {
		c.deadline = c.acceptor.server.now() + c.acceptor.server.lingerTimeout
	}
	c.arm()
}

// resting reports that the session must get no input for now. A broken
// socket holds only what the kernel has already, which is taken now or never.
func (c *connection) resting() bool {
	return c.state == open && (c.paused || c.backlogged) && (!c.broken || !c.finishes())
}

// receive is the pass that follows a read.
func (c *connection) receive(data []byte) {
	defer c.containPanic()
	switch {
	case c.state != open:
	case c.resting() || c.held != nil:
		c.held = append(c.held, data...)
		c.socket.stopReading()
	default:
		c.deliver(data)
		c.endPass()
	}
}

// serve is the pass that follows post.
func (c *connection) serve() {
	if c.state == closed {
		return
	}
	events := c.events.Swap(0)
	if events == eventScheduled {
		return
	}
	defer c.containPanic()
	if events&eventDisplaced != 0 && !c.loggedIn.Load() {
		c.warn("closed the connection that had gone longest without a login, to make room for a new one")
		c.release()
		return
	}
	if events&eventRevocations != 0 {
		c.closeIfRevoked()
	}
	if events&eventCertificateExpired != 0 && c.state == open {
		c.warn("closed a connection whose certificate has expired", "subject", c.chain[0].Subject.String())
		c.Close()
	}
	if held := c.held; held != nil && !c.resting() {
		c.held = nil
		c.deliver(held)
	}
	if events&eventTimer != 0 {
		c.checkTimers()
	}
	if events&eventStop != 0 {
		c.stop()
	}
	c.endPass()
}

func (c *connection) deliver(data []byte) {
	if c.session == nil {
		if data = c.greet(data); data == nil || c.state != open {
			return
		}
	}
	c.noteInput()
	c.session.Receive(data)
	// Afterwards, since a login may be the first of much that arrived together. What a
	// broken socket has left is taken even while the login is under way.
	if !c.loggedIn.Load() && !c.broken && c.state == open && !c.charge(len(data)) {
		c.Close()
	}
}

func (c *connection) stop() {
	if c.state == closed {
		return
	}
	c.stopping = true
	c.deadline = c.acceptor.server.now() + c.acceptor.server.stopTimeout
	switch {
	case c.state == halfClosed:
		c.deadline += c.acceptor.server.stopLinger - c.acceptor.server.stopTimeout
	case c.state == open && c.session == nil:
		c.release()
	case c.state == open:
		c.session.Shutdown()
	}
	c.arm()
}

func (c *connection) endPass() {
	if c.state == open && c.session != nil {
		// This Flush answers every Wake so far.
		c.events.And(^eventWake)
		c.session.Flush()
	}
	if c.state == closing {
		// First, so that a peer that has seen the end finds its names free again.
		c.endSession()
	}
	if c.state == open || c.state == closing {
		c.socket.transmit()
	}
	c.adjust()
}

// adjust brings reading and closing into line with what is left to write.
func (c *connection) adjust() {
	if c.state == closed {
		return
	}
	c.adjustToOutput()
	if c.state == closing && c.unsent() == 0 {
		c.state = halfClosed
		c.socket.closeWrite()
		if c.stopping {
			c.deadline = c.acceptor.server.now() + c.acceptor.server.stopLinger
			c.arm()
		}
	}
	switch {
	case c.resting():
	case c.held != nil:
		c.Wake()
	default:
		c.socket.resumeReading()
	}
}

// release ends the connection at once.
func (c *connection) release() {
	if c.state == closed {
		return
	}
	c.state = closed
	// Left set for good, this makes every later Wake do nothing.
	c.events.Or(eventScheduled)
	c.endSession()
	c.arm()
	c.dropOutput()
	c.greeting, c.held = nil, nil
	c.socket.destroy()
	c.acceptor.server.forget(c)
}

func (c *connection) endSession() {
	session := c.session
	if session == nil {
		return
	}
	c.session = nil
	defer c.containPanic()
	session.Closed()
}

// containPanic, deferred, makes a fault cost only its own connection.
func (c *connection) containPanic() {
	if fault := recover(); fault != nil {
		c.acceptor.server.log.Error("closed a connection after a fault in the broker; please report it",
			"remote", c.remote, "panic", fault, "stack", string(debug.Stack()))
		c.release()
	}
}
