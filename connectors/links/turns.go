package links

import (
	"errors"
	"fmt"
	"io"

	"github.com/trivium-mq/trivium/core"
)

const (
	// turnBytes is what one forwarder writes before the next has its turn.
	turnBytes = 64 << 10
	// inlineBytes is the largest body that travels in the item of its message.
	inlineBytes = 256 << 10
	// maxHeadBytes leaves room in an item for that body.
	maxHeadBytes = 2 << 20
	// maxDownloads bounds the large bodies that a peer reads at once.
	maxDownloads = 32
)

// outgoingBody is a body that follows its message in chunks, from memory or from the disk.
type outgoingBody struct {
	left     int64
	memory   []byte
	download *core.Download
}

// deliveries is a forwarder as its consumer sees it.
type deliveries Forwarder

func (events *deliveries) Ready() { (*Forwarder)(events).listReady() }

func (events *deliveries) Ended(err error) { (*Forwarder)(events).fail(err) }

func (forwarder *Forwarder) listReady() {
	if !forwarder.inTurn {
		forwarder.inTurn = true
		forwarder.peer.ready = append(forwarder.peer.ready, forwarder)
	}
}

// forward gives the forwarders turns until none gets further, or the pipe has enough.
func (peer *Peer) forward() {
	var scratch [256]byte
	for idle := 0; idle < len(peer.ready) && !peer.pipe.Crowded(); {
		forwarder := peer.ready[0]
		peer.ready[0], peer.ready, forwarder.inTurn = nil, peer.ready[1:], false
		before := len(peer.output)
		again := forwarder.turn(scratch[:0], before+turnBytes)
		if again {
			forwarder.listReady()
		}
		if len(peer.output) > before {
			idle = 0
		} else if again {
			idle++
		}
		if len(peer.output) >= turnBytes {
			peer.flush()
		}
	}
}

// turn writes items. It asks for another turn unless something will list the forwarder.
func (forwarder *Forwarder) turn(scratch []byte, limit int) (again bool) {
	for forwarder.consumer != nil {
		switch {
		case len(forwarder.peer.output) >= limit:
			return true
		case forwarder.body.left > 0:
			if forwarder.chunkBytes-forwarder.writtenBytes >= chunkWindowBytes {
				return false
			}
			if !forwarder.writeChunk() {
				return true // The download wakes the peer.
			}
			continue
		case forwarder.heldBytes >= windowBytes || forwarder.next-forwarder.synced >= ringReceipts:
			return false
		}
		delivery, found := forwarder.consumer.Peek()
		if !found || delivery.Envelope.Large != nil && forwarder.peer.downloads >= maxDownloads {
			return found
		}
		forwarder.consumer.Next()
		forwarder.writeMessage(delivery, scratch)
	}
	return false
}

func (forwarder *Forwarder) writeMessage(delivery core.Delivery, scratch []byte) {
	peer, sent, key := forwarder.peer, delivery.Envelope, delivery.Ticket.Key()
	kind, prefix := messageItem, appendNumbers(scratch, key.Rank, key.Sequence)
	large := sent.Large != nil || len(sent.Body) > inlineBytes
	if large {
		kind, prefix = largeItem, appendNumbers(prefix, uint64(sent.BodyBytes()))
	}
	parts, _ := sent.Stored(prefix)
	if size := len(parts[0]) + len(parts[1]); size > maxHeadBytes {
		forwarder.dispose(delivery.Ticket, fmt.Errorf("it has %d bytes beside its body, and the limit is %d", size, maxHeadBytes))
		return
	}
	if large {
		forwarder.body, parts[2] = outgoingBody{left: sent.BodyBytes(), memory: sent.Body}, nil
		if sent.Large != nil && sent.Large.Size() > 0 {
			forwarder.body.download = peer.client.Download(sent, sent.Codec)
			peer.downloads++
		}
	}
	peer.put(kind, forwarder.number, prefix, parts[0], parts[1], parts[2])
	cost := windowCost(len(parts[0])+len(parts[1])+len(parts[2]), large)
	forwarder.flights.Push(&flightPool, flight{ticket: delivery.Ticket, bytes: cost})
	forwarder.heldBytes += cost
	forwarder.next++
}

func (forwarder *Forwarder) writeChunk() (written bool) {
	body := &forwarder.body
	chunk := body.memory[:min(len(body.memory), inlineBytes)]
	if body.memory = body.memory[len(chunk):]; body.download != nil {
		var err error
		if chunk, err = body.download.Next(); errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			forwarder.fail(fmt.Errorf("cannot read a large message: %w", err))
		}
	}
	if len(chunk) == 0 {
		return false
	}
	forwarder.peer.put(chunkItem, forwarder.number, chunk)
	forwarder.chunkBytes += uint64(len(chunk))
	if body.left -= int64(len(chunk)); body.left == 0 {
		forwarder.dropBody()
	}
	return true
}

func (forwarder *Forwarder) dropBody() {
	if download := forwarder.body.download; download != nil {
		download.Close()
		forwarder.peer.downloads--
	}
	forwarder.body = outgoingBody{}
}
