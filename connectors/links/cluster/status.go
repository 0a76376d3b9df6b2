package cluster

import (
	"reflect"
	"slices"
	"time"
)

// protocolVersion changes when nodes can no longer work together.
const protocolVersion = 1

// hello is what a node says when it dials.
type hello struct {
	Version int    `json:"version"`
	Cluster string `json:"cluster"`
	Run     string `json:"run"`
	URL     string `json:"url"`
	// Direct says that it dials only the nodes that it was given.
	Direct bool `json:"direct,omitempty"`
}

// status is what a node tells those that forward to it, whenever it changes.
type status struct {
	// Serial orders the statuses of one run.
	Serial   uint64   `json:"serial"`
	Run      string   `json:"run"`
	Name     string   `json:"name"`
	URL      string   `json:"url"`
	Backups  []string `json:"backups,omitempty"`
	State    string   `json:"state"`
	Volatile bool     `json:"volatile,omitempty"`
	Direct   bool     `json:"direct,omitempty"`
	// Links are the nodes that it has a connection to. Settled says that all its seeds have answered.
	Links   []linked `json:"links,omitempty"`
	Settled bool     `json:"settled,omitempty"`
	// List is the id of its member list.
	List string `json:"list,omitempty"`
	// ConnectionTTL is that of the links that it dials.
	ConnectionTTL time.Duration `json:"connectionTtl,omitempty"`
}

func (s *status) hasLinkTo(node string) bool {
	return slices.ContainsFunc(s.Links, func(one linked) bool { return one.Node == node })
}

type linked struct {
	Node string `json:"node"`
	URL  string `json:"url"`
}

// currentStatus is called with the lock.
func (n *Node) currentStatus() (now status, changed bool) {
	now = status{
		Serial: n.published.Serial, Run: n.run, Name: n.broker.Name(), URL: n.url, Backups: n.backups(), State: n.state,
		Volatile: !*n.broker.Config().PersistenceEnabled, Direct: n.config.AllowDirectConnectionsOnly,
		Settled: n.resolved && len(n.silentTargets()) == 0, List: n.remote.Homes().Current.ID, ConnectionTTL: n.retry().ConnectionTTL,
	}
	for _, id := range n.memberIDs((*member).reachable) {
		now.Links = append(now.Links, linked{id, n.members[id].URL})
	}
	if changed = !reflect.DeepEqual(now, n.published); changed {
		now.Serial++
	}
	return now, changed
}

// publish tells the other nodes and the clients what has changed, and returns the status.
func (n *Node) publish() status {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	now, changed := n.currentStatus()
	if n.published = now; changed {
		for v := range n.visitors {
			// A connection that is lost gets the status anew.
			_ = v.peer.Notify(encode(statusSubject, now))
		}
	}
	var urls []string
	for _, m := range n.sortedMembers() {
		if m.reachable() && m.status.State == active {
			urls = append(append(urls, m.URL), m.Backups...)
		}
	}
	if !slices.Equal(urls, n.failoverURLs) {
		n.failoverURLs = urls
		n.broker.SetFailoverURLs(urls)
	}
	return now
}
