package envelope

import (
	"io"
	"slices"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/core/message"
)

// forms remembers what a message was converted to, for its other receivers.
type forms struct {
	// model is set, for good, on a message that a Go program sent.
	model      *message.Message
	modelBytes int

	mutex     sync.Mutex
	converted [codecCount]struct{ head, body []byte }
}

// FromModel wraps a message that a Go program sent, without encoding it. The
// envelope owns the model from then on.
func FromModel(model *message.Message) *Envelope {
	envelope := &Envelope{
		Body:        model.Body,
		Group:       model.Group,
		ClosesGroup: model.GroupSequence == -1,
		Durable:     model.Durable,
		Priority:    message.DefaultPriority,
		ExpiresAt:   unixMilliseconds(model.Expires),
		DeliverAt:   unixMilliseconds(model.DeliverAt),
	}
	if model.Priority != nil {
		envelope.Priority = uint8(min(max(*model.Priority, 0), 9))
	}
	model.Body, model.Stream = nil, nil
	envelope.keepModel(model)
	return envelope
}

// Fields returns the shared model without the content. Like all that this file
// returns, it shares memory with the envelope and must not be changed.
func (envelope *Envelope) Fields() message.Message {
	var model message.Message
	if envelope.Codec == nil {
		model = *envelope.forms.Load().model
	} else {
		envelope.Codec.DecodeHead(&model, envelope.Head)
	}
	model.Address = envelope.Address
	model.Durable = envelope.Durable
	model.Group = envelope.Group
	model.Expires = fromUnixMilliseconds(envelope.ExpiresAt)
	model.DeliverAt = fromUnixMilliseconds(envelope.DeliverAt)
	model.Priority = nil
	if envelope.Priority != message.DefaultPriority {
		model.Priority = new(int(envelope.Priority))
	}
	return model
}

// Model returns the shared model of a message that is not large.
func (envelope *Envelope) Model() message.Message {
	model := envelope.Fields()
	if envelope.Codec == nil {
		model.Body = envelope.Body
	} else {
		envelope.Codec.DecodeBody(&model, envelope.Head, envelope.Body)
	}
	if envelope.UntypedIsText && !model.Text && model.ContentType == "" {
		model.Text = utf8.Valid(model.Body)
	}
	return model
}

// OpenModel returns the shared model of a large message, whose content is its
// Stream. It waits for the disk, and the caller has a hold on the body.
func (envelope *Envelope) OpenModel() (message.Message, error) {
	model := envelope.Fields()
	body := io.NewSectionReader(envelope.Large, 0, envelope.Large.Size())
	if envelope.Codec == nil {
		model.Stream, model.StreamBytes = body, body.Size()
		return model, nil
	}
	err := envelope.Codec.OpenBody(&model, envelope.Head, body)
	return model, err
}

// As returns a message that is not large in a protocol's form: the bytes that it
// arrived in, or else one conversion that all its receivers share.
func (envelope *Envelope) As(codec Codec) (head, body []byte) {
	if envelope.Codec == codec {
		return envelope.Head, envelope.Body
	}
	if envelope.forms.Load() == nil {
		envelope.forms.CompareAndSwap(nil, new(forms))
	}
	forms := envelope.forms.Load()
	forms.mutex.Lock()
	defer forms.mutex.Unlock()
	form := &forms.converted[codec.ID()]
	if form.head == nil {
		model := envelope.Model()
		form.head, form.body = codec.EncodeHead(&model), model.Body
	}
	return form.head, form.body
}

// OpenAs is As for a large message, on the terms of OpenModel.
func (envelope *Envelope) OpenAs(codec Codec) (head []byte, body io.Reader, bodyBytes int64, err error) {
	if envelope.Codec == codec {
		return envelope.Head, io.NewSectionReader(envelope.Large, 0, envelope.Large.Size()), envelope.Large.Size(), nil
	}
	model, err := envelope.OpenModel()
	if err != nil {
		return nil, nil, 0, err
	}
	return codec.EncodeHead(&model), model.Stream, model.StreamBytes, nil
}

// Amended returns a copy with the broker's changes. The body is shared.
func (envelope *Envelope) Amended(changes Amendment) *Envelope {
	amended := envelope.copyFields()
	if changes.ClearTimes {
		amended.ExpiresAt, amended.DeliverAt = 0, 0
	}
	if envelope.Codec != nil {
		amended.Head = envelope.Codec.Amend(envelope.Head, changes)
		return amended
	}
	model := *envelope.forms.Load().model
	model.Properties = append(slices.DeleteFunc(slices.Clone(model.Properties), func(property message.Property) bool {
		return changes.Replaces(property.Name)
	}), changes.Properties...)
	amended.keepModel(&model)
	return amended
}

func unixMilliseconds(moment time.Time) int64 {
	if moment.IsZero() {
		return 0
	}
	return moment.UnixMilli()
}

func fromUnixMilliseconds(milliseconds int64) time.Time {
	if milliseconds == 0 {
		return time.Time{}
	}
	return time.UnixMilli(milliseconds)
}
