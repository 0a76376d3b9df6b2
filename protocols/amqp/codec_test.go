package amqp

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

const testTime = 1_800_000_000_000

// arrive does to a payload what a link does.
func arrive(payload []byte) (*envelope.Envelope, error) {
	var arrival arrival
	if err := arrival.parse(payload); err != nil {
		return nil, err
	}
	head, body := payload[:arrival.headBytes], payload[arrival.headBytes:]
	if err := arrival.inspectWith(body); err != nil {
		return nil, err
	}
	return arrival.envelope(head, body, new(nameCache), func() int64 { return testTime }), nil
}

// streamed returns a message's model as if its body were large.
func streamed(t testing.TB, wrapped *envelope.Envelope) message.Message {
	t.Helper()
	model := wrapped.Fields()
	check(t, Codec.OpenBody(&model, wrapped.Head, io.NewSectionReader(bytes.NewReader(wrapped.Body), 0, int64(len(wrapped.Body)))))
	model.Body = must(io.ReadAll(model.Stream))
	equal(t, "StreamBytes", model.StreamBytes, int64(len(model.Body)))
	return model
}

func fullMessage() *goamqp.Message {
	return &goamqp.Message{
		Header:      &goamqp.MessageHeader{Durable: true, Priority: 7, TTL: time.Minute},
		Annotations: goamqp.Annotations{convert.ReplyTypeAnnotation: int8(3), convert.DeliveryTimeAnnotation: int64(testTime + 5)},
		Properties: &goamqp.MessageProperties{
			MessageID: uint64(7), CorrelationID: []byte{0, 255}, Subject: new("subject"), ReplyTo: new("answers"),
			ContentType: new("text/csv"), GroupID: new("group"), GroupSequence: new(uint32(math.MaxUint32)),
			CreationTime: new(time.UnixMilli(1000)), AbsoluteExpiryTime: new(time.UnixMilli(61000)),
		},
		ApplicationProperties: map[string]any{"count": uint16(3)},
		Data:                  [][]byte{[]byte("a,é")},
	}
}

