package amqp

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// current is the message that a consumer has taken from the core and not yet
// written in full.
type current struct {
	taken    bool
	delivery core.Delivery
	// loaded says that outgoing has the head.
	loaded   bool
	outgoing engine.Outgoing
	download *core.Download
	// unread is what the download has yet to bring.
	unread int64
	// scratch is reused for heads that are changed on the way out.
	scratch []byte
}

// keptScratchBytes is the most that a consumer keeps between deliveries.
const keptScratchBytes = 2 << 10

func (consumer *consumer) Ready() {
	if !consumer.inTurn && consumer.answered {
		consumer.inTurn = true
		consumer.connection.ready = append(consumer.connection.ready, consumer)
	}
}

// deliver gives each ready consumer one turn, and reports whether any got further.
func (connection *connection) deliver() (progress bool) {
	turns := connection.ready
	if len(turns) == 0 {
		return false
	}
	connection.ready = connection.spareReady[:0]
	served := 0
	for ; served < len(turns) && connection.transport.Writable(); served++ {
		consumer := turns[served]
		consumer.inTurn = false
		advanced, again := consumer.turn()
		if progress = progress || advanced; again {
			consumer.Ready()
		}
	}
	// Those that had no turn go first next time.
	if served < len(turns) {
		turns, connection.ready = connection.ready, append(turns[:copy(turns, turns[served:])], connection.ready...)
	}
	clear(turns)
	connection.spareReady = turns
	return progress
}

// turn writes frames. It asks for another turn unless something will call Ready.
func (consumer *consumer) turn() (advanced, again bool) {
	const frameCostBytes = 32
	transport, current := consumer.transport, &consumer.current
	for budget := turnBytes; budget > 0 && !transport.Ended(); budget -= frameCostBytes {
		if !current.taken {
			if current.delivery, current.taken = consumer.core.Next(); !current.taken {
				if consumer.draining && consumer.core.Drained() {
					consumer.drained()
					advanced = true
				}
				return advanced, false
			}
		}
		if !transport.CanTransfer() {
			if transport.Draining() && transport.Credit() == 0 && !transport.MidDelivery() {
				transport.FinishDrain()
			}
			return advanced, false
		}
		if !consumer.load() {
			if current.taken {
				return advanced, true // The download wakes the connection.
			}
			advanced = true
			continue
		}
		advanced = true
		budget -= len(current.outgoing.Head) + len(current.outgoing.Body)
		if transport.Transfer(&current.outgoing) {
			if consumer.presettled && !consumer.browses {
				consumer.core.Settle(current.delivery.Ticket, core.Accept)
			}
			consumer.dropCurrent()
		}
	}
	return true, !transport.Ended()
}

// load reports whether there are bytes to write. It may give up on the message.
func (consumer *consumer) load() bool {
	current := &consumer.current
	wrapped := current.delivery.Envelope
	if wrapped.Large != nil {
		ready, err := consumer.loadLarge()
		switch {
		case errors.Is(err, core.ErrNotFound) && !current.loaded:
			// Another consumer has had it: this one browses, or was past ack-timeout.
			consumer.skip()
		case err != nil:
			// Qpid JMS cannot take an aborted delivery, so the link has to go.
			failure := wire.Errorf(wire.InternalError, "cannot read a large message: %v", err)
			consumer.connection.log().Warn("Detached an AMQP consumer", "error", failure, "queue", consumer.core.Queue())
			consumer.transport.Detach(true, failure)
		}
		return ready
	}
	if current.loaded {
		return true
	}
	head, body := wrapped.As(Codec)
	current.outgoing.Body = body
	return consumer.begin(head, int64(len(body)))
}

func (consumer *consumer) loadLarge() (ready bool, err error) {
	connection, current := consumer.connection, &consumer.current
	if current.download == nil {
		if connection.downloads >= maxDownloads {
			return false, nil
		}
		connection.downloads++
		current.download = connection.client.Download(current.delivery.Envelope, Codec)
	}
	if !current.loaded {
		head, bodyBytes, ready, err := current.download.Head()
		if !ready || err != nil || !consumer.begin(head, bodyBytes) {
			return false, err
		}
		current.unread = bodyBytes
	}
	if len(current.outgoing.Body) > 0 || current.unread <= 0 {
		return true, nil
	}
	chunk, err := current.download.Next()
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	current.unread -= int64(len(chunk))
	current.outgoing.Body, current.outgoing.More = chunk, current.unread > 0
	return len(chunk) > 0 && err == nil, err
}

// begin readies a delivery, unless the message is too large for this link.
func (consumer *consumer) begin(head []byte, bodyBytes int64) bool {
	current := &consumer.current
	delivery := &current.delivery
	changes := departure{failedAttempts: delivery.Attempts, redelivered: delivery.Redelivered}
	if expiresAt := delivery.Envelope.ExpiresAt; expiresAt != 0 {
		changes.remainingMilliseconds = max(expiresAt-consumer.connection.now(), 1)
		changes.relativeExpiry = consumer.core.RelativeExpiry()
	}
	if consumer.typed {
		changes.replyKind = consumer.connection.replyKind(head)
	}
	if changes != (departure{}) {
		current.scratch = changes.appendHead(current.scratch[:0], head)
		head = current.scratch
	}
	size := uint64(len(head)) + uint64(bodyBytes)
	switch {
	case consumer.maxMessageBytes != 0 && size > consumer.maxMessageBytes:
		consumer.passOver(size, consumer.maxMessageBytes)
		return false
	case bodyBytes > math.MaxUint32 && delivery.Envelope.Codec != Codec:
		consumer.passOver(size, math.MaxUint32)
		return false
	}
	current.loaded = true
	outgoing := &current.outgoing
	outgoing.Head, outgoing.Settled, outgoing.Cookie = head, consumer.presettled, uint64(delivery.Ticket)
	outgoing.Untracked = consumer.transport.Unsettled() >= maxUnsettled
	return true
}

// replyKind returns what a bare reply address means now. JMS would otherwise give it
// the type of its consumer, and the reply could go to a topic that nobody reads.
func (connection *connection) replyKind(head []byte) message.Kind {
	address := untypedReplyAddress(head)
	if address == nil {
		return message.Any
	}
	to := connection.withoutPrefix(connection.names.text(address), message.Any)
	return cmp.Or(to.Kind, connection.client.KindOf(to.Name), message.Queue)
}

func (consumer *consumer) passOver(size, limit uint64) {
	if !consumer.browses {
		consumer.core.Reject(consumer.current.delivery.Ticket,
			fmt.Sprintf("the message has %d bytes, and its AMQP consumer takes at most %d", size, limit))
	}
	consumer.skip()
}

func (consumer *consumer) skip() {
	consumer.dropCurrent()
	consumer.Flowed() // The core has counted credit that the link did not use.
}

func (consumer *consumer) dropCurrent() {
	if download := consumer.current.download; download != nil {
		download.Close()
		consumer.connection.downloads--
	}
	scratch := consumer.current.scratch
	if cap(scratch) > keptScratchBytes {
		scratch = nil
	}
	consumer.current = current{scratch: scratch}
}
