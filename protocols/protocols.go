// Package protocols is the contract between the acceptors, which own sockets and
// timers, and the protocols, which are state machines free of I/O. It is a part
// of the broker and not for import.
//
// An acceptor drives a session in passes: any number of Receive, TimedOut,
// Heartbeat and Shutdown calls, then one Flush, then one write to the socket.
// The calls to one session never overlap, and none of them may wait.
package protocols

import (
	"crypto/x509"
	"time"
)

// Protocol serves one wire protocol for one broker.
type Protocol interface {
	// Name is "amqp", "mqtt" or "stomp".
	Name() string
	// Open starts a session. The acceptor then passes it the connection's bytes
	// from the very first.
	Open(transport Transport) Session
	// Close ends the protocol's own timers, once every session has closed.
	Close()
}

// Session is one connection's state machine.
type Session interface {
	// Receive takes all of data, which is valid only during the call and may end
	// anywhere in a frame.
	Receive(data []byte)
	// Flush ends a pass: it routes what was received and writes what is ready.
	// A pass also follows Wake, and the return of room after Writable said no.
	Flush()
	// TimedOut says that the idle timeout passed with no byte from the peer.
	TimedOut()
	// Heartbeat says that the heart-beat interval passed with no byte to the peer.
	Heartbeat()
	// Shutdown says that the broker is stopping: tell the peer, and close.
	Shutdown()
	// Closed is the last call, whoever ended the connection and however.
	Closed()
}

// Finisher is a Session for peers that write all they have and hang up, as shell
// scripts do. Any other session is closed as soon as its input ends.
//
// After a reset, a Finisher receives what had arrived even while it pauses reading.
type Finisher interface {
	// EndOfInput says that the peer has closed its sending half and may still be
	// reading: write the answers that it is owed, and close. If that takes too
	// long, TimedOut follows.
	EndOfInput()
}

// Transport is a connection as its session sees it. Only Wake may be called
// from outside the session's own methods.
type Transport interface {
	// Output returns the buffer to append outgoing bytes to. The pointer and the
	// bytes already in it are not the session's beyond the current call.
	Output() *[]byte
	// Writable reports whether there is room for more messages. Answers may be
	// written regardless: the acceptor stops reading from a peer that lets them
	// pile up.
	Writable() bool
	// Wake asks for a pass soon. It is cheap, never waits, never runs the pass
	// itself, and is harmless after Closed.
	Wake()
	// PauseReading stops or resumes the reading of the socket. The idle timeout
	// rests meanwhile. It is cheap when nothing changes.
	PauseReading(paused bool)
	// Established lifts the deadline that the acceptor sets for the handshake.
	Established()
	// SetIdleTimeout and SetHeartbeat start the timers. Zero stops them.
	SetIdleTimeout(timeout time.Duration)
	SetHeartbeat(interval time.Duration)
	// Close sends what has been written, for a bounded time, and then ends the
	// connection. After the current call, only Closed follows.
	Close()

	// RemoteAddress names the peer, for the log.
	RemoteAddress() string
	// Certificates is the client's chain as TLS has verified it, or nil.
	Certificates() []*x509.Certificate
	// Options are the settings of the acceptor that took the connection.
	Options() *Options
}

// Options are the settings that an acceptor passes to its sessions.
type Options struct {
	// MinLargeMessageBytes is the size past which a body streams to disk.
	MinLargeMessageBytes int64
	// MaxMessageBytes is the size past which a message is refused.
	MaxMessageBytes int64
	// AnycastPrefixes and MulticastPrefixes choose the routing type of a name
	// that starts with one, and are cut from it.
	AnycastPrefixes   []string
	MulticastPrefixes []string
	// PlainNames gives STOMP's /queue/ and /topic/ no meaning of their own.
	PlainNames bool
	// ContentLengthDecides makes a STOMP body bytes if it has a content-length and text if not.
	ContentLengthDecides bool
}
