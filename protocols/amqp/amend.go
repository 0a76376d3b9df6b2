package amqp

import (
	"math"
	"slices"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// artemisAnnotations are where Artemis's AMQP clients look for these properties.
var artemisAnnotations = map[string]wire.Symbol{
	envelope.OriginalAddressProperty:  "x-opt-ORIG-ADDRESS",
	envelope.OriginalQueueProperty:    "x-opt-ORIG-QUEUE",
	envelope.OriginalIDProperty:       "x-opt-ORIG-MESSAGE-ID",
	envelope.ActualExpiryProperty:     "x-opt-ACTUAL-EXPIRY",
	envelope.IngressTimestampProperty: envelope.IngressAnnotationName,
}

func (codec) Amend(head []byte, changes envelope.Amendment) []byte {
	sections := layoutOf(head)
	var annotations, applicationProperties wire.Map
	for _, property := range changes.Properties {
		applicationProperties = append(applicationProperties, wire.Pair{Key: property.Name, Value: property.Value})
		if name, mirrored := artemisAnnotations[property.Name]; mirrored {
			annotations = append(annotations, wire.Pair{Key: name, Value: property.Value})
		}
	}
	if changes.ClearTimes {
		if fields, _ := readHeader(sections.header); fields.ttlMilliseconds != 0 {
			fields.ttlMilliseconds = 0
			sections.header = fields.append(nil)
		}
		sections.properties = appendWithoutExpiry(nil, sections.properties)
		annotations = append(annotations, wire.Pair{Key: convert.DeliveryTimeAnnotation}, wire.Pair{Key: deliveryDelayAnnotation})
	}
	if _, stamped := changes.Properties.Get(envelope.ValidatedUserProperty); stamped {
		sections.properties = withUserID(sections.properties, userID(changes.Properties))
	}
	sections.annotations = amendPairs(wire.SectionMessageAnnotations, sections.annotations, annotations, changes)
	sections.applicationProperties = amendPairs(wire.SectionApplicationProperties, sections.applicationProperties, applicationProperties, changes)
	return sections.appendHead(nil)
}

func withUserID(section wire.Value, user []byte) wire.Value {
	from, into := elementsOf(section), wire.List(nil, wire.SectionProperties)
	if from.More() {
		into.Raw(from.Next())
	} else {
		into.Null()
	}
	from.Next()
	for into.Binary(user); from.More(); {
		into.Raw(from.Next())
	}
	return into.End()
}

// amendPairs replaces keys of a section, and drops those that cause replaces. A change
// with no value removes its key.
func amendPairs(kind wire.Descriptor, section wire.Value, changes wire.Map, cause envelope.Amendment) wire.Value {
	if len(changes) == 0 {
		return section
	}
	into := wire.Pairs(nil, kind)
	for from := elementsOf(section); from.More(); {
		key, value := from.Next(), from.Next()
		name := string(key.Bytes())
		if !cause.Replaces(name) && !slices.ContainsFunc(changes, func(change wire.Pair) bool { return change.Key == name || change.Key == wire.Symbol(name) }) {
			into.Raw(key)
			into.Raw(value)
		}
	}
	for _, change := range changes {
		if change.Value != nil {
			into.Any(change.Key)
			into.Any(change.Value)
		}
	}
	return into.End()
}

// departure is what one delivery changes in a message's head.
type departure struct {
	failedAttempts uint32
	redelivered    bool
	// remainingMilliseconds is the time left to live, or zero without an expiry.
	remainingMilliseconds int64
	// relativeExpiry leaves out the absolute time, for clients whose clocks are off.
	relativeExpiry bool
	// replyKind, unless Any, gives the reply address a type.
	replyKind message.Kind
}

func (departure departure) appendHead(buffer, head []byte) []byte {
	sections := layoutOf(head)
	fields, _ := readHeader(sections.header)
	fields.deliveryCount = departure.failedAttempts
	fields.firstAcquirer = fields.firstAcquirer && !departure.redelivered
	if departure.remainingMilliseconds <= math.MaxUint32 {
		fields.ttlMilliseconds = uint32(departure.remainingMilliseconds)
	}
	buffer = fields.append(buffer)
	sections.header = nil
	if jmsType := slices.Index(convert.JMSKinds, departure.replyKind); jmsType >= 0 {
		sections.annotations = amendPairs(wire.SectionMessageAnnotations, sections.annotations,
			wire.Map{{Key: wire.Symbol(convert.ReplyTypeAnnotation), Value: int8(jmsType)}}, envelope.Amendment{})
	}
	if departure.relativeExpiry && departure.remainingMilliseconds != 0 {
		buffer = appendWithoutExpiry(append(buffer, sections.annotations...), sections.properties)
		sections.annotations, sections.properties = nil, nil
	}
	return sections.appendHead(buffer)
}
