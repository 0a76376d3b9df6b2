package stomp

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/protocols"
)

// wire is a transport with no socket, for tests that must choose when a pass runs.
type wire struct {
	session protocols.Session
	output  []byte
	// room is how much output makes the wire unwritable.
	room    int
	options protocols.Options
	woken   chan struct{}
	paused  bool
	closed  bool
}

func (wire *wire) Output() *[]byte              { return &wire.output }
func (wire *wire) Writable() bool               { return len(wire.output) < wire.room }
func (wire *wire) PauseReading(paused bool)     { wire.paused = paused }
func (*wire) Established()                      {}
func (*wire) SetIdleTimeout(time.Duration)      {}
func (*wire) SetHeartbeat(time.Duration)        {}
func (wire *wire) Close()                       { wire.closed = true }
func (*wire) RemoteAddress() string             { return "wire" }
func (*wire) Certificates() []*x509.Certificate { return nil }
func (wire *wire) Options() *protocols.Options  { return &wire.options }

func (wire *wire) Wake() {
	select {
	case wire.woken <- struct{}{}:
	default:
	}
}

func openBroker(t testing.TB, config settings.Config) *core.Broker {
	config.PersistenceEnabled, config.Logger = new(false), slog.New(slog.DiscardHandler)
	kept := memory.New()
	broker, err := core.Open(core.Options{Config: settings.WithDefaults(config), Store: kept, Codecs: []envelope.Codec{Codec}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		broker.Close()
		_ = kept.Close()
	})
	return broker
}

func openWire(t testing.TB, broker *core.Broker, largeBytes int64) *wire {
	opened := &wire{room: 1 << 20, woken: make(chan struct{}, 1), options: protocols.Options{MinLargeMessageBytes: largeBytes, MaxMessageBytes: 1 << 30}}
	opened.session = protocol{broker, new(protocols.ClientIDs)}.Open(opened)
	t.Cleanup(opened.session.Closed)
	return opened
}

func (wire *wire) pass(input string) {
	if !wire.closed {
		wire.session.Receive([]byte(input))
		wire.session.Flush()
	}
}

func (wire *wire) passUntil(t testing.TB, condition func() bool) {
	t.Helper()
	for wire.pass(""); !condition(); wire.pass("") {
		select {
		case <-wire.woken:
		case <-time.After(patience):
			t.Fatalf("nothing more happens after %.300q", wire.output)
		}
	}
}

func (wire *wire) has(text string) func() bool {
	return func() bool { return bytes.Contains(wire.output, []byte(text)) }
}

func (wire *wire) frames(t testing.TB) (all []received) {
	t.Helper()
	for reader := bufio.NewReader(bytes.NewReader(wire.output)); ; {
		next, err := readFrame(reader)
		if errors.Is(err, errMalformed) || err != nil && !errors.Is(err, io.EOF) {
			t.Fatalf("%v in %.300q", err, wire.output)
		} else if err != nil {
			return all
		}
		all = append(all, next)
	}
}

const (
	connect12    = "CONNECT\naccept-version:1.2\n\n\x00"
	conversation = "\r\nSTOMP\r\naccept-version:1.2\r\n\r\n\x00\n" +
		"BEGIN\ntransaction:t\n\n\n\x00SEND\ndestination:q\ntransaction:t\na\\c:\\n\ncontent-length:3\n\na\x00b\x00" +
		"SEND\ndestination:q\ntransaction:t\n\nthis body is past the threshold\x00COMMIT\ntransaction:t\n\n\x00" +
		"SUBSCRIBE\nid:1\ndestination:q\nack:client\nreceipt:r\n\n\x00"
)

func TestAConversationSplitAtAnyByte(t *testing.T) {
	for split := range len(conversation) {
		t.Run(strconv.Itoa(split), func(t *testing.T) {
			client := openWire(t, openBroker(t, settings.Config{}), 16)
			client.pass(conversation[:split])
			client.pass(conversation[split:])
			client.passUntil(t, func() bool { return client.has("threshold\x00")() && client.has("RECEIPT")() })
			var bodies []string
			for _, next := range client.frames(t) {
				if next.command == "MESSAGE" {
					value, _ := next.header(`a\c`)
					bodies = append(bodies, value+next.body)
				}
			}
			if !slices.Equal(bodies, []string{"\\na\x00b", "this body is past the threshold"}) {
				t.Fatalf("got %q", client.output)
			}
		})
	}
}

