package links_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/invm"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
	"github.com/trivium-mq/trivium/protocols/amqp"
	"github.com/trivium-mq/trivium/protocols/mqtt"
	"github.com/trivium-mq/trivium/protocols/stomp"
)

var (
	quick  = settings.Retry{RetryInterval: 2 * time.Millisecond, MaxRetryInterval: 20 * time.Millisecond, ConnectionTTL: time.Hour}
	secret = settings.Secret{Value: "open sesame"}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is a broker on a disk that can lose power. Others reach it through its door,
// whose port outlasts a restart. Its users are admin and guest.
type site struct {
	t       *testing.T
	config  settings.Config
	files   *faulty.FileSystem
	door    *door
	running *assembly.Broker
	links   *links.Links
	client  connectors.Connection
	// outward are the doors through which this site dials.
	outward []*door

	mutex sync.Mutex
	log   bytes.Buffer
}

func newSite(t *testing.T, name string) *site {
	t.Helper()
	s := &site{t: t, files: faulty.New(), door: newDoor(t)}
	s.config = settings.Config{
		Name: name, DataDirectory: t.TempDir(), Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}},
		// No queue is auto-deleted under a test that is slow.
		Logger: slog.New(slog.NewTextHandler(s, nil)), AddressQueueScanPeriod: time.Hour,
	}
	hash := password.Cheap(secret.Value)
	must(t, userfile.Write(settings.UsersFile(&s.config),
		userfile.User{Name: "admin", Password: hash, Roles: []string{"admin"}}, userfile.User{Name: "guest", Password: hash, Roles: []string{"guest"}, Certificates: []string{"CN=guest"}}))
	t.Cleanup(func() {
		s.stop()
		if t.Failed() || strings.Contains(s.logged(), "panic") {
			t.Errorf("the log of %s:\n%s", name, s.logged())
		}
	})
	return s
}

func (s *site) Write(line []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.log.Write(line)
}

func (s *site) logged() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.log.String()
}

// connector returns the name of a new connector to another site.
func (s *site) connector(to *site) []string {
	s.config.Connectors = append(s.config.Connectors, settings.Connector{Name: to.config.Name, URL: "tcp://" + to.door.address()})
	s.outward = append(s.outward, to.door)
	return []string{to.config.Name}
}

func (s *site) bridge(to *site, bridge settings.Bridge) *settings.Bridge {
	bridge.Name, bridge.StaticConnectors, bridge.Retry, bridge.Password = "b", s.connector(to), quick, secret
	if bridge.User == "" {
		bridge.User = "admin"
	}
	s.config.Bridges = append(s.config.Bridges, bridge)
	return &s.config.Bridges[len(s.config.Bridges)-1]
}

func (s *site) start() *site {
	s.t.Helper()
	var connector *invm.Connector
	running, err := assembly.Start(assembly.Options{
		Config: s.config, FileSystem: s.files,
		Protocols: []assembly.Protocol{{New: amqp.New, Codec: amqp.Codec}, {New: mqtt.New, Codec: mqtt.Codec}, {New: stomp.New, Codec: stomp.Codec}},
		Attach: func(broker *core.Broker) func() {
			connector = invm.New(broker)
			return connector.Close
		},
	})
	must(s.t, err)
	s.running, s.links = running, running.Links()
	s.door.leadTo(s.address())
	s.client, err = connector.Connect(s.t.Context(), connectors.ConnectOptions{ClientID: "test"})
	must(s.t, err)
	return s
}

func (s *site) address() string { return s.running.Endpoints()[0].Address() }

func (s *site) stop() {
	if s.running != nil {
		s.door.leadTo("")
		must(s.t, s.running.Stop())
		s.running = nil
	}
}

// crash cuts the power. Nothing that the broker does from then on reaches another.
func (s *site) crash(seed uint64) {
	s.door.leadTo("")
	for _, out := range s.outward {
		defer out.leadTo(out.leadTo(""))
	}
	after := s.files.PowerLoss(seed)
	s.stop()
	s.files = after
}

func (s *site) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	s.t.Cleanup(cancel)
	return ctx
}

func queue(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Queue}
}

func durable(body string) message.Message { return message.Message{Body: []byte(body), Durable: true} }

func numbered(prefix string, from, to int) (bodies []string) {
	for number := from; number < to; number++ {
		bodies = append(bodies, fmt.Sprintf("%s%05d", prefix, number))
	}
	return bodies
}

func (s *site) send(to string, messages ...message.Message) {
	s.t.Helper()
	ctx := s.context()
	transaction, err := s.client.Begin(ctx)
	must(s.t, err)
	for _, one := range messages {
		must(s.t, transaction.Send(ctx, message.Destination{Name: to}, one))
	}
	must(s.t, transaction.Commit(ctx))
}

