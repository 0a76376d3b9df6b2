package wire

import (
	"bytes"
	"reflect"
	"strings"
	"testing"
)

type decoder interface{ Decode(fields *Reader) error }

func fieldsOf(t testing.TB, frame []byte) (Reader, []byte) {
	size, err := FrameSize(frame, 1<<20)
	if err != nil || size != len(frame) {
		t.Fatalf("a frame of %d bytes measures %d, %v", len(frame), size, err)
	}
	_, fields, payload, err := ParseFrame(frame).Performative()
	if err != nil {
		t.Fatal(err)
	}
	return fields, payload
}

func samples() map[decoder][]byte {
	failure := &Error{Condition: NotFound, Description: strings.Repeat("long ", 80), Info: Map{{Symbol("k"), "v"}}}
	open := &Open{"c", "h", 512, 7, 1000, []Symbol{"a", "b"}, []Symbol{"c"}, Map{{Symbol("k"), int32(1)}}}
	begin := &Begin{new(uint16(3)), 1<<32 - 3, 2, 3, 4}
	attach := &Attach{
		Name: "n", Handle: 300, Role: Sender, SendMode: SendSettled, SettleSecond: true, InitialDeliveryCount: 9, MaxMessageBytes: 1 << 40,
		Source: &Terminus{
			Address: "a", Durable: 2, ExpiryPolicy: "never", TimeoutSeconds: 1, DistributionMode: "copy", Outcomes: []Symbol{"o"},
			Filters: Map{{Symbol("s"), Described{uint64(SelectorFilter), "a = 1"}}}, DefaultOutcome: State{Outcome: Modified, Failed: true},
		},
		Target: &Terminus{Coordinator: true, Capabilities: []Symbol{"x"}},
	}
	flow := &Flow{1, 2, 3, 4, 5, 6, 7, true, true, true, true, true, true}
	transfer := &Transfer{Handle: 1, DeliveryID: 2, HasDeliveryID: true, Tag: []byte{}, More: true, Aborted: true, State: State{Transaction: []byte{1}}}
	rejected := &Disposition{Receiver, 1, 2, true, State{Outcome: Rejected, Error: failure, Transaction: []byte{1}}}
	declared := &Disposition{Receiver, 1, 1, true, State{Outcome: Declared, Transaction: []byte{1}}}
	detach, end, closing := &Detach{1, true, failure}, &End{}, &Close{failure}
	return map[decoder][]byte{
		open: open.Append(nil), begin: begin.Append(nil, 1), attach: attach.Append(nil, 1), flow: flow.Append(nil, 1),
		transfer: transfer.Append(nil, 1, nil, nil), rejected: rejected.Append(nil, 1), declared: declared.Append(nil, 1),
		detach: detach.Append(nil, 1), end: end.Append(nil, 1), closing: closing.Append(nil),
	}
}

func TestPerformativesComeBack(t *testing.T) {
	for want, frame := range samples() {
		got := reflect.New(reflect.TypeOf(want).Elem()).Interface().(decoder)
		fields, _ := fieldsOf(t, frame)
		if err := got.Decode(&fields); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v; want %+v", got, err, want)
		}
	}
}

func TestAcceptanceIsCompact(t *testing.T) {
	got := (&Disposition{Role: Receiver, First: 1, Last: 2, Settled: true, State: State{Outcome: Accepted}}).Append(nil, 0)
	if want := fromHex(t, "00000018 02000000 005315 c00b05 41 5201 5202 41 00532445"); !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}

func TestDescriptorsInEveryForm(t *testing.T) {
	for _, descriptor := range [][]byte{{codeSmallUlong, 0x17}, appendFull(nil, uint64(0x17)), Append(nil, Symbol("amqp:end:list"))} {
		kind, _, _, err := Frame{Body: append(append([]byte{0}, descriptor...), codeList0)}.Performative()
		if kind != DescribesEnd || err != nil {
			t.Errorf("% x: got %#x, %v", descriptor, kind, err)
		}
	}
}

// exchange encodes and decodes the three frames of a message's life.
func exchange(t testing.TB, buffer, payload []byte) {
	transfer := Transfer{Handle: 1, DeliveryID: 70000, HasDeliveryID: true, Tag: payload[:4]}
	fields, _ := fieldsOf(t, transfer.Append(buffer, 0, nil, payload))
	if err := transfer.Decode(&fields); err != nil {
		t.Fatal(err)
	}
	disposition := Disposition{Role: Receiver, First: 70000, Last: 70100, Settled: true, State: State{Outcome: Accepted}}
	fields, _ = fieldsOf(t, disposition.Append(buffer, 0))
	if err := disposition.Decode(&fields); err != nil {
		t.Fatal(err)
	}
	flow := Flow{HasHandle: true, HasLinkCredit: true, LinkCredit: 1000}
	fields, _ = fieldsOf(t, flow.Append(buffer, 0))
	if err := flow.Decode(&fields); err != nil {
		t.Fatal(err)
	}
}

func TestFrequentFramesDoNotAllocate(t *testing.T) {
	buffer, payload := make([]byte, 0, 1024), make([]byte, 256)
	if count := testing.AllocsPerRun(100, func() { exchange(t, buffer, payload) }); count != 0 {
		t.Errorf("%v allocations", count)
	}
}

func BenchmarkTransferDispositionFlow(b *testing.B) {
	buffer, payload := make([]byte, 0, 1024), make([]byte, 256)
	b.ReportAllocs()
	for b.Loop() {
		exchange(b, buffer, payload)
	}
}

func FuzzPerformative(f *testing.F) {
	for _, frame := range samples() {
		f.Add(frame[HeaderBytes:])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		kind, fields, _, err := Frame{Body: body}.Performative()
		if err != nil {
			return
		}
		for _, into := range []decoder{&Open{}, &Begin{}, &Attach{}, &Flow{}, &Transfer{}, &Disposition{}, &Detach{}, &End{}, &SASL{Kind: kind}} {
			own := fields
			// The broker echoes an attach, so what decodes must encode.
			if attach, is := into.(*Attach); into.Decode(&own) == nil && is {
				fieldsOf(t, attach.Append(nil, 0))
			}
		}
	})
}
