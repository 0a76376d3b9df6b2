// Package amqp serves AMQP 1.0, and through it JMS. It is a part of the broker and
// not for import.
//
// Package engine runs the transport layer. This package maps its links to the
// core's producers, consumers and transactions, and its messages to the shared model.
package amqp

import (
	"sync"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// New returns the protocol for one broker.
func New(broker *core.Broker) (protocols.Protocol, error) {
	return &protocol{broker: broker, containers: map[string]container{}, links: map[linkKey]*claim{}}, nil
}

// protocol holds what connections must agree on. No message takes its lock.
type protocol struct {
	broker *core.Broker
	users  protocols.ClientIDs
	// acceptPeer takes the links of other brokers. It is set before any connection opens.
	acceptPeer func(*protocols.Pipe)

	mutex      sync.Mutex
	containers map[string]container
	links      map[linkKey]*claim
}

type container struct {
	connections int
	// sole is set by a connection that wants its container id to itself.
	sole bool
}

func (*protocol) Name() string { return "amqp" }

func (*protocol) Close() {}

func (protocol *protocol) Open(transport protocols.Transport) protocols.Session {
	return newConnection(protocol, transport)
}

// enter reports whether a connection may use a container id.
func (protocol *protocol) enter(containerID string, sole bool) bool {
	protocol.mutex.Lock()
	defer protocol.mutex.Unlock()
	present := protocol.containers[containerID]
	if present.connections > 0 && (sole || present.sole) {
		return false
	}
	protocol.containers[containerID] = container{connections: present.connections + 1, sole: sole}
	return true
}

func (protocol *protocol) leave(containerID string) {
	protocol.mutex.Lock()
	defer protocol.mutex.Unlock()
	if present := protocol.containers[containerID]; present.connections > 1 {
		protocol.containers[containerID] = container{connections: present.connections - 1}
	} else {
		delete(protocol.containers, containerID)
	}
}

// linkKey is what section 2.6.1 makes unique: a link's name and direction between
// two containers.
type linkKey struct {
	containerID string
	// client keeps apart the connections that gave no container id.
	client uint64
	name   string
	role   wire.Role
}

// claim is a link's hold on its key.
type claim struct {
	key  linkKey
	link *link
	// Under the protocol's lock, the claims of one key form a chain in which each
	// waits for the end of all before it.
	predecessor, successor *claim
}

// claim gives a link its key, and returns the link that had it, if any. Once that
// one has ended, the new link is started.
func (protocol *protocol) claim(claim *claim) (previous *link) {
	protocol.mutex.Lock()
	defer protocol.mutex.Unlock()
	if held := protocol.links[claim.key]; held != nil {
		held.successor, claim.predecessor, previous = claim, held, held.link
	}
	protocol.links[claim.key] = claim
	return previous
}

// release returns the link whose wait is over, if any.
func (protocol *protocol) release(claim *claim) (successor *link) {
	protocol.mutex.Lock()
	defer protocol.mutex.Unlock()
	before, after := claim.predecessor, claim.successor
	claim.predecessor, claim.successor = nil, nil
	if before != nil {
		before.successor = after
	}
	if after != nil {
		after.predecessor = before
	}
	switch {
	case after != nil && before == nil:
		return after.link
	case protocol.links[claim.key] != claim:
	case before != nil:
		protocol.links[claim.key] = before
	default:
		delete(protocol.links, claim.key)
	}
	return nil
}
