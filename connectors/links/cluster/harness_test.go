package cluster_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/connectors/links/cluster"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
)

var (
	must, same, queue, topic = linktest.Must, linktest.Same, linktest.Queue, linktest.Topic
	durable, numbered        = linktest.Durable, linktest.Numbered
)

type node struct {
	*linktest.Site
	// all are the nodes of the test.
	all []*node
}

// newNodes configures nodes of which each lists all, and starts none.
func newNodes(t *testing.T, count int) []*node {
	t.Helper()
	t.Parallel()
	all := make([]*node, count)
	var listed []settings.Connector
	var names []string
	for index := range all {
		n := &node{linktest.NewSite(t, fmt.Sprint("node", index)), all}
		for _, earlier := range all[:index] {
			n.Outward, earlier.Outward = append(n.Outward, earlier.Door), append(earlier.Outward, n.Door)
		}
		all[index], names = n, append(names, n.Config.Name)
		listed = append(listed, settings.Connector{Name: n.Config.Name, URL: n.Door.URL()})
	}
	for _, n := range all {
		n.Config.Connectors = slices.Clone(listed)
		n.Config.ClusterConnections = []settings.ClusterConnection{{
			Name: "test", ConnectorRef: n.Config.Name, StaticConnectors: names,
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
		n.Start()
	}
	awaitMesh(all...)
	return all
}

func awaitMesh(nodes ...*node) {
	t := nodes[0].T
	t.Helper()
	brokertest.Eventually(t, "a mesh with one member list", func() bool {
		return !slices.ContainsFunc(nodes, func(n *node) bool {
			homes := n.Core().Remote().Homes()
			return homes.Next != nil || len(homes.Current.Members) != len(nodes) || homes.Current.ID != nodes[0].Core().Remote().Homes().Current.ID ||
				slices.ContainsFunc(nodes, func(other *node) bool { return !n.cluster().Reachable(other.ID) })
		})
	})
	// A link carries the news of its queues a moment after it has come up.
	for _, n := range nodes {
		probe := topic("jms.probe." + n.ID + "." + fmt.Sprint(time.Now().UnixNano()))
		receiver := n.Open(probe, connectors.ReceiverOptions{})
		for _, other := range nodes {
			if other != n {
				other.awaitKnown(probe.Name)
			}
		}
		must(t, receiver.Close())
	}
}

func (n *node) awaitKnown(address string) {
	n.T.Helper()
	asker := n.Core().Connect(core.ClientOptions{Wake: func() {}})
	defer asker.Close(false)
	brokertest.Eventually(n.T, n.Config.Name+" to know of "+address, func() bool { return !asker.Unknown(address) })
}

func balancing(mode string) func(*node) {
	return func(n *node) { n.settings().MessageLoadBalancing = mode }
}

func withAddressSetting(setting settings.AddressSetting) func(*node) {
	return func(n *node) { n.Config.AddressSettings = append(n.Config.AddressSettings, setting) }
}

func (n *node) settings() *settings.ClusterConnection { return &n.Config.ClusterConnections[0] }

func (n *node) cluster() *cluster.Node {
	own, _ := n.Core().Cluster().(*cluster.Node)
	return own
}

// stop returns once the other nodes have noticed.
func (n *node) stop() {
	n.Stop()
	copied := slices.ContainsFunc(n.all, func(other *node) bool { return other.Running != nil && other.ID == n.ID })
	for _, other := range n.all {
		if other.Running != nil && !copied {
			brokertest.Eventually(n.T, "the loss of "+n.Config.Name, func() bool { return !other.cluster().Reachable(n.ID) })
		}
	}
}

func (n *node) crash(seed uint64) {
	n.Crash(seed)
	n.stop()
}

func sorted(lists ...[]string) []string { return slices.Sorted(slices.Values(slices.Concat(lists...))) }

func (n *node) linkTo(other *node) report.Link {
	n.T.Helper()
	all, err := n.Operator().Links()
	must(n.T, err)
	if index := slices.IndexFunc(all, func(one report.Link) bool { return strings.HasSuffix(one.Peer, other.Door.Address()) }); index >= 0 {
		return all[index]
	}
	return report.Link{}
}

func (n *node) awaitProblem(with *node, part string) {
	n.T.Helper()
	brokertest.Eventually(n.T, "a link that says "+part, func() bool {
		problem := n.linkTo(with).Problem
		return problem != "" && strings.Contains(problem, part)
	})
}