func TestNothingBeforeConnect(t *testing.T) {
	client := openWire(t, openBroker(t, settings.Config{}), 16)
	client.pass("SEND\ndestination:q\n\n\x00" + connect12)
	client.passUntil(t, func() bool { return client.closed })
	if all := client.frames(t); len(all) != 1 || !strings.Contains(all[0].body, "must be CONNECT") {
		t.Fatalf("got %q", all)
	}
}

func TestNothingIsWrittenInsideALargeFrame(t *testing.T) {
	body := strings.Repeat("x", 1<<20)
	for request, last := range map[string]string{
		"UNSUBSCRIBE\nid:1\nreceipt:r\n\n\x00": "RECEIPT",
		"DISCONNECT\nreceipt:r\n\n\x00":        "RECEIPT",
		"NONSENSE\nreceipt:r\n\n\x00":          "ERROR",
	} {
		broker := openBroker(t, settings.Config{})
		client := openWire(t, broker, 1000)
		client.room = 1000
		client.pass(connect12)
		client.pass("SEND\ndestination:q\n\n" + body + "\x00SUBSCRIBE\nid:1\ndestination:q\n\n\x00")
		client.passUntil(t, client.has("xxx"))
		client.session.Heartbeat()
		client.pass(request)
		client.room = 2 << 20
		client.passUntil(t, client.has("receipt-id:r"))
		if all := client.frames(t); len(all) != 3 || all[1].body != body || all[2].command != last {
			t.Fatalf("%q: got %.100q", request, all)
		}
		for _, queue := range broker.Queues() {
			if queue.Messages != 0 {
				t.Errorf("%q: the message would be delivered twice", request)
			}
		}
	}
}

func TestReadingStopsUnderBlockAndResumes(t *testing.T) {
	broker := openBroker(t, everywhere(settings.AddressSetting{MaxSizeMessages: new(1), AddressFullPolicy: settings.Block}))
	producer, consumer := openWire(t, broker, 1<<20), openWire(t, broker, 1<<20)
	producer.pass(connect12)
	sent := 0
	for ; !producer.paused; sent++ {
		if sent == 100 {
			t.Fatal("6 MB were taken and reading goes on")
		}
		producer.pass("SEND\ndestination:q\n\n" + strings.Repeat("x", 60_000) + "\x00")
	}
	consumer.room, consumer.woken = 1<<30, producer.woken
	consumer.pass(connect12 + "SUBSCRIBE\ndestination:q\n\n\x00")
	producer.passUntil(t, func() bool {
		consumer.pass("")
		return !producer.paused && bytes.Count(consumer.output, []byte("MESSAGE")) == sent
	})
}

func TestLimitsOfAConnection(t *testing.T) {
	for _, start := range []string{"SUBSCRIBE\ndestination:/topic/", "SEND\ndestination:/temp-queue/", "BEGIN\ntransaction:"} {
		client := openWire(t, openBroker(t, settings.Config{}), 1000)
		var requests strings.Builder
		for index := range 10_001 {
			requests.WriteString(start + strconv.Itoa(index) + "\nreceipt:" + strconv.Itoa(index) + "\n\n\x00")
		}
		client.pass(connect12)
		client.pass(requests.String())
		client.passUntil(t, func() bool { return client.closed })
		all := client.frames(t)
		if last := all[len(all)-1]; len(all) != 10_002 || last.command != "ERROR" || !slices.Contains(last.lines, "receipt-id:10000") {
			t.Errorf("%q: %d frames, the last %q", start, len(all), last)
		}
	}
}

func TestAClientThatDoesNotReadCannotPileUpEndedSubscriptions(t *testing.T) {
	client := openWire(t, openBroker(t, settings.Config{}), 1000)
	client.room = 0
	client.pass(connect12 + "SUBSCRIBE\nid:kept\ndestination:q\n\n\x00SEND\ndestination:q\n\nwaiting\x00")
	client.pass(strings.Repeat("SUBSCRIBE\nid:1\ndestination:r\n\n\x00UNSUBSCRIBE\nid:1\n\n\x00", 100))
	if opened, _ := client.session.(*session); len(opened.ready.items()) > 2 {
		t.Errorf("%d subscriptions are kept", len(opened.ready.items()))
	}
	client.room = 1000
	client.passUntil(t, client.has("waiting"))
}

