package acceptors

import (
	"crypto/tls"
	"strings"
	"testing"
	"time"
)

func (c *client) halfClose() {
	c.t.Helper()
	if secured, ok := c.conn.(*tls.Conn); ok {
		must(c.t, secured.CloseWrite())
	}
	must(c.t, c.raw.CloseWrite())
}

func TestAHalfCloseEndsAnOrdinarySessionButNotItsOutput(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		c := r.connect()
		// More than the kernel takes, and less than stops the reading.
		long := strings.Repeat("x", backlogBytes-1)
		c.send("echo " + long + "\n")
		c.halfClose()
		eventually(t, "the session is closed", c.session.closed.Load)
		c.expect(long)
		c.expectEnd()
		eventually(t, "the connection is gone", func() bool { return r.connections() == 0 })
	})
}

func TestAFinisherAnswersAfterAHalfClose(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		r.protocol.finishes.Store(true)
		finished, stopped := r.connect(), r.connect()
		for _, c := range []*client{finished, stopped} {
			c.halfClose()
			c.expect("input ended")
		}
		finished.session.do(func() { finished.session.end("late answer") })
		finished.expect("late answer")
		finished.expectEnd()
		eventually(t, "one connection is left", func() bool { return r.connections() == 1 })
		r.beginStop()
		stopped.expect("shutting down")
		stopped.expectEnd()
	})
}

func TestWhatArrivedBeforeAResetReachesAPausedFinisher(t *testing.T) {
	each(t, everyWay, func(t *testing.T, r *rig) {
		r.protocol.finishes.Store(true)
		c := r.connect()
		c.send("pause\necho paused\n")
		c.expect("paused")
		const lines = 8
		for index := range int64(lines) {
			c.send(numbered(index+1) + "\n")
			time.Sleep(5 * time.Millisecond)
		}
		must(t, c.raw.SetLinger(0))
		c.raw.Close()
		eventually(t, "the connection is gone", func() bool { return r.connections() == 0 })
		if got := c.session.counted.Load(); got != lines {
			t.Errorf("%d of %d lines arrived", got, lines)
		}
	})
}

func TestAFinisherHasABoundedTime(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		r.protocol.finishes.Store(true)
		r.adjust(func(server *Server) { server.finishTimeout = time.Millisecond })
		c := r.connect()
		c.halfClose()
		c.expect("input ended")
		c.expect("timed out")
		c.expectEnd()
		eventually(t, "the connection is gone", func() bool { return r.connections() == 0 })
	})
}
