package amqp

import (
	"errors"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// partial is the delivery that is arriving on a link.
type partial struct {
	transaction *transaction
	size        int64
	// buffer holds all that has arrived or, once there is an upload, the head.
	buffer  []byte
	upload  *core.Upload
	scanner bodyScanner
	// failure has the rest of the delivery discarded.
	failure *wire.Error
	// chargedBytes is its share of the connection's partialBytes.
	chargedBytes int
}

func (producer *producer) Transferred(part *engine.Part) {
	connection, partial := producer.connection, &producer.partial
	if part.Aborted {
		producer.resetPartial()
		producer.review()
		return
	}
	if part.Transaction != nil && partial.transaction == nil {
		if partial.transaction = connection.transactions[string(part.Transaction)]; partial.transaction == nil {
			partial.failure = errUnknownTransaction
		}
	}
	if part.Format != 0 {
		partial.failure = wire.Errorf(wire.NotImplemented, "message format %d is not supported", part.Format)
	}
	partial.size += int64(len(part.Payload))
	if limit := connection.options.MaxMessageBytes; limit > 0 && partial.size > limit {
		producer.transport.Detach(true, wire.Errorf(wire.MessageSizeExceeded,
			"a message has more than %d bytes; send less or raise max-message-size", limit))
		return
	}
	if partial.failure == nil {
		partial.failure = producer.take(part)
	}
	if !part.Last {
		producer.charge()
		return
	}
	transaction, failure := partial.transaction, partial.failure
	producer.resetPartial()
	if failure != nil {
		connection.log().Warn("Refused an AMQP message", "error", failure, "link", producer.claim.key.name)
		producer.conclude(part.DeliveryID, part.Settled, transaction, failure)
		producer.review()
	} else if producer.transport.Credit() == 0 {
		producer.review()
	}
}

// take adds one frame to the delivery, and sends the message after the last.
func (producer *producer) take(part *engine.Part) *wire.Error {
	partial := &producer.partial
	if partial.upload != nil {
		return producer.stream(part, part.Payload)
	}
	data := part.Payload
	if !part.First {
		partial.buffer = append(partial.buffer, data...)
		data = partial.buffer
	}
	var arrival arrival
	err := arrival.parse(data)
	headKnown := err == nil && (arrival.bodyKind != 0 || part.Last)
	switch {
	case err != nil && (part.Last || !errors.Is(err, wire.ErrShort)):
		return malformedMessage(err)
	case arrival.headBytes > maxHeadBytes, !headKnown && len(data) > maxHeadBytes:
		return wire.Errorf(wire.MessageSizeExceeded, "a message has more than %d bytes of annotations and properties", maxHeadBytes)
	}
	head, body := data[:arrival.headBytes], data[arrival.headBytes:]
	bodyBytes := max(arrival.contentBytes, int64(len(body)))
	switch {
	case headKnown && producer.isLarge(bodyBytes):
		partial.buffer, partial.scanner = slices.Clone(head), arrival.scanBody()
		partial.upload = producer.connection.client.NewUpload()
		return producer.stream(part, body)
	case !part.Last:
		if part.First {
			partial.buffer = slices.Clone(data)
		}
		return nil
	}
	if err := arrival.inspectWith(body); err != nil {
		return malformedMessage(err)
	}
	return producer.send(part, head, body, &arrival, nil)
}

// isLarge reports whether a body goes to disk as it arrives.
func (producer *producer) isLarge(bodyBytes int64) bool {
	connection := producer.connection
	if bodyBytes > connection.options.MinLargeMessageBytes {
		return true
	}
	return bodyBytes > spillBodyBytes &&
		(connection.partialBytes > maxPartialBytes/2 || (producer.heldBytes > spillHeldBytes && producer.core.Blocked()))
}

func (producer *producer) stream(part *engine.Part, body []byte) *wire.Error {
	partial := &producer.partial
	if err := partial.scanner.scan(body); err != nil {
		return malformedMessage(err)
	}
	partial.upload.Write(body)
	if !part.Last {
		return nil
	}
	arrival := arrival{layout: layoutOf(partial.buffer)}
	if err := errors.Join(partial.scanner.end(), arrival.inspect()); err != nil {
		return malformedMessage(err)
	}
	failure := producer.send(part, partial.buffer, nil, &arrival, partial.upload)
	if failure == nil {
		partial.upload = nil
	}
	return failure
}

// charge counts an unfinished delivery against the connection's limit.
func (producer *producer) charge() {
	connection, partial := producer.connection, &producer.partial
	if partial.failure != nil {
		partial.discard()
	}
	charged := cap(partial.buffer)
	if partial.upload != nil {
		charged += uploadBytes
	}
	connection.partialBytes += charged - partial.chargedBytes
	partial.chargedBytes = charged
	if connection.partialBytes > maxPartialBytes {
		connection.engine.Close(wire.Errorf(wire.ResourceLimitExceeded,
			"unfinished messages take more than %d bytes; finish some before starting more", maxPartialBytes))
	}
}

func (partial *partial) discard() {
	if partial.upload != nil {
		partial.upload.Abort()
	}
	partial.buffer, partial.upload = nil, nil
}

func (producer *producer) resetPartial() {
	producer.partial.discard()
	producer.connection.partialBytes -= producer.partial.chargedBytes
	producer.partial = partial{}
}
