package links_test

import (
	"bytes"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

var codecs = []envelope.Codec{amqp.Codec, mqtt.Codec, stomp.Codec}

func storedForm(sent *envelope.Envelope) []byte {
	parts, _ := sent.Stored(nil)
	return slices.Concat(parts[:]...)
}

// storedForms are one message in each protocol's form.
func storedForms(body string) (forms [][]byte) {
	native := envelope.FromModel(&message.Message{
		Body: []byte(body), Text: true, Durable: true, ID: "i", Correlation: "c", Group: "g", ReplyTo: queue("r"),
		Properties: message.Properties{{Name: "a:b", Value: "c\nd"}, {Name: "n", Value: 1}},
	})
	native.Address = "q"
	for _, codec := range codecs {
		head, content := native.As(codec)
		converted := envelope.New(codec, head, content)
		converted.Address, converted.Durable = "q", true
		forms = append(forms, storedForm(converted))
	}
	return append(forms, storedForm(native))
}

func TestAPeersMessageIsChecked(t *testing.T) {
	for _, form := range storedForms("body") {
		_, err := links.Load(codecs, form)
		must(t, err)
	}
	for name, bad := range map[string]*envelope.Envelope{
		"AMQP body cut short":     envelope.New(amqp.Codec, []byte("\x00\x53\x75\xa0\x05"), []byte("abc")),
		"AMQP junk":               envelope.New(amqp.Codec, []byte("junk"), nil),
		"MQTT without a head":     envelope.New(mqtt.Codec, nil, nil),
		"MQTT with QoS 3":         envelope.New(mqtt.Codec, []byte{1, 3}, nil),
		"MQTT with a topic alias": envelope.New(mqtt.Codec, []byte{1, 0, 35, 0, 1}, nil),
		"STOMP that ends a frame": envelope.New(stomp.Codec, []byte("\x01\x00a:b\n\nbody\n"), nil),
		"STOMP with a length":     envelope.New(stomp.Codec, []byte("\x01\x00content-length:0\n"), nil),
		"STOMP with a bad escape": envelope.New(stomp.Codec, []byte("\x01\x00a:\\\n"), nil),
		"no known reply kind":     envelope.FromModel(&message.Message{ReplyTo: message.Destination{Name: "r", Kind: 9}}),
	} {
		if _, err := links.Load(codecs, storedForm(bad)); !core.Hopeless(err) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

// Whatever passes the check can be converted and amended, and passes the next broker's.
func FuzzStoredForm(f *testing.F) {
	for _, form := range storedForms("body") {
		f.Add(form)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		loaded, err := links.Load(codecs, data)
		if err != nil {
			return
		}
		for _, codec := range codecs {
			loaded.As(codec)
		}
		amended := loaded.Amended(envelope.Amendment{Properties: message.Properties{{Name: envelope.ValidatedUserProperty, Value: "u"}}, ClearTimes: true})
		again, err := links.Load(codecs, storedForm(amended))
		if err != nil || !bytes.Equal(again.Body, loaded.Body) {
			t.Fatalf("the amended message does not pass: %v", err)
		}
	})
}

type noTransport struct{ protocols.Transport }

func (noTransport) RemoteAddress() string { return "fuzz" }

func (noTransport) Wake() {}

// The site fails the test if its log tells of a panic.
func FuzzItems(f *testing.F) {
	for _, form := range storedForms("") {
		forwarded, mirrored := links.Items(form)
		f.Add(false, forwarded)
		f.Add(true, mirrored)
	}
	f.Fuzz(func(t *testing.T, mirror bool, data []byte) {
		s := newSite(t, "fuzzed").start()
		client := s.Core().Connect(core.ClientOptions{Wake: func() {}})
		defer client.Close(false)
		must(t, client.Assume(access.System()))
		s.Running.Links().Feed(protocols.NewPipe(noTransport{}, client), map[bool]string{false: "bridge", true: "mirror"}[mirror], data)
	})
}
