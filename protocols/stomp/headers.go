package stomp

import (
	"bytes"
	"strconv"
	"unicode"

	"github.com/trivium-mq/trivium/protocols/convert"
)

// role is what a header of SEND or MESSAGE means to the broker.
type role uint8

const (
	userHeader role = iota
	// brokerHeader is the broker's to write, so a sender's is dropped.
	brokerHeader

	// These steer a send, or become fields of the envelope.
	destinationHeader
	destinationTypeHeader
	receiptHeader
	transactionHeader
	lengthHeader
	persistentHeader
	priorityHeader
	expiresHeader
	delayHeader
	deliverAtHeader
	groupHeader
	groupAliasHeader

	// These stay in the head.
	contentTypeHeader
	correlationHeader
	replyToHeader
	subjectHeader
	messageIDHeader
	createdHeader
	groupSequenceHeader

	roleCount
)

func roleOf(name []byte) role {
	switch string(name) {
	case "message-id", "subscription", "ack", "redelivered", "JMSXDeliveryCount":
		return brokerHeader
	case "destination":
		return destinationHeader
	case "destination-type":
		return destinationTypeHeader
	case "receipt":
		return receiptHeader
	case "transaction":
		return transactionHeader
	case "content-length":
		return lengthHeader
	case "persistent":
		return persistentHeader
	case convert.PriorityName:
		return priorityHeader
	case "expires":
		return expiresHeader
	case convert.DelayName:
		return delayHeader
	case convert.DeliverAtName:
		return deliverAtHeader
	case convert.GroupName:
		return groupHeader
	case "_AMQ_GROUP_ID":
		return groupAliasHeader
	case "content-type":
		return contentTypeHeader
	case "correlation-id":
		return correlationHeader
	case "reply-to":
		return replyToHeader
	case convert.SubjectName:
		return subjectHeader
	case convert.MessageIDName:
		return messageIDHeader
	case convert.CreatedName:
		return createdHeader
	case convert.GroupSequenceName:
		return groupSequenceHeader
	}
	return userHeader
}

// propertyPrefix goes before the name of a property that would otherwise pass for
// one of STOMP's own headers, so that it is neither obeyed nor lost.
const propertyPrefix = "property-"

// mimics reports whether a client could take the name for a header that has a
// role. Several trim names, and some ignore the case of content-length.
func mimics(name []byte) bool {
	if len(name) == 0 || !isVisibleASCII(name[0]) || !isVisibleASCII(name[len(name)-1]) {
		name = bytes.TrimFunc(name, func(character rune) bool {
			return character <= ' ' || unicode.IsSpace(character) || character == '\uFEFF'
		})
	}
	return len(name) == 0 || roleOf(name) != userHeader || len(name) == len("content-length") && bytes.EqualFold(name, []byte("content-length"))
}

func isVisibleASCII(character byte) bool { return ' ' < character && character < 0x7F }

// needsPrefix is also true of a name that has the prefix already, so that taking
// one off always gives the property's own name back.
func needsPrefix(name []byte) bool {
	for bytes.HasPrefix(name, []byte(propertyPrefix)) {
		name = name[len(propertyPrefix):]
	}
	return mimics(name)
}

func parseNumber(digits []byte) (number int64, valid bool) {
	number, err := strconv.ParseInt(string(bytes.TrimSpace(digits)), 10, 64)
	return number, err == nil
}

// appendNumber appends a header line. The label ends in its colon.
func appendNumber(output []byte, label string, number int64) []byte {
	return append(strconv.AppendInt(append(output, label...), number, 10), '\n')
}
