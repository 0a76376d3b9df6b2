package failover_test

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/freeport"
)

// A kindOfState leaves something on the active broker, and returns what checks it on the next.
type kindOfState func(first *member, name string) (check func(next *member))

// testEverythingIsTakenOver has the backup take each kind from the primary, and then give it back.
func testEverythingIsTakenOver(t *testing.T, store shared) {
	join := func(policy trivium.HAPolicy) *member {
		config := store()
		config.Acceptors = []trivium.Acceptor{{URL: "tcp://" + freeport.Address(t)}}
		config.AddressSettings = []trivium.AddressSetting{{Match: "paged.#", MaxSizeBytes: new(trivium.Size(64 << 10)), AddressFullPolicy: "PAGE"}}
		return start(t, config, policy)
	}
	handOver := func(from *member, name string, change func() *member) {
		var checks []func(*member)
		for _, leave := range []kindOfState{leavePages, leaveALargeMessage, leaveTransactions, leaveADuplicateID, leaveMQTTSessions} {
			checks = append(checks, leave(from, name))
		}
		next := change()
		next.awaitActive()
		for _, check := range checks {
			check(next)
		}
	}
	first, second := join(leaving), join(backup)
	handOver(first, "over", func() *member {
		must(t, first.Stop())
		return second
	})
	handOver(second, "back", func() *member { return join(primary) })
}

func queue(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Queue}
}

func (m *member) describe(name string) (found report.Queue) {
	m.t.Helper()
	_, body := m.get("/api/v1/queues/" + name)
	must(m.t, json.Unmarshal([]byte(body), &found))
	return found
}

// drain consumes these bodies, and then a mark of its own, which shows that there were no more.
func (m *member) drain(from message.Destination, options connectors.ReceiverOptions, bodies ...string) {
	m.t.Helper()
	connection := m.connect()
	defer connection.Close()
	receiver, err := connection.OpenReceiver(m.ctx, from, options)
	must(m.t, err)
	must(m.t, connection.Send(m.ctx, from, order("end")))
	for index := 0; index <= len(bodies); {
		delivery, err := receiver.Receive(m.ctx)
		must(m.t, err)
		if delivery.Stream != nil {
			delivery.Body, err = io.ReadAll(delivery.Stream)
			must(m.t, err)
		}
		want := "end"
		if index < len(bodies) {
			want = bodies[index]
		}
		if index++; string(delivery.Body) != want {
			m.t.Fatalf("%s has %.40q where %.40q should be", from.Name, delivery.Body, want)
		}
		must(m.t, delivery.Ack(m.ctx))
	}
}

func leavePages(m *member, name string) func(*member) {
	paged, connection := queue("paged."+name), m.connect()
	var bodies []string
	for index := range 40 {
		bodies = append(bodies, strings.Repeat(fmt.Sprintf("%4d ", index), 2000))
		must(m.t, connection.Send(m.ctx, paged, order(bodies[index])))
	}
	brokertest.Eventually(m.t, "messages are paged", func() bool { return m.describe(paged.Name).Paged > 0 })
	return func(next *member) { next.drain(paged, connectors.ReceiverOptions{}, bodies...) }
}

// leaveALargeMessage has three subscriptions share it and a smaller one. One takes its copies early.
func leaveALargeMessage(m *member, name string) func(*member) {
	topic, connection := message.Destination{Name: "large." + name, Kind: message.Topic}, m.connect()
	subscription := func(number int) connectors.ReceiverOptions {
		return connectors.ReceiverOptions{Subscription: fmt.Sprint(name, number), Durable: true, Shared: true}
	}
	for number := range 3 {
		receiver, err := connection.OpenReceiver(m.ctx, topic, subscription(number))
		must(m.t, err)
		must(m.t, receiver.Close())
	}
	bodies := []string{strings.Repeat("a large body ", 100_000), strings.Repeat("shared ", 2000)}
	must(m.t, connection.Send(m.ctx, topic, message.Message{Stream: strings.NewReader(bodies[0]), Durable: true}))
	must(m.t, connection.Send(m.ctx, topic, order(bodies[1])))
	m.drain(topic, subscription(0), bodies...)
	return func(next *member) {
		// Each drain's mark reaches the other subscriptions too.
		next.drain(topic, subscription(1), bodies[0], bodies[1], "end")
		next.drain(topic, subscription(2), bodies[0], bodies[1], "end", "end")
		next.drain(topic, subscription(0), "end", "end")
	}
}

// leaveTransactions moves two messages to two queues each, and commits only the first move.
func leaveTransactions(m *member, name string) func(*member) {
	from, targets, connection := queue("from."+name), []message.Destination{queue("left." + name), queue("right." + name)}, m.connect()
	receiver, err := connection.OpenReceiver(m.ctx, from, connectors.ReceiverOptions{})
	must(m.t, err)
	for _, body := range []string{"committed", "open"} {
		must(m.t, connection.Send(m.ctx, from, order(body)))
		delivery, err := receiver.Receive(m.ctx)
		must(m.t, err)
		transaction, err := connection.Begin(m.ctx)
		must(m.t, err)
		must(m.t, transaction.Ack(m.ctx, delivery))
		for _, target := range targets {
			must(m.t, transaction.Send(m.ctx, target, order(body)))
		}
		if body == "committed" {
			must(m.t, transaction.Commit(m.ctx))
		}
	}
	return func(next *member) {
		next.drain(from, connectors.ReceiverOptions{}, "open")
		for _, target := range targets {
			next.drain(target, connectors.ReceiverOptions{}, "committed")
		}
	}
}

