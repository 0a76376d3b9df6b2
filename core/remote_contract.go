package core

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrNoHome says that the cluster has yet to agree on the home of a key.
	ErrNoHome = errors.New("the cluster has not agreed on a home node yet")
	// ErrUnreachable says that there is no link to a node, or that it was lost.
	ErrUnreachable = errors.New("a node of the cluster is unreachable")
)

// Cluster is what a protocol may ask of the cluster. Nodes go by their ids. A method
// that takes a context waits, and so is not for an event loop.
type Cluster interface {
	// Peers are the other members of the mesh, reachable or not.
	Peers() []string
	Reachable(node string) bool
	// Home returns the node that decides about a key, or ErrNoHome.
	Home(key string) (node string, err error)
	// Handle serves a subject, each request on a goroutine of its own. Call it before the cluster starts.
	Handle(subject string, handler func(ctx context.Context, from string, body []byte) ([]byte, error))
	// Request asks a node, which may be this one. Requests keep no order, and they and
	// their answers may have 32 MiB.
	Request(ctx context.Context, node, subject string, body []byte) ([]byte, error)
	// Watch has a function called, on a goroutine of its own, with each node to which a
	// link comes up, and with an empty id when keys have changed their homes.
	Watch(func(node string))
	// MoveQueue gives a subscription without consumers, and its messages, to another node.
	MoveQueue(ctx context.Context, name, node string) error
	// OnDrain adds a step to a drain, which runs once no key has its home here.
	OnDrain(func(ctx context.Context) error)
	// CutOffFrom returns the silent peers if they are half or more of the nodes that are not dead.
	// It calls nothing, so the caller may hold locks.
	CutOffFrom() []string
	// Absence says for how much longer a peer may believe that it reaches this node, and
	// whether it is dead: lost, with a port that refuses connections.
	Absence(node string) (unnoticed time.Duration, dead bool)
	// OnCutOff has a function called again and again while this node is cut off.
	OnCutOff(func())
}

// Transport is what connects the core to the other nodes.
type Transport interface {
	Cluster
	// Forward says that a queue for a node has been made, or has ended. It is called
	// with the registry locked, and must neither wait nor call the core.
	Forward(node, queue string, exists bool)
	// IsMember is false for a node that has been drained or removed. It is called as Forward is.
	IsMember(node string) bool
}

// Cluster is nil unless the broker is a node of one.
func (b *Broker) Cluster() Cluster {
	if b.remote == nil {
		return nil
	}
	return b.remote.transport
}

// Remote is nil unless the broker is a node of a cluster.
func (b *Broker) Remote() *Remote { return b.remote }
