package mqtt

import (
	"fmt"
	"io"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// A node that a busy machine stalls must not count as out of reach.
func init() { catchUpTimeout, describeTimeout = patience, patience }

// node is a stage in a cluster. The others reach it through a door whose port outlasts a crash.
type node struct {
	*stage
	all  []*node
	id   string
	down bool

	mutex   sync.Mutex
	target  string
	sockets []net.Conn
}

// newNodes configures nodes of which each lists all, and starts none.
func newNodes(t *testing.T, count int, config settings.Config) []*node {
	t.Parallel()
	all := make([]*node, count)
	var names []string
	for index := range all {
		door, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			t.Fatal(err)
		}
		all[index] = &node{all: all, down: true, stage: &stage{t: t, files: faulty.New(), peers: map[string]*peer{}, bound: map[string]string{}}}
		t.Cleanup(func() { _ = door.Close() })
		go all[index].serve(door)
		names = append(names, fmt.Sprint("node", index))
		config.Connectors = append(config.Connectors, settings.Connector{Name: names[index], URL: "tcp://" + door.Addr().String()})
	}
	for index, n := range all {
		n.config = config
		n.config.Name, n.config.DataDirectory = names[index], t.TempDir()
		n.config.ClusterConnections = []settings.ClusterConnection{{
			Name: "test", ConnectorRef: names[index], StaticConnectors: names,
			Retry: settings.Retry{RetryInterval: 20 * time.Millisecond, MaxRetryInterval: 20 * time.Millisecond, ConnectionTTL: time.Minute},
		}}
	}
	return all
}

func newMesh(t *testing.T, count int, config settings.Config) []*node {
	all := newNodes(t, count, config)
	for _, n := range all {
		n.boot()
	}
	awaitMesh(all...)
	return all
}

func (n *node) serve(door net.Listener) {
	for {
		outside, err := door.Accept()
		if err != nil {
			return
		}
		n.mutex.Lock()
		var inside net.Conn
		if n.target != "" {
			inside, _ = net.Dial("tcp", n.target)
		}
		if inside == nil {
			_ = outside.Close()
		} else {
			n.sockets = append(n.sockets, outside, inside)
			for _, pair := range [][2]net.Conn{{inside, outside}, {outside, inside}} {
				go func() {
					_, _ = io.Copy(pair[0], pair[1])
					_ = pair[0].Close()
				}()
			}
		}
		n.mutex.Unlock()
	}
}

// leadTo cuts the links to the node, and lets new ones through to a target unless that is empty.
func (n *node) leadTo(target string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, socket := range n.sockets {
		_ = socket.Close()
	}
	n.target, n.sockets = target, nil
}

func (n *node) boot() {
	n.start()
	n.id, n.down = n.Core.NodeID(), false
	n.leadTo(n.Address)
}

// crash cuts every link first, so that nothing which the node does from then on reaches another.
func (n *node) crash() {
	for _, each := range n.all {
		each.leadTo("")
	}
	n.files, n.down = n.files.PowerLoss(n.seed), true
	n.dropPeers()
	n.Stop()
	for _, other := range n.all {
		if !other.down {
			brokertest.Eventually(n.t, "the links are lost", func() bool {
				return !slices.ContainsFunc(n.all, func(lost *node) bool { return lost != other && other.Core.Cluster().Reachable(lost.id) })
			})
		}
	}
	for _, other := range n.all {
		if !other.down {
			other.leadTo(other.Address)
		}
	}
}

// awaitMesh waits until some nodes have their homes, and each sees the subscriptions of the others.
func awaitMesh(nodes ...*node) {
	t := nodes[0].t
	t.Helper()
	brokertest.Eventually(t, "a mesh with one member list", func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool {
			homes := n.Core.Remote().Homes()
			return homes.Next != nil || homes.Current.ID != nodes[0].Core.Remote().Homes().Current.ID || slices.ContainsFunc(nodes, func(other *node) bool {
				return !slices.Contains(homes.Current.Members, other.id) || other != n && !n.Core.Cluster().Reachable(other.id)
			})
		})
	})
	for _, n := range nodes {
		probe, work := fmt.Sprint("probe", time.Now().UnixNano()), n.protocol.newErrand()
		sub, _ := new(session).newSubscription(probe, packet.Options{})
		if _, err := work.client.NewConsumer(sub.source(), idleHandler{}); err != nil {
			t.Fatal(err)
		}
		for _, other := range nodes {
			asker := other.protocol.newErrand()
			brokertest.Eventually(t, "the news of a subscription", func() bool { return !asker.client.Unknown(probe) })
			asker.close()
		}
		work.close()
	}
}

// homedID returns a client id that has its home on the node.
func (n *node) homedID(prefix string) string {
	for number := 0; ; number++ {
		clientID := fmt.Sprint(prefix, number)
		if home, err := n.Core.Cluster().Home(clientID); home == n.id || err != nil {
			return clientID
		}
	}
}

func (n *node) has(clientID string) bool { return slices.Contains(n.protocol.clientIDs(), clientID) }

// awaitAlone waits until no other node has a copy of a session.
func (n *node) awaitAlone(clientID string) {
	n.t.Helper()
	brokertest.Eventually(n.t, clientID+" is on one node", func() bool {
		return !slices.ContainsFunc(n.all, func(other *node) bool { return !other.down && other.has(clientID) != (other == n) })
	})
}

// collect acks and returns some payloads, sorted.
func (n *node) collect(name string, count int) (payloads []string) {
	n.t.Helper()
	for range count {
		got := n.peers[name].read()
		if got["type"] != "PUBLISH" {
			n.t.Fatalf("after %q came %q", payloads, got)
		}
		payloads = append(payloads, got["payload"])
		if got["qos"] == "1" {
			n.peers[name].send("PUBACK", "id="+got["id"])
		}
	}
	slices.Sort(payloads)
	return payloads
}

// publishMany returns the payloads, sorted.
func (n *node) publishMany(topic, prefix string, count int) (payloads []string) {
	n.t.Helper()
	n.run("z> CONNECT\nz< CONNACK")
	for number := range count {
		payloads = append(payloads, fmt.Sprintf("%s%03d", prefix, number))
		n.run(fmt.Sprintf("z> PUBLISH topic=%s qos=1 id=%d | %s", topic, number+1, payloads[number]))
	}
	for range count {
		n.run("z< PUBACK")
	}
	return payloads
}