func leaveADuplicateID(m *member, name string) func(*member) {
	once := queue("once." + name)
	send := func(to *member, body, id string) {
		outgoing := order(body)
		outgoing.Properties = message.Properties{{Name: "_AMQ_DUPL_ID", Value: id}}
		must(to.t, to.connect().Send(to.ctx, once, outgoing))
	}
	send(m, "first", "one")
	return func(next *member) {
		send(next, "repeat", "one")
		send(next, "second", "two")
		next.drain(once, connectors.ReceiverOptions{}, "first", "second")
	}
}

// The first bytes of MQTT's packets.
const (
	connect, connack          = 0x10, 0x20
	publishQoS2, duplicate    = 0x34, 0x08
	retainedQoS1, puback      = 0x33, 0x40
	pubrec, pubrel, pubcomp   = 0x50, 0x62, 0x70
	subscribe, suback         = 0x82, 0x90
	firstID, nextID, lastID   = "\x00\x01", "\x00\x02", "\x00\x03"
	sessionIsNew, sessionKept = "\x00\x00", "\x01\x00"
)

// device speaks MQTT 3.1.1 packet by packet, so that it can stop in the middle of an exchange.
type device struct {
	t      *testing.T
	socket net.Conn
	reader *bufio.Reader
}

func counted(text string) string {
	return string(binary.BigEndian.AppendUint16(nil, uint16(len(text)))) + text
}

// resume connects with a persistent session and no keep-alive.
func (m *member) resume(clientID, answer string) device {
	m.t.Helper()
	socket, err := net.Dial("tcp", strings.TrimPrefix(m.URLs()[0], "tcp://"))
	must(m.t, err)
	m.t.Cleanup(func() { _ = socket.Close() })
	d := device{m.t, socket, bufio.NewReader(socket)}
	d.send(connect, counted("MQTT")+"\x04\x00\x00\x00"+counted(clientID))
	d.expect(connack, answer)
	return d
}

func (d device) send(kind byte, content string) {
	d.t.Helper()
	_, err := d.socket.Write(append(binary.AppendUvarint([]byte{kind}, uint64(len(content))), content...))
	must(d.t, err)
}

func (d device) read() (kind byte, content string) {
	d.t.Helper()
	must(d.t, d.socket.SetReadDeadline(time.Now().Add(2*time.Minute)))
	kind, err := d.reader.ReadByte()
	must(d.t, err)
	size, err := binary.ReadUvarint(d.reader)
	must(d.t, err)
	rest := make([]byte, size)
	_, err = io.ReadFull(d.reader, rest)
	must(d.t, err)
	return kind, string(rest)
}

func (d device) expect(kind byte, content string) {
	d.t.Helper()
	if gotKind, got := d.read(); gotKind != kind || got != content {
		d.t.Fatalf("got packet %#x %q, want %#x %q", gotKind, got, kind, content)
	}
}

// receive expects a PUBLISH, and returns its packet id.
func (d device) receive(kind byte, topic, payload string) string {
	d.t.Helper()
	gotKind, got := d.read()
	rest, found := strings.CutPrefix(got, counted(topic))
	if gotKind != kind || !found || len(rest) < 2 || rest[2:] != payload {
		d.t.Fatalf("got packet %#x %q, want %#x with %q", gotKind, got, kind, payload)
	}
	return rest[:2]
}

// leaveMQTTSessions stops QoS 2 before the publisher's PUBREL, the subscriber's PUBCOMP and its PUBREC.
func leaveMQTTSessions(m *member, name string) func(*member) {
	topic := "meters/" + name
	publish := func(from device, kind byte, id, payload string) {
		from.send(kind, counted(topic)+id+payload)
		from.expect(pubrec, id)
	}
	subscriber, publisher := m.resume("subscriber-"+name, sessionIsNew), m.resume("publisher-"+name, sessionIsNew)
	subscriber.send(subscribe, firstID+counted(topic)+"\x02")
	subscriber.expect(suback, firstID+"\x02")
	publisher.send(retainedQoS1, counted(topic+"/last")+lastID+"retained")
	publisher.expect(puback, lastID)

	publish(publisher, publishQoS2, firstID, "released")
	released := subscriber.receive(publishQoS2, topic, "released")
	subscriber.send(pubrec, released)
	subscriber.expect(pubrel, released)
	publish(publisher, publishQoS2, nextID, "unanswered")
	unanswered := subscriber.receive(publishQoS2, topic, "unanswered")

	return func(next *member) {
		publisher := next.resume("publisher-"+name, sessionKept)
		publish(publisher, publishQoS2|duplicate, nextID, "unanswered")
		for _, id := range []string{firstID, nextID} {
			publisher.send(pubrel, id)
			publisher.expect(pubcomp, id)
		}
		publish(publisher, publishQoS2, firstID, "queued")

		subscriber := next.resume("subscriber-"+name, sessionKept)
		subscriber.expect(pubrel, released)
		if id := subscriber.receive(publishQoS2|duplicate, topic, "unanswered"); id != unanswered {
			next.t.Fatalf("packet %q came again as %q", unanswered, id)
		}
		subscriber.receive(publishQoS2, topic, "queued")

		late := next.resume("late-"+name, sessionIsNew)
		late.send(subscribe, firstID+counted(topic+"/last")+"\x01")
		late.expect(suback, firstID+"\x01")
		late.receive(retainedQoS1, topic+"/last", "retained")
	}
}
