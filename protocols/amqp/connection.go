package amqp

import (
	"cmp"
	"log/slog"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// connection is a protocols.Session to its acceptor and an engine.Handler to its engine.
type connection struct {
	protocol  *protocol
	transport protocols.Transport
	options   *protocols.Options
	engine    *engine.Connection
	client    *core.Client

	login
	containerID string
	entered     bool
	// dismissed says that the login has ended, which is no fault of the unsettled messages.
	dismissed bool
	// ending is set once the engine has closed; finished, once the core knows.
	ending            *engine.Ending
	running, finished bool

	// ready holds the consumers that may have something to write, in turn.
	ready, spareReady []*consumer
	downloads         int
	// lateSettlements are the acks whose senders wait to hear that they are stored.
	lateSettlements []lateSettlement

	// reviews holds the producers whose credit may need a top-up.
	reviews      []*producer
	partialBytes int
	// heldBytes counts unconfirmed sends; abandonedBytes, those whose link has gone.
	heldBytes, abandonedBytes int
	names                     nameCache

	transactions     map[string]*transaction
	transactionCount uint64

	// flushPeer, on a link with another broker, writes what that has ready.
	flushPeer func()
	// peerIdleTimeout, unless zero, is what that broker has asked for in the place of idleTimeout.
	peerIdleTimeout time.Duration

	// passTime is the clock, read at most once in a pass.
	passTime int64
}

func newConnection(protocol *protocol, transport protocols.Transport) *connection {
	connection := &connection{protocol: protocol, transport: transport, options: transport.Options()}
	connection.engine = engine.New((*events)(connection), engine.Limits{
		MaxFrameBytes: maxFrameBytes, MaxSessions: maxSessions, MaxLinks: maxLinks, WindowFrames: windowFrames,
	})
	connection.client = protocol.broker.Connect(core.ClientOptions{
		Protocol: protocol.Name(), RemoteAddress: transport.RemoteAddress(), Wake: transport.Wake,
		Kill: connection.kill,
	})
	return connection
}

func (connection *connection) Receive(data []byte) {
	if connection.loggedIn && connection.early == nil {
		connection.engine.Receive(data)
	} else {
		connection.receiveEarly(data)
	}
}

func (connection *connection) Heartbeat() { connection.engine.Heartbeat() }

func (connection *connection) TimedOut() {
	silence := cmp.Or(connection.peerIdleTimeout, idleTimeout)
	connection.engine.Close(wire.Errorf(wire.ResourceLimitExceeded, "local-idle-timeout expired: nothing arrived for %v", silence))
}

// errShutdown has the one condition after which Qpid JMS is sure to fail over.
var errShutdown = wire.Errorf(wire.ConnectionForced, "the broker is shutting down")

func (connection *connection) Shutdown() {
	connection.run()
	connection.engine.Close(errShutdown)
}

func (connection *connection) Closed() { connection.engine.Lose() }

func (connection *connection) Flush() {
	if (!connection.loggedIn || connection.early != nil) && connection.run() {
		connection.feedEngine()
	}
	for connection.run() && connection.deliver() {
		// Writing may have settled messages, which makes room for more.
	}
	if connection.finished {
		return
	}
	if connection.flushPeer != nil {
		connection.flushPeer()
	}
	connection.reviewCredit()
	connection.engine.Flush()
	connection.transport.PauseReading(connection.judging || connection.client.DiskBehind() || connection.holdsTooMuch())
	connection.passTime = 0
}

// run lets the core work, and reports whether the connection is still open.
func (connection *connection) run() bool {
	if connection.finished {
		return false
	}
	connection.awaitSettlements()
	connection.running = true
	connection.client.Run()
	connection.running = false
	connection.finish()
	return !connection.finished
}

func (connection *connection) holdsTooMuch() bool {
	if connection.abandonedBytes == 0 && connection.heldBytes <= maxHeldBytes {
		return false
	}
	if !connection.client.Congested() {
		connection.abandonedBytes = 0
	}
	return connection.heldBytes+connection.abandonedBytes > maxHeldBytes
}

func (connection *connection) now() int64 {
	if connection.passTime == 0 {
		connection.passTime = time.Now().UnixMilli()
	}
	return connection.passTime
}

// finish follows the engine's close, but not from inside one of the core's callbacks.
func (connection *connection) finish() {
	if connection.ending == nil || connection.running || connection.finished {
		return
	}
	connection.finished = true
	connection.client.Close(connection.lost(*connection.ending))
	if connection.entered {
		connection.protocol.leave(connection.containerID)
		connection.protocol.users.Leave(connection.containerID, connection.user)
	}
	connection.transport.Close()
}

// isLoss reports whether an ending counts as a failed attempt for the messages that
// were unsettled. After a clean one, they were most likely only prefetched.
func isLoss(ending engine.Ending) bool { return ending.Error != nil && ending.Error != errShutdown }

func (connection *connection) lost(ending engine.Ending) bool {
	return isLoss(ending) && !connection.dismissed
}

func (connection *connection) log() *slog.Logger {
	return connection.protocol.broker.Log().With("remote", connection.transport.RemoteAddress(), "client-id", connection.containerID)
}
