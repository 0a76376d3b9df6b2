package selector

import (
	"cmp"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
)

// field is a part of the message that is not one of its properties.
type field uint8

const (
	noField field = iota
	addressField
	contentTypeField
	correlationField
	createdField
	deliverAtField
	deliveryModeField
	durabilityField
	expiresField
	groupField
	groupSequenceField
	messageIDField
	persistentField
	prefixedIDField
	priorityField
	sizeField
	subjectField
	userField
)

// reservedNames are those of JMS and of Artemis.
var reservedNames = map[string]field{
	"JMSCorrelationID": correlationField,
	"JMSDeliveryMode":  deliveryModeField,
	"JMSDeliveryTime":  deliverAtField,
	"JMSExpiration":    expiresField,
	"JMSMessageID":     messageIDField,
	"JMSPriority":      priorityField,
	"JMSTimestamp":     createdField,
	"JMSType":          subjectField,
	"JMSXGroupID":      groupField,
	"JMSXGroupSeq":     groupSequenceField,
	"JMSXUserID":       userField,
	"AMQAddress":       addressField,
	"AMQDurable":       durabilityField,
	"AMQExpiration":    expiresField,
	"AMQGroupID":       groupField,
	"AMQPriority":      priorityField,
	"AMQSize":          sizeField,
	"AMQTimestamp":     createdField,
	"AMQUserID":        prefixedIDField,
	"_AMQ_GROUP_ID":    groupField,
}

// textNames are the headers and user properties that STOMP and MQTT map to
// fields. Whoever sent "type" expects to select by it.
var textNames = map[string]field{
	"NATIVE_MESSAGE_ID": messageIDField,
	"content-type":      contentTypeField,
	"correlation-id":    correlationField,
	"expires":           expiresField,
	"persistent":        persistentField,
	"priority":          priorityField,
	"timestamp":         createdField,
	"type":              subjectField,
}

func identifier(name string, offset int) *node {
	if reserved, found := reservedNames[name]; found {
		return &node{operation: header, field: reserved, offset: offset}
	}
	return &node{operation: property, name: name, field: textNames[name], offset: offset}
}

func (subject *candidate) property(named *node) value {
	content, found := subject.model.Properties.Get(named.name)
	if found || !subject.untyped {
		return propertyValue(content)
	}
	return subject.field(named.field)
}

func (subject *candidate) field(wanted field) value {
	model := subject.model
	switch wanted {
	case addressField:
		return optional(model.Address)
	case contentTypeField:
		return optional(model.ContentType)
	case correlationField:
		return optional(model.Correlation)
	case createdField:
		return integer(cmp.Or(milliseconds(model.Created), subject.arrivedAt))
	case deliverAtField:
		return integer(milliseconds(model.DeliverAt))
	case deliveryModeField:
		return choose(model.Durable, "PERSISTENT", "NON_PERSISTENT")
	case durabilityField:
		return choose(model.Durable, "DURABLE", "NON_DURABLE")
	case expiresField:
		return integer(milliseconds(model.Expires))
	case groupField:
		return optional(model.Group)
	case groupSequenceField:
		return integer(int64(model.GroupSequence))
	case messageIDField:
		return optional(model.ID)
	case persistentField:
		return choose(model.Durable, "true", "false")
	case prefixedIDField:
		if model.ID == "" || strings.HasPrefix(model.ID, "ID:") {
			return optional(model.ID)
		}
		return text("ID:" + model.ID)
	case priorityField:
		if model.Priority == nil {
			return integer(message.DefaultPriority)
		}
		return integer(int64(*model.Priority))
	case sizeField:
		return integer(subject.sizeBytes)
	case subjectField:
		return optional(model.Subject)
	case userField:
		stamp, _ := model.Properties.Get(envelope.ValidatedUserProperty)
		user, _ := stamp.(string)
		return optional(user)
	}
	return value{}
}

func optional(content string) value {
	if content == "" {
		return value{}
	}
	return text(content)
}

func choose(first bool, ifSo, otherwise string) value {
	if first {
		return text(ifSo)
	}
	return text(otherwise)
}

func milliseconds(moment time.Time) int64 {
	if moment.IsZero() {
		return 0
	}
	return moment.UnixMilli()
}
