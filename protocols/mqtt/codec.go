package mqtt

import (
	"io"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/convert"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// Codec maps MQTT's form of a message to and from the shared model. The body is
// the payload, and the head is:
//
//	version (1) | QoS in bits 0-1, retain in bit 2 | MQTT 5 properties
//
// The properties are those that reach a subscriber unchanged, in the order in
// which they arrived. The expiry is the envelope's.
var Codec envelope.Codec = codec{}

const (
	headVersion    = 1
	headFixedBytes = 2
	headQoSMask    = 0x03
	headRetainFlag = 0x04
)

type codec struct{}

func appendHead(head []byte, qos uint8, retain bool, properties packet.Properties) []byte {
	if retain {
		qos |= headRetainFlag
	}
	head = append(head, headVersion, qos)
	if len(properties) == 0 {
		return head
	}
	return properties.AppendForwarded(head)
}

func headQoS(head []byte) uint8 { return head[1] & headQoSMask }

func headRetain(head []byte) bool { return head[1]&headRetainFlag != 0 }

func headProperties(head []byte) packet.Properties { return head[headFixedBytes:] }

// field is a part of the shared model that travels as a user property.
type field uint8

const (
	noField field = iota
	priorityField
	groupField
	groupSequenceField
	messageIDField
	subjectField
	createdField
	deliverAtField
	delayField
)

// fieldReader tells fields from the application's properties. The first valid
// value of a field's name is the field; any other stays a property.
type fieldReader struct{ seen uint16 }

func (reader *fieldReader) read(name, value []byte) (found field, number int64) {
	var lowest, highest int64
	switch string(name) {
	case convert.GroupName:
		found = groupField
	case convert.MessageIDName:
		found = messageIDField
	case convert.SubjectName:
		found = subjectField
	case convert.PriorityName:
		found, highest = priorityField, 9
	case convert.GroupSequenceName:
		found, lowest, highest = groupSequenceField, -1<<31, 1<<31-1
	case convert.CreatedName:
		found, lowest, highest = createdField, 1, convert.MaxUnixMilliseconds
	case convert.DeliverAtName:
		found, lowest, highest = deliverAtField, 1, convert.MaxUnixMilliseconds
	case convert.DelayName:
		found, highest = delayField, convert.MaxUnixMilliseconds
	}
	if found == noField || len(value) == 0 || reader.saw(found) {
		return noField, 0
	}
	if highest != 0 {
		var err error
		if number, err = strconv.ParseInt(string(value), 10, 64); err != nil || number < lowest || number > highest {
			return noField, 0
		}
	}
	reader.seen |= 1 << found
	return found, number
}

func (reader *fieldReader) saw(wanted field) bool { return reader.seen&(1<<wanted) != 0 }

// readRouting sets the fields of a new envelope that its head decides, and
// returns its duplicate id.
func readRouting(into *envelope.Envelope) (duplicateID string) {
	into.Durable = headQoS(into.Head) > 0
	var reader fieldReader
	for property := range headProperties(into.Head).All() {
		if property.ID != packet.UserProperty {
			continue
		}
		switch found, number := reader.read(property.Name, property.Value); {
		case found == priorityField:
			into.Priority = uint8(number)
		case found == groupField:
			into.Group = string(property.Value)
		case found == groupSequenceField:
			into.ClosesGroup = number == -1
		case found == deliverAtField:
			into.DeliverAt = number
		case found == delayField && number > 0 && !reader.saw(deliverAtField):
			into.DeliverAt = nowMilliseconds() + number
		case duplicateID == "" && string(property.Name) == envelope.DuplicateIDProperty:
			duplicateID = string(property.Value)
		}
	}
	return duplicateID
}

func nowMilliseconds() int64 { return time.Now().UnixMilli() }

func (codec) ID() envelope.CodecID { return envelope.MQTT }

func (codec) DecodeHead(into *message.Message, head []byte) {
	var reader fieldReader
	for property := range headProperties(head).All() {
		switch property.ID {
		case packet.PayloadFormat:
			into.Text = property.Number == 1
		case packet.ContentType:
			into.ContentType = string(property.Value)
		case packet.ResponseTopic:
			into.ReplyTo, _ = destinationOf(string(property.Value))
		case packet.CorrelationData:
			into.Correlation = convert.CorrelationText(property.Value)
		case packet.UserProperty:
			switch found, number := reader.read(property.Name, property.Value); found {
			case noField:
				into.Properties = append(into.Properties, message.Property{Name: string(property.Name), Value: string(property.Value)})
			case groupSequenceField:
				into.GroupSequence = int32(number)
			case messageIDField:
				into.ID = string(property.Value)
			case subjectField:
				into.Subject = string(property.Value)
			case createdField:
				into.Created = time.UnixMilli(number)
			default: // The envelope has it.
			}
		}
	}
	into.Text = into.Text || convert.Textual(into.ContentType)
}

func (codec) DecodeBody(into *message.Message, _, body []byte) {
	into.Body = body
	into.Text = into.Text && utf8.Valid(body)
}

func (codec) OpenBody(into *message.Message, _ []byte, body *io.SectionReader) (err error) {
	into.Stream, into.StreamBytes = body, body.Size()
	if into.Text {
		into.Text, err = convert.IsUTF8(io.NewSectionReader(body, 0, body.Size()))
	}
	return err
}

func (codec) EncodeHead(from *message.Message) []byte {
	var qos uint8
	if from.Durable {
		qos = 2
	}
	head := appendHead(make([]byte, 0, 64), qos, false, nil)
	if from.Text && utf8.Valid(from.Body) {
		head = append(head, byte(packet.PayloadFormat), 1)
	}
	if from.ContentType != "" {
		head = packet.AppendText(head, packet.ContentType, from.ContentType)
	}
	if from.ReplyTo.Name != "" {
		// Cut short or mended, the topic would send the reply somewhere else.
		if topic := topicOf(from.ReplyTo); len(topic) <= packet.MaxStringBytes && packet.CheckTopic(topic) == nil {
			head = packet.AppendText(head, packet.ResponseTopic, string(topic))
		}
	}
	if from.Correlation != "" {
		head = packet.AppendCorrelationData(head, convert.CorrelationData(from.Correlation))
	}
	head = appendFields(head, from)
	return appendUserProperties(head, from.Properties)
}

func appendFields(head []byte, from *message.Message) []byte {
	add := func(present bool, name string, value any) {
		if present {
			head = packet.AppendUserProperty(head, name, convert.PropertyText(value))
		}
	}
	if from.Priority != nil {
		add(true, convert.PriorityName, *from.Priority)
	}
	add(from.Group != "", convert.GroupName, from.Group)
	add(from.GroupSequence != 0, convert.GroupSequenceName, from.GroupSequence)
	add(from.ID != "", convert.MessageIDName, from.ID)
	add(from.Subject != "", convert.SubjectName, from.Subject)
	add(!from.Created.IsZero(), convert.CreatedName, from.Created)
	add(!from.DeliverAt.IsZero(), convert.DeliverAtName, from.DeliverAt)
	return head
}

func appendUserProperties(head []byte, properties message.Properties) []byte {
	for _, property := range properties {
		head = packet.AppendUserProperty(head, property.Name, convert.PropertyText(property.Value))
	}
	return head
}

func (codec) Amend(head []byte, changes envelope.Amendment) []byte {
	amended := slices.Clone(head[:headFixedBytes])
	for property := range headProperties(head).All() {
		if property.ID == packet.UserProperty {
			name := string(property.Name)
			if changes.Replaces(name) || changes.ClearTimes && (name == convert.DeliverAtName || name == convert.DelayName) {
				continue
			}
		}
		amended = append(amended, property.Encoded...)
	}
	return appendUserProperties(amended, changes.Properties)
}
