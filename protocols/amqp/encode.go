package amqp

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// largeTextContentType tells clients other than JMS that a data section is text.
const largeTextContentType = "text/plain; charset=utf-8"

func (codec) EncodeHead(from *message.Message) []byte {
	large := from.Stream != nil
	text := (from.Text || convert.Textual(from.ContentType)) && (large || utf8.Valid(from.Body))
	contentType := from.ContentType
	if text && large {
		contentType = cmp.Or(contentType, largeTextContentType)
	}

	head := make([]byte, 0, 96+len(from.Address))
	if from.Durable || from.Priority != nil {
		fields := header{durable: from.Durable, priority: message.DefaultPriority}
		if from.Priority != nil {
			fields.priority = uint8(min(max(*from.Priority, 0), 9))
		}
		head = fields.append(head)
	}
	head = appendAnnotations(head, from, text)
	head = appendProperties(head, from, contentType)
	head = appendApplicationProperties(head, from.Properties)
	switch {
	case large:
		return wire.AppendDataPrefix(head, from.StreamBytes)
	case text:
		return wire.AppendStringPrefix(head, int64(len(from.Body)))
	}
	return wire.AppendDataPrefix(head, int64(len(from.Body)))
}

func appendAnnotations(head []byte, from *message.Message, text bool) []byte {
	pairs := wire.Pairs(head, wire.SectionMessageAnnotations)
	pairs.Symbol(messageTypeAnnotation)
	if text {
		pairs.Any(jmsTextMessage)
	} else {
		pairs.Any(jmsBytesMessage)
	}
	if jmsType := slices.Index(jmsKinds, from.ReplyTo.Kind); jmsType >= 0 && from.ReplyTo.Name != "" {
		pairs.Symbol(replyTypeAnnotation)
		pairs.Any(int8(jmsType))
	}
	if stamp, stamped := from.Properties.Get(envelope.IngressTimestampProperty); stamped {
		if arrivedAt, err := strconv.ParseInt(convert.PropertyText(stamp), 10, 64); err == nil {
			pairs.Symbol(envelope.IngressAnnotationName)
			pairs.Any(arrivedAt)
		}
	}
	if !from.DeliverAt.IsZero() {
		pairs.Symbol(deliveryTimeAnnotation)
		pairs.Any(from.DeliverAt.UnixMilli())
	}
	return pairs.End()
}

func appendProperties(head []byte, from *message.Message, contentType string) []byte {
	fields := wire.List(head, wire.SectionProperties)
	fields.Any(identifier(from.ID))
	fields.Binary(userID(from.Properties))
	fields.Text(from.Address)
	fields.Text(from.Subject)
	fields.Text(from.ReplyTo.Name)
	fields.Any(identifier(from.Correlation))
	fields.Symbol(wire.Symbol(contentType))
	fields.Null() // content-encoding
	fields.Any(timestamp(from.Expires))
	fields.Any(timestamp(from.Created))
	fields.Text(from.Group)
	fields.OptionalUint(uint32(from.GroupSequence), from.GroupSequence != 0)
	return fields.End()
}

func identifier(text string) any {
	if text == "" {
		return nil
	}
	return convert.IdentifierValue(text)
}

func timestamp(moment time.Time) any {
	if moment.IsZero() {
		return nil
	}
	return moment
}

// appendApplicationProperties keeps the first value of a name that repeats, as it
// may in MQTT but not in an AMQP map.
func appendApplicationProperties(head []byte, properties message.Properties) []byte {
	if len(properties) == 0 {
		return head
	}
	pairs := wire.Pairs(head, wire.SectionApplicationProperties)
	seen := make(map[string]bool, len(properties))
	for _, property := range properties {
		if !seen[property.Name] {
			seen[property.Name] = true
			pairs.Any(property.Name)
			pairs.Any(property.Value)
		}
	}
	return pairs.End()
}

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
		annotations = append(annotations, wire.Pair{Key: deliveryTimeAnnotation}, wire.Pair{Key: deliveryDelayAnnotation})
	}
	if _, stamped := changes.Properties.Get(envelope.ValidatedUserProperty); stamped {
		sections.properties = withUserID(sections.properties, userID(changes.Properties))
	}
	sections.annotations = amendPairs(wire.SectionMessageAnnotations, sections.annotations, annotations, changes)
	sections.applicationProperties = amendPairs(wire.SectionApplicationProperties, sections.applicationProperties, applicationProperties, changes)
	return sections.appendHead(nil)
}

// userID returns the stamped user, or nil.
func userID(properties message.Properties) []byte {
	stamp, _ := properties.Get(envelope.ValidatedUserProperty)
	if user, _ := stamp.(string); user != "" {
		return []byte(user)
	}
	return nil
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
	if jmsType := slices.Index(jmsKinds, departure.replyKind); jmsType >= 0 {
		sections.annotations = amendPairs(wire.SectionMessageAnnotations, sections.annotations,
			wire.Map{{Key: wire.Symbol(replyTypeAnnotation), Value: int8(jmsType)}}, envelope.Amendment{})
	}
	if departure.relativeExpiry && departure.remainingMilliseconds != 0 {
		buffer = appendWithoutExpiry(append(buffer, sections.annotations...), sections.properties)
		sections.annotations, sections.properties = nil, nil
	}
	return sections.appendHead(buffer)
}
