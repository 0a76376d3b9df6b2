package core

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// remoteRoute is the part of a route that involves other nodes.
type remoteRoute struct {
	trip journey

	pools     []pool
	audiences []audience
	// chosen are local queues that get every message.
	chosen []*queue
	hops   []*hop

	// staging is the queue for groups that was used last.
	staging *queue

	// groupGates, eligible and directions are scratch space.
	groupGates []*address
	eligible   []*member
	directions []byte
}

// pool is a set of queues of which one gets a message: the anycast queues of an
// address, or the namesakes of a multicast queue.
type pool struct {
	members []member
	turn    *atomic.Uint32
	// onDemand says that only queues with a consumer for a message take turns at it.
	onDemand bool
	// homed says that a message of a group goes to its home instead.
	homed bool
}

// member is a local queue, or else a remote one.
type member struct {
	name  queueName
	local *queue
	far   *remoteQueue
	hop   *hop
}

// audience stands for all the unshared subscriptions of one node.
type audience struct {
	way  *way
	hop  *hop
	part part
	// filters is what they take.
	filters demand
	durable bool
}

// hop gathers what a neighbour is to do with a message.
type hop struct {
	node string
	// address picks the forwarding queue.
	address string
	queue   *queue
	// fixed are the parts that every message has, and parts those of the current one.
	fixed, parts []byte
	staged       bool
	// lasting says that one of the current parts may be for a durable queue.
	lasting bool
	// last lets the messages that have the same directions share them.
	last string
}

// remoteRoute returns the remote part of a route, making it if need be.
func (path *route) remoteRoute() *remoteRoute {
	if path.remote == nil {
		path.remote = new(remoteRoute)
	}
	return path.remote
}

// hopTo returns the one hop of a neighbour, so that a message crosses each link once. Its
// queue is that of the most specific address, which is the one most likely to block.
func (far *remoteRoute) hopTo(node, addressName string) *hop {
	for _, next := range far.hops {
		if next.node == node {
			if next.address != addressName && cmp.Or(wildcard.CompareSpecificity(addressName, next.address), cmp.Compare(addressName, next.address)) > 0 {
				next.address, next.queue = addressName, nil
			}
			return next
		}
	}
	far.hops = append(far.hops, &hop{node: node, address: addressName})
	return far.hops[len(far.hops)-1]
}

func (r *Remote) homesGroups(addressName string, shared bool) bool {
	return shared && r.config.MessageLoadBalancing != settings.Off && !isTemporaryName(addressName)
}

func (r *Remote) balances() bool {
	return r.config.MessageLoadBalancing == settings.Strict || r.config.MessageLoadBalancing == settings.OnDemand
}

// kindsOf says which routing types the other nodes' queues give an address.
func (r *Remote) kindsOf(addressName string) (kinds reach) {
	if r == nil {
		return kinds
	}
	r.each(r.byAddress[addressName], func(far *remoteQueue) {
		kinds.anycast, kinds.multicast = kinds.anycast || !far.Multicast, kinds.multicast || far.Multicast
	})
	return kinds
}

// kindOf is Client.KindOf for an address that only other nodes have.
func (r *Remote) kindOf(addressName string) message.Kind {
	switch kinds, temporary := r.kindsOf(addressName), isTemporaryName(addressName); {
	case kinds.anycast && temporary:
		return message.TemporaryQueue
	case kinds.anycast:
		return message.Queue
	case kinds.multicast && temporary:
		return message.TemporaryTopic
	case kinds.multicast:
		return message.Topic
	}
	return message.Any
}

// knows reports whether another node has an address or a queue of a name.
func (r *Remote) knows(name string) bool {
	return r != nil && (r.byAddress[name] != nil || r.byName[name] != nil)
}

// serves reports whether a queue elsewhere spares this node from creating one. A node
// that is away, or that messages are not balanced to, does so only as a last resort.
func (r *Remote) serves(addressName, queueName string, multicast, lastResort bool) (served bool) {
	if r == nil {
		return false
	}
	lastResort = lastResort || isTemporaryName(addressName)
	r.each(r.byAddress[addressName], func(far *remoteQueue) {
		meant := far.Name == queueName || queueName == "" && far.Multicast == multicast
		served = served || meant && (lastResort || far.Multicast || !far.Away && r.balances())
	})
	return served
}

