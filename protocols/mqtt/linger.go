package mqtt

import (
	"maps"

	"github.com/trivium-mq/trivium/core"
)

func (c *connection) mustLinger() bool {
	return c.publisher != nil && c.awaited > 0 || len(c.unrouted) > 0
}

// findRoomToLinger bounds what clients can pile up by publishing to a full address and
// leaving. Past the bound, the core has the messages as it has any closed client's.
func (c *connection) findRoomToLinger() bool {
	if !c.producer.Blocked() {
		return true
	}
	const connectionBytes, mostHeldBytes = 4 << 10, 2 << 20
	c.blockedBytes = connectionBytes + min(c.backlogBytes, mostHeldBytes)
	for _, waiting := range c.unrouted {
		c.blockedBytes += int64(len(waiting.value.record.Value))
	}
	if c.protocol.lingeringBytes.Add(c.blockedBytes) <= maxLingeringBytes {
		return true
	}
	c.protocol.lingeringBytes.Add(-c.blockedBytes)
	c.blockedBytes = 0
	c.protocol.broker.Log().Warn("too much is held for MQTT clients that left, so this one's blocked publishes will not be retained and may be overtaken or repeated",
		"client", c.seat.clientID)
	if c.session != nil {
		maps.DeleteFunc(c.session.received, func(_ uint16, safe bool) bool { return !safe })
	}
	return false
}

// publishWill sends the will, if there is one, of a seat without an owner. It comes before
// the session is stored without it, or a crash between the two would lose the will.
// The caller holds the mutex, which is let go meanwhile: a reservation guards the seat.
func (p *protocol) publishWill(of *seat, due *will) {
	if due == nil {
		return
	}
	wasReserved := of.reserved
	of.reserved = true
	of.lingering++
	p.mutex.Unlock()
	defer func() {
		p.mutex.Lock()
		of.reserved = wasReserved
		of.announce()
	}()

	c := &connection{protocol: p, seat: of, finished: true, lingers: true}
	c.lingerMutex.Lock()
	defer c.lingerMutex.Unlock()
	c.offLoop.Store(true)
	c.client = p.broker.Connect(core.ClientOptions{Protocol: protocolName, Wake: c.wake})
	c.client.Identify(of.clientID)
	p.mutex.Lock()
	p.lingering[c] = struct{}{}
	p.mutex.Unlock()
	author, err := p.broker.Recall(due.user, due.roles)
	if err == nil {
		err = c.client.Assume(author)
	}
	if err == nil {
		c.sendWill(due)
		// Also a will that could cross to another node unstored must reach the disk first.
		c.client.Write()
	} else {
		p.broker.Log().Warn("an MQTT will was refused", "client", of.clientID, "reason", err.Error())
	}
	c.runCore()
	c.linger(c.mustLinger() && !c.findRoomToLinger())
}

func (c *connection) stopLingering() {
	c.lingerMutex.Lock()
	defer c.lingerMutex.Unlock()
	c.linger(true)
}

// linger is a pass of a connection that has finished. The caller holds lingerMutex.
func (c *connection) linger(last bool) {
	if !c.lingers {
		return
	}
	c.resumeRetaining()
	defer c.pauseRetaining()
	if c.runCore(); !c.mustLinger() || last {
		c.lingers = false
		c.client.Close(false)
		c.protocol.lingeringBytes.Add(-c.blockedBytes)
		c.protocol.endLingering(c)
	}
}
