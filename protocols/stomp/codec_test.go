package stomp

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

func fullModel() message.Message {
	return message.Message{
		Body: []byte("hi"), Text: true, ContentType: "text/plain", ID: "ID:1", Subject: "car", Correlation: "a\n:\\b", GroupSequence: -1,
		ReplyTo: message.Destination{Name: "r", Kind: message.TemporaryTopic}, Created: time.UnixMilli(5),
		Properties: message.Properties{{Name: "a:b", Value: "c\r"}, {Name: "type", Value: "own"}, {Name: "property-ack", Value: ""}, {Name: "property-tax", Value: "1"}},
	}
}

func roundTrip(model message.Message) (decoded message.Message) {
	head := Codec.EncodeHead(&model)
	Codec.DecodeHead(&decoded, head)
	Codec.DecodeBody(&decoded, head, model.Body)
	return decoded
}

func TestCodecKeepsEveryField(t *testing.T) {
	if got := roundTrip(fullModel()); !reflect.DeepEqual(got, fullModel()) {
		t.Errorf("got %+v", got)
	}
	for kind := message.Any; kind <= message.TemporaryTopic; kind++ {
		for _, name := range []string{"r", " r", "/queue/r", "/temp-queue/r", "/address/r", "topic://r"} {
			want := message.Destination{Name: name, Kind: kind}
			if got := roundTrip(message.Message{ReplyTo: want}).ReplyTo; got != want {
				t.Errorf("%v becomes %v", want, got)
			}
		}
	}
}

// The head is stored, so a change here needs a new version.
func TestStoredForm(t *testing.T) {
	model := fullModel()
	want := "\x01\x03content-type:text/plain\ncorrelation-id:a\\n\\c\\\\b\nreply-to:/remote-temp-topic/r\ntype:car\nNATIVE_MESSAGE_ID:ID\\c1\ntimestamp:5\n" +
		"JMSXGroupSeq:-1\na\\cb:c\\r\nproperty-type:own\nproperty-property-ack:\nproperty-tax:1\n"
	if got := string(Codec.EncodeHead(&model)); got != want {
		t.Errorf("got %q", got)
	}
}

func TestAmend(t *testing.T) {
	head := Codec.EncodeHead(&message.Message{Properties: message.Properties{{Name: "a:", Value: "old"}, {Name: "b", Value: "kept"}}})
	var got message.Message
	Codec.DecodeHead(&got, Codec.Amend(head, envelope.Amendment{Properties: message.Properties{{Name: "a:", Value: int64(7)}}}))
	if want := (message.Properties{{Name: "b", Value: "kept"}, {Name: "a:", Value: "7"}}); !reflect.DeepEqual(got.Properties, want) {
		t.Errorf("got %v", got.Properties)
	}
}

type ignoring struct{}

func (ignoring) Ready()      {}
func (ignoring) Ended(error) {}

func TestWhichBodiesAreText(t *testing.T) {
	long := strings.Repeat("é", 100)
	for rest, want := range map[string]bool{
		"\nhi":                   true,
		"\n\xff":                 false,
		"content-length:2\n\nhi": false,
		"content-length:2\ncontent-type:application/json\n\n{}": true,
		"content-type:image/png\n\nhi":                          false,
		"\n" + long:                                             true,
		"\n" + long + "\xc3":                                    false,
		"content-length:200\n\n" + long:                         false,
	} {
		broker := openBroker(t, settings.Config{})
		sender := openWire(t, broker, 16)
		sender.pass(connect12 + "SEND\ndestination:q\nreceipt:r\n" + rest + "\x00")
		sender.passUntil(t, sender.has("RECEIPT"))
		client := broker.Connect(core.ClientOptions{Wake: sender.Wake})
		consumer, err := client.NewConsumer(core.Source{From: message.Destination{Name: "q"}}, ignoring{})
		if err != nil {
			t.Fatal(err)
		}
		var delivery core.Delivery
		sender.passUntil(t, func() (found bool) {
			client.Run()
			delivery, found = consumer.Next()
			return found
		})
		model := delivery.Envelope.Model()
		if delivery.Envelope.Large != nil {
			model, err = delivery.Envelope.OpenModel()
		}
		if err != nil || model.Text != want {
			t.Errorf("%q: text is %t, %v", rest, model.Text, err)
		}
		client.Close(false)
	}
}

// FuzzCodec puts any text in every field of a message from another protocol. Each
// version's client must see the same number of headers, and none of them forged.
func FuzzCodec(f *testing.F) {
	for _, name := range []string{"a", "", "ack", " ack", "\nack", "ack:x", "\uFEFFack", "Content-Length", "content-length", "message-id", "subscription", "destination", "property-ack", "a\x00\xff"} {
		f.Add(name, "x\r\nack:forged\n\n\x00MESSAGE\\")
	}
	f.Fuzz(func(t *testing.T, name, value string) {
		model := message.Message{
			ContentType: value, Correlation: value, Subject: value, ID: value, Group: value, ReplyTo: message.Destination{Name: value},
			Properties: message.Properties{{Name: name, Value: value}},
		}
		if got := roundTrip(model); clean(name) == name && clean(value) == value && value != "" &&
			(!reflect.DeepEqual(got.Properties, model.Properties) || got.Correlation != value || got.ReplyTo != model.ReplyTo) {
			t.Fatalf("it returns as %+v", got)
		}
		wrapped := envelope.FromModel(&model)
		head, _ := wrapped.As(Codec)
		wantLines := 15
		if value == "" {
			wantLines = 9
		}
		for _, version := range []frame.Version{frame.V10, frame.V11, frame.V12} {
			receiver := &session{transport: new(wire), parser: frame.Parser{Version: version}}
			to := &subscription{opening: []byte("MESSAGE\nsubscription:1\ndestination:q")}
			written := append(receiver.appendMessageHead(nil, to, core.Delivery{Envelope: wrapped}, head, noLength), 0)
			all := (&wire{output: written}).frames(t)
			if len(all) != 1 || len(all[0].lines) != wantLines || strings.Count(string(written), "\x00") != 1 {
				t.Fatalf("%s: %q", version, written)
			}
			for _, line := range all[0].lines[3:] {
				written, _, _ := strings.Cut(line, ":")
				switch trimmed := strings.Trim(written, " \t\r\uFEFF"); {
				case trimmed == "ack", trimmed == "message-id", trimmed == "subscription", trimmed == "destination", strings.EqualFold(trimmed, "content-length"):
					t.Fatalf("%s: forged %q", version, line)
				}
			}
		}
	})
}

func BenchmarkEncodeHead(b *testing.B) {
	model := fullModel()
	b.ReportAllocs()
	for b.Loop() {
		Codec.EncodeHead(&model)
	}
}

func BenchmarkDecodeHead(b *testing.B) {
	model := fullModel()
	head := Codec.EncodeHead(&model)
	b.ReportAllocs()
	for b.Loop() {
		Codec.DecodeHead(new(message.Message), head)
	}
}
