package connectors_test

import (
	"bytes"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

func TestEveryFieldArrivesThroughEitherConnector(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		now := time.UnixMilli(time.Now().UnixMilli())
		sender := h.connect()
		receivers := []connectors.Receiver{h.consume(sender, news), h.consume(h.connectThrough(h.other, ""), news)}
		for _, sent := range []message.Message{
			{},
			{Body: []byte{0, 0xff}, Priority: new(0), ID: "ID:AMQP_ULONG:7", Correlation: "ID:AMQP_BINARY:00FF", ReplyTo: message.Destination{Name: "answers", Kind: message.Queue}},
			{Body: []byte("é"), Text: true, Correlation: "ID:AMQP_UUID:6ba7b810-9dad-11d1-80b4-00c04fd430c8", Group: "g", GroupSequence: -1},
			{
				Body: []byte(`{"größe":1}`), Text: true, ContentType: "application/json", Durable: true, Priority: new(9),
				ID: "id-1", Subject: "order", ReplyTo: message.Destination{Name: "answers", Kind: message.Topic}, Correlation: "c-1",
				Group: "g", GroupSequence: 3, Created: now, Expires: now.Add(time.Hour), DeliverAt: now.Add(20 * time.Millisecond),
				Properties: message.Properties{
					{Name: "a", Value: nil}, {Name: "b", Value: true}, {Name: "c", Value: "ü"}, {Name: "d", Value: []byte{1}}, {Name: "e", Value: now},
					{Name: "f", Value: int8(-1)}, {Name: "g", Value: int16(-2)}, {Name: "h", Value: int32(-3)}, {Name: "i", Value: int64(-4)},
					{Name: "j", Value: uint8(1)}, {Name: "k", Value: uint16(2)}, {Name: "l", Value: uint32(3)}, {Name: "m", Value: uint64(4)},
					{Name: "n", Value: float32(1.5)}, {Name: "o", Value: 2.5},
				},
			},
		} {
			h.must(sender.Send(h.ctx, news, sent))
			sent.Address = news.Name
			for index, receiver := range receivers {
				got, want := h.receive(receiver).Message, sent
				// A duration restarts on the broker's clock, and a delivery time that has come need not travel on.
				if got.Expires.Sub(want.Expires).Abs() < patience {
					got.Expires = want.Expires
				}
				if got.DeliverAt.IsZero() {
					got.DeliverAt = want.DeliverAt
				}
				// An AMQP map has no order.
				slices.SortFunc(got.Properties, func(a, b message.Property) int { return strings.Compare(a.Name, b.Name) })
				for index, property := range got.Properties {
					if moment, isTime := property.Value.(time.Time); isTime {
						got.Properties[index].Value = time.UnixMilli(moment.UnixMilli())
					}
				}
				if len(got.Body) == 0 {
					got.Body = nil
				}
				if !reflect.DeepEqual(got, want) {
					h.Errorf("receiver %d got\n%+v, want\n%+v", index, got, want)
				}
			}
		}
	})
}

func TestScheduledMessageIsOvertaken(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		h.must(connection.Send(h.ctx, jobs, message.Message{Body: []byte("tomorrow"), DeliverAt: time.Now().Add(24 * time.Hour)}))
		h.must(connection.Send(h.ctx, jobs, message.Message{Body: []byte("expired"), Expires: time.Now().Add(-time.Hour)}))
		h.send(connection, jobs, "now")
		h.take(h.consume(connection, jobs), "now")
	})
}

func TestNobodySharesMemory(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		receivers := []connectors.Receiver{h.consume(connection, news), h.consume(connection, news)}
		scribble := func(on *message.Message) {
			on.Body[0], on.Properties[0].Value.([]byte)[0], on.Properties[0].Name, *on.Priority = 'X', 'X', "X", 0
		}
		sent := message.Message{Body: []byte("body"), Priority: new(7), Properties: message.Properties{{Name: "key", Value: []byte("value")}}}
		h.must(connection.Send(h.ctx, news, sent))
		scribble(&sent)
		for _, receiver := range receivers {
			delivery := h.expect(receiver, "body")
			if want := (message.Properties{{Name: "key", Value: []byte("value")}}); !reflect.DeepEqual(delivery.Properties, want) || *delivery.Priority != 7 {
				h.Fatalf("got %+v", delivery.Message)
			}
			scribble(&delivery.Message)
		}
	})
}

