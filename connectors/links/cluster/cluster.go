// Package cluster makes a broker a node of a cluster: it finds the other members,
// keeps a link to each, agrees with them on the homes of groups and client ids, and
// drains the node. Where messages go is the core's matter. It is a part of the broker
// and not for import.
//
// A node dials each node that it forwards to. Messages and requests go that way, and
// the other's status and queues come back. Two nodes of a mesh have two connections.
package cluster

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
)

const service = "cluster"

// Resolver returns the addresses of a host.
type Resolver func(ctx context.Context, host string) ([]string, error)

// Node is this broker's part in its cluster. It is safe for concurrent use.
type Node struct {
	broker *core.Broker
	remote *core.Remote
	links  *links.Links
	config settings.ClusterConnection
	log    *slog.Logger
	// url is where the others reach this node.
	url string
	// run tells this process from another that has the same node id.
	run string

	// ctx is the lifetime of the node.
	ctx  context.Context
	stop context.CancelFunc
	work sync.WaitGroup
	// dialsDue, homesDue and lossesDue wake the goroutines that act on changes.
	dialsDue, homesDue, lossesDue chan struct{}
	// draining lets one drain run at a time, and ending one goroutine end a hand-over.
	draining, ending sync.Mutex

	// mutex comes after the core's locks, so the core is never called under it.
	mutex   sync.Mutex
	state   string
	members map[string]*member
	targets map[string]*target
	// resolved says that the DNS name, if there is one, has been looked up.
	resolved bool
	visitors map[*visitor]struct{}
	// published is the status that the visitors have, and failoverURLs what the clients are told.
	published    status
	failoverURLs []string
	// queues has the names of the forwarding queues, by node.
	queues   map[string]map[string]bool
	handlers map[string]handler
	watchers []func(node string)
	onDrain  []func(context.Context) error
	onCutOff []func()
}

// New returns nil for a broker that has no cluster-connection. It comes before the
// protocols, which find the node through the core.
func New(broker *core.Broker) (*Node, error) {
	if broker.Remote() == nil {
		return nil, nil
	}
	n := &Node{
		broker: broker, remote: broker.Remote(), config: settings.ClusterWithDefaults(broker.Config().ClusterConnections[0]),
		log: broker.Log().With("component", "cluster"), run: uuid.NewString(), state: active,
		dialsDue: make(chan struct{}, 1), homesDue: make(chan struct{}, 1), lossesDue: make(chan struct{}, 1),
		members: map[string]*member{}, targets: map[string]*target{}, visitors: map[*visitor]struct{}{},
		queues: map[string]map[string]bool{}, handlers: map[string]handler{},
	}
	n.url = n.connector(n.config.ConnectorRef).URL
	n.ctx, n.stop = context.WithCancel(context.Background())
	n.serveHandOvers()
	core.Serve(n, removeSubject, n.removeHere)
	err := n.recoverMembers()
	if err == nil {
		err = n.remote.Attach(n.ctx, n)
	}
	if err != nil {
		n.Close()
		return nil, err
	}
	if n.state != active {
		n.log.Warn("This node is drained or being drained, and takes no clients; trivium cluster rejoin ends that")
		n.remote.SetDraining(true, nil)
	}
	return n, nil
}

// Start takes links from the other nodes and dials them. It comes before the acceptors.
// A nil resolver is the system's.
func (n *Node) Start(over *links.Links, resolver Resolver) {
	if n == nil {
		return
	}
	if resolver == nil {
		resolver = net.DefaultResolver.LookupHost
	}
	n.links = over
	n.expectMembers()
	n.addStaticTargets()
	over.Serve(service, n.accept)
	n.broker.AddLinks(n.describeLinks)
	n.spawn(n.runDials)
	n.spawn(n.runHomes)
	n.spawn(n.runLosses)
	if n.config.DNSConnector != "" {
		n.spawn(func() { n.runLookups(resolver) })
	}
	n.changed()
}

// Close comes before that of the links.
func (n *Node) Close() {
	if n == nil {
		return
	}
	n.mutex.Lock()
	n.stop()
	n.mutex.Unlock()
	n.work.Wait()
}

// spawn runs a job that Close waits for, unless Close has begun.
func (n *Node) spawn(job func()) (started bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if n.ctx.Err() != nil {
		return false
	}
	n.work.Go(job)
	return true
}

func (n *Node) self() string { return n.broker.NodeID() }

func (n *Node) connector(name string) settings.Connector {
	all := n.broker.Config().Connectors
	// The configuration has been checked.
	return all[slices.IndexFunc(all, func(one settings.Connector) bool { return one.Name == name })]
}

func wake(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

// changed has all that depends on the members or on this node's status looked at again.
func (n *Node) changed() {
	wake(n.dialsDue)
	wake(n.homesDue)
	wake(n.lossesDue)
}

// Refresh tells the other nodes of a change in this one's backups.
func (n *Node) Refresh() {
	if n != nil {
		n.changed()
	}
}

// Home is that of core.Cluster.
func (n *Node) Home(key string) (string, error) { return n.remote.Home(key) }

// MoveQueue is that of core.Cluster.
func (n *Node) MoveQueue(ctx context.Context, name, node string) error {
	return n.remote.MoveQueue(ctx, name, node)
}

// Watch is that of core.Cluster.
func (n *Node) Watch(watcher func(node string)) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.watchers = append(n.watchers, watcher)
}

func (n *Node) tellWatchers(node string) {
	n.mutex.Lock()
	watchers := n.watchers
	n.mutex.Unlock()
	for _, watcher := range watchers {
		n.spawn(func() { watcher(node) })
	}
}
