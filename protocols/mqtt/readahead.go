package mqtt

import (
	"time"

	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// stallPeriod is how long a stall lasts before reading goes on behind it, and how
// often the stalled packet is then tried again. Most stalls end with the next sync,
// and not reading keeps those packets from being lost to the client's close.
const stallPeriod = 500 * time.Millisecond

// stall is a packet's wait. What it waits for may be an ack that is behind it, so
// acks and pings are taken out of turn.
type stall struct {
	since, nextWake time.Time
	// scannedBytes is how much of the waiting input has nothing more to take.
	scannedBytes int
}

// readAhead looks behind a stalled packet, and reports whether to read more.
func (c *connection) readAhead() (more bool) {
	now, waiting := time.Now(), c.stall
	if !now.Before(waiting.nextWake) {
		waiting.nextWake = now.Add(stallPeriod)
		time.AfterFunc(stallPeriod, c.transport.Wake)
	}
	if !c.greeted || now.Sub(waiting.since) < stallPeriod {
		return false
	}
	kept, rest := c.partial[:waiting.scannedBytes], c.partial[waiting.scannedBytes:]
	for more = true; len(rest) > 0 && !c.closing; {
		header, err := packet.ReadHeader(rest, c.peer.Version)
		size := header.Bytes + header.Remaining
		// A fault is met in its turn, and after a DISCONNECT only the close can come.
		if more = err == nil && header.Type != packet.TypeDisconnect; !more || header.Bytes == 0 || size > len(rest) {
			break
		}
		switch header.Type {
		case packet.TypePuback, packet.TypePubrec, packet.TypePubcomp, packet.TypePingreq, packet.TypeAuth:
			if err := c.handle(header.Type, rest[header.Bytes:size]); err != nil {
				c.fail(err)
			}
			c.stirred = true
		default:
			kept = append(kept, rest[:size]...)
		}
		rest = rest[size:]
	}
	if waiting.scannedBytes = len(kept); len(kept)+len(rest) < len(c.partial) {
		c.partial = c.partial[:len(kept)+copy(c.partial[len(kept):], rest)]
	}
	return more && len(c.partial) < maxReadAheadBytes
}
