package cluster

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/report"
)

// The states of a node.
const (
	active      = "active"
	draining    = "draining"
	drained     = "drained"
	unreachable = "unreachable"
)

// These keys are in the core's records of the cluster.
const (
	stateKey     = "state"
	memberPrefix = "member/"
)

const removeSubject = "members.remove"

// profile is what is stored of a member, under memberPrefix and its node id.
type profile struct {
	Name string `json:"name"`
	URL  string `json:"url"`
	// Backups are where the node is after a failover.
	Backups []string `json:"backups,omitempty"`
	// Mesh says that it has been seen to forward to this node too.
	Mesh bool `json:"mesh,omitempty"`
	// Volatile says that it has no disk, and so comes back with another node id.
	Volatile bool `json:"volatile,omitempty"`
	// ConnectionTTL is how long it takes to give up a silent link.
	ConnectionTTL time.Duration `json:"connectionTtl,omitempty"`
}

// member is a node that this one forwards to. It stays one, reachable or not, until it
// is drained or removed.
type member struct {
	id string
	profile
	// link is nil unless there is a connection, and status is the latest over it.
	link   *link
	status status
	// since is when the link came or went, and dialed is the URL at which it was made.
	since     time.Time
	dialed    string
	forwarded atomic.Int64
	contact
	probing bool
}

func (m *member) reachable() bool { return m != nil && m.link != nil && !m.link.lost }

func (m *member) isPeer() bool { return m.Mesh && m.status.State != drained }

func (n *Node) recoverMembers() error {
	return cmp.Or(
		n.remote.Records(stateKey, func(_ string, decode func(any) error) error { return decode(&n.state) }),
		n.remote.Records(memberPrefix, func(id string, decode func(any) error) error {
			n.members[id] = &member{id: id, since: time.Now()}
			return decode(&n.members[id].profile)
		}),
	)
}

// expectMembers counts the absence of the stored members from now. Until its port opens,
// they take this node for dead, however long it takes to start.
func (n *Node) expectMembers() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, m := range n.members {
		m.since, m.silentAt = time.Now(), time.Now().Add(n.retry().ConnectionTTL+lossGrace)
	}
}

// Peers is that of core.Cluster.
func (n *Node) Peers() []string {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.memberIDs((*member).isPeer)
}

