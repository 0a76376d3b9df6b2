package acceptors

import "time"

// timers are a connection's three timeouts on one timer. Traffic only notes the
// time; the timer finds out when it rings whether anything is due. Times are on
// the server's clock, and zero is off.
type timers struct {
	timer *time.Timer
	// deadline ends the handshake, and later a Finisher's answers and the close.
	deadline    time.Duration
	idleTimeout time.Duration
	heartbeat   time.Duration
	lastInput   time.Duration
	lastOutput  time.Duration
	// stopping says that the deadline is the broker's shutdown.
	stopping bool
}

// Established lifts the handshake's deadline, and the other bounds on a connection that has not logged in.
func (c *connection) Established() {
	c.noteLogin()
	if c.state == open && !c.stopping {
		c.deadline = 0
		c.arm()
	}
}

// SetIdleTimeout sets how long the peer may stay silent.
func (c *connection) SetIdleTimeout(timeout time.Duration) {
	if c.state == open {
		c.idleTimeout, c.lastInput = timeout, c.acceptor.server.now()
		c.arm()
	}
}

// SetHeartbeat sets how long the session may stay silent.
func (c *connection) SetHeartbeat(interval time.Duration) {
	if c.state == open {
		c.heartbeat, c.lastOutput = interval, c.acceptor.server.now()
		c.arm()
	}
}

func (c *connection) noteInput() {
	if c.idleTimeout > 0 {
		c.lastInput = c.acceptor.server.now()
	}
}

// wrote notes that the socket took some bytes.
func (c *connection) wrote() {
	if c.heartbeat > 0 {
		c.lastOutput = c.acceptor.server.now()
	}
	if c.backlogged {
		// We are not reading, so this is the only sign of life to be had.
		c.noteInput()
	}
}

// arm sets the timer for whatever can be due first.
func (c *connection) arm() {
	now := c.acceptor.server.now()
	var wait time.Duration
	wanted := false
	consider := func(since, length time.Duration) {
		// In this order, the longest duration cannot overflow.
		if left := length - (now - since); length > 0 && (!wanted || left < wait) {
			wait, wanted = left, true
		}
	}
	consider(0, c.deadline)
	consider(c.lastInput, c.idleTimeout)
	consider(c.lastOutput, c.heartbeat)
	switch {
	case !wanted || c.state == closed:
		if c.timer != nil {
			c.timer.Stop()
			c.timer = nil
		}
	case c.timer == nil:
		c.timer = time.AfterFunc(wait, func() { c.post(eventTimer) })
	default:
		c.timer.Reset(wait)
	}
}

func (c *connection) checkTimers() {
	now := c.acceptor.server.now()
	if c.deadline > 0 && now >= c.deadline {
		if c.state == open && !c.stopping {
			if c.inputEnded {
				c.session.TimedOut()
				c.Close()
				return
			}
			c.warn("closed a connection that did not finish its handshake within handshake-timeout", "timeout", c.acceptor.handshakeTimeout)
		}
		c.release()
		return
	}
	if c.state == open && c.idleTimeout > 0 && now-c.lastInput >= c.idleTimeout {
		c.lastInput = now
		if !c.paused {
			c.session.TimedOut()
		}
	}
	if c.state == open && c.heartbeat > 0 && now-c.lastOutput >= c.heartbeat {
		c.lastOutput = now
		// Behind bytes that are stuck, a heart-beat would only pile up.
		if c.unsent() == 0 {
			c.session.Heartbeat()
		}
	}
	c.arm()
}