func TestEveryFieldReachesTheModelAndComesBack(t *testing.T) {
	want := message.Message{
		Body: []byte("a,é"), Text: true, ContentType: "text/csv", Durable: true, Priority: new(7),
		ID: "ID:AMQP_ULONG:7", Subject: "subject", Correlation: "ID:AMQP_BINARY:00FF",
		ReplyTo: message.Destination{Name: "answers", Kind: message.TemporaryTopic}, Group: "group", GroupSequence: -1,
		Created: time.UnixMilli(1000), Expires: time.UnixMilli(testTime + 60_000), DeliverAt: time.UnixMilli(testTime + 5),
		Properties: message.Properties{{Name: "count", Value: uint16(3)}},
	}
	wrapped := must(arrive(encode(fullMessage())))
	if got := wrapped.Model(); !reflect.DeepEqual(got, want) || !wrapped.ClosesGroup {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	payload := append(Codec.EncodeHead(&want), want.Body...)
	if got := must(arrive(payload)).Model(); !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	var decoded goamqp.Message
	check(t, decoded.UnmarshalBinary(payload))
	equal[any](t, "message id", decoded.Properties.MessageID, uint64(7))
	equal[any](t, "body", decoded.Value, "a,é")
}

func TestBodiesAsOtherProtocolsSeeThem(t *testing.T) {
	footer := section(wire.SectionFooter, wire.Map{})
	typed := func(contentType string) []byte {
		return section(wire.SectionProperties, []any{nil, nil, nil, nil, nil, nil, wire.Symbol(contentType)})
	}
	data := func(content string) []byte { return section(wire.SectionData, []byte(content)) }
	huge := section(wire.SectionValue, []any{make([]byte, maxJSONSourceBytes)})
	euros := strings.Repeat("€😀", 30_000)
	long := strings.Repeat("x", 10_000)
	for name, test := range map[string]struct {
		payload           []byte
		body, contentType string
		text              bool
	}{
		"nothing":       {nil, "", "", false},
		"only a footer": {footer, "", "", false},
		"null":          {section(wire.SectionValue, nil), "", "", false},
		"string":        {slices.Concat(text("é"), footer), "é", "", true},
		"binary":        {section(wire.SectionValue, []byte{0}), "\x00", "", false},
		"textual data":  {slices.Concat(typed("text/xml"), data("<a/>")), "<a/>", "text/xml", true},
		"several data":  {slices.Concat(data("a"), data(""), data(long), data("b"), footer), "a" + long + "b", "", false},
		"long text":     {text(euros), euros, "", true},
		"not text":      {slices.Concat(typed("text/xml"), data(euros+"\xff"+euros)), euros + "\xff" + euros, "text/xml", false},
		"number":        {section(wire.SectionValue, int32(42)), "42", jsonContentType, true},
		"sequences": {
			slices.Concat(section(wire.SectionSequence, []any{true}), section(wire.SectionSequence, []any{nil}), footer),
			"[true,null]", jsonContentType, true,
		},
		"map": {
			section(wire.SectionValue, wire.Map{
				{Key: "z", Value: []any{wire.Char('<'), math.NaN(), []byte{1}}}, {Key: int32(1), Value: time.UnixMilli(5)},
			}),
			`{"z":["<","NaN","AQ=="],"1":5}`, jsonContentType, true,
		},
		"huge list":   {huge, string(huge), sectionsContentType, false},
		"broken list": {[]byte("\x00\x53\x77\xc0\x02\x09\x40"), "\x00\x53\x77\xc0\x02\x09\x40", sectionsContentType, false},
	} {
		wrapped := must(arrive(test.payload))
		for _, model := range []message.Message{wrapped.Model(), streamed(t, wrapped)} {
			if string(model.Body) != test.body || model.Text != test.text || model.ContentType != test.contentType {
				t.Errorf("%s: got %.60q, text %v, type %q", name, model.Body, model.Text, model.ContentType)
			}
		}
	}
}

func TestJMSSeesTextAsTextAndBytesAsBytes(t *testing.T) {
	for name, test := range map[string]struct {
		from        message.Message
		jmsType     int8
		asString    bool
		contentType string
	}{
		"text":         {message.Message{Text: true, Body: []byte("a")}, jmsTextMessage, true, ""},
		"JSON":         {message.Message{ContentType: jsonContentType, Body: []byte("1")}, jmsTextMessage, true, jsonContentType},
		"bytes":        {message.Message{ContentType: "image/png", Body: []byte("a")}, jmsBytesMessage, false, "image/png"},
		"invalid text": {message.Message{Text: true, ContentType: "text/plain", Body: []byte{255}}, jmsBytesMessage, false, "text/plain"},
		"large text": {
			message.Message{Text: true, Body: []byte("a"), Stream: strings.NewReader("a"), StreamBytes: 1}, jmsTextMessage, false, largeTextContentType,
		},
	} {
		var got goamqp.Message
		check(t, got.UnmarshalBinary(append(Codec.EncodeHead(&test.from), test.from.Body...)))
		equal[any](t, name+": JMS type", got.Annotations[messageTypeAnnotation], test.jmsType)
		equal(t, name+": is a string", got.Value != nil, test.asString)
		if test.contentType != "" {
			equal(t, name+": content type", *got.Properties.ContentType, test.contentType)
		}
	}
}

func TestRepeatedPropertyKeepsItsFirstValue(t *testing.T) {
	from := message.Message{Properties: message.Properties{{Name: "a", Value: 1}, {Name: "a", Value: 2}, {Name: "b"}}}
	got := must(arrive(Codec.EncodeHead(&from))).Model().Properties
	if want := (message.Properties{{Name: "a", Value: int64(1)}, {Name: "b"}}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestAmendSetsPropertiesAndClearsTimes(t *testing.T) {
	amended := must(arrive(encode(fullMessage()))).Amended(envelope.Amendment{
		ClearTimes: true,
		Properties: message.Properties{{Name: envelope.OriginalQueueProperty, Value: "orders"}, {Name: "count", Value: true}},
	})
	var got goamqp.Message
	check(t, got.UnmarshalBinary(slices.Concat(amended.Head, amended.Body)))
	want := fullMessage()
	want.Header.TTL, want.Properties.AbsoluteExpiryTime = 0, nil
	want.Annotations = goamqp.Annotations{convert.ReplyTypeAnnotation: int8(3), "x-opt-ORIG-QUEUE": "orders"}
	want.ApplicationProperties = map[string]any{envelope.OriginalQueueProperty: "orders", "count": true}
	want.Properties.CreationTime = new(want.Properties.CreationTime.UTC())
	got.Properties.CreationTime = new(got.Properties.CreationTime.UTC())
	if !reflect.DeepEqual(&got, want) {
		t.Errorf("got  %+v\nwant %+v", got, *want)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(encode(fullMessage()))
	f.Add(encode(&goamqp.Message{Value: map[string]any{"a": []any{1.5, nil}}, Footer: goamqp.Annotations{"x": 1}}))
	f.Add(encode(&goamqp.Message{Data: [][]byte{{1}, {2}}, DeliveryAnnotations: goamqp.Annotations{"x": 1}}))
	f.Add(encode(&goamqp.Message{Sequence: [][]any{{1}, {"b"}}}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		wrapped, err := arrive(payload)
		if err != nil {
			return
		}
		model := wrapped.Model()
		if large := streamed(t, wrapped); !bytes.Equal(large.Body, model.Body) || large.Text != model.Text {
			t.Fatalf("the body is %q when small and %q when large", model.Body, large.Body)
		}
		if sections := layoutOf(wrapped.Head); !sections.isPlain() && model.Text && !json.Valid(model.Body) {
			t.Fatalf("invalid JSON: %s", model.Body)
		}
		amendment := envelope.Amendment{ClearTimes: true, Properties: message.Properties{{Name: envelope.OriginalQueueProperty, Value: "q"}}}
		for name, changed := range map[string][]byte{
			"converted": append(Codec.EncodeHead(&model), model.Body...),
			"amended":   append(Codec.Amend(wrapped.Head, amendment), wrapped.Body...),
			"delivered": append(departure{1, true, 5, true, message.Topic}.appendHead(nil, wrapped.Head), wrapped.Body...),
		} {
			if again, err := arrive(changed); err != nil || !bytes.Equal(again.Model().Body, model.Body) {
				t.Fatalf("once %s: % x: %v", name, changed, err)
			}
		}
	})
}

func jmsLikePayload() []byte {
	return encode(&goamqp.Message{
		Header:      &goamqp.MessageHeader{Durable: true, Priority: 4},
		Annotations: goamqp.Annotations{messageTypeAnnotation: jmsBytesMessage, destinationTypeAnnotation: int8(0)},
		Properties: &goamqp.MessageProperties{
			MessageID: "ID:7b0f3a52-9c1e-4d7a-8f65-0a1b2c3d4e5f:1:1:1-1", To: new("orders"), CreationTime: new(time.UnixMilli(testTime)),
		},
		ApplicationProperties: map[string]any{"colour": "red"},
		Data:                  [][]byte{make([]byte, 256)},
	})
}

func BenchmarkArrival(b *testing.B) {
	payload := jmsLikePayload()
	b.ReportAllocs()
	for b.Loop() {
		must(arrive(payload))
	}
}

func BenchmarkToModel(b *testing.B) {
	wrapped := must(arrive(jmsLikePayload()))
	b.ReportAllocs()
	for b.Loop() {
		wrapped.Model()
	}
}

func BenchmarkFromModel(b *testing.B) {
	model := message.Message{Address: "orders", Durable: true, Body: make([]byte, 256)}
	b.ReportAllocs()
	for b.Loop() {
		Codec.EncodeHead(&model)
	}
}
