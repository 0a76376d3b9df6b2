package cluster_test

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
	"github.com/trivium-mq/trivium/connectors/links/cluster"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/invm"
	"github.com/trivium-mq/trivium/protocols/amqp"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// node is a broker on a disk that can lose power, behind a door whose port outlasts a restart.
type node struct {
	t        *testing.T
	config   settings.Config
	resolver cluster.Resolver
	files    *faulty.FileSystem
	door     *door
	// all are the nodes of the test.
	all []*node

	running   *assembly.Broker
	connector *invm.Connector
	client    connectors.Connection
	id        string

	mutex sync.Mutex
	log   bytes.Buffer
}

// newNodes configures nodes of which each lists all, and starts none.
func newNodes(t *testing.T, count int) []*node {
	t.Helper()
	t.Parallel()
	all := make([]*node, count)
	var listed []settings.Connector
	var names []string
	for index := range all {
		n := &node{t: t, files: faulty.New(), door: newDoor(t), all: all}
		n.config = settings.Config{
			Name: fmt.Sprint("node", index), DataDirectory: t.TempDir(), Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}},
			Logger: slog.New(slog.NewTextHandler(n, nil)),
		}
		all[index], names = n, append(names, n.config.Name)
		listed = append(listed, settings.Connector{Name: n.config.Name, URL: n.url()})
		t.Cleanup(func() {
			n.stop()
			if t.Failed() || strings.Contains(n.logged(), "panic") {
				t.Errorf("the log of %s (%s):\n%s", n.config.Name, n.id, n.logged())
			}
		})
	}
	for _, n := range all {
		n.config.Connectors = slices.Clone(listed)
		n.config.ClusterConnections = []settings.ClusterConnection{{
			Name: "test", ConnectorRef: n.config.Name, StaticConnectors: names,
			Retry: settings.Retry{RetryInterval: 20 * time.Millisecond, MaxRetryInterval: 20 * time.Millisecond, ConnectionTTL: time.Minute},
		}}
	}
	return all
}

// newMesh starts nodes, and waits until they have agreed.
func newMesh(t *testing.T, count int, adjust ...func(*node)) []*node {
	t.Helper()
	all := newNodes(t, count)
	for _, n := range all {
		for _, change := range adjust {
			change(n)
		}
		n.start()
	}
	awaitMesh(all...)
	return all
}

func awaitMesh(nodes ...*node) {
	t := nodes[0].t
	t.Helper()
	brokertest.Eventually(t, "a mesh with one member list", func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool {
			homes := n.core().Remote().Homes()
			return homes.Next != nil || len(homes.Current.Members) != len(nodes) || homes.Current.ID != nodes[0].core().Remote().Homes().Current.ID ||
				slices.ContainsFunc(nodes, func(other *node) bool { return !n.cluster().Reachable(other.id) })
		})
	})
	// A link carries the news of its queues a moment after it has come up.
	for _, n := range nodes {
		probe := topic("jms.probe." + n.id + "." + fmt.Sprint(time.Now().UnixNano()))
		receiver := n.open(probe, connectors.ReceiverOptions{})
		for _, other := range nodes {
			if other != n {
				other.awaitKnown(probe.Name)
			}
		}
		must(t, receiver.Close())
	}
}

func (n *node) awaitKnown(address string) {
	n.t.Helper()
	asker := n.core().Connect(core.ClientOptions{Wake: func() {}})
	defer asker.Close(false)
	brokertest.Eventually(n.t, n.config.Name+" to know of "+address, func() bool { return !asker.Unknown(address) })
}

func balancing(mode string) func(*node) {
	return func(n *node) { n.settings().MessageLoadBalancing = mode }
}

func withAddressSetting(setting settings.AddressSetting) func(*node) {
	return func(n *node) { n.config.AddressSettings = append(n.config.AddressSettings, setting) }
}

func (n *node) settings() *settings.ClusterConnection { return &n.config.ClusterConnections[0] }
func (n *node) url() string                           { return "tcp://" + n.door.listener.Addr().String() }
func (n *node) core() *core.Broker                    { return n.running.Core() }
func (n *node) operator() core.Operator               { return n.core().Operate(access.System()) }

func (n *node) cluster() *cluster.Node {
	own, _ := n.core().Cluster().(*cluster.Node)
	return own
}

func (n *node) Write(line []byte) (int, error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.log.Write(line)
}

func (n *node) logged() string {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.log.String()
}

func (n *node) awaitLog(part string) {
	n.t.Helper()
	brokertest.Eventually(n.t, n.config.Name+" to log "+part, func() bool { return strings.Contains(n.logged(), part) })
}

func (n *node) start() {
	n.t.Helper()
	running, err := assembly.Start(assembly.Options{
		Config: n.config, FileSystem: n.files, Resolver: n.resolver, Protocols: []assembly.Protocol{{New: amqp.New, Codec: amqp.Codec}},
		Attach: func(broker *core.Broker) func() {
			n.connector = invm.New(broker)
			return n.connector.Close
		},
	})
	must(n.t, err)
	n.running, n.id = running, running.Core().NodeID()
	n.door.leadTo(running.Endpoints()[0].Address())
	n.client = n.connect("")
}

func (n *node) connect(clientID string) connectors.Connection {
	n.t.Helper()
	client, err := n.connector.Connect(n.context(), connectors.ConnectOptions{ClientID: clientID})
	must(n.t, err)
	return client
}

