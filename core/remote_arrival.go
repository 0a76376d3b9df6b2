package core

import (
	"math"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
)

// directedKind marks a destination whose name is an address, a zero byte and an
// itinerary. So a link's route is cached like any producer's, at no cost to the others.
const directedKind message.Kind = math.MaxUint8

// maxDetours is how often a message may go on to another node because its queue has ended.
const maxDetours = 3

func directedTo(addressName, itinerary string) message.Destination {
	return message.Destination{Name: addressName + "\x00" + itinerary, Kind: directedKind}
}

// Inlet returns what prepares the sends of one forwarder of another node. They need a
// client that may manage the broker.
func (r *Remote) Inlet() func(*Send) error {
	var lastAddress, lastItinerary string
	var to message.Destination
	return func(send *Send) error {
		sent := send.Envelope
		deliverAt, sender, itinerary, err := parseHeading(sent.Sender)
		if err != nil {
			return err
		}
		if to.Name == "" || sent.Address != lastAddress || itinerary != lastItinerary {
			lastAddress, lastItinerary, to = sent.Address, itinerary, directedTo(sent.Address, itinerary)
		}
		send.To, sent.DeliverAt, sent.Sender = to, deliverAt, sender
		// A crash that loses the receipt also ends the queues that did not store the message.
		send.onlyWithMessage = true
		return nil
	}
}

// resolveDirected is resolve for a message whose queues another node has chosen. It locks.
func (r *Remote) resolveDirected(path *route) error {
	addressName, itinerary, _ := strings.Cut(path.to.Name, "\x00")
	if err := checkName(addressName); err != nil {
		return err
	}
	trip, parts, err := parseItinerary(itinerary, addressName)
	if err == nil {
		r.direct(path, addressName, trip, parts)
	}
	return err
}

// direct fills a route from the parts of an itinerary. It locks.
func (r *Remote) direct(path *route, addressName string, trip journey, parts []part) {
	all := &r.broker.registry
	all.mutex.RLock()
	found := r.traceParts(path, addressName, trip, parts, false)
	all.mutex.RUnlock()
	if !found {
		all.mutex.Lock()
		r.traceParts(path, addressName, trip, parts, true)
		all.mutex.Unlock()
	}
}

func (r *Remote) traceParts(path *route, addressName string, trip journey, parts []part, mayCreate bool) (found bool) {
	all := &r.broker.registry
	path.reset(addressName, r.broker.policyOf(addressName))
	far := path.remoteRoute()
	far.trip = trip
	for _, one := range parts {
		var q *queue
		switch {
		case len(one.path) > 0:
			next := far.hopTo(one.path[0], r.laneFor(&one, addressName))
			one.path = one.path[1:]
			next.fixed, next.staged = one.append(next.fixed, addressName), next.staged || one.kind == stagedPart
			continue
		case one.kind == audiencePart:
			all.addAudience(path, &one)
			continue
		case one.kind == stagedPart:
			if q = all.queues[stagingDefinition(one.queue).Name]; q == nil && mayCreate {
				q = r.provideInternal(stagingDefinition(one.queue))
			}
		default:
			if q = all.queues[one.queue.Name]; q != nil && q.clusterName() != one.queue {
				q = nil
			}
			if q == nil && mayCreate {
				q = r.replaceEnded(path, one.queue)
			}
		}
		if q != nil {
			far.chosen = append(far.chosen, q)
			path.addGate(q.address)
		} else if !mayCreate {
			return false
		}
	}
	r.gateHops(path)
	path.generation = all.generation.Load()
	return true
}

// laneFor returns the address whose forwarding queue takes a message on along a chain.
func (r *Remote) laneFor(one *part, addressName string) string {
	if one.kind != audiencePart {
		return one.queue.Address
	}
	var room [8]*namesakes
	if patterns := r.patterns.Match(addressName, room[:0]); r.byAddress[addressName] == nil && len(patterns) > 0 {
		return patterns[0].name
	}
	return addressName
}

func (r *registry) addAudience(path *route, listeners *part) {
	add := func(a *address) {
		var room [16]*queue
		queues := room[:0]
		for _, q := range a.queues {
			if !q.traits.shared && q.ID <= listeners.upTo && !slices.Contains(listeners.except, q.Name) {
				queues = append(queues, q)
			}
		}
		path.addBranch(a, queues, reach{multicast: true})
	}
	if a := r.addresses[path.address]; a != nil {
		add(a)
	}
	if isTemporaryName(path.address) {
		return
	}
	var room [8]*address
	for _, a := range r.patterns.Match(path.address, room[:0]) {
		if !strings.HasPrefix(path.address, "$") || a.name[0] == '$' {
			add(a)
		}
	}
}

// replaceEnded deals with a queue that has ended since a message left for it. An anycast
// queue is made anew, as for a client. Failing that, the message goes on to a namesake.
func (r *Remote) replaceEnded(path *route, name queueName) *queue {
	if !name.Multicast {
		if q, err := r.broker.registry.provideQueue(access.System(), name.Address, name.Name, false); err == nil {
			return q
		}
	}
	far, copies := path.remote, r.copiesOf(name)
	if len(copies) == 0 || far.trip.detours >= maxDetours {
		if !name.Multicast && !isTemporaryName(name.Address) {
			r.log.Warn("Messages from another node are dropped, as their queue was deleted and may not be auto-created", "queue", name.Name)
		}
		return nil
	}
	heir := fittest(copies, "")
	next, onward := far.hopTo(heir.way.path[0], name.Address), part{kind: namedPart, path: heir.way.path[1:], queue: name}
	next.fixed = onward.append(next.fixed, path.address)
	far.trip.detours++
	return nil
}

// fittest picks a node that is within reach, then the preferred one, then one with consumers.
func fittest(copies []*remoteQueue, preferred string) (best *remoteQueue) {
	highest := -1
	for _, far := range copies {
		score := 0
		for _, merit := range [...]bool{!far.Away, far.way.node() == preferred, far.demand.any()} {
			if score *= 2; merit {
				score++
			}
		}
		if score > highest {
			best, highest = far, score
		}
	}
	return best
}
