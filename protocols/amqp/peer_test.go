package amqp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	goamqp "github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

const patience = 30 * time.Second

func start(t *testing.T, config settings.Config) *brokertest.Broker {
	t.Helper()
	t.Parallel()
	return brokertest.Start(t, config, brokertest.Protocol{New: New, Codec: Codec})
}

func must[Result any](result Result, err error) Result {
	if err != nil {
		panic(err)
	}
	return result
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[Value comparable](t testing.TB, what string, got, want Value) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func queueStatus(broker *brokertest.Broker, name string) (report.Queue, bool) {
	for _, queue := range broker.Core.Queues() {
		if queue.Name == name {
			return queue, true
		}
	}
	return report.Queue{}, false
}

func awaitMessages(t *testing.T, broker *brokertest.Broker, name string, count int) {
	t.Helper()
	brokertest.Eventually(t, "the number of messages in "+name, func() bool {
		queue, found := queueStatus(broker, name)
		return found && int(queue.Messages) == count
	})
}

// dial connects go-amqp. The context bounds every wait.
func dial(t *testing.T, broker *brokertest.Broker, options *goamqp.ConnOptions) (context.Context, *goamqp.Session) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	connection, err := goamqp.Dial(ctx, "amqp://"+broker.Address, options)
	check(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return ctx, must(connection.NewSession(ctx, nil))
}

func conditionOf(err error) wire.Symbol {
	if failure, is := errors.AsType[*goamqp.Error](err); is {
		return wire.Symbol(failure.Condition)
	}
	return ""
}

// peer is a client that sends exactly the frames that a test names, on channel 0.
type peer struct {
	t      *testing.T
	socket net.Conn
	reader *bufio.Reader
	// waiting holds the frames that were passed over while looking for another.
	waiting []frame

	nextHandle, nextDeliveryID, nextOutgoingID uint32
	nextIncomingID, window                     uint32
}

type frame struct {
	kind    wire.Descriptor
	fields  wire.Reader
	payload []byte
}

func connectRaw(t *testing.T, broker *brokertest.Broker) *peer {
	t.Helper()
	socket := must(net.Dial("tcp", broker.Address))
	t.Cleanup(func() { _ = socket.Close() })
	return &peer{t: t, socket: socket, reader: bufio.NewReader(socket), window: 1 << 20}
}

// connect opens a connection and a session, all in one write.
func connect(t *testing.T, broker *brokertest.Broker, containerID string) *peer {
	t.Helper()
	peer := connectRaw(t, broker)
	peer.open(wire.Open{ContainerID: containerID})
	return peer
}

func (peer *peer) open(open wire.Open) {
	peer.t.Helper()
	open.ChannelMax = 1<<16 - 1
	begin := wire.Begin{NextOutgoingID: peer.nextOutgoingID, IncomingWindow: peer.window, OutgoingWindow: 1 << 20, HandleMax: 1 << 20}
	peer.write(begin.Append(open.Append([]byte(wire.HeaderAMQP)), 0))
	peer.header(wire.HeaderAMQP)
	peer.next(wire.DescribesOpen)
	peer.next(wire.DescribesBegin)
}

func (peer *peer) write(data []byte) {
	peer.t.Helper()
	check(peer.t, peer.socket.SetWriteDeadline(time.Now().Add(patience)))
	_, err := peer.socket.Write(data)
	check(peer.t, err)
}

func (peer *peer) read(count int) []byte {
	peer.t.Helper()
	check(peer.t, peer.socket.SetReadDeadline(time.Now().Add(patience)))
	data := make([]byte, count)
	_, err := io.ReadFull(peer.reader, data)
	check(peer.t, err)
	return data
}

func (peer *peer) header(want string) {
	peer.t.Helper()
	equal(peer.t, "protocol header", string(peer.read(wire.HeaderBytes)), want)
}

func (peer *peer) readFrame() frame {
	peer.t.Helper()
	data := peer.read(wire.HeaderBytes)
	parsed := wire.ParseFrame(append(data, peer.read(must(wire.FrameSize(data, 1<<20))-len(data))...))
	if len(parsed.Body) == 0 {
		return frame{}
	}
	kind, fields, payload, err := parsed.Performative()
	check(peer.t, err)
	if kind == wire.DescribesTransfer {
		peer.nextIncomingID++
	}
	return frame{kind, fields, payload}
}

// next returns the oldest unread frame of a kind.
func (peer *peer) next(kind wire.Descriptor) frame {
	peer.t.Helper()
	for index := 0; ; index++ {
		if index == len(peer.waiting) {
			peer.waiting = append(peer.waiting, peer.readFrame())
		}
		switch found := peer.waiting[index]; found.kind {
		case kind:
			peer.waiting = append(peer.waiting[:index], peer.waiting[index+1:]...)
			return found
		case wire.DescribesClose:
			var closing wire.Close
			check(peer.t, closing.Decode(&found.fields))
			peer.t.Fatalf("closed while waiting for frame %#x: %v", kind, closing.Error)
		}
	}
}

func expect[Performative any, Pointer interface {
	*Performative
	Decode(fields *wire.Reader) error
}](peer *peer, kind wire.Descriptor) Performative {
	peer.t.Helper()
	var performative Performative
	found := peer.next(kind)
	check(peer.t, Pointer(&performative).Decode(&found.fields))
	return performative
}

func (peer *peer) disposition() wire.Disposition {
	peer.t.Helper()
	return expect[wire.Disposition](peer, wire.DescribesDisposition)
}

func (peer *peer) outcome(want wire.Descriptor, condition wire.Symbol) wire.Disposition {
	peer.t.Helper()
	disposition := peer.disposition()
	if disposition.State.Outcome != want {
		peer.t.Fatalf("got outcome %#x (%v), want %#x", disposition.State.Outcome, disposition.State.Error, want)
	}
	peer.failed(disposition.State.Error, condition)
	return disposition
}

func (peer *peer) failed(failure *wire.Error, condition wire.Symbol) {
	peer.t.Helper()
	if (failure == nil) != (condition == "") || (failure != nil && failure.Condition != condition) {
		peer.t.Fatalf("got error %v, want %q", failure, condition)
	}
}

func (peer *peer) detached(condition wire.Symbol) wire.Detach {
	peer.t.Helper()
	detach := expect[wire.Detach](peer, wire.DescribesDetach)
	peer.failed(detach.Error, condition)
	return detach
}

func (peer *peer) closed(condition wire.Symbol) wire.Close {
	peer.t.Helper()
	closing := expect[wire.Close](peer, wire.DescribesClose)
	peer.failed(closing.Error, condition)
	peer.hungUp()
	return closing
}

func (peer *peer) hungUp() {
	peer.t.Helper()
	check(peer.t, peer.socket.SetReadDeadline(time.Now().Add(patience)))
	_, err := peer.reader.ReadByte()
	if failure, is := errors.AsType[net.Error](err); err == nil || (is && failure.Timeout()) {
		peer.t.Fatalf("the connection stays open: %v", err)
	}
}

// attach gives the link the next handle, and a name if it has none.
func (peer *peer) attach(attach wire.Attach) (handle uint32, reply wire.Attach) {
	peer.t.Helper()
	attach.Handle = peer.nextHandle
	peer.nextHandle++
	if attach.Name == "" {
		attach.Name = peer.socket.LocalAddr().String() + string(rune('A'+attach.Handle))
	}
	peer.write(attach.Append(nil, 0))
	return attach.Handle, expect[wire.Attach](peer, wire.DescribesAttach)
}

func terminus(address string, capabilities ...wire.Symbol) *wire.Terminus {
	return &wire.Terminus{Address: address, Capabilities: capabilities}
}

// sender attaches a link and waits for its credit.
func (peer *peer) sender(target *wire.Terminus) uint32 {
	peer.t.Helper()
	handle, reply := peer.attach(wire.Attach{Role: wire.Sender, SendMode: wire.SendMixed, Target: target})
	for peer.linkFlow().Handle != reply.Handle {
		continue
	}
	return handle
}

func (peer *peer) receiver(source *wire.Terminus, credit uint32) uint32 {
	peer.t.Helper()
	handle, reply := peer.attach(wire.Attach{Role: wire.Receiver, Source: source})
	if reply.Source == nil {
		peer.detached("")
	}
	peer.grant(handle, 0, credit, false)
	return handle
}

func (peer *peer) linkFlow() wire.Flow {
	peer.t.Helper()
	for {
		if flow := expect[wire.Flow](peer, wire.DescribesFlow); flow.HasHandle {
			return flow
		}
	}
}

func (peer *peer) flow(flow wire.Flow) {
	peer.t.Helper()
	flow.HasNextIncomingID, flow.NextIncomingID, flow.IncomingWindow = true, peer.nextIncomingID, peer.window
	flow.NextOutgoingID = peer.nextOutgoingID
	peer.write(flow.Append(nil, 0))
}

func (peer *peer) grant(handle, deliveryCount, credit uint32, drain bool) {
	peer.t.Helper()
	peer.flow(wire.Flow{
		HasHandle: true, Handle: handle, HasDeliveryCount: true, DeliveryCount: deliveryCount,
		HasLinkCredit: true, LinkCredit: credit, Drain: drain,
	})
}

// drain returns how many messages a link has had, once it has had all there are.
func (peer *peer) drain(handle, deliveryCount uint32) (pending int) {
	peer.t.Helper()
	peer.grant(handle, deliveryCount, 100, true)
	for !peer.linkFlow().Drain {
		continue
	}
	return peer.count(wire.DescribesTransfer)
}

func (peer *peer) count(kind wire.Descriptor) (count int) {
	for _, frame := range peer.waiting {
		if frame.kind == kind {
			count++
		}
	}
	return count
}

// roundTrip returns once the broker has answered all that it was sent before.
func (peer *peer) roundTrip() {
	peer.t.Helper()
	for range 2 {
		peer.flow(wire.Flow{Echo: true})
		for {
			next := peer.readFrame()
			var flow wire.Flow
			if fields := next.fields; next.kind == wire.DescribesFlow && flow.Decode(&fields) == nil && !flow.HasHandle {
				break
			}
			peer.waiting = append(peer.waiting, next)
		}
	}
}

// first returns the frame that starts a delivery.
func (peer *peer) first(transfer wire.Transfer, payload []byte) []byte {
	transfer.HasDeliveryID, transfer.DeliveryID, transfer.Tag = true, peer.nextDeliveryID, []byte{1}
	peer.nextDeliveryID++
	return peer.further(transfer, payload)
}

func (peer *peer) further(transfer wire.Transfer, payload []byte) []byte {
	peer.nextOutgoingID++
	return transfer.Append(nil, 0, payload, nil)
}

func (peer *peer) send(handle uint32, payload []byte) {
	peer.t.Helper()
	peer.write(peer.first(wire.Transfer{Handle: handle}, payload))
}

// put sends messages, and waits until each is accepted.
func (peer *peer) put(handle uint32, texts ...string) {
	peer.t.Helper()
	for _, body := range texts {
		peer.send(handle, text(body))
		peer.outcome(wire.Accepted, "")
	}
}

func (peer *peer) settle(deliveryID uint32, state wire.State) {
	peer.t.Helper()
	peer.write((&wire.Disposition{Role: wire.Receiver, First: deliveryID, Last: deliveryID, Settled: true, State: state}).Append(nil, 0))
}

func (peer *peer) detach(handle uint32, closed bool) {
	peer.t.Helper()
	peer.write((&wire.Detach{Handle: handle, Closed: closed}).Append(nil, 0))
}

type received struct {
	wire.Transfer
	payload []byte
	message goamqp.Message
}

// receive returns the next delivery, which no other may be interleaved with.
func (peer *peer) receive() received {
	peer.t.Helper()
	var delivery received
	for index, more := 0, true; more; index++ {
		var transfer wire.Transfer
		next := peer.next(wire.DescribesTransfer)
		check(peer.t, transfer.Decode(&next.fields))
		if index == 0 {
			delivery.Transfer = transfer
		}
		delivery.payload, more = append(delivery.payload, next.payload...), transfer.More
	}
	check(peer.t, delivery.message.UnmarshalBinary(delivery.payload))
	return delivery
}

func (peer *peer) receiveText(want string, failedAttempts uint32) received {
	peer.t.Helper()
	delivery := peer.receive()
	equal[any](peer.t, "body", delivery.message.Value, want)
	var count uint32
	if delivery.message.Header != nil {
		count = delivery.message.Header.DeliveryCount
	}
	equal(peer.t, "delivery-count of "+want, count, failedAttempts)
	return delivery
}

func section(kind wire.Descriptor, value any) []byte {
	return wire.Append(nil, wire.Described{Descriptor: uint64(kind), Value: value})
}

func text(body string) []byte { return section(wire.SectionValue, body) }

func encode(message *goamqp.Message) []byte { return must(message.MarshalBinary()) }

var accepted = wire.State{Outcome: wire.Accepted}