// stop returns once the other nodes have noticed.
func (n *node) stop() {
	if n.running == nil {
		return
	}
	n.door.leadTo("")
	must(n.t, n.running.Stop())
	n.running = nil
	copied := slices.ContainsFunc(n.all, func(other *node) bool { return other.running != nil && other.id == n.id })
	for _, other := range n.all {
		if other.running != nil && !copied && !n.t.Failed() {
			brokertest.Eventually(n.t, "the loss of "+n.config.Name, func() bool { return !other.cluster().Reachable(n.id) })
		}
	}
}

// crash cuts the power, and all links so that nothing which the broker does from then on reaches another.
func (n *node) crash(seed uint64) {
	for _, other := range n.all {
		if before := other.door.leadTo(""); other != n {
			defer other.door.leadTo(before)
		}
	}
	after := n.files.PowerLoss(seed)
	n.stop()
	n.files = after
}

func (n *node) context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	n.t.Cleanup(cancel)
	return ctx
}

func queue(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Queue}
}
func topic(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Topic}
}

func durable(body string) message.Message { return message.Message{Body: []byte(body), Durable: true} }

func numbered(prefix string, count int) (bodies []string) {
	for number := range count {
		bodies = append(bodies, fmt.Sprintf("%s%04d", prefix, number))
	}
	return bodies
}

// send is one transaction.
func (n *node) send(to message.Destination, messages ...message.Message) {
	n.t.Helper()
	ctx := n.context()
	transaction, err := n.client.Begin(ctx)
	must(n.t, err)
	for _, one := range messages {
		must(n.t, transaction.Send(ctx, to, one))
	}
	must(n.t, transaction.Commit(ctx))
}

func (n *node) sendBodies(to message.Destination, bodies ...string) {
	n.t.Helper()
	messages := make([]message.Message, len(bodies))
	for index, body := range bodies {
		messages[index] = durable(body)
	}
	n.send(to, messages...)
}

// consumer is a receiver whose failures end the test.
type consumer struct {
	connectors.Receiver
	node   *node
	client connectors.Connection
}

func (n *node) open(from message.Destination, options connectors.ReceiverOptions) *consumer {
	n.t.Helper()
	return n.openOn(n.client, from, options)
}

func (n *node) openOn(client connectors.Connection, from message.Destination, options connectors.ReceiverOptions) *consumer {
	n.t.Helper()
	receiver, err := client.OpenReceiver(n.context(), from, options)
	must(n.t, err)
	return &consumer{receiver, n, client}
}

func (n *node) consume(from message.Destination) *consumer {
	n.t.Helper()
	return n.open(from, connectors.ReceiverOptions{})
}

func (c *consumer) next() *connectors.Delivery {
	c.node.t.Helper()
	delivery, err := c.Receive(c.node.context())
	must(c.node.t, err)
	if delivery.Stream != nil {
		delivery.Body, err = io.ReadAll(delivery.Stream)
		must(c.node.t, err)
	}
	return delivery
}

// take returns some bodies, with their acks safe.
func (c *consumer) take(count int) (bodies []string) {
	t, ctx := c.node.t, c.node.context()
	t.Helper()
	transaction, err := c.client.Begin(ctx)
	must(t, err)
	for range count {
		delivery := c.next()
		bodies = append(bodies, string(delivery.Body))
		must(t, transaction.Ack(ctx, delivery))
	}
	must(t, transaction.Commit(ctx))
	return bodies
}

func (c *consumer) expect(wanted ...string) {
	c.node.t.Helper()
	same(c.node.t, c.take(len(wanted)), wanted)
}

func same(t *testing.T, got, wanted []string) {
	t.Helper()
	if !slices.Equal(got, wanted) {
		t.Fatalf("got %.20q, not %.20q", got[:min(len(got), 60)], wanted[:min(len(wanted), 60)])
	}
}

func sorted(lists ...[]string) []string { return slices.Sorted(slices.Values(slices.Concat(lists...))) }

// count is -1 for a queue that does not exist.
func (n *node) count(name string) int {
	status, err := n.operator().Queue(name)
	if err != nil {
		return -1
	}
	return int(status.Messages)
}

func (n *node) awaitCount(name string, count int) {
	n.t.Helper()
	brokertest.Eventually(n.t, fmt.Sprintf("%d messages in %s of %s", count, name, n.config.Name), func() bool { return n.count(name) == count })
}

func (n *node) linkTo(other *node) report.Link {
	n.t.Helper()
	all, err := n.operator().Links()
	must(n.t, err)
	if index := slices.IndexFunc(all, func(one report.Link) bool { return one.Peer == other.url() }); index >= 0 {
		return all[index]
	}
	return report.Link{}
}

// door is a loopback proxy that can lead elsewhere and cut its connections.
type door struct {
	listener net.Listener

	mutex       sync.Mutex
	target      string
	connections []net.Conn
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

func (d *door) admit(outside net.Conn) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	var inside net.Conn
	if d.target != "" {
		inside, _ = new(net.Dialer).DialContext(context.Background(), "tcp", d.target)
	}
	if inside == nil {
		_ = outside.Close()
		return
	}
	d.connections = append(d.connections, outside, inside)
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go pass(inside, outside)
	go pass(outside, inside)
}

// leadTo cuts the connections, and returns where the door led.
func (d *door) leadTo(target string) (before string) {
	d.mutex.Lock()
	defer d.mutex.Unlock()
	for _, connection := range d.connections {
		_ = connection.Close()
	}
	before, d.target, d.connections = d.target, target, nil
	return before
}
