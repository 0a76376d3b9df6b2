package mqtt

import (
	"bufio"
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/protocols"
)

// wire drives a session as an acceptor would, without a socket.
type wire struct {
	session        protocols.Session
	output         []byte
	options        protocols.Options
	woken          atomic.Bool
	paused, closed bool
}

// newBareStage has no acceptor, and so starts quickly enough for fuzzing.
func newBareStage(t *testing.T) *stage {
	config := inMemory()
	config.Logger = slog.New(slog.DiscardHandler)
	records := memory.New()
	broker, err := core.Open(core.Options{Config: settings.WithDefaults(config), Store: records, Codecs: []envelope.Codec{Codec}})
	must(t, err)
	started, err := New(broker)
	must(t, err)
	t.Cleanup(func() {
		started.Close()
		broker.Close()
		must(t, records.Close())
	})
	return &stage{t: t, protocol: started.(*protocol)}
}

func (s *stage) openWire() *wire {
	w := &wire{options: protocols.Options{MinLargeMessageBytes: 100 << 10}}
	w.session = s.protocol.Open(w)
	return w
}

func (w *wire) Output() *[]byte                 { return &w.output }
func (w *wire) Writable() bool                  { return len(w.output) < 1<<20 }
func (w *wire) Wake()                           { w.woken.Store(true) }
func (w *wire) PauseReading(paused bool)        { w.paused = paused }
func (w *wire) Established()                    {}
func (w *wire) SetIdleTimeout(time.Duration)    {}
func (w *wire) SetHeartbeat(time.Duration)      {}
func (w *wire) Close()                          { w.closed = true }
func (w *wire) RemoteAddress() string           { return "wire" }
func (*wire) Certificates() []*x509.Certificate { return nil }
func (w *wire) Options() *protocols.Options     { return &w.options }

// pass hands over data, and runs passes until no more are asked for.
func (w *wire) pass(data []byte) {
	if !w.closed && len(data) > 0 {
		w.session.Receive(data)
	}
	for w.woken.Store(true); !w.closed && w.woken.Swap(false); {
		w.session.Flush()
	}
}

// encodeAll encodes one packet for each line.
func encodeAll(version byte, lines string) (data []byte) {
	for line := range strings.Lines(strings.TrimSpace(lines)) {
		kind, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		data = append(data, encodePacket(kind, parseFields(rest), version)...)
	}
	return data
}

var conversation = `
	CONNECT client=a aliases=2 will=w qos=1 user=k:v | gone
	SUBSCRIBE filter=t/#,$share/g/s qos=2 identifier=300
	PUBLISH topic=t/1 qos=1 alias=1 user=k:v | ` + strings.Repeat("x", 150) + `
	PUBLISH topic=t/2 qos=2 id=2 | two
	PUBREL id=2
	PUBLISH topic=t/3 retain=1 | three
	PUBLISH topic=t/3 retain=1
	PINGREQ`

func TestInputSplitAtAnyByteGivesTheSameResult(t *testing.T) {
	t.Parallel()
	s := newStage(t, inMemory())
	for _, version := range []byte{4, 5} {
		input := encodeAll(version, conversation)
		const answers = 10
		// converse returns the packets that came back, sorted, since acks and deliveries may interleave.
		converse := func(largeBytes int64, parts ...[]byte) (got []string) {
			w := s.openWire()
			defer w.session.Closed()
			w.options.MinLargeMessageBytes = largeBytes
			for _, part := range parts {
				part = bytes.Clone(part)
				w.pass(part)
				clear(part) // The data is the session's only during the call.
			}
			for deadline := time.Now().Add(patience); len(got) < answers && time.Now().Before(deadline); runtime.Gosched() {
				w.pass(nil)
				got = nil
				for reader := bufio.NewReader(bytes.NewReader(w.output)); ; {
					one, err := readPacket(reader, version)
					if err != nil {
						break
					}
					got = append(got, fmt.Sprint(one["type"], one["id"], one["reason"], one["qos"], one["topic"], one["payload"], one["user"]))
				}
			}
			slices.Sort(got)
			return got
		}
		wanted := converse(1<<20, input)
		if len(wanted) != answers {
			t.Fatalf("the whole input gave only %q", wanted)
		}
		for _, largeBytes := range []int64{1 << 20, 100} {
			if got := converse(largeBytes, slices.Collect(slices.Chunk(input, 1))...); !slices.Equal(got, wanted) {
				t.Fatalf("byte by byte: got %q, wanted %q", got, wanted)
			}
			for split := range input {
				if got := converse(largeBytes, input[:split], input[split:]); !slices.Equal(got, wanted) {
					t.Fatalf("split at %d: got %q, wanted %q", split, got, wanted)
				}
			}
		}
	}
}

