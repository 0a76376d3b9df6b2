package mqtt

import (
	"bytes"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

func throughMQTT(from *message.Message) *envelope.Envelope {
	sent := envelope.New(Codec, Codec.EncodeHead(from), from.Body)
	readRouting(sent)
	return sent
}

func TestEveryFieldSurvivesMQTTsForm(t *testing.T) {
	sent := message.Message{
		Body: []byte("größe"), Text: true, ContentType: "x/y", Durable: true, Priority: new(7), ID: "ID:1", Subject: "order",
		ReplyTo: message.Destination{Name: "a/b.c", Kind: message.TemporaryQueue}, Correlation: "ID:AMQP_BINARY:00FF",
		Group: "g", GroupSequence: -1, Created: time.UnixMilli(5), DeliverAt: time.UnixMilli(6),
		Properties: message.Properties{{Name: "k", Value: "1"}, {Name: "priority", Value: "3"}, {Name: "k", Value: "2"}},
	}
	converted := throughMQTT(&sent)
	if got := converted.Model(); !reflect.DeepEqual(got, sent) || !converted.ClosesGroup {
		t.Errorf("got    %+v\nwanted %+v", got, sent)
	}
}

func TestUnsafeTextIsMended(t *testing.T) {
	got := throughMQTT(&message.Message{
		Text: true, Body: []byte{0xFF}, ReplyTo: message.Destination{Name: strings.Repeat("x", 70_000)},
		Properties: message.Properties{{Name: "a\x00b", Value: "\xFF"}, {Name: "long", Value: strings.Repeat("é", 40_000)}, {Name: "n", Value: 5}},
	}).Model()
	wanted := message.Message{Body: []byte{0xFF}, Properties: message.Properties{
		{Name: "a\uFFFDb", Value: "\uFFFD"}, {Name: "long", Value: strings.Repeat("é", packet.MaxStringBytes/2)}, {Name: "n", Value: "5"},
	}}
	if !reflect.DeepEqual(got, wanted) {
		t.Errorf("got %.40v", got)
	}
}

func TestRoutingReadsUserProperties(t *testing.T) {
	sent := envelope.New(Codec, appendUserProperties(appendHead(nil, 0, false, nil), message.Properties{
		{Name: "priority", Value: "urgent"}, {Name: "AMQ_SCHEDULED_DELAY", Value: 60_000}, {Name: envelope.DuplicateIDProperty, Value: "d"},
	}), nil)
	before := nowMilliseconds()
	if duplicateID := readRouting(sent); duplicateID != "d" || sent.Durable || sent.Priority != 4 || sent.DeliverAt < before+60_000 {
		t.Errorf("duplicate id %q, envelope %+v", duplicateID, sent)
	}

	amended := sent.Amended(envelope.Amendment{ClearTimes: true, Properties: message.Properties{{Name: envelope.DuplicateIDProperty, Value: int64(2)}}})
	wanted := appendUserProperties(appendHead(nil, 0, false, nil), message.Properties{{Name: "priority", Value: "urgent"}, {Name: envelope.DuplicateIDProperty, Value: "2"}})
	if !bytes.Equal(amended.Head, wanted) {
		t.Errorf("the amended head is %q", amended.Head)
	}
}

func TestLargeBodyIsTextOnlyIfItIsUTF8(t *testing.T) {
	text := strings.Repeat("a€😀", 30_000)
	for body, wanted := range map[string]bool{text: true, "a" + text: true, text[:len(text)-1]: false, text[:65535] + "\xFF" + text: false} {
		model := message.Message{Text: true}
		if err := Codec.OpenBody(&model, nil, io.NewSectionReader(strings.NewReader(body), 0, int64(len(body)))); err != nil {
			t.Fatal(err)
		}
		if read, _ := io.ReadAll(model.Stream); model.Text != wanted || string(read) != body {
			t.Errorf("a body of %d bytes: text is %t, and %d were read", len(body), model.Text, len(read))
		}
	}
}
