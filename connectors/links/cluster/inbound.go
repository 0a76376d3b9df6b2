package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
)

// probeTimeout is how long a connection has to answer when another claims its node id.
const probeTimeout = 2 * time.Second

// visitor is a connection that another node has dialed.
type visitor struct {
	peer   *links.Peer
	hello  hello
	pieces pieces
	// following belongs to the connection's goroutine.
	following bool
}

func errDuplicate(node string) error {
	return fmt.Errorf("%w: a running broker has the node id %s already; a data directory must not be copied to another node", core.ErrInUse, node)
}

func (n *Node) accept(peer *links.Peer) (links.Handler, error) {
	v := &visitor{peer: peer}
	if err := n.admit(v); err != nil {
		n.log.Warn("A broker was refused as a node of the cluster", "remote", peer.RemoteAddress(), "name", peer.Name(), "error", err)
		return links.Handler{}, err
	}
	ctx, cancel := context.WithCancel(n.ctx)
	return links.Handler{
		Received: func(message []byte, reply func([]byte, error)) { n.serve(ctx, v, message, reply) },
		Opened:   func(*links.Inlet) (links.Route, error) { return n.remote.Inlet(), nil },
		Closed: func(error) {
			cancel()
			n.mutex.Lock()
			defer n.mutex.Unlock()
			delete(n.visitors, v)
			n.changed()
		},
	}, nil
}

func (n *Node) admit(v *visitor) error {
	node := v.peer.NodeID()
	switch {
	case !n.trusts(v.peer):
		return fmt.Errorf("%w: a node logs in with cluster-user and cluster-password, which must be set on all nodes", core.ErrForbidden)
	case json.Unmarshal(v.peer.Hello(), &v.hello) != nil || v.hello.Version != protocolVersion:
		return fmt.Errorf("%w: this node speaks version %d of the cluster's protocol", core.ErrInvalid, protocolVersion)
	case v.hello.Cluster != n.config.Name:
		return fmt.Errorf("%w: this node's cluster-connection is named %q, not %.100q", core.ErrInvalid, n.config.Name, v.hello.Cluster)
	case node == n.self() && v.hello.Run != n.run:
		n.logDuplicate(node, v.hello.URL)
		return errDuplicate(node)
	}
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for other := range n.visitors {
		if other.peer.NodeID() == node && other.hello.Run != v.hello.Run {
			n.suspectDuplicate(other.peer, v.hello.URL)
			return errDuplicate(node)
		}
	}
	n.visitors[v] = struct{}{}
	n.changed()
	return nil
}

// trusts lets brokers on one machine do without a login, if anyone there may manage them anyway.
func (n *Node) trusts(peer *links.Peer) bool {
	if n.broker.Config().ClusterUser != "" {
		return peer.Identity() != nil && peer.Identity().Trusted
	}
	remote, err := netip.ParseAddrPort(peer.RemoteAddress())
	return err == nil && remote.Addr().IsLoopback() && peer.Manages()
}

// suspectDuplicate tells a copy of a node from one that has restarted or failed over: then
// the old connection is dead, and is closed to make room. The caller has the lock.
func (n *Node) suspectDuplicate(old *links.Peer, url string) {
	if n.ctx.Err() != nil {
		return
	}
	n.work.Go(func() {
		ctx, cancel := context.WithTimeout(n.ctx, probeTimeout)
		defer cancel()
		if _, err := old.Call(ctx, frame(greetSubject, nil)); err == nil {
			n.logDuplicate(old.NodeID(), url)
		} else {
			old.Close(errors.New("the node has come back on another connection"))
		}
	})
}

func (n *Node) logDuplicate(node, url string) {
	n.log.Error("Two running brokers have the same node id, and the later is kept out of the cluster. "+
		"A data directory must not be copied to another node; start that one on an empty directory", "node", node, "url", url)
}

func (n *Node) serve(ctx context.Context, v *visitor, message []byte, reply func([]byte, error)) {
	subject, body := unframe(message)
	if subject == followSubject {
		var hops int
		if json.Unmarshal(body, &hops) == nil && !v.following {
			v.following = n.spawn(func() { n.feed(ctx, v.peer, min(hops, settings.MaxHops)) })
		}
		return
	}
	n.answer(reply, func() ([]byte, error) {
		if subject == greetSubject {
			return json.Marshal(n.publish())
		}
		return v.pieces.serve(subject, body, func(subject string, body []byte) ([]byte, error) {
			return n.handle(ctx, v.peer.NodeID(), subject, body)
		})
	})
}

func (n *Node) feed(ctx context.Context, peer *links.Peer, hops int) {
	err := n.remote.Feed(ctx, peer.NodeID(), hops, func(news core.News) error {
		_, err := peer.Call(ctx, encode(newsSubject, news))
		return err
	})
	if n.ctx.Err() == nil {
		peer.Close(err)
	}
}