// addMatches is registry.addMatches over the whole cluster.
func (r *Remote) addMatches(path *route, wanted reach) {
	all := &r.broker.registry
	own := all.addresses[path.address]
	if r.addAddress(path, own, r.byAddress[path.address], wanted); own != nil {
		path.noteOwn(own, wanted)
	}
	if !isTemporaryName(path.address) {
		// MQTT 4.7.2: a leading wildcard does not match a leading $.
		covers := func(pattern string) bool { return !strings.HasPrefix(path.address, "$") || pattern[0] == '$' }
		var localRoom [8]*address
		for _, a := range all.patterns.Match(path.address, localRoom[:0]) {
			if covers(a.name) {
				r.addAddress(path, a, r.byAddress[a.name], wanted)
			}
		}
		var remoteRoom [8]*namesakes
		for _, group := range r.patterns.Match(path.address, remoteRoom[:0]) {
			if covers(group.name) && all.addresses[group.name] == nil {
				r.addAddress(path, nil, group, wanted)
			}
		}
	}
	r.gateHops(path)
}

// addAddress adds the queues that are bound to one address, here and elsewhere.
func (r *Remote) addAddress(path *route, a *address, elsewhere *namesakes, wanted reach) {
	var anycast []member
	var multicast map[string][]member
	add := func(one member) {
		switch {
		case !one.name.Multicast && wanted.anycast:
			anycast = append(anycast, one)
		case one.name.Multicast && wanted.multicast && multicast == nil:
			multicast = map[string][]member{one.name.Name: {one}}
		case one.name.Multicast && wanted.multicast:
			multicast[one.name.Name] = append(multicast[one.name.Name], one)
		}
	}
	if a != nil {
		var room [16]*queue
		plain := room[:0]
		for _, q := range a.queues {
			switch alone := r.byName[q.Name] == nil; {
			case q.Subscription && q.remote.leaving.Load() && (!alone || !r.draining.Load()):
			case alone && !q.remote.homed && q.Multicast:
				plain = append(plain, q)
			default:
				add(member{name: q.clusterName(), local: q})
			}
		}
		path.addBranch(a, plain, wanted)
	}
	r.each(elsewhere, func(far *remoteQueue) {
		if !far.Multicast || far.Shared {
			add(member{name: far.queueName, far: far})
			return
		}
		if !wanted.multicast {
			return
		}
		listeners := path.remoteRoute().audienceOf(far)
		if len(r.byName[far.Name].queues) > 1 || r.broker.registry.queues[far.Name] != nil {
			listeners.part.except = append(listeners.part.except, far.Name)
			add(member{name: far.queueName, far: far})
			return
		}
		listeners.durable = listeners.durable || far.Durable
		listeners.filters.all = listeners.filters.all || far.filter == nil
		if !listeners.filters.all {
			listeners.filters.selectors[far.Filter] = far.filter
		}
	})
	r.addPool(path, anycast)
	for _, members := range multicast {
		r.addPool(path, members)
	}
}

func (far *remoteRoute) audienceOf(listener *remoteQueue) *audience {
	w := listener.way
	next := far.hopTo(w.path[0], listener.Address)
	index := slices.IndexFunc(far.audiences, func(one audience) bool { return one.way == w })
	if index < 0 {
		index = len(far.audiences)
		far.audiences = append(far.audiences, audience{
			way: w, hop: next, part: part{kind: audiencePart, path: w.path[1:], upTo: w.latest},
			filters: demand{selectors: map[string]*selector.Selector{}},
		})
	}
	return &far.audiences[index]
}

