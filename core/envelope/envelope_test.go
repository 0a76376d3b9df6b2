package envelope

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/message"
)

func fullModel() message.Message {
	moment := time.UnixMilli(1_700_000_000_000)
	model := message.Message{
		Address: "a.b", Body: []byte("body"), Text: true, ContentType: "text/plain", Durable: true, Priority: new(7),
		ID: "id", Subject: "subject", ReplyTo: message.Destination{Name: "replies", Kind: message.Topic}, Correlation: "c",
		Group: "g", GroupSequence: -1, Created: moment, Expires: moment.Add(time.Hour), DeliverAt: moment.Add(time.Minute),
	}
	for _, value := range []any{
		nil, true, "text", []byte{0, 1}, moment, -1, int8(-2), int16(-3), int32(-4), int64(-5),
		uint(1), uint8(2), uint16(3), uint32(4), uint64(1 << 63), float32(1.5), -2.5,
	} {
		model.Properties = append(model.Properties, message.Property{Name: "p", Value: value})
	}
	return model
}

func stored(envelope *Envelope) []byte {
	parts, _ := envelope.Stored(nil)
	return bytes.Join(parts[:], nil)
}

func fullEnvelope() *Envelope {
	envelope := FromModel(new(fullModel()))
	envelope.Address = "a.b"
	return envelope
}

func TestStoredFormKeepsEveryFieldAndType(t *testing.T) {
	original := fullEnvelope()
	loaded, err := new(Loader).Load(stored(original))
	if err != nil {
		t.Fatal(err)
	}
	if got := loaded.Model(); !reflect.DeepEqual(got, fullModel()) || !loaded.ClosesGroup || loaded.Bytes() != original.Bytes() {
		t.Fatalf("got %+v, want %+v", got, fullModel())
	}
}

func TestNewerStoredFormIsRefused(t *testing.T) {
	data := stored(fullEnvelope())
	data[0]++
	if _, err := new(Loader).Load(data); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Fatalf("got %v", err)
	}
}

func TestAmendedLeavesTheOriginalAlone(t *testing.T) {
	original := fullEnvelope()
	amended := original.Amended(Amendment{Properties: message.Properties{{Name: "p", Value: "new"}}, ClearTimes: true}).Model()
	if len(amended.Properties) != 1 || !amended.Expires.IsZero() || !reflect.DeepEqual(original.Model(), fullModel()) {
		t.Fatalf("amended %+v, original %+v", amended, original.Model())
	}
}

func TestUntypedBodyIsTextOnlyIfItIsUTF8(t *testing.T) {
	for body, wanted := range map[string]bool{"grün": true, "\xff": false} {
		envelope := FromModel(&message.Message{Body: []byte(body)})
		if envelope.UntypedIsText = true; envelope.Model().Text != wanted {
			t.Errorf("%q: text is %v", body, !wanted)
		}
	}
}

func TestNewCopiesAnySizeAndASmallOneInOneAllocation(t *testing.T) {
	data := bytes.Repeat([]byte("abcdefg"), 300)
	for size := range data {
		if made := New(nil, data[:size/3], data[size/3:size]); !bytes.Equal(append(made.Head, made.Body...), data[:size]) {
			t.Fatalf("size %d was copied wrongly", size)
		}
	}
	if allocations := testing.AllocsPerRun(10, func() { New(nil, data[:100], data[:1024]) }); allocations > 1 {
		t.Fatalf("%v allocations", allocations)
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(stored(fullEnvelope()))
	f.Fuzz(func(t *testing.T, data []byte) {
		first, err := new(Loader).Load(data)
		if err != nil {
			return
		}
		second, err := new(Loader).Load(stored(first))
		if err != nil || !bytes.Equal(stored(first), stored(second)) {
			t.Fatalf("a loaded message does not store as itself: %v", err)
		}
	})
}
