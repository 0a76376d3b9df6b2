// Package engine is the transport layer of AMQP 1.0: frames, sessions, windows,
// links, credit and deliveries. It is a part of the broker and not for import.
//
// It serves either end of a connection, and knows no socket, clock or queue: bytes
// go in through Receive, come out through Handler.Output, and events reach the
// handlers during the call that causes them. A handler may call back into the
// engine. One goroutine at a time may use a connection and all that belongs to it.
package engine

import (
	"cmp"
	"math"
	"strings"

	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// Handler hears of a connection's events.
type Handler interface {
	// Output returns the buffer to append outgoing bytes to.
	Output() *[]byte
	// SASLStarted says that both ends have sent the SASL header.
	SASLStarted()
	// SASLReceived passes on a frame of the security layer, which a successful
	// outcome in either direction ends.
	SASLReceived(frame *wire.SASL)
	// Opened passes on the peer's open. A server answers with Open.
	Opened(open *wire.Open)
	// Attached passes on the peer's attach, which starts the link or answers ours.
	// In the first case, answer with Link.Attach or Link.Detach, now or later.
	Attached(link *Link, attach *wire.Attach)
	// Closed is the last event. It follows Detached for every link.
	Closed(ending Ending)
}

// Ending says why a link or a connection ended.
type Ending struct {
	ByPeer bool
	// Closed says that a detach of this very link asked to destroy its terminus.
	Closed bool
	Error  *wire.Error
}

// Limits bound what the peer can make a connection hold.
type Limits struct {
	MaxFrameBytes uint32
	MaxSessions   int
	// MaxLinks counts the links of all sessions together.
	MaxLinks int
	// WindowFrames is each session's incoming window. It is reopened when half used.
	WindowFrames uint32
}

type phase uint8

const (
	awaitingFirstHeader phase = iota
	inSASL
	awaitingHeader
	awaitingOpen
	opened
	closed
)

// Connection is one end of an AMQP connection.
type Connection struct {
	handler Handler
	limits  Limits
	phase   phase

	sentHeader string
	sentOpen   bool
	// split holds the start of a header or frame whose end has not arrived.
	split []byte

	peerMaxFrameBytes int
	peerChannelMax    uint16

	// Each end numbers its own channels.
	sessions      numbering[Session]
	peerSessions  map[uint16]*Session
	recentSession *Session
	linkCount     int

	// The frequent frames are decoded into these, which handlers may not keep.
	transfer    wire.Transfer
	disposition wire.Disposition
	// batch is a disposition that is not yet written, because the next may extend it.
	batch        wire.Disposition
	batchSession *Session
}

// New returns a connection that has neither sent nor received a byte.
func New(handler Handler, limits Limits) *Connection {
	return &Connection{
		handler: handler, limits: limits, peerSessions: map[uint16]*Session{},
		peerMaxFrameBytes: wire.MinMaxFrameBytes,
	}
}

// output keeps frames in the order in which they were asked for.
func (connection *Connection) output() *[]byte {
	connection.Flush()
	return connection.handler.Output()
}

// Flush writes the disposition that was being extended, if any.
func (connection *Connection) Flush() {
	if session := connection.batchSession; session != nil {
		connection.batchSession = nil
		output := connection.handler.Output()
		*output = connection.batch.Append(*output, session.channel)
	}
}

func (connection *Connection) sendHeader(header string) {
	if connection.sentHeader != header {
		connection.sentHeader = header
		output := connection.output()
		*output = append(*output, header...)
	}
}

// StartSASL is how a client asks for the security layer.
func (connection *Connection) StartSASL() { connection.sendHeader(wire.HeaderSASL) }

// SendSASL sends a frame of the security layer.
func (connection *Connection) SendSASL(frame *wire.SASL) {
	output := connection.output()
	*output = frame.Append(*output)
	connection.noteSASL(frame)
}

func (connection *Connection) noteSASL(frame *wire.SASL) {
	if frame.Kind == wire.SASLOutcome && frame.Code == wire.SASLOK {
		connection.phase = awaitingHeader
	}
}

// Open sends our open, with the connection's limits filled in.
func (connection *Connection) Open(open wire.Open) {
	connection.sendHeader(wire.HeaderAMQP)
	connection.sentOpen = true
	open.MaxFrameBytes = connection.limits.MaxFrameBytes
	open.ChannelMax = uint16(connection.limits.MaxSessions - 1)
	output := connection.output()
	*output = open.Append(*output)
}

func (connection *Connection) receiveOpen(open *wire.Open) {
	if open.MaxFrameBytes != 0 && open.MaxFrameBytes < wire.MinMaxFrameBytes {
		connection.Close(wire.Errorf(wire.InvalidField, "max-frame-size is %d, and the least allowed is %d",
			open.MaxFrameBytes, wire.MinMaxFrameBytes))
		return
	}
	connection.phase = opened
	// Our own limit keeps one frame from holding up the other links for long.
	connection.peerMaxFrameBytes = int(min(cmp.Or(open.MaxFrameBytes, math.MaxUint32), connection.limits.MaxFrameBytes))
	connection.peerChannelMax = open.ChannelMax
	connection.handler.Opened(open)
}

// Heartbeat sends an empty frame.
func (connection *Connection) Heartbeat() {
	if connection.phase == opened {
		output := connection.output()
		*output = wire.AppendHeartbeat(*output)
	}
}

// Close tells the peer, if the handshake has come far enough for that, and ends
// the connection without awaiting an answer.
func (connection *Connection) Close(failure *wire.Error) {
	connection.sendClose(failure)
	connection.end(Ending{Error: failure})
}

// Lose ends a connection whose transport is gone.
func (connection *Connection) Lose() {
	connection.batchSession = nil
	connection.end(Ending{ByPeer: true, Error: wire.Errorf(wire.ConnectionForced, "the connection was lost")})
}

func (connection *Connection) sendClose(failure *wire.Error) {
	if connection.phase == closed || connection.sentHeader != wire.HeaderAMQP {
		return
	}
	if !connection.sentOpen {
		connection.Open(wire.Open{Properties: wire.Map{{Key: EstablishmentFailed, Value: true}}})
	}
	output := connection.output()
	*output = (&wire.Close{Error: connection.fit(failure)}).Append(*output)
}

// EstablishmentFailed is the property of an open that a close will follow at once.
const EstablishmentFailed wire.Symbol = "amqp:connection-establishment-failed"

func (connection *Connection) end(ending Ending) {
	if connection.phase == closed {
		return
	}
	connection.phase = closed
	for session := range connection.sessions.all() {
		session.finish(ending)
	}
	connection.handler.Closed(ending)
}

// fit shortens an error's description, which may quote the peer, to what a frame
// can carry.
func (connection *Connection) fit(failure *wire.Error) *wire.Error {
	const otherFieldsBytes, mostBytes = 200, 2000
	room := min(connection.peerMaxFrameBytes-otherFieldsBytes, mostBytes)
	if failure == nil || len(failure.Description) <= room {
		return failure
	}
	shortened := *failure
	shortened.Description = strings.ToValidUTF8(failure.Description[:room], "")
	return &shortened
}
