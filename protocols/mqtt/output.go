package mqtt

import (
	"errors"
	"io"

	"github.com/trivium-mq/trivium/core"
)

// output keeps packets in order while some wait for a sync, or for the end of a
// large payload. When none does, they go straight to the transport.
type output struct {
	deferred []byte
	// The bytes from syncingAt wait for the sync under way, and those from wantedAt for the next.
	syncing, wanted     bool
	syncingAt, wantedAt int
	connackDeferred     bool
	// aborted is set when nothing that was deferred may be sent.
	aborted bool
	stream  *stream
	// catchingUp are the walks that start after the next sync, once the cluster's values have come.
	catchingUp []*retainedWalk
}

// stream is the payload of a PUBLISH that is written as the socket takes it.
type stream struct {
	// download is nil when the payload is in memory, as rest.
	download *core.Download
	rest     []byte
	// sub and delivery are set while a download waits for its head, and after that for
	// a delivery at QoS 0, which is settled at the end.
	sub      *subscription
	delivery core.Delivery
	// placed is set once the packet's start is written, and ends at offset in deferred.
	placed bool
	offset int
}

// out returns the buffer that the next packet goes in.
func (c *connection) out() *[]byte {
	if c.syncing || c.wanted || c.stream != nil || len(c.deferred) > 0 {
		return &c.deferred
	}
	return c.transport.Output()
}

// awaitSync holds back all that is written from now on, until all that the
// connection has done in this pass is on disk.
func (c *connection) awaitSync() {
	if !c.wanted {
		c.wanted, c.wantedAt, c.stirred = true, len(c.deferred), true
	}
}

func (c *connection) awaitsDisk() bool { return c.syncing || c.wanted }

func (c *connection) startSync() {
	if !c.wanted || c.syncing {
		return
	}
	c.syncing, c.syncingAt, c.wanted = true, c.wantedAt, false
	walks := c.catchingUp
	c.catchingUp = nil
	c.client.Sync(func(err error) {
		if err != nil || len(walks) == 0 {
			c.endSync(err)
			return
		}
		// From now on the other nodes' messages arrive live. Their earlier values come first.
		c.protocol.replicas.catchUp(func() {
			c.client.Post(func() {
				for _, walk := range walks {
					if !c.finished { // Otherwise the session may have a new owner.
						walk.begin()
					}
				}
				c.endSync(nil)
			})
		})
	})
}

func (c *connection) endSync(err error) {
	c.syncing, c.stirred = false, true
	if err != nil {
		c.abort(err)
		return
	}
	c.connackDeferred = false
}

// abort fails the connection without sending what waited for the disk.
func (c *connection) abort(cause error) {
	if c.inPayload() {
		c.stream.offset = 0
	} else {
		c.endStream()
	}
	c.deferred, c.syncingAt, c.wantedAt = nil, 0, 0
	c.aborted = true
	c.fail(cause)
}

// release passes on what has no more to wait for.
func (c *connection) release() {
	for !c.aborted && (len(c.deferred) > 0 || c.stream != nil) {
		free := len(c.deferred)
		if c.syncing {
			free = c.syncingAt
		} else if c.wanted {
			free = c.wantedAt
		}
		streaming := c.stream != nil && c.stream.placed
		if streaming {
			free = min(free, c.stream.offset)
			c.stream.offset -= free
		}
		out := c.transport.Output()
		*out = append(*out, c.deferred[:free]...)
		if c.deferred = c.deferred[free:]; len(c.deferred) == 0 {
			c.deferred = nil
		}
		c.syncingAt, c.wantedAt = c.syncingAt-free, c.wantedAt-free
		if !c.inPayload() || !c.writePayload() {
			return
		}
	}
}

// inPayload reports whether the client has the start of a packet and not its end.
func (c *connection) inPayload() bool {
	return c.stream != nil && c.stream.placed && c.stream.offset == 0
}

func (c *connection) writePayload() (done bool) {
	for current := c.stream; c.transport.Writable(); {
		chunk, err := current.next()
		switch {
		case errors.Is(err, io.EOF):
			if current.sub != nil && current.sub.consumer != nil {
				current.sub.consumer.Settle(current.delivery.Ticket, core.Accept)
			}
			c.endStream()
			c.stirred = true
			return true
		case err != nil:
			c.abort(err)
			return false
		case chunk == nil:
			return false
		}
		out := c.transport.Output()
		*out = append(*out, chunk...)
	}
	return false
}

func (s *stream) next() (chunk []byte, err error) {
	if s.download != nil {
		return s.download.Next()
	}
	if len(s.rest) == 0 {
		return nil, io.EOF
	}
	size := min(len(s.rest), chunkBytes)
	chunk, s.rest = s.rest[:size], s.rest[size:]
	return chunk, nil
}

func (c *connection) endStream() {
	if c.stream != nil && c.stream.download != nil {
		c.stream.download.Close()
	}
	c.stream = nil
}
