package amqp

import (
	"bytes"
	"crypto/x509"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// direct drives one session without a socket, on a broker without a disk.
type direct struct {
	protocols.Session
	served              *protocol
	output              []byte
	closed, established bool
	idleTimeout         time.Duration
}

func newDirect(t testing.TB) *direct {
	data := memory.New()
	broker := must(core.Open(core.Options{
		Config: settings.WithDefaults(settings.Config{
			PersistenceEnabled: new(false), Logger: slog.New(slog.DiscardHandler),
			AddressSettings: []settings.AddressSetting{{Match: "#", FairDispatch: new(false)}},
		}),
		Store: data, Codecs: []envelope.Codec{Codec},
	}))
	direct := &direct{served: must(New(broker)).(*protocol)}
	direct.Session = direct.served.Open(direct)
	t.Cleanup(func() {
		direct.Closed()
		broker.Close()
		check(t, data.Close())
	})
	return direct
}

func (direct *direct) Output() *[]byte                      { return &direct.output }
func (direct *direct) Writable() bool                       { return len(direct.output) < 1<<20 }
func (direct *direct) Wake()                                {}
func (direct *direct) PauseReading(bool)                    {}
func (direct *direct) Established()                         { direct.established = true }
func (direct *direct) SetIdleTimeout(timeout time.Duration) { direct.idleTimeout = timeout }
func (direct *direct) SetHeartbeat(time.Duration)           {}
func (direct *direct) Close()                               { direct.closed = true }
func (direct *direct) RemoteAddress() string                { return "test" }
func (*direct) Certificates() []*x509.Certificate           { return nil }

func (direct *direct) Options() *protocols.Options {
	return &protocols.Options{MinLargeMessageBytes: 1000, MaxMessageBytes: 1 << 20}
}

func (direct *direct) pass(pieces ...[]byte) {
	for _, piece := range pieces {
		if !direct.closed {
			// The session may not keep what it is given.
			lent := bytes.Clone(piece)
			direct.Receive(lent)
			clear(lent)
		}
	}
	if !direct.closed {
		direct.Flush()
	}
}

// loopback pipelines all that a client needs to send to itself, on handle 0.
func loopback() []byte {
	input := (&wire.Open{ContainerID: "app", ChannelMax: 9}).Append([]byte(wire.HeaderAMQP))
	input = (&wire.Begin{IncomingWindow: 1 << 30, HandleMax: 9}).Append(input, 0)
	input = (&wire.Attach{Name: "in", Role: wire.Sender, SendMode: wire.SendMixed, Target: terminus("jobs")}).Append(input, 0)
	input = (&wire.Attach{Name: "out", Handle: 1, Role: wire.Receiver, Source: terminus("jobs")}).Append(input, 0)
	return (&wire.Flow{IncomingWindow: 1 << 30, HasHandle: true, Handle: 1, HasLinkCredit: true, LinkCredit: 1 << 30}).Append(input, 0)
}

func TestInputSplitAtAnyByteGivesTheSameOutput(t *testing.T) {
	t.Parallel()
	var client peer
	payload := text("split")
	input := slices.Concat(saslInit(mechanismPlain, "\x00ann\x00secret"), loopback(), wire.AppendHeartbeat(nil),
		client.first(wire.Transfer{More: true}, payload[:4]), client.further(wire.Transfer{}, payload[4:]))
	output := func(pieces ...[]byte) []byte {
		direct := newDirect(t)
		direct.pass(pieces...)
		return bytes.ReplaceAll(direct.output, []byte(direct.served.broker.NodeID()), nil)
	}
	want := output(input)
	equal(t, "the message comes back", bytes.Contains(want, payload), true)
	for cut := range input {
		if got := output(input[:cut], input[cut:]); !bytes.Equal(got, want) {
			t.Fatalf("cut at %d:\ngot  %q\nwant %q", cut, got, want)
		}
	}
	equal(t, "byte by byte", string(output(slices.Collect(slices.Chunk(input, 1))...)), string(want))
}

func TestOtherVersionsGetOurHeader(t *testing.T) {
	direct := newDirect(t)
	direct.pass([]byte("AMQP\x02\x01\x00\x00"))
	equal(t, "answer", string(direct.output), wire.HeaderAMQP)
	equal(t, "closed", direct.closed, true)
}

func TestTimersFollowTheHandshake(t *testing.T) {
	direct := newDirect(t)
	direct.pass(saslInit(mechanismAnonymous, ""))
	equal(t, "established after SASL", direct.established, true)
	equal(t, "idle timeout before open", direct.idleTimeout, 0)
	direct.pass(loopback())
	equal(t, "idle timeout", direct.idleTimeout, idleTimeout)
	direct.TimedOut()
	equal(t, "closed with the reason", direct.closed && bytes.Contains(direct.output, []byte("local-idle-timeout")), true)
}

// relay returns a step that passes a batch of messages through the broker and acks them.
func relay(t testing.TB, batch int, payload []byte) func() {
	direct := newDirect(t)
	direct.pass(loopback())
	var input []byte
	var sent uint32
	session := direct.Session.(*connection)
	return func() {
		input, direct.output = input[:0], direct.output[:0]
		// Each step acks the messages of the one before, one frame each, as clients do.
		for range batch {
			if acked := sent - uint32(batch); sent >= uint32(batch) {
				input = (&wire.Disposition{Role: wire.Receiver, First: acked, Last: acked, Settled: true, State: accepted}).Append(input, 0)
			}
			input = (&wire.Transfer{HasDeliveryID: true, DeliveryID: sent, Tag: payload[:4]}).Append(input, 0, payload, nil)
			sent++
		}
		session.Receive(input)
		session.Flush()
		if len(direct.output) < batch*len(payload) {
			t.Fatalf("%d bytes came back after %d messages", len(direct.output), sent)
		}
	}
}

func TestAMessageCostsOneAllocation(t *testing.T) {
	const batch = firstCredit
	step := relay(t, batch, jmsLikePayload())
	// The margin is for the race detector, under which pools drop some of what they are given.
	if count := testing.AllocsPerRun(50, step) / batch; count > 1.6 {
		t.Errorf("%.2f allocations a message", count)
	}
}

func BenchmarkHundredMessagesThroughASession(b *testing.B) {
	step := relay(b, 100, jmsLikePayload())
	b.ReportAllocs()
	for b.Loop() {
		step()
	}
}

func FuzzSession(f *testing.F) {
	var client peer
	id := []byte{7: 1}
	attach := func(attach wire.Attach) []byte {
		attach.Handle = 2
		return attach.Append(nil, 0)
	}
	large := section(wire.SectionData, make([]byte, 1100))
	f.Add(slices.Concat(client.first(wire.Transfer{}, encode(fullMessage())), client.first(wire.Transfer{}, text("a")),
		(&wire.Disposition{Role: wire.Receiver, State: wire.State{Outcome: wire.Rejected}}).Append(nil, 0), (&wire.Close{}).Append(nil)), uint8(60))
	f.Add(slices.Concat(client.first(wire.Transfer{More: true}, large[:20]), client.further(wire.Transfer{}, large[20:]),
		(&wire.Flow{IncomingWindow: 9, HasHandle: true, Handle: 1, HasLinkCredit: true, LinkCredit: 5, Drain: true}).Append(nil, 0),
		(&wire.End{}).Append(nil, 0)), uint8(200))
	f.Add(slices.Concat(client.first(wire.Transfer{}, text("a")), attach(wire.Attach{Target: &wire.Terminus{Coordinator: true}}),
		client.first(wire.Transfer{Handle: 2}, declare), client.first(wire.Transfer{State: wire.State{Transaction: id}}, text("b")),
		(&wire.Disposition{Role: wire.Receiver, State: wire.State{Outcome: wire.Accepted, Transaction: id}}).Append(nil, 0),
		client.first(wire.Transfer{Handle: 2}, discharge(id, false))), uint8(30))
	f.Add(slices.Concat(attach(wire.Attach{Name: "out", Role: wire.Receiver, Source: filtered(durableTopic("news", capabilityShared), uint64(wire.SelectorFilter), "a = 1")}),
		(&wire.Detach{Handle: 2, Closed: true}).Append(nil, 0), attach(wire.Attach{Target: &wire.Terminus{Dynamic: true}})), uint8(9))
	f.Add(slices.Concat(saslInit(mechanismPlain, "\x00a\x00b"), loopback()), uint8(0))
	f.Fuzz(func(t *testing.T, input []byte, pieceBytes uint8) {
		direct := newDirect(t)
		if !bytes.HasPrefix(input, []byte("AMQP")) {
			direct.pass(loopback())
		}
		for piece := range slices.Chunk(input, int(pieceBytes)+1) {
			direct.pass(piece)
		}
		for output := direct.output; len(output) > 0; {
			size := wire.HeaderBytes
			if !bytes.HasPrefix(output, []byte("AMQP")) {
				size = must(wire.FrameSize(output, maxFrameBytes))
				check(t, wire.Value(wire.ParseFrame(output[:size]).Body).Check())
			}
			output = output[size:]
		}
		direct.Closed()
		session := direct.Session.(*connection)
		if left := len(direct.served.links) + len(direct.served.containers) + len(session.transactions) +
			session.partialBytes + session.heldBytes + session.downloads; left != 0 {
			t.Fatalf("left behind: %+v, %+v", direct.served, session)
		}
	})
}
