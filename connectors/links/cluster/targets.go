package cluster

import (
	"cmp"
	"context"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/connectors/links"
	"github.com/trivium-mq/trivium/core/settings"
)

const (
	// lookupPeriod is how often the DNS name is looked up, and lookupRetry how soon after a failure.
	lookupPeriod, lookupRetry = 10 * time.Second, time.Second
	// maxTargets bounds the addresses that are dialed.
	maxTargets = 256
)

// target is an address at which a node may be. Several may lead to the same one.
type target struct {
	connector  settings.Connector
	serverName string
	// static and listed say that the configuration or the DNS name gives it. Others are learnt.
	static, listed bool
	// node is who answered there last.
	node   string
	dialer *links.Dialer
}

func (t *target) isSeed() bool { return t.static || t.listed }

// placeOf leaves out the scheme, which a failover URL spells in its own way.
func placeOf(text string) string {
	if parsed, err := url.Parse(text); err == nil {
		return strings.ToLower(parsed.Host)
	}
	return text
}

func (n *Node) addStaticTargets() {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.resolved = n.config.DNSConnector == ""
	for _, name := range n.config.StaticConnectors {
		n.targetAt(n.connector(name)).static = true
	}
}

// targetAt is called with the lock.
func (n *Node) targetAt(connector settings.Connector) *target {
	place := placeOf(connector.URL)
	if n.targets[place] == nil {
		n.targets[place] = &target{connector: connector}
		if place == placeOf(n.url) {
			n.targets[place].node = n.self()
		}
	}
	return n.targets[place]
}

// learnt returns the connector for an address that another node gave. It has this node's
// own scheme and certificates, so that nobody can talk it out of TLS.
func (n *Node) learnt(address string) settings.Connector {
	connector := n.connector(cmp.Or(slices.Concat(n.config.StaticConnectors, []string{n.config.DNSConnector, n.config.ConnectorRef})...))
	scheme, _, _ := strings.Cut(connector.URL, "://")
	if strings.HasPrefix(address, "tls://") {
		scheme = "tls"
	}
	connector.Name, connector.URL = placeOf(address), scheme+"://"+placeOf(address)
	return connector
}

func (n *Node) runLookups(resolver Resolver) {
	listing := n.connector(n.config.DNSConnector)
	// The configuration has been checked.
	endpoint, _ := settings.ParseEndpoint(listing.URL)
	for {
		ctx, cancel := context.WithTimeout(n.ctx, lookupPeriod)
		hosts, err := resolver(ctx, endpoint.Host)
		cancel()
		pause := lookupPeriod
		if err == nil {
			n.list(listing, endpoint, hosts[:min(len(hosts), maxTargets)])
		} else if pause = lookupRetry; n.ctx.Err() == nil {
			n.log.Warn("The DNS name of the cluster's members could not be looked up", "name", endpoint.Host, "error", err)
		}
		select {
		case <-n.ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (n *Node) list(listing settings.Connector, endpoint settings.Endpoint, hosts []string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, t := range n.targets {
		t.listed = false
	}
	name := endpoint.Host
	for _, endpoint.Host = range hosts {
		listing.URL = endpoint.String()
		t := n.targetAt(listing)
		if t.listed = true; !t.static {
			t.serverName = name
		}
	}
	n.resolved = true
	n.changed()
}

// runDials keeps a dialer for each address that is worth one, and tells the visitors of changes.
func (n *Node) runDials() {
	for {
		select {
		case <-n.ctx.Done():
		case <-n.dialsDue:
		}
		for _, dialer := range n.reviewTargets() {
			dialer.Close()
		}
		if n.ctx.Err() != nil {
			return
		}
		n.publish()
	}
}

// reviewTargets starts the dialers that are missing, and returns those to close.
func (n *Node) reviewTargets() (unwanted []*links.Dialer) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	known := n.learntAddresses()
	for place, address := range known {
		if n.targets[place] == nil && len(n.targets) < maxTargets {
			n.targetAt(n.learnt(address))
		}
	}
	for place, t := range n.targets {
		m := n.members[t.node]
		inUse := m.reachable() && m.link.target == t
		kept := t.isSeed() || known[place] != "" || inUse
		wanted := n.ctx.Err() == nil && kept && t.node != n.self() && (inUse || !m.reachable())
		switch {
		case wanted && t.dialer == nil:
			t.dialer = n.dial(t)
		case !wanted && t.dialer != nil:
			unwanted, t.dialer = append(unwanted, t.dialer), nil
		}
		if !kept {
			delete(n.targets, place)
		}
	}
	return unwanted
}

// learntAddresses are those of the nodes that are known of and have no connection, by place.
func (n *Node) learntAddresses() map[string]string {
	known := map[string]string{}
	if n.config.AllowDirectConnectionsOnly {
		return known
	}
	note := func(node string, addresses ...string) {
		if node == n.self() || n.members[node].reachable() {
			return
		}
		for _, address := range addresses {
			if place := placeOf(address); place != "" {
				known[place] = address
			}
		}
	}
	for id, m := range n.members {
		note(id, append([]string{m.URL}, m.Backups...)...)
		if m.reachable() {
			for _, one := range m.status.Links {
				note(one.Node, one.URL)
			}
		}
	}
	for v := range n.visitors {
		// The head of a chain must not be forwarded to.
		if !v.hello.Direct {
			note(v.peer.NodeID(), v.hello.URL)
		}
	}
	return known
}

// silentTargets are the seeds at which no node has answered, and that are not known as a member's.
func (n *Node) silentTargets() (silent []*target) {
	spoken := n.backups()
	for _, m := range n.members {
		spoken = append(append(spoken, m.URL), m.Backups...)
	}
	for _, place := range slices.Sorted(maps.Keys(n.targets)) {
		t := n.targets[place]
		if t.isSeed() && t.node == "" && !slices.ContainsFunc(spoken, func(address string) bool { return placeOf(address) == place }) {
			silent = append(silent, t)
		}
	}
	return silent
}

// backups are the addresses of the broker that shares this one's store.
func (n *Node) backups() []string {
	return slices.DeleteFunc(n.broker.FailoverURLs(), func(address string) bool { return slices.Contains(n.failoverURLs, address) })
}
