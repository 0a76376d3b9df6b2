package matrix

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/interop/drivers"
)

func durableField(cell *cell) {
	pass := cell.channel(cell.topic("news"))
	for _, durable := range []bool{true, false} {
		message := text("body")
		message.Durable = durable
		same(cell, "the durable mark", pass(message).Durable, durable)
	}
}

func contentTypeField(cell *cell) {
	pass := cell.channel(cell.topic("news"))
	for _, message := range []drivers.Message{
		{Body: []byte(`{"a":1}`), Text: new(true), ContentType: "application/json"},
		{Body: []byte("\x89PNG"), ContentType: "image/png"},
	} {
		message.Durable = true
		same(cell, "the content type", pass(message).ContentType, message.ContentType)
	}
}

func replyAddressField(cell *cell) {
	replies := cell.topic("replies")
	message := text("body")
	message.ReplyTo = cell.sender.spell(replies)
	got, want := cell.pass(message).ReplyTo, cell.receiver.spell(replies)
	if !cell.sender.protocol.typedReplyTo {
		// A bare name may stay bare.
		if got.Address != replies.name {
			same(cell, "the reply address", got.Address, want.Address)
		}
		return
	}
	same(cell, "the reply address", got.Address, want.Address)
	if got.Kind != "" {
		same(cell, "the kind of the reply address", got.Kind, want.Kind)
	}
}

func correlationField(cell *cell) {
	message := text("body")
	message.Correlation = "order:17/ü"
	same(cell, "the correlation", cell.pass(message).Correlation, message.Correlation)
}

func subjectField(cell *cell) {
	message := text("body")
	message.Subject = "order"
	same(cell, "the subject", cell.pass(message).Subject, message.Subject)
}

func identifierField(cell *cell) {
	sent, received := cell.passStamped(func(message *drivers.Message) { message.ID = "ID:order-17" })
	same(cell, "the message id", received.ID, sent.ID)
}

func createdField(cell *cell) {
	sent, received := cell.passStamped(func(message *drivers.Message) { message.Created = 1_700_000_000_123 })
	same(cell, "the creation time", received.Created, sent.Created)
}

func scheduledField(cell *cell) {
	sent, received := cell.passStamped(func(message *drivers.Message) {
		message.DeliverAt = time.Now().Add(300 * time.Millisecond).UnixMilli()
	})
	if time.Now().UnixMilli() < sent.DeliverAt {
		cell.failf("the message came before its time")
	}
	same(cell, "the scheduled time", received.DeliverAt, sent.DeliverAt)
}

// passStamped passes a message with fields that a sender may overwrite, and returns it as it left and as it arrived.
func (cell *cell) passStamped(stamp func(*drivers.Message)) (sent, received drivers.Message) {
	topic := cell.topic("news")
	receiver := cell.connect(cell.receiver).subscribe(topic)
	sender := cell.connect(cell.sender)
	message := text("body")
	stamp(&message)
	sender.step(func(ctx context.Context) (err error) {
		sent, err = sender.inner.SendOne(ctx, cell.sender.spell(topic), message)
		return err
	})
	return sent, receiver.expect("body").Message
}

func groupField(cell *cell) {
	message := text("body")
	message.Group, message.GroupSequence = "customer-7", 3
	received := cell.pass(message)
	same(cell, "the group", received.Group, message.Group)
	same(cell, "the group sequence", received.GroupSequence, message.GroupSequence)
}

func expiryField(cell *cell) {
	pass := cell.channel(cell.topic("news"))
	message := text("body")
	same(cell, "the expiry of a message that was sent without one", pass(message).Expires, 0)
	start := time.Now()
	message.Expires = start.Add(time.Hour).UnixMilli()
	received := pass(message).Expires
	if received == 0 {
		cell.failf("the expiry is missing")
	}
	// A duration gains the time that it travels, and MQTT rounds it to seconds on the way in and out.
	if drift := time.Duration(received-message.Expires) * time.Millisecond; drift.Abs() > time.Since(start)+2*time.Second {
		cell.failf("the expiry has moved by %v", drift)
	}
}

func priorityField(cell *cell) {
	const defaultPriority = 4
	orDefault := func(priority *int) int {
		if priority == nil {
			return defaultPriority
		}
		return *priority
	}
	pass := cell.channel(cell.topic("news"))
	for _, priority := range []*int{new(9), new(0), nil} {
		message := text("body")
		message.Priority = priority
		same(cell, "the priority", orDefault(pass(message).Priority), orDefault(priority))
	}
}

func propertiesField(cell *cell) {
	message := text("body")
	message.Properties = map[string]any{
		"colour": "red", "place": "Zürich 🏔", "awkward": "a:b\nc\\d", "blank": "",
		"count": 42.0, "below": -7.0, "ratio": 0.5, "urgent": true,
	}
	received := cell.pass(message).Properties
	typed := cell.sender.protocol.typedProperties && cell.receiver.protocol.typedProperties
	for _, name := range slices.Sorted(maps.Keys(message.Properties)) {
		want := message.Properties[name]
		if !typed {
			want = fmt.Sprint(want)
		}
		same(cell, "property "+name, received[name], want)
	}
}
