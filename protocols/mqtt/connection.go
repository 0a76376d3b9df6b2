package mqtt

import (
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// connection is one client's state machine. Whatever an idle one does not need
// is allocated on first use.
type connection struct {
	protocol  *protocol
	transport protocols.Transport
	client    *core.Client
	peer      packet.Peer
	// seat and session are set by a successful CONNECT.
	seat    *seat
	session *session
	// admission is set while a CONNECT waits for the cluster.
	admission *admission

	login
	input
	output
	retaining
	// Many devices only publish or only subscribe, so each side is nil until it is needed.
	*publisher
	*subscriber
	// window and aliasLimit are how many unfinished deliveries and topic aliases the client takes.
	window, aliasLimit uint16
	// followsLingering is set while an earlier connection of this client may be lingering.
	followsLingering bool

	// cause is why the connection is closing, unless the client said goodbye.
	cause   error
	closing bool
	// greeted is set once a successful CONNACK is on its way.
	greeted  bool
	finished bool
	// stirred says that a callback has made work for this pass.
	stirred bool
	// news says that the core may have callbacks to make.
	news atomic.Bool

	// A connection that has finished is run under lingerMutex, off its event loop.
	offLoop     atomic.Bool
	lingerMutex sync.Mutex
	lingers     bool
	// blockedBytes is its part of the protocol's lingeringBytes.
	blockedBytes int64
}

// roundsPerPass lets a pass finish the work that it causes, without holding its event loop for long.
const roundsPerPass = 4

func (c *connection) Flush() {
	if c.finished {
		return
	}
	c.resumeRetaining()
	c.runCore()
	var paused bool
	for round := 1; ; round++ {
		c.stirred = false
		c.resumeInput()
		paused = c.stall != nil && !c.readAhead()
		c.release()
		c.deliver()
		c.startSync()
		c.runCore()
		if !c.stirred {
			break
		}
		if round == roundsPerPass {
			c.transport.Wake()
			break
		}
	}
	c.release()
	c.pauseRetaining()
	c.closing = c.closing || c.inputEnded && c.greeted && c.stall == nil
	// A closing client still gets the answers that it has earned.
	if c.closing && !c.awaitsDisk() {
		c.close()
		return
	}
	c.transport.PauseReading(paused || c.client.Congested() || len(c.deferred) > 4*maxDeferredBytes)
}

func (c *connection) runCore() {
	c.news.Store(false)
	c.client.Run()
	if c.holdsOrder {
		c.pauseRetaining()
		c.resumeRetaining()
	}
}

func (c *connection) TimedOut() {
	c.fail(refusal(packet.KeepAliveTimeout, "nothing arrived for one and a half times the keep-alive"))
}

// Heartbeat does nothing: in MQTT only clients ping.
func (c *connection) Heartbeat() {}

func (c *connection) Shutdown() {
	if c.finished {
		return
	}
	if !c.closing {
		c.closing, c.cause = true, refusal(packet.ServerShuttingDown, "the broker is stopping")
	}
	c.resumeRetaining()
	c.runCore()
	c.release()
	c.close()
}

func (c *connection) Closed() { c.finish() }

func (c *connection) takenOver() { c.fail(errTakenOver) }

// fail closes the connection at the end of the pass, and tells the client why.
func (c *connection) fail(cause error) {
	if c.closing || c.finished {
		return
	}
	c.closing, c.cause = true, cause
	clientID := ""
	if c.session != nil {
		clientID = c.session.clientID
	}
	c.protocol.broker.Log().Warn("closing an MQTT connection", "client", clientID, "remote", c.transport.RemoteAddress(), "reason", cause.Error())
}

func (c *connection) close() {
	// The last word cannot go in the middle of a payload, or ahead of a CONNACK.
	if out := c.transport.Output(); c.cause != nil && !c.inPayload() {
		reason := reasonOf(c.cause, packet.TopicNameInvalid)
		if !c.greeted {
			*out = c.peer.AppendRefusal(*out, reason, c.cause.Error())
		} else if !c.connackDeferred {
			*out = c.peer.AppendDisconnect(*out, reason, c.cause.Error())
		}
	}
	c.finish()
	c.transport.Close()
}

// finish gives up the session. The connection then lingers until the core has
// confirmed its will and its stored QoS 2 publishes and routed its retained ones,
// which the client's next connection must not overtake.
func (c *connection) finish() {
	if c.finished {
		return
	}
	c.finished = true
	c.endAdmission()
	c.resumeRetaining()
	c.abandonInput()
	c.endStream()
	c.deferred = nil
	if c.session == nil {
		c.client.Close(false)
		return
	}

	c.lingerMutex.Lock()
	defer c.lingerMutex.Unlock()
	defer c.pauseRetaining()
	c.offLoop.Store(true)
	c.closeConsumers()
	c.session.disconnectedAt = nowMilliseconds()
	ending := c.session.expirySeconds == 0
	if due := c.session.takeWill(c.session.disconnectedAt, ending); due != nil {
		c.sendWill(due)
	}
	if !ending {
		c.client.Write(c.session.record())
	}
	c.runCore()
	c.lingers = c.mustLinger() && c.findRoomToLinger()
	// Before the seat is free, so that the next connection finds room under max-connections.
	c.client.LogOut()
	c.protocol.vacate(c, c.lingers)
	if !c.lingers {
		c.client.Close(false)
	}
}

// wake may be called from any goroutine.
func (c *connection) wake() {
	if !c.offLoop.Load() {
		c.news.Store(true)
		c.transport.Wake()
		return
	}
	go func() {
		c.lingerMutex.Lock()
		defer c.lingerMutex.Unlock()
		c.linger(false)
	}()
}
