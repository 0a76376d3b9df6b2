package envelope

import (
	"errors"

	"github.com/trivium-mq/trivium/core/message"
)

// Checker is a Codec that can judge a message that its protocol has not seen arrive.
type Checker interface {
	// Check refuses what the protocol would have refused. Unless the message is
	// whole, its body is yet to come.
	Check(head, body []byte, whole bool) error
}

// BodyScanner is a Checker whose bodies have a form of their own.
type BodyScanner interface {
	// ScanBody follows Check, and returns the check of each part of the body in turn.
	ScanBody(head []byte) func(chunk []byte, last bool) error
}

// Check must pass before a message that another broker sent is used in any way.
func (envelope *Envelope) Check(whole bool) error {
	if envelope.Codec == nil {
		if envelope.forms.Load().model.ReplyTo.Kind > message.TemporaryTopic {
			return errors.New("the reply address is of no known kind")
		}
		return nil
	}
	checker, able := envelope.Codec.(Checker)
	if !able {
		return errors.New("its protocol's messages cannot be checked")
	}
	return checker.Check(envelope.Head, envelope.Body, whole)
}

// Peek returns the id and the sender in a stored form, or in the first of its parts.
func Peek(data []byte) (id uint64, sender []byte) {
	if len(data) < 4 || data[0] != storedVersion {
		return 0, nil
	}
	in := reader{rest: data[4:]}
	id = in.unsigned()
	_, _, _, _ = in.signed(), in.signed(), in.signed(), in.bytes()
	return id, in.bytes()
}