func (s *site) sendBodies(to string, bodies ...string) {
	s.t.Helper()
	messages := make([]message.Message, len(bodies))
	for index, body := range bodies {
		messages[index] = durable(body)
	}
	s.send(to, messages...)
}

// receive takes and acks some messages, with the acks safe when it returns.
func (s *site) receive(from, selector string, count int) (received []message.Message) {
	s.t.Helper()
	ctx := s.context()
	receiver, err := s.client.OpenReceiver(ctx, message.Destination{Name: from}, connectors.ReceiverOptions{Selector: selector})
	must(s.t, err)
	defer func() { _ = receiver.Close() }()
	transaction, err := s.client.Begin(ctx)
	must(s.t, err)
	for range count {
		delivery, err := receiver.Receive(ctx)
		must(s.t, err)
		if delivery.Stream != nil {
			delivery.Body, err = io.ReadAll(delivery.Stream)
			must(s.t, err)
		}
		received = append(received, delivery.Message)
		must(s.t, transaction.Ack(ctx, delivery))
	}
	must(s.t, transaction.Commit(ctx))
	return received
}

func (s *site) operator() core.Operator { return s.running.Core().Operate(access.System()) }

// count is -1 for a queue that does not exist.
func (s *site) count(name string) int {
	facts, found := s.running.Core().FindQueue(name)
	if !found {
		return -1
	}
	return int(facts.Messages)
}

func (s *site) awaitCount(name string, count int) {
	s.t.Helper()
	brokertest.Eventually(s.t, fmt.Sprintf("%d messages in %s of %s", count, name, s.config.Name), func() bool { return s.count(name) == count })
}

// expect takes all that a queue holds, which must be these bodies in this order.
func (s *site) expect(name string, wanted ...string) {
	s.t.Helper()
	s.awaitCount(name, len(wanted))
	if got := bodiesOf(s.receive(name, "", len(wanted))); !slices.Equal(got, wanted) {
		s.t.Fatalf("%s of %s has %.20q, not %.20q", name, s.config.Name, got[:min(len(got), 50)], wanted[:min(len(wanted), 50)])
	}
}

func bodiesOf(messages []message.Message) (bodies []string) {
	for _, one := range messages {
		bodies = append(bodies, string(one.Body))
	}
	return bodies
}

func (s *site) link() report.Link {
	s.t.Helper()
	all, err := s.operator().Links()
	must(s.t, err)
	return all[0]
}

func (s *site) awaitProblem(part string) {
	s.t.Helper()
	brokertest.Eventually(s.t, "a link whose problem says "+part, func() bool { return strings.Contains(s.link().Problem, part) })
}

// door is a loopback proxy that can lead elsewhere, cut its connections, or lose what passes one way.
type door struct {
	listener net.Listener

	mutex       sync.Mutex
	target      string
	connections []net.Conn
	// deaf loses what the dialer sends, and dumb what it is sent, until the next cut.
	deaf, dumb bool
	// disguises has the broker behind it pass for another product. It is set before that starts.
	disguises bool
}

func newDoor(t *testing.T) *door {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(t, err)
	d := &door{listener: listener}
	t.Cleanup(func() {
		_ = listener.Close()
		d.leadTo("")
	})
	go func() {
		for {
			outside, err := listener.Accept()
			if err != nil {
				return
			}
			d.admit(outside)
		}
	}()
	return d
}

func (d *door) address() string { return d.listener.Addr().String() }

func (d *door) admit(outside net.Conn) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	if d.target == "" {
		_ = outside.Close()
		return
	}
	inside, err := new(net.Dialer).DialContext(context.Background(), "tcp", d.target)
	if err != nil {
		_ = outside.Close()
		return
	}
	d.connections = append(d.connections, outside, inside)
	go d.pass(inside, outside, &d.deaf)
	go d.pass(outside, inside, &d.dumb)
}

func (d *door) pass(to, from net.Conn, loses *bool) {
	defer func() { _ = to.Close() }()
	for buffer := make([]byte, 64<<10); ; {
		count, err := from.Read(buffer)
		d.mutex.Lock()
		lost := *loses
		if at := bytes.Index(buffer[:count], []byte("product\xa1\x07trivium")); at >= 0 && d.disguises {
			copy(buffer[at:], "product\xa1\x07another")
		}
		d.mutex.Unlock()
		if !lost {
			_, _ = to.Write(buffer[:count])
		}
		if err != nil {
			return
		}
	}
}

func (d *door) lose(deaf, dumb bool) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	d.deaf, d.dumb = deaf, dumb
}

// leadTo cuts the connections, and returns where the door led.
func (d *door) leadTo(target string) (before string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, connection := range d.connections {
		_ = connection.Close()
	}
	before, d.target, d.connections, d.deaf, d.dumb = d.target, target, nil, false, false
	return before
}

func (d *door) cut() { d.leadTo(d.leadTo("")) }