// FuzzSession checks that whatever comes in, only whole frames go out.
func FuzzSession(f *testing.F) {
	for _, frames := range []string{
		"SUBSCRIBE\nid:1\ndestination:q\nack:client\n\n\x00SEND\ndestination:q\npriority:9\nJMSXGroupID:g\n\nhi\x00NACK\nid:1\n\n\x00ACK\nid:1-1-2\nreceipt:r\n\n\x00",
		"SEND\ndestination:/topic/a\nreply-to:/temp-queue/r\n\n\x00SUBSCRIBE\nid:2\ndestination:/temp-queue/r\n\n\x00UNSUBSCRIBE\nid:2\n\n\x00",
		"SEND\ndestination:q\n\nthis body is past the threshold\x00SUBSCRIBE\nid:1\ndestination:q\nbrowser:true\nselector:a IS NULL\n\n\x00",
		"SUBSCRIBE\nid:1\ndestination:a.#\ndurable-subscription-name:d\n\n\x00BEGIN\ntransaction:t\n\n\x00SEND\ndestination:a.b\ntransaction:t\n\n\x00ABORT\ntransaction:t\n\n\x00DISCONNECT\n\n\x00",
	} {
		for _, version := range []string{"1.0", "1.1", "1.2"} {
			f.Add("CONNECT\naccept-version:"+version+"\nclient-id:c\nheart-beat:1,1\n\n\x00"+frames, uint8(20))
		}
	}
	f.Add(conversation, uint8(0))
	f.Fuzz(func(t *testing.T, input string, size uint8) {
		client := openWire(t, openBroker(t, settings.Config{}), 16)
		for piece := range slices.Chunk([]byte(input), int(size)+1) {
			client.pass(string(piece))
		}
		if opened, _ := client.session.(*session); !client.closed {
			client.room = 1 << 30
			client.passUntil(t, func() bool { return client.closed || !opened.midFrame() })
		}
		all := client.frames(t)
		for index, next := range all {
			known := next.command == "MESSAGE" || next.command == "RECEIPT"
			if !known && (next.command != "CONNECTED" || index != 0) && (next.command != "ERROR" || index != len(all)-1 || !client.closed) {
				t.Fatalf("frame %d of %q", index, client.output)
			}
		}
	})
}

const batchSize = 100

// exchange returns one round of the path that must be fast: a batch of sends with
// receipts, their deliveries, and an ack for each.
func exchange(t testing.TB) func() {
	broker := openBroker(t, settings.Config{})
	producer, consumer := openWire(t, broker, 1<<17), openWire(t, broker, 1<<17)
	consumer.woken = producer.woken
	producer.pass(connect12)
	consumer.pass(connect12 + "SUBSCRIBE\nid:1\ndestination:/queue/jobs\nack:client-individual\n\n\x00")
	sends := bytes.Repeat([]byte("SEND\ndestination:/queue/jobs\nreceipt:12345\ncontent-type:text/plain\nJMSXGroupID:g\ncolor:red\ncontent-length:256\n\n"+strings.Repeat("x", 256)+"\x00"), batchSize)
	var acks []byte
	return func() {
		producer.output = producer.output[:0]
		producer.session.Receive(sends)
		for acked := 0; ; {
			producer.session.Flush()
			consumer.session.Flush()
			acks = acks[:0]
			for _, rest, found := bytes.Cut(consumer.output, []byte("\nack:")); found; _, rest, found = bytes.Cut(rest, []byte("\nack:")) {
				acks = append(append(append(acks, "ACK\nid:"...), rest[:bytes.IndexByte(rest, '\n')]...), "\n\n\x00"...)
				acked++
			}
			consumer.output = consumer.output[:0]
			consumer.session.Receive(acks)
			if acked == batchSize && bytes.Count(producer.output, []byte{0}) == batchSize {
				return
			}
			if len(acks) == 0 {
				<-producer.woken
			}
		}
	}
}

// The allowance is for what the core spends once a batch, and for the pools that
// the race detector empties. A second allocation a message would be well past it.
func TestOneAllocationAMessage(t *testing.T) {
	if allocations := testing.AllocsPerRun(50, exchange(t)); allocations > batchSize*1.5 {
		t.Errorf("%v allocations for %d messages", allocations, batchSize)
	}
}

func BenchmarkSendDeliverAck(b *testing.B) {
	round := exchange(b)
	b.ReportAllocs()
	for b.Loop() {
		round()
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*batchSize), "ns/message")
}
