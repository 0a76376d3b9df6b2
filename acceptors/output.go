package acceptors

import "sync"

const (
	// writableBytes of unsent output stop deliveries.
	writableBytes = 128 << 10
	// backlogBytes of it, which only answers and oversized messages can reach,
	// stop reading too.
	backlogBytes = 1 << 20
	// A buffer that grew past maxPooledBytes is left to the collector.
	maxPooledBytes = 1 << 20
)

// buffers lends output buffers, so that an idle connection keeps none.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

func recycle(buffer *[]byte) {
	if cap(*buffer) <= maxPooledBytes {
		*buffer = (*buffer)[:0]
		buffers.Put(buffer)
	}
}

// outbound is a connection's bounded queue of bytes to send.
type outbound struct {
	// output is nil while there is nothing to send, and is sent up to offset.
	output *[]byte
	offset int
	// inFlight counts the bytes that a driver has taken and is still writing.
	inFlight int
	// starved remembers that Writable said no.
	starved    bool
	backlogged bool
	// broken follows a failed write. Reading goes on to the end, because what
	// the peer sent before it left still counts.
	broken bool
}

// Output returns the buffer to append to.
func (out *outbound) Output() *[]byte {
	if out.output == nil {
		out.output = buffers.Get().(*[]byte)
	}
	return out.output
}

// Writable reports whether there is room for more messages.
func (out *outbound) Writable() bool {
	if out.unsent() < writableBytes && !out.broken {
		return true
	}
	out.starved = true
	return false
}

func (out *outbound) unsent() int {
	if out.output == nil {
		return out.inFlight
	}
	return out.inFlight + len(*out.output) - out.offset
}

// waiting returns the bytes that no driver has taken yet.
func (out *outbound) waiting() []byte {
	if out.output == nil {
		return nil
	}
	if out.broken || len(*out.output) == out.offset {
		out.dropOutput()
		return nil
	}
	return (*out.output)[out.offset:]
}

// advance removes the first count waiting bytes.
func (out *outbound) advance(count int) {
	out.offset += count
	// Moving the rest only once it is the smaller part keeps the cost linear.
	if rest := out.waiting(); len(rest) > 0 && len(rest) <= out.offset {
		*out.output = append((*out.output)[:0], rest...)
		out.offset = 0
	}
}

func (out *outbound) dropOutput() {
	if out.output != nil {
		recycle(out.output)
	}
	out.output, out.offset = nil, 0
}

func (out *outbound) writeFailed() {
	out.broken = true
	out.dropOutput()
}

func (c *connection) adjustToOutput() {
	unsent := c.unsent()
	switch {
	case unsent > backlogBytes:
		c.backlogged = true
	case unsent <= writableBytes/2:
		c.backlogged = false
		if c.starved && !c.broken {
			c.starved = false
			c.socket.wakeAfterOthers()
		}
	}
}
