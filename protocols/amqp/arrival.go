package amqp

import (
	"errors"
	"hash/maphash"
	"math"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// arrival is what routing needs of a message. It shares the message's memory.
type arrival struct {
	layout
	head       header
	fields     properties
	kind       message.Kind
	deliverAt  int64
	delay      int64
	duplicates wire.Value
}

var errPropertyName = errors.New("an application property's name is not a string")

// inspect follows parse. It checks the whole head, so that no later reading of it
// can fail, and picks out the routing fields.
func (arrival *arrival) inspect() (err error) {
	for _, section := range [...]wire.Value{arrival.header, arrival.deliveryAnnotations, arrival.annotations,
		arrival.properties, arrival.applicationProperties} {
		if len(section) > 0 {
			if err := section.Check(); err != nil {
				return err
			}
		}
	}
	if arrival.head, err = readHeader(arrival.header); err != nil {
		return err
	}
	if len(arrival.properties) > 0 {
		if err := arrival.fields.read(arrival.properties); err != nil {
			return err
		}
	}
	for pairs := elementsOf(arrival.annotations); pairs.More(); {
		switch key, value := pairs.Next(), pairs.Next(); string(key.Bytes()) {
		case destinationTypeAnnotation:
			arrival.kind = annotatedKind(convert.JMSKinds, value)
		case routingTypeAnnotation:
			if arrival.kind == message.Any {
				arrival.kind = annotatedKind(routingKinds, value)
			}
		case convert.DeliveryTimeAnnotation:
			arrival.deliverAt, _ = value.Integer()
		case deliveryDelayAnnotation:
			arrival.delay, _ = value.Integer()
		}
	}
	for pairs := elementsOf(arrival.applicationProperties); pairs.More(); {
		key, value := pairs.Next(), pairs.Next()
		if !key.IsText() {
			return errPropertyName
		}
		if string(key.Bytes()) == envelope.DuplicateIDProperty {
			arrival.duplicates = value
		}
	}
	return nil
}

// inspectWith is inspect for a message whose whole body is at hand.
func (arrival *arrival) inspectWith(body []byte) error {
	scanner := arrival.scanBody()
	if err := scanner.scan(body); err != nil {
		return err
	}
	if err := scanner.end(); err != nil {
		return err
	}
	return arrival.inspect()
}

// envelope follows inspect, and copies the message.
func (arrival *arrival) envelope(head, body []byte, names *nameCache, now func() int64) *envelope.Envelope {
	// The count of failed deliveries is the broker's own, and starts at zero.
	if arrival.head.deliveryCount != 0 || len(arrival.deliveryAnnotations) > 0 {
		rebuilt := arrival.layout
		if arrival.head.deliveryCount != 0 {
			arrival.head.deliveryCount = 0
			rebuilt.header = arrival.head.append(nil)
		}
		head = rebuilt.appendHead(make([]byte, 0, len(head)))
	}
	wrapped := envelope.New(Codec, head, body)
	wrapped.Durable, wrapped.Priority = arrival.head.durable, min(arrival.head.priority, 9)
	wrapped.Group, wrapped.ClosesGroup = names.text(arrival.fields.groupID), arrival.fields.groupSequence == -1
	switch {
	case arrival.head.ttlMilliseconds != 0:
		wrapped.ExpiresAt = now() + int64(arrival.head.ttlMilliseconds)
	case arrival.fields.expiresAt != 0:
		wrapped.ExpiresAt = max(arrival.fields.expiresAt, 1)
	}
	switch {
	case arrival.deliverAt > 0:
		wrapped.DeliverAt = arrival.deliverAt
	case arrival.delay > 0:
		wrapped.DeliverAt = now() + min(arrival.delay, math.MaxInt64/2)
	}
	return wrapped
}

func (arrival *arrival) duplicateID() string {
	if arrival.duplicates.IsNull() {
		return ""
	}
	if content := arrival.duplicates.Bytes(); content != nil {
		return string(content)
	}
	return convert.PropertyText(propertyValue(arrival.duplicates))
}

// nameCache saves an allocation for each message whose group or address was seen
// recently.
type nameCache struct {
	seed  maphash.Seed
	names *[256]string
}

func (cache *nameCache) text(name []byte) string {
	const longestCached = 256
	if len(name) == 0 || len(name) > longestCached {
		return string(name)
	}
	if cache.names == nil {
		cache.seed, cache.names = maphash.MakeSeed(), new([256]string)
	}
	slot := &cache.names[uint8(maphash.Bytes(cache.seed, name))]
	if *slot != string(name) {
		*slot = string(name)
	}
	return *slot
}
