package envelope

import (
	"io"

	"github.com/trivium-mq/trivium/core/message"
)

// CodecID says in which protocol's form a message is kept.
type CodecID uint8

// The identifiers are stored, so their numbers never change.
const (
	Native CodecID = iota
	AMQP
	MQTT
	STOMP
	codecCount
)

// Codec maps one protocol's form of a message, a head and a body, to and from
// the shared model. The protocol has checked a head before it makes an envelope
// of it, so conversion never fails. A codec has no state and changes no slice
// that it is given; what it returns may share their memory.
//
// The envelope's own fields win over the head: decoding need not set Address,
// Durable, Priority, Group, Expires or DeliverAt.
type Codec interface {
	ID() CodecID

	// DecodeHead sets every field that does not depend on the body.
	DecodeHead(into *message.Message, head []byte)

	// DecodeBody follows DecodeHead and sets Body. It sets Text and ContentType
	// too where the body decides them.
	DecodeBody(into *message.Message, head, body []byte)

	// OpenBody is DecodeBody for a large body: it sets Stream and StreamBytes.
	// It runs off the event loops, and fails only if reading does.
	OpenBody(into *message.Message, head []byte, body *io.SectionReader) error

	// EncodeHead returns the head that goes with the message's content, which
	// becomes the body unchanged.
	EncodeHead(from *message.Message) []byte

	// Amend returns a copy of a head with the broker's changes.
	Amend(head []byte, changes Amendment) []byte
}

// Amendment is what the broker changes in a message that it moves or marks.
type Amendment struct {
	// Properties replace any of the same name. Values are strings, int64s and bools.
	Properties message.Properties
	// ClearTimes takes out the expiry and the delivery time, so that no client
	// discards a dead letter as expired.
	ClearTimes bool
}

// Names of the properties that the broker reads or writes, as in Artemis.
const (
	DuplicateIDProperty     = "_AMQ_DUPL_ID"
	LastValueProperty       = "_AMQ_LVQ_NAME"
	OriginalAddressProperty = "_AMQ_ORIG_ADDRESS"
	OriginalQueueProperty   = "_AMQ_ORIG_QUEUE"
	OriginalIDProperty      = "_AMQ_ORIG_MESSAGE_ID"
	ActualExpiryProperty    = "_AMQ_ACTUAL_EXPIRY"
	// The stamps, which a sender cannot set while the broker does. A codec keeps its
	// protocol's own field for the user, such as JMSXUserID, equal to the first.
	ValidatedUserProperty    = "_AMQ_VALIDATED_USER"
	ClientIDProperty         = "_TRIVIUM_CLIENT_ID"
	IngressTimestampProperty = "_AMQ_INGRESS_TIMESTAMP"
	// ReasonProperty says why a message was dead-lettered. Artemis has none.
	ReasonProperty = "_TRIVIUM_REASON"
)
