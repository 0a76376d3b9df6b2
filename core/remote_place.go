package core

import (
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/core/envelope"
)

// How fit a member of a pool is for a message. The fittest take turns.
const (
	unfit = iota
	leavingHere
	idleElsewhere
	idleHere
	wanting
)

func (one *member) admits(offered *candidate) bool {
	if one.local != nil {
		return one.local.admits(offered)
	}
	return offered.matches(one.far.filter)
}

func (one *member) fitness(offered *candidate, onDemand bool) int {
	switch {
	case !one.admits(offered):
		return unfit
	case one.far != nil && (!onDemand || one.far.demand.takes(offered)):
		return wanting
	case one.far != nil:
		return idleElsewhere
	case one.local.remote.leaving.Load():
		return leavingHere
	case !onDemand || one.local.remote.demand.Load().takes(offered):
		return wanting
	}
	return idleHere
}

func (far *remoteRoute) choose(choice *pool, offered *candidate) *member {
	if len(choice.members) == 1 {
		if only := &choice.members[0]; only.admits(offered) {
			return only
		}
		return nil
	}
	best, fittest := unfit, far.eligible[:0]
	for index := range choice.members {
		one := &choice.members[index]
		if fitness := one.fitness(offered, choice.onDemand); fitness > best {
			best, fittest = fitness, append(fittest[:0], one)
		} else if fitness == best && fitness != unfit {
			fittest = append(fittest, one)
		}
	}
	far.eligible = fittest
	switch len(fittest) {
	case 0:
		return nil
	case 1:
		return fittest[0]
	}
	return fittest[(choice.turn.Add(1)-1)%uint32(len(fittest))]
}

// chooseForGroup picks among queues of different names as every node would.
func (choice *pool) chooseForGroup(offered *candidate) (chosen *member) {
	var highest uint64
	for index := range choice.members {
		one := &choice.members[index]
		if chosen != nil && chosen.name == one.name || !one.admits(offered) {
			continue
		}
		if chosen == nil {
			chosen = one
			continue
		}
		if highest == 0 {
			highest = weight(offered.envelope.Group, chosen.name.Name)
		}
		if own := weight(offered.envelope.Group, one.name.Name); own > highest {
			chosen, highest = one, own
		}
	}
	return chosen
}

// placeRemote is the part of place that involves other nodes.
func (p *plan) placeRemote(offered *candidate, message int, far *remoteRoute, mayDrop bool) (placed bool) {
	r, sent := p.broker.remote, offered.envelope
	p.messages[message].attempts, p.messages[message].redelivered = far.trip.attempts, far.trip.redelivered
	for _, q := range far.chosen {
		if q.NoLocal == "" || q.NoLocal != sent.Sender {
			p.assignWithin(message, q, mayDrop)
		}
		placed = true
	}
	for index := range far.pools {
		choice := &far.pools[index]
		if choice.homed && sent.Group != "" {
			if one := choice.chooseForGroup(offered); one != nil {
				p.stage(message, far, one.name, mayDrop)
				placed = true
			}
			continue
		}
		switch one := far.choose(choice, offered); {
		case one == nil:
		case one.local != nil:
			p.assignWithin(message, one.local, mayDrop)
			placed = true
		default:
			named := part{kind: namedPart, path: one.far.way.path[1:], queue: one.name}
			one.hop.add(&named, sent.Address, one.far.Durable)
		}
	}
	for index := range far.audiences {
		if listeners := &far.audiences[index]; listeners.filters.takes(offered) {
			listeners.hop.add(&listeners.part, sent.Address, listeners.durable)
		}
	}
	for index, next := range far.hops {
		if next.hasParts() {
			q := next.forwarding(r, far.trip.moved)
			if next.staged || far.trip.moved && sent.Group != "" {
				q.remote.carriesGroups.Store(true)
			}
			// The last to need the envelope takes it as it is.
			leaving := sent
			if p.messages[message].assigned || slices.ContainsFunc(far.hops[index+1:], (*hop).hasParts) {
				leaving = sent.Copy()
				leaving.ID = p.broker.lastMessageID.Add(1)
			}
			leaving.Sender, leaving.DeliverAt = far.directionsFor(next, sent), 0
			awaitsBefore := p.awaits
			if p.assignWithin(p.addMessage(leaving), q, mayDrop); !next.lasting && len(next.fixed) == 0 && sent.Large == nil {
				p.fleeting += p.awaits - awaitsBefore
			}
			next.parts, next.lasting, placed = next.parts[:0], false, true
		}
	}
	return placed
}

// assignWithin is assign with the accounting that place does for a branch.
func (p *plan) assignWithin(message int, q *queue, mayDrop bool) {
	if mayDrop && p.dropsFor(q.address) {
		return
	}
	p.assign(message, q, nil)
	if q.address.hasLimit() {
		p.reserve(q.address, p.messages[message].envelope)
	}
}

// stage sends a message to the home of its group.
func (p *plan) stage(message int, far *remoteRoute, name queueName, mayDrop bool) {
	r, sent := p.broker.remote, p.messages[message].envelope
	// Without a home it waits here. Only a message that did not come from a producer gets so far.
	if state := r.homes.state.Load(); state.now == nil || state.now[slotOf(sent.Group)] == r.self() {
		p.assignWithin(message, far.stagingFor(r, name), mayDrop)
	} else {
		next, staged := far.hopTo(state.now[slotOf(sent.Group)], name.Address), part{kind: stagedPart, queue: name}
		next.add(&staged, sent.Address, true)
		next.staged = true
	}
}

func (far *remoteRoute) stagingFor(r *Remote, name queueName) *queue {
	if far.staging == nil || far.staging.remote.holders.queue != name {
		far.staging = r.findInternal(stagingDefinition(name))
	}
	return far.staging
}

func (next *hop) add(one *part, addressName string, durable bool) {
	next.parts, next.lasting = one.append(next.parts, addressName), next.lasting || durable
}

func (next *hop) hasParts() bool { return len(next.fixed)+len(next.parts) > 0 }

// forwarding locks the registry the first time.
func (next *hop) forwarding(r *Remote, moved bool) *queue {
	if next.queue == nil {
		name := forwardingName(moved, next.node, next.address)
		next.queue = r.findInternal(definition{Name: name, Address: name})
	}
	return next.queue
}

// directionsFor has the message's schedule too, which it keeps at its destination.
func (far *remoteRoute) directionsFor(next *hop, sent *envelope.Envelope) string {
	sender := sent.Sender
	if strings.HasPrefix(sender, "#") {
		// This stands for a connection without a client id, and means another one elsewhere.
		sender = ""
	}
	far.directions = far.trip.append(appendHeading(far.directions[:0], sent.DeliverAt, sender))
	far.directions = append(append(far.directions, next.fixed...), next.parts...)
	if next.last != string(far.directions) {
		next.last = string(far.directions)
	}
	return next.last
}