func (n *Node) memberIDs(wanted func(*member) bool) (ids []string) {
	for id, m := range n.members {
		if wanted(m) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// Reachable is that of core.Cluster.
func (n *Node) Reachable(node string) bool {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return node == n.self() || n.members[node].reachable()
}

// IsMember is that of core.Transport.
func (n *Node) IsMember(node string) bool {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	return n.members[node] != nil
}

// update takes in a member's status. The caller has the lock.
func (n *Node) update(m *member, latest status) {
	before, wasDrained := m.profile, m.status.State == drained
	m.status = latest
	m.profile = profile{
		Name: latest.Name, URL: latest.URL, Backups: latest.Backups, Volatile: latest.Volatile,
		Mesh: m.Mesh || latest.hasLinkTo(n.self()), ConnectionTTL: latest.ConnectionTTL,
	}
	n.noteContact(m)
	same := reflect.DeepEqual(before, m.profile)
	if isDrained := latest.State == drained; isDrained && !wasDrained {
		n.remote.Write(memberPrefix+m.id, nil)
	} else if !isDrained && (!same || wasDrained) {
		n.remote.Write(memberPrefix+m.id, m.profile)
	}
	n.changed()
}

// Remove gives up a member that will not come back, on every node within reach. It goes
// by its node id, its name or its URL.
func (n *Node) Remove(ctx context.Context, which string) error {
	n.mutex.Lock()
	found := n.memberIDs(func(m *member) bool { return which == m.id || which == m.Name || which == m.URL })
	if lost := slices.DeleteFunc(slices.Clone(found), func(id string) bool { return n.members[id].reachable() }); len(lost) > 0 {
		found = lost
	}
	others := n.memberIDs((*member).reachable)
	missed := n.memberIDs(func(m *member) bool { return m.isPeer() && !m.reachable() && !slices.Contains(found, m.id) })
	n.mutex.Unlock()
	switch {
	case len(found) == 0:
		return fmt.Errorf("%w: no other member has the node id, name or URL %.200q", core.ErrNotFound, which)
	case len(found) > 1:
		return fmt.Errorf("%w: %d members go by %.200q; give the node id", core.ErrInvalid, len(found), which)
	case slices.Contains(others, found[0]):
		return errStillThere
	}
	// This node last, so that the command can be repeated after a failure.
	for _, node := range append(others, n.self()) {
		if _, err := core.Ask[struct{}](ctx, n, node, removeSubject, found[0]); err != nil {
			return fmt.Errorf("node %s: %w", node, err)
		}
	}
	if len(missed) > 0 {
		n.log.Warn("Some members are out of reach and have not heard of a removal. The member list waits until it is repeated on each, or they are removed too",
			"removed", found[0], "members", n.namesOf(missed))
	}
	return nil
}

var errStillThere = fmt.Errorf("%w: the member is running; drain it instead", core.ErrInUse)

func (n *Node) removeHere(_ context.Context, _, node string) (struct{}, error) {
	if node == n.self() || !n.forget(node) {
		return struct{}{}, errStillThere
	}
	n.log.Warn("A member was removed from the cluster", "node", node)
	return struct{}{}, n.remote.Sync()
}

// forget reports false for a member that has a connection.
func (n *Node) forget(node string) bool {
	n.mutex.Lock()
	if m := n.members[node]; m != nil && m.link != nil {
		n.mutex.Unlock()
		return false
	}
	delete(n.members, node)
	n.mutex.Unlock()
	n.remote.Forget(node)
	n.remote.Write(memberPrefix+node, nil)
	n.changed()
	return true
}

// Members lists this node, then the others, then the addresses at which none has answered.
func (n *Node) Members() []report.Member {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	all := []report.Member{{Name: n.broker.Name(), NodeID: n.self(), URL: n.url, Self: true, State: n.state}}
	for _, m := range n.sortedMembers() {
		state := unreachable
		if m.reachable() {
			state = m.status.State
		}
		all = append(all, report.Member{Name: m.Name, NodeID: m.id, URL: m.URL, State: state})
	}
	for _, t := range n.silentTargets() {
		all = append(all, report.Member{Name: t.connector.Name, URL: t.connector.URL, State: unreachable})
	}
	return all
}

// namesOf calls nodes as their links are called.
func (n *Node) namesOf(ids []string) (names []string) {
	for _, one := range n.Members() {
		if slices.Contains(ids, one.NodeID) {
			names = append(names, linkName(one.Name, one.NodeID))
		}
	}
	return names
}

func linkName(name, id string) string { return fmt.Sprintf("%s-%.8s", name, id) }

func (n *Node) sortedMembers() []*member {
	return slices.SortedFunc(maps.Values(n.members), func(a, b *member) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.URL, b.URL), cmp.Compare(a.id, b.id))
	})
}

func (n *Node) describeLinks() (all []report.Link) {
	backlogs := n.remote.Backlogs()
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, m := range n.sortedMembers() {
		backlog := backlogs[m.id]
		one := report.Link{
			Kind: service, Name: linkName(m.Name, m.id), Peer: m.URL, Connected: m.reachable(), Since: m.since,
			Queues: backlog.Queues, Addresses: backlog.Addresses, Forwarded: m.forwarded.Load(), Backlog: backlog.Messages,
		}
		if !backlog.Oldest.IsZero() {
			one.LagSeconds = max(time.Since(backlog.Oldest).Seconds(), 0)
		}
		if !one.Connected {
			one.Problem = n.whyLost(m)
		}
		for _, name := range backlog.Queues {
			if one.Problem == "" && m.link.forwarders[name] != nil {
				one.Problem = m.link.forwarders[name].Problem()
			}
		}
		all = append(all, one)
	}
	for _, t := range n.silentTargets() {
		if t.dialer != nil {
			now := t.dialer.Status()
			all = append(all, report.Link{Kind: service, Name: t.connector.URL, Peer: t.connector.URL, Since: now.Since, Problem: now.Problem})
		}
	}
	return all
}

func (n *Node) whyLost(m *member) string {
	for _, other := range n.members {
		if other.reachable() && other.URL == m.URL {
			return "a node with another store answers at its address; if the old store is gone for good, run trivium cluster remove " + m.id
		}
	}
	for _, t := range n.targets {
		if (t.node == m.id || t.connector.URL == m.URL) && t.dialer != nil && t.dialer.Status().Problem != "" {
			return t.dialer.Status().Problem
		}
	}
	return "the node does not answer"
}
