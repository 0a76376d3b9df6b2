package acceptors

import (
	"container/list"
	"sync/atomic"
	"time"
)

// These bound what connections get before they have logged in.
const (
	maxPending = 10_000
	// Where there is no room, a newcomer takes the place of one that has been pending for pendingGrace.
	pendingGrace = 2 * time.Second
	// maxDisplaced connections may be on their way out, beyond the connection limit.
	maxDisplaced = 16
	// Each may send up to maxPendingBytes. What goes beyond freePendingBytes comes out of sharedPendingBytes.
	maxPendingBytes    = 256 << 10
	freePendingBytes   = 16 << 10
	sharedPendingBytes = 64 << 20
	// roomCheckPeriod is how often an acceptor that has no room looks again.
	roomCheckPeriod = 2 * time.Millisecond
)

// pending is the state of a connection that has not logged in.
type pending struct {
	arrived time.Duration
	// place and bytes are guarded by the server's mutex. place is nil once the connection is off the list.
	place    *list.Element
	bytes    int32
	loggedIn atomic.Bool
}

// awaitRoom leaves newcomers in the kernel's backlog, where their handshake-timeout does not run yet.
func (port *acceptor) awaitRoom() {
	server := port.server
	for !server.isStopping() {
		if port.security == nil || !server.handshakes.crowded() {
			server.mutex.Lock()
			room := server.pending.Len() < server.maxPending || server.displace()
			server.mutex.Unlock()
			if room {
				return
			}
		}
		time.Sleep(roomCheckPeriod)
	}
}

// displace ends the oldest pending connection, if it has had its chance. The caller holds the mutex.
func (server *Server) displace() bool {
	front := server.pending.Front()
	if front == nil || server.now()-front.Value.(*connection).arrived < server.pendingGrace {
		return false
	}
	oldest := front.Value.(*connection)
	server.unlist(oldest)
	oldest.post(eventDisplaced)
	return true
}

// unlist is called with the mutex held.
func (server *Server) unlist(c *connection) {
	if c.place != nil {
		server.pending.Remove(c.place)
		server.pendingBytes -= max(0, int(c.bytes)-freePendingBytes)
		c.place = nil
	}
}

func (c *connection) noteLogin() {
	if server := c.acceptor.server; !c.loggedIn.Swap(true) {
		server.mutex.Lock()
		server.unlist(c)
		server.mutex.Unlock()
	}
}

// charge counts input, and reports whether a connection that has not logged in may send that much.
func (c *connection) charge(count int) bool {
	server := c.acceptor.server
	server.mutex.Lock()
	listed, total := c.place != nil, int(c.bytes)+count
	shared := max(0, total-freePendingBytes) - max(0, int(c.bytes)-freePendingBytes)
	allowed := total <= maxPendingBytes && server.pendingBytes+shared <= sharedPendingBytes
	if allowed && listed {
		c.bytes, server.pendingBytes = int32(total), server.pendingBytes+shared
	}
	server.mutex.Unlock()
	if !allowed {
		c.warn("closed a connection that sent too much before its login", "bytes", total)
	}
	return allowed
}
