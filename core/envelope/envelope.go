// Package envelope holds a message on its way through the broker: the bytes that
// it arrived in, and beside them the few fields that routing needs. It is a part
// of the broker and not for import.
//
// An envelope is filled by one goroutine and never changes once it is routed, so
// that all its receivers can share it.
package envelope

import (
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/store"
)

// Envelope is one message. Times are Unix milliseconds on the broker's clock,
// and zero means none.
type Envelope struct {
	// Codec reads Head and Body. It is nil for a message that a Go program sent,
	// which stays a model until it has to be stored.
	Codec Codec
	Head  []byte
	// Body is empty when Large is set.
	Body []byte

	Group     string
	ExpiresAt int64
	DeliverAt int64

	// The core sets these when it routes the message.

	// Address is where the message was sent, without any "::queue".
	Address string
	// Sender is the client id of the connection that sent it, for no-local.
	Sender string
	Large  store.Body
	// ID is unique in this broker, and grows with the order of routing.
	ID        uint64
	ArrivedAt int64
	// UntypedIsText makes a UTF-8 body with no content type text.
	UntypedIsText bool

	Durable bool
	// Priority runs from 0 to 9.
	Priority uint8
	// ClosesGroup is set by a group sequence of -1.
	ClosesGroup bool

	// size is what Measure found, or zero.
	size  uint32
	forms atomic.Pointer[forms]
}

// New returns an envelope of the default priority with its own copy of head and
// body. Small messages take a single allocation.
func New(codec Codec, head, body []byte) *Envelope {
	envelope, room := allocate(len(head) + len(body))
	split := copy(room, head)
	end := split + copy(room[split:], body)
	envelope.Codec = codec
	envelope.Head = room[:split:split]
	envelope.Body = room[split:end:end]
	envelope.Priority = message.DefaultPriority
	return envelope
}

// Copy returns an envelope of the same message, whose own fields the caller may change.
func (envelope *Envelope) Copy() *Envelope {
	copied := envelope.copyFields()
	if envelope.Codec == nil {
		copied.keepModel(envelope.forms.Load().model)
	}
	return copied
}

// copyFields leaves out what was measured and converted.
func (envelope *Envelope) copyFields() *Envelope {
	return &Envelope{
		Codec: envelope.Codec, Head: envelope.Head, Body: envelope.Body, Large: envelope.Large,
		Group: envelope.Group, ClosesGroup: envelope.ClosesGroup, ExpiresAt: envelope.ExpiresAt, DeliverAt: envelope.DeliverAt,
		Address: envelope.Address, Sender: envelope.Sender, ID: envelope.ID, ArrivedAt: envelope.ArrivedAt,
		UntypedIsText: envelope.UntypedIsText, Durable: envelope.Durable, Priority: envelope.Priority,
	}
}

// BodyBytes is the length of the body as it arrived, large or not.
func (envelope *Envelope) BodyBytes() int64 {
	if envelope.Large != nil {
		return envelope.Large.Size()
	}
	return int64(len(envelope.Body))
}

// Expired reports whether the message's time ran out by now.
func (envelope *Envelope) Expired(now int64) bool {
	return envelope.ExpiresAt != 0 && envelope.ExpiresAt <= now
}
