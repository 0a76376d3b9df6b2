package mqtt

import "github.com/trivium-mq/trivium/core/envelope"

// A value is retained once the core has routed its message, so one that is held or
// refused is not. Routing and retaining are one step under the protocol's
// retainOrder, and so are subscribing and starting a walk. A new subscriber thus
// gets each value either as retained or live, and the last one live is the one retained.
//
// Any call to the core may route a held message, so a connection with unrouted
// values holds the lock whenever it runs.

// retaining is the side of a connection that sets retained values.
type retaining struct {
	// unrouted are the values whose messages are staged or held, oldest first.
	unrouted []unroutedValue
	// unroutedBytes is what they will add to the tree.
	unroutedBytes int64
	holdsOrder    bool
}

type unroutedValue struct {
	// sent gets its id when the core routes it.
	sent        *envelope.Envelope
	value       retainedValue
	growthBytes int64
	// turn is the number of sends before its own.
	turn uint64
}

// planRetained stamps a value and checks that there is room for it, before its message is sent.
func (c *connection) planRetained(kept *keptMessage, address string) (planned unroutedValue, err error) {
	kept.head = c.client.Stamp(&envelope.Envelope{Codec: Codec, Head: kept.head}, address).Head
	tree := c.protocol.retained
	planned.growthBytes, err = tree.growth(kept, c.unroutedBytes)
	if err != nil && len(c.unrouted) > 0 {
		c.runCore() // Those before it may make room.
		planned.growthBytes, err = tree.growth(kept, c.unroutedBytes)
	}
	if err == nil {
		planned.value = tree.newValue(kept)
	}
	return planned, err
}

// retainOnceRouted comes just before the send of a value's message.
func (c *connection) retainOnceRouted(planned unroutedValue, sent *envelope.Envelope) {
	c.lockOrder()
	planned.sent, planned.turn = sent, c.confirmed+uint64(c.unconfirmed)
	c.unrouted = append(c.unrouted, planned)
	c.unroutedBytes += planned.growthBytes
}

func (c *connection) lockOrder() {
	if !c.holdsOrder {
		c.protocol.retainOrder.Lock()
		c.holdsOrder = true
	}
}

// resumeRetaining comes first whenever the connection runs, and pauseRetaining last.
func (c *connection) resumeRetaining() {
	if len(c.unrouted) > 0 {
		c.lockOrder()
	}
}

func (c *connection) pauseRetaining() {
	// Writing a record may route more.
	for c.retainRouted() {
	}
	if c.holdsOrder {
		c.holdsOrder = false
		c.protocol.retainOrder.Unlock()
	}
}

// retainRouted retains the values that have been routed so far, and reports whether there were any.
func (c *connection) retainRouted() bool {
	// Sends are dealt with in order, so one without an id before one that has was refused.
	count := len(c.unrouted)
	for count > 0 && c.unrouted[count-1].sent.ID == 0 {
		count--
	}
	for _, dealtWith := range c.unrouted[:count] {
		if dealtWith.sent.ID != 0 {
			c.protocol.retained.set(c.client, dealtWith.value)
		}
	}
	c.forgetUnrouted(count)
	return count > 0
}

// settleRetained deals with the value, if any, of the send that is being confirmed.
func (c *connection) settleRetained() {
	switch {
	case len(c.unrouted) == 0 || c.unrouted[0].turn != c.confirmed:
	case c.unrouted[0].sent.ID == 0:
		c.forgetUnrouted(1)
	default:
		c.retainRouted()
	}
}

func (c *connection) forgetUnrouted(count int) {
	for _, gone := range c.unrouted[:count] {
		c.unroutedBytes -= gone.growthBytes
	}
	clear(c.unrouted[:count])
	if c.unrouted = c.unrouted[count:]; len(c.unrouted) == 0 {
		c.unrouted = nil
	}
}