// addNamed makes a route to one queue, wherever it is.
func (r *Remote) addNamed(path *route, addressName, name string) {
	var members []member
	if q := r.broker.registry.queues[name]; q != nil && q.Address == addressName {
		members = append(members, member{name: q.clusterName(), local: q})
	}
	r.each(r.byName[name], func(far *remoteQueue) {
		if far.Address == addressName {
			members = append(members, member{name: far.queueName, far: far})
		}
	})
	r.addPool(path, members)
	r.gateHops(path)
}

func (r *Remote) addPool(path *route, members []member) {
	if len(members) == 0 {
		return
	}
	first := members[0]
	shared := first.local != nil && first.local.traits.shared || first.far != nil && first.far.Shared
	added := pool{
		onDemand: r.config.MessageLoadBalancing != settings.Strict || !shared,
		homed:    r.homesGroups(first.name.Address, shared),
	}
	// Those that can never be chosen must not hold up the route when their queues are full.
	if shared && !r.balances() && slices.ContainsFunc(members, func(one member) bool { return one.local != nil && !one.local.remote.leaving.Load() }) {
		members = slices.DeleteFunc(members, func(one member) bool { return one.far != nil })
	}
	if slices.ContainsFunc(members, func(one member) bool { return one.far == nil || !one.far.Away }) {
		members = slices.DeleteFunc(members, func(one member) bool { return one.far != nil && one.far.Away })
	}
	slices.SortFunc(members, func(a, b member) int {
		return cmp.Or(cmp.Compare(a.name.Name, b.name.Name), cmp.Compare(a.node(), b.node()))
	})
	far := path.remoteRoute()
	for index := range members {
		switch one := &members[index]; {
		case one.far == nil:
			path.addGate(one.local.address)
			added.turn = cmp.Or(added.turn, &one.local.address.turn)
			if one.name.Multicast {
				added.turn = &one.local.remote.turn
			}
		case one.name.Multicast:
			one.hop, added.turn = far.hopTo(one.far.way.path[0], one.name.Address), &r.byName[one.name.Name].turn
		default:
			one.hop, added.turn = far.hopTo(one.far.way.path[0], one.name.Address), &r.byAddress[one.name.Address].turn
		}
	}
	added.members = members
	far.pools = append(far.pools, added)
}

// node is empty for a local queue.
func (one *member) node() string {
	if one.far == nil {
		return ""
	}
	return one.far.way.node()
}

func (path *route) addGate(gate *address) {
	if !slices.Contains(path.gates, gate) {
		path.gates = append(path.gates, gate)
	}
}

// gateHops makes the producer wait for the forwarding queues. One that does not exist
// has room, and its creation renews the route.
func (r *Remote) gateHops(path *route) {
	if path.remote == nil {
		return
	}
	for _, next := range path.remote.hops {
		if next.queue = r.broker.registry.queues[forwardingName(path.remote.trip.moved, next.node, next.address)]; next.queue != nil {
			path.addGate(next.queue.address)
		}
	}
}

// gatesFor adds to a route's gates those on the way to the home of a message's group.
func (path *route) gatesFor(b *Broker, sent *envelope.Envelope) []*address {
	if b.remote == nil || sent.Group == "" {
		return path.gates
	}
	far := path.remoteRoute()
	far.groupGates = b.remote.appendGroupGates(append(far.groupGates[:0], path.gates...), path, slotOf(sent.Group))
	return far.groupGates
}

func (r *Remote) appendGroupGates(gates []*address, path *route, slot int) []*address {
	for index := range path.diverts {
		gates = r.appendGroupGates(gates, &path.diverts[index].route, slot)
	}
	if path.remote == nil {
		return gates
	}
	for index := range path.remote.pools {
		choice := &path.remote.pools[index]
		if !choice.homed {
			continue
		}
		state := r.homes.state.Load()
		if state.isMoving(slot) {
			return append(gates, r.homes.gate)
		}
		name := choice.members[0].name
		var gate *address
		if home := state.now[slot]; home == r.self() {
			gate = path.remote.stagingFor(r, name).address
		} else {
			gate = path.remote.hopTo(home, name.Address).forwarding(r, false).address
		}
		if !slices.Contains(gates, gate) {
			gates = append(gates, gate)
		}
	}
	return gates
}