// FuzzSession feeds two connections in turn, so that the second may resume or take over.
func FuzzSession(f *testing.F) {
	resume := "CONNECT client=a clean=0 expiry=1 window=2 size=90\nPUBACK\nPUBREC id=2\nPUBCOMP id=2\nUNSUBSCRIBE filter=t/#\nDISCONNECT"
	for _, version := range []byte{3, 4, 5} {
		f.Add(encodeAll(version, strings.Replace(conversation, "client=a", "client=a clean=0 expiry=1", 1)), encodeAll(version, resume), version)
	}
	f.Fuzz(func(t *testing.T, first, second []byte, step uint8) {
		s := newBareStage(t)
		wires := []*wire{s.openWire(), s.openWire()}
		for index, input := range [][]byte{first, second} {
			wires[index].options.MinLargeMessageBytes = 100
			for part := range slices.Chunk(input, int(step)+1) {
				wires[index].pass(part)
				wires[1-index].pass(nil)
			}
		}
		for _, w := range wires {
			if c := w.session.(*connection); !c.inPayload() {
				for reader := bufio.NewReader(bytes.NewReader(w.output)); ; {
					// A takeover may cut a large payload short.
					if _, err := readPacket(reader, byte(c.peer.Version)); errors.Is(err, io.EOF) || w.closed && errors.Is(err, io.ErrUnexpectedEOF) {
						break
					} else if err != nil {
						t.Errorf("wrote % x: %v", w.output, err)
						break
					}
				}
			}
			w.session.Closed()
		}
	})
}

// traffic returns a round of 100 publishes, each delivered to every subscriber and acked.
func traffic(t testing.TB, subscribers int, qos string) (round func()) {
	s := newStage(t, inMemory())
	var wires []*wire
	for index := range subscribers + 1 {
		w := s.openWire()
		t.Cleanup(w.session.Closed)
		if w.pass(encodeAll(5, fmt.Sprint("CONNECT client=", index))); index > 0 {
			w.pass(encodeAll(5, "SUBSCRIBE filter=sensors/+ qos="+qos))
		}
		wires = append(wires, w)
	}
	one := encodeAll(5, "PUBLISH topic=sensors/t1 qos="+qos+" | "+strings.Repeat("x", 256))
	burst := bytes.Repeat(one, 100)
	var acks []byte
	return func() {
		for _, w := range wires {
			w.output = w.output[:0]
		}
		wires[0].pass(burst)
		for _, w := range wires[1:] {
			if w.pass(nil); len(w.output) != len(burst) {
				t.Fatalf("delivered %d bytes of %d", len(w.output), len(burst))
			}
			if qos == "1" {
				const idOffset = 5 + len("sensors/t1")
				acks = acks[:0]
				for at := idOffset; at < len(burst); at += len(one) {
					acks = append(acks, 0x40, 2, w.output[at], w.output[at+1])
				}
				w.pass(acks)
			}
		}
	}
}

func TestAMessageCostsAboutOneAllocation(t *testing.T) {
	for _, qos := range []string{"0", "1"} {
		// The rest is the core's for each batch, and pools that the race detector empties.
		if allocations := testing.AllocsPerRun(50, traffic(t, 2, qos)); allocations > 150 {
			t.Errorf("100 messages at QoS %s took %.0f allocations", qos, allocations)
		}
	}
}

func BenchmarkDelivery(b *testing.B) {
	for _, subscribers := range []int{1, 100} {
		for _, qos := range []string{"0", "1"} {
			b.Run(fmt.Sprintf("subscribers=%d/qos=%s", subscribers, qos), func(b *testing.B) {
				round := traffic(b, subscribers, qos)
				b.ReportAllocs()
				for b.Loop() {
					round()
				}
				b.ReportMetric(float64(b.N*100*subscribers)/b.Elapsed().Seconds(), "deliveries/s")
			})
		}
	}
}

func heapBytes() int64 {
	var statistics runtime.MemStats
	runtime.GC()
	runtime.GC()
	runtime.ReadMemStats(&statistics)
	return int64(statistics.HeapAlloc)
}

func BenchmarkIdleConnection(b *testing.B) {
	s := newStage(b, inMemory())
	before := heapBytes()
	var wires []*wire
	for b.Loop() {
		w := s.openWire()
		w.pass(encodeAll(4, fmt.Sprint("CONNECT client=device-", len(wires))))
		w.output, wires = nil, append(wires, w)
	}
	b.ReportMetric(float64(heapBytes()-before)/float64(len(wires)), "heap-B/connection")
	for _, w := range wires {
		w.session.Closed()
	}
}

func TestDistinctTopicsLeaveNothingBehind(t *testing.T) {
	s := newStage(t, inMemory())
	w := s.openWire()
	defer w.session.Closed()
	w.pass(encodeAll(4, "CONNECT client=a\nSUBSCRIBE filter=#"))
	const topics = 20_000
	before := heapBytes()
	for index := range topics {
		w.output = w.output[:0]
		publish := fmt.Appendf(nil, "\x30\x0b\x00\x09t/%07d", index)
		if w.pass(publish); !bytes.Equal(w.output, publish) {
			t.Fatalf("got %q for %q", w.output, publish)
		}
	}
	if grown := heapBytes() - before; grown > 10*topics {
		t.Errorf("%d topics left %d bytes on the heap", topics, grown)
	}
}
