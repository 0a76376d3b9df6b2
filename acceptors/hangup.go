package acceptors

import (
	"time"

	"github.com/trivium-mq/trivium/protocols"
)

// finishTimeout bounds how long a protocols.Finisher may go on after the peer's
// last byte. It allows for the sync of a very large body.
const finishTimeout = 30 * time.Second

// finishes reports that the session outlasts the peer's sending half.
func (c *connection) finishes() bool {
	_, is := c.session.(protocols.Finisher)
	return is && c.state == open
}

// endInput is the pass that follows the orderly end of the peer's bytes. Whether
// the peer still reads, only a write can tell.
func (c *connection) endInput() {
	defer c.containPanic()
	c.inputEnded = true
	if c.finishes() && !c.broken && !c.stopping {
		c.idleTimeout = 0
		c.deadline = c.acceptor.server.now() + c.acceptor.server.finishTimeout
		c.arm()
		c.session.(protocols.Finisher).EndOfInput()
	} else {
		c.Close()
	}
	c.endPass()
}
