package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
)

// link is a connection that this node has dialed. The node's lock guards it.
type link struct {
	peer   *links.Peer
	target *target
	// member and follower are nil until it is known to be the only one to its node.
	member     *member
	follower   *core.Follower
	forwarders map[string]*links.Forwarder
	// status is the latest, also before there is a member.
	status status
	lost   bool
}

var errRedundant = errors.New("this node has a connection to that one already")

// dial is called with the lock.
func (n *Node) dial(t *target) *links.Dialer {
	config := n.broker.Config()
	// Nothing in a hello can fail to encode.
	greeting, _ := json.Marshal(hello{protocolVersion, n.config.Name, n.run, n.url, n.config.AllowDirectConnectionsOnly})
	return n.links.Dial(links.Dial{
		Service: service, Name: n.config.Name, Connectors: []settings.Connector{t.connector}, ServerName: t.serverName,
		User: config.ClusterUser, Password: config.ClusterPassword, Retry: n.retry(), Hello: greeting,
		Connected: func(peer *links.Peer) (links.Handler, error) {
			if uuid.Validate(peer.NodeID()) != nil {
				return links.Handler{}, fmt.Errorf("%w: %.100q is no node id", core.ErrInvalid, peer.NodeID())
			}
			l := &link{peer: peer, target: t, forwarders: map[string]*links.Forwarder{}}
			n.spawn(func() {
				if err := n.establish(l); err != nil {
					peer.Close(err)
				}
			})
			return links.Handler{
				Received: func(message []byte, reply func([]byte, error)) { n.hear(l, message, reply) },
				Closed:   func(error) { n.lose(l) },
			}, nil
		},
	})
}

// retry has Artemis's defaults for a cluster, which come back sooner than a bridge's.
func (n *Node) retry() settings.Retry {
	retry := n.config.Retry
	retry.MaxRetryInterval = cmp.Or(retry.MaxRetryInterval, 2*time.Second)
	retry.RetryIntervalMultiplier = cmp.Or(retry.RetryIntervalMultiplier, 1)
	retry.ConnectionTTL = cmp.Or(retry.ConnectionTTL, 10*time.Second)
	return retry
}

// establish finds out who has answered, and makes the connection that member's link.
func (n *Node) establish(l *link) error {
	var first status
	body, err := l.peer.Call(n.ctx, frame(greetSubject, nil))
	if err = cmp.Or(err, json.Unmarshal(body, &first)); err != nil {
		return err
	}
	node := l.peer.NodeID()
	replaced, err := n.adopt(l, first)
	n.changed()
	if err != nil || node == n.self() {
		return err
	}
	for _, id := range replaced {
		n.forget(id)
	}
	n.remote.Welcome(node)
	n.startForwarders(l)
	hops := *n.config.MaxHops
	if !n.config.AllowDirectConnectionsOnly {
		// It will have a link of its own to every node.
		hops = min(hops, 1)
	}
	n.tellWatchers(node)
	return l.peer.Notify(encode(followSubject, hops))
}

// adopt returns the members without a disk whose place the new one has taken.
func (n *Node) adopt(l *link, first status) (replaced []string, err error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	node := l.peer.NodeID()
	if l.target.node = node; node == n.self() {
		return nil, nil
	}
	m := n.members[node]
	switch {
	case l.lost:
		return nil, links.ErrLost
	case m != nil && m.link != nil && m.status.Run != first.Run:
		n.suspectDuplicate(m.link.peer, first.URL)
		return nil, errDuplicate(node)
	case m != nil && m.link != nil:
		return nil, errRedundant
	case m == nil:
		m = &member{id: node}
		n.members[node] = m
	}
	if first.Serial > l.status.Serial {
		l.status = first
	}
	m.link, m.since, l.member, l.follower = l, time.Now(), m, n.remote.Follow(node)
	m.dialed = l.target.connector.URL
	n.update(m, l.status)
	for _, other := range n.members {
		switch {
		case other.link != nil || other.URL != m.URL:
		case other.Volatile:
			replaced = append(replaced, other.id)
		default:
			n.log.Warn("A member is still waited for, with its groups and MQTT client ids", "member", linkName(other.Name, other.id), "url", m.URL, "reason", n.whyLost(other))
		}
	}
	return replaced, nil
}

func (n *Node) startForwarders(l *link) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for name := range n.queues[l.member.id] {
		n.startForwarder(l, name)
	}
}

// startForwarder is called with the lock.
func (n *Node) startForwarder(l *link, name string) {
	if l.forwarders[name] == nil {
		l.forwarders[name] = l.peer.Forward(links.Forward{
			Name: name, Queue: name, AtLeastOnce: !*n.config.UseDuplicateDetection, Count: &l.member.forwarded,
		})
	}
}

// Forward is that of core.Transport.
func (n *Node) Forward(node, name string, exists bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	m := n.members[node]
	if exists {
		if n.queues[node] == nil {
			n.queues[node] = map[string]bool{}
		}
		if n.queues[node][name] = true; m.reachable() {
			n.startForwarder(m.link, name)
		}
		return
	}
	if delete(n.queues[node], name); len(n.queues[node]) == 0 {
		delete(n.queues, node)
	}
	if m.reachable() && m.link.forwarders[name] != nil {
		m.link.forwarders[name].Close()
		delete(m.link.forwarders, name)
	}
}

// hear takes what the dialed node sends.
func (n *Node) hear(l *link, message []byte, reply func([]byte, error)) {
	switch subject, body := unframe(message); subject {
	case statusSubject:
		var latest status
		err := json.Unmarshal(body, &latest)
		n.mutex.Lock()
		if err == nil && latest.Serial > l.status.Serial {
			if l.status = latest; l.member != nil {
				n.update(l.member, latest)
			}
		}
		n.mutex.Unlock()
		if reply != nil {
			n.answer(reply, func() ([]byte, error) { return nil, cmp.Or(err, n.remote.Sync()) })
		}
	case newsSubject:
		n.mutex.Lock()
		follower := l.follower
		n.mutex.Unlock()
		n.answer(reply, func() ([]byte, error) {
			var news core.News
			if err := json.Unmarshal(body, &news); err != nil || follower == nil {
				return nil, fmt.Errorf("%w: news that were not asked for, or cannot be read", core.ErrInvalid)
			}
			return nil, follower.Learn(news)
		})
	default:
		// Only a probe comes this way, and any answer serves it.
		n.answer(reply, func() ([]byte, error) { return nil, nil })
	}
}

// lose ends a link. The member has no new one until the core knows.
func (n *Node) lose(l *link) {
	n.mutex.Lock()
	l.lost = true
	m, follower := l.member, l.follower
	n.mutex.Unlock()
	if m == nil {
		return
	}
	follower.Close()
	n.mutex.Lock()
	m.link, m.since = nil, time.Now()
	gone := m.status.State == drained
	n.mutex.Unlock()
	if gone {
		n.forget(m.id)
	}
	n.spawn(n.judgeLoss)
	n.changed()
}
