package mqtt

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// A node that a busy machine stalls must not count as out of reach.
func init() { catchUpTimeout, describeTimeout, willHold = patience, patience, patience }

// node is a stage in a cluster.
type node struct {
	*stage
	all  []*node
	id   string
	down bool
	// doors are those through which each node reaches this one. Their ports outlast a crash.
	doors []*linktest.Door
}

// newNodes configures nodes of which each lists all, and starts none.
func newNodes(t *testing.T, count int, config settings.Config) []*node {
	t.Parallel()
	all := make([]*node, count)
	var names []string
	for index := range all {
		n := &node{all: all, down: true, stage: &stage{t: t, config: config, files: faulty.New(), peers: map[string]*peer{}, bound: map[string]string{}}}
		for range count {
			n.doors = append(n.doors, linktest.NewDoor(t))
		}
		linktest.Set(linktest.Refuses, n.doors...)
		all[index], names = n, append(names, fmt.Sprint("node", index))
	}
	for index, n := range all {
		for at, other := range all {
			n.config.Connectors = append(n.config.Connectors, settings.Connector{Name: names[at], URL: other.doors[index].URL()})
		}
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

func (n *node) boot() {
	n.start()
	n.id, n.down = n.Core.NodeID(), false
	for _, own := range n.doors {
		own.LeadTo(n.Address)
	}
	linktest.Set(linktest.Passes, n.doors...)
}

// cutFrom ends the links between the node and some others, whose ports stay open.
func (n *node) cutFrom(others ...*node) (mend func()) { return n.part(linktest.HangsUp, others...) }

// part returns once the node and some others have lost their links with each other, unless the doors swallow.
func (n *node) part(how linktest.Manner, others ...*node) (mend func()) {
	var doors []*linktest.Door
	own := slices.Index(n.all, n)
	for _, other := range others {
		// A node's own door is the address that the others learn.
		if at := slices.Index(n.all, other); !other.down {
			doors = append(doors, n.doors[at], n.doors[own], other.doors[own], other.doors[at])
		}
	}
	linktest.Set(how, doors...)
	mend = func() { linktest.Set(linktest.Passes, doors...) }
	for _, other := range others {
		if other != n && !other.down && how != linktest.Swallows {
			brokertest.Eventually(n.t, "the links are lost", func() bool { return !other.Core.Cluster().Reachable(n.id) && !n.Core.Cluster().Reachable(other.id) })
		}
	}
	return mend
}

// crash leaves a port that refuses connections, and powerOff one that does not.
func (n *node) crash()    { n.halt(linktest.Refuses) }
func (n *node) powerOff() { n.halt(linktest.HangsUp) }

// halt cuts the node off first, so that nothing which it does from then on reaches another.
func (n *node) halt(leaves linktest.Manner) {
	n.part(leaves, n.all...)
	n.files, n.down = n.files.PowerLoss(n.seed), true
	n.dropPeers()
	n.Stop()
	linktest.Set(leaves, n.doors...)
	own := slices.Index(n.all, n)
	for at, other := range n.all {
		if !other.down {
			linktest.Set(linktest.Passes, other.doors[own], other.doors[at])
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
		n.awaitKnownTo(nodes...)
	}
}

// awaitKnownTo waits until some nodes see the subscriptions of this one.
func (n *node) awaitKnownTo(others ...*node) {
	n.t.Helper()
	probe, work := fmt.Sprint("probe", time.Now().UnixNano()), n.protocol.newErrand()
	defer work.close()
	sub, _ := new(session).newSubscription(probe, packet.Options{})
	_, err := work.client.NewConsumer(sub.source(), idleHandler{})
	linktest.Must(n.t, err)
	for _, other := range others {
		asker := other.protocol.newErrand()
		brokertest.Eventually(n.t, "the news of a subscription", func() bool { return !asker.client.Unknown(probe) })
		asker.close()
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