func TestLargeContent(t *testing.T) {
	content := []byte(strings.Repeat("€a", 100_000))
	onBoth(t, settings.Config{}, func(h *harness) {
		sender := h.connect()
		overTCP, inVM := h.consume(h.connectThrough(h.tcp, ""), news), h.consume(h.connectThrough(h.inVM, ""), news)
		for _, sent := range []message.Message{
			{Body: content, Durable: true},
			{Stream: iotest.HalfReader(io.MultiReader(bytes.NewReader(content[:200_001]), bytes.NewReader(content[200_001:]))), Text: true},
		} {
			h.must(sender.Send(h.ctx, news, sent))
			if whole := h.receive(overTCP); !bytes.Equal(whole.Body, content) || whole.Text != sent.Text {
				h.Fatalf("over TCP: %d bytes, text %v", len(whole.Body), whole.Text)
			}
			streamed := h.receive(inVM)
			if streamed.Stream == nil || streamed.StreamBytes != int64(len(content)) || len(streamed.Body) > 0 || streamed.Text != sent.Text {
				h.Fatalf("in-VM: a stream of %d bytes, a body of %d, text %v", streamed.StreamBytes, len(streamed.Body), streamed.Text)
			}
			read, err := io.ReadAll(streamed.Stream)
			if err != nil || !bytes.Equal(read, content) {
				h.Fatalf("in-VM: read %d bytes: %v", len(read), err)
			}
			h.must(streamed.Ack(h.ctx))
			_, err = streamed.Stream.Read(make([]byte, 1))
			h.refused(err, connectors.ErrClosed)
		}
	})
}

func TestBadContentIsNotSent(t *testing.T) {
	onBoth(t, settings.Config{MaxMessageSize: 1 << 20}, func(h *harness) {
		connection := h.connect()
		large := make([]byte, 300_000)
		h.refused(connection.Send(h.ctx, jobs, message.Message{Stream: io.MultiReader(bytes.NewReader(large), iotest.ErrReader(io.ErrNoProgress))}), io.ErrNoProgress)
		h.refused(connection.Send(h.ctx, jobs, message.Message{Body: slices.Concat(large, []byte{0xe2}), Text: true}), connectors.ErrInvalid)
		h.refused(connection.Send(h.ctx, jobs, message.Message{Body: make([]byte, 2<<20)}), connectors.ErrTooLarge)
		for _, bad := range []message.Message{
			{Body: []byte{0xff}, Text: true},
			{Priority: new(10)},
			{Subject: "\xff"},
			{Body: []byte("both"), Stream: strings.NewReader("both")},
			{Properties: message.Properties{{Name: "list", Value: []int{1}}}},
			{Properties: message.Properties{{Name: "long", Value: large}}},
		} {
			h.refused(connection.Send(h.ctx, jobs, bad), connectors.ErrInvalid)
		}
		h.must(connection.Send(h.ctx, jobs, message.Message{Stream: strings.NewReader("small")}))
		h.take(h.consume(connection, jobs), "small")
	})
}

func TestAMQPMapArrivesAsJSON(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		conn, err := amqp.Dial(h.ctx, "amqp://"+h.broker.Address, nil)
		h.must(err)
		defer func() { _ = conn.Close() }()
		session, err := conn.NewSession(h.ctx, nil)
		h.must(err)
		sender, err := session.NewSender(h.ctx, jobs.Name, nil)
		h.must(err)
		h.must(sender.Send(h.ctx, &amqp.Message{Value: map[string]any{"a<b": []any{int32(1), "x", nil, map[any]any{int64(2): true}}}}, nil))
		delivery := h.expect(h.consume(h.connect(), jobs), `{"a<b":[1,"x",null,{"2":true}]}`)
		if !delivery.Text || delivery.ContentType != "application/json" {
			h.Fatalf("got %+v", delivery.Message)
		}
	})
}
