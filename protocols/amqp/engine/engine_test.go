package engine

import (
	"bytes"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// end is one side of two engines that talk to each other.
type end struct {
	*Connection
	server   bool
	output   []byte
	link     *Link
	messages [][]byte
	disposed []uint64
	ending   *Ending
}

func (end *end) Output() *[]byte { return &end.output }

func (end *end) SASLStarted() {
	if end.server {
		end.SendSASL(&wire.SASL{Kind: wire.SASLMechanisms, Mechanisms: []wire.Symbol{"ANONYMOUS"}})
	}
}

func (end *end) SASLReceived(frame *wire.SASL) {
	switch frame.Kind {
	case wire.SASLMechanisms:
		end.SendSASL(&wire.SASL{Kind: wire.SASLInit, Mechanisms: frame.Mechanisms})
	case wire.SASLInit:
		end.SendSASL(&wire.SASL{Kind: wire.SASLOutcome})
	default:
		end.Open(wire.Open{ContainerID: "client"})
	}
}

func (end *end) Opened(*wire.Open) {
	if end.server {
		end.Open(wire.Open{ContainerID: "server"})
	}
}

func (end *end) Attached(link *Link, attach *wire.Attach) {
	if end.server {
		end.link, link.Handler = link, end
		link.Attach(wire.Attach{Target: attach.Target})
		link.Grant(100, false)
	}
}

func (end *end) Transferred(part *Part) {
	if part.First {
		end.messages = append(end.messages, nil)
	}
	last := &end.messages[len(end.messages)-1]
	if *last = append(*last, part.Payload...); part.Last {
		end.link.Dispose(part.DeliveryID, true, &wire.State{Outcome: wire.Accepted})
	}
}

func (end *end) Disposed(delivery Sent, _ *wire.State, _ bool) bool {
	end.disposed = append(end.disposed, delivery.Cookie)
	return true
}

func (end *end) Flowed()                {}
func (end *end) Detached(ending Ending) { end.link.Detach(ending.Closed, nil) }
func (end *end) Closed(ending Ending)   { end.ending = &ending }

// exchange passes bytes both ways, one at a time, until neither end has any.
func exchange(a, b *end) {
	for {
		a.Flush()
		b.Flush()
		if len(a.output)+len(b.output) == 0 {
			return
		}
		output := a.output
		a.output = nil
		for piece := range slices.Chunk(output, 1) {
			b.Receive(piece)
		}
		a, b = b, a
	}
}

func TestClientRoleSendsThroughANarrowWindowAndAcrossTheWrap(t *testing.T) {
	limits := Limits{MaxFrameBytes: 512, MaxSessions: 1, MaxLinks: 1, WindowFrames: 4}
	client, server := &end{}, &end{server: true}
	client.Connection, server.Connection = New(client, limits), New(server, limits)
	client.StartSASL()
	exchange(client, server)
	session := client.Begin()
	session.unsettled.nextID = 1<<32 - 3
	client.link = session.Attach(wire.Attach{Name: "link", Role: wire.Sender, Target: &wire.Terminus{Address: "a"}}, client)
	exchange(client, server)

	var sent [][]byte
	var cookies []uint64
	for cookie := range uint64(8) {
		message := bytes.Repeat([]byte{byte(cookie)}, 1+int(cookie)*400)
		sent, cookies = append(sent, message), append(cookies, cookie)
		for delivery, done := (Outgoing{Head: message[:1], Body: message[1:], Cookie: cookie}), false; !done; {
			if !client.link.CanTransfer() {
				if exchange(client, server); !client.link.CanTransfer() {
					t.Fatal("the window did not reopen")
				}
			}
			done = client.link.Transfer(&delivery)
		}
	}
	exchange(client, server)
	if !slices.EqualFunc(server.messages, sent, bytes.Equal) || !slices.Equal(client.disposed, cookies) {
		t.Errorf("%d messages arrived, and these were settled: %v", len(server.messages), client.disposed)
	}

	client.link.Detach(true, nil)
	exchange(client, server)
	if client.linkCount != 0 || server.linkCount != 0 {
		t.Errorf("links left: %d and %d", client.linkCount, server.linkCount)
	}
	client.Close(nil)
	exchange(client, server)
	if server.ending == nil || !server.ending.ByPeer || server.ending.Error != nil {
		t.Errorf("the server ended with %+v", server.ending)
	}
}

func TestOneOpenDeliveryPinsNoOthers(t *testing.T) {
	var table unsettled
	link := new(Link)
	for id := range int64(10_000) {
		table.nextID++
		table.add(id, link, 0)
		for entry := range table.between(max(uint32(id), 1), uint32(id)) {
			table.forget(entry)
		}
	}
	if link.unsettledCount != 1 || len(table.entries) > 10 {
		t.Errorf("%d unsettled in %d entries", link.unsettledCount, len(table.entries))
	}
	if found := slices.Collect(table.between(0, 1<<32-1)); len(found) != 1 || found[0].id != 0 {
		t.Errorf("the widest range finds %v", found)
	}
}

func TestSettledDeliveriesCostLaterRangesNothing(t *testing.T) {
	var session Session
	link := &Link{Handler: new(end)}
	for id := range int64(10_000) {
		session.unsettled.nextID++
		session.unsettled.add(id, link, 0)
	}
	session.receiveDisposition(&wire.Disposition{Role: wire.Receiver, Last: 1<<32 - 1, Settled: true})
	if left := len(session.unsettled.entries); left != 0 {
		t.Errorf("the next range walks over %d entries", left)
	}
}
