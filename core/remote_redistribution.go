package core

import (
	"maps"
	"math"

	"github.com/trivium-mq/trivium/core/settings"
)

// redistribution moves messages that no consumer here takes.
type redistribution struct {
	remote *Remote
	queue  *queue
	local  *demand
	// takers have consumers, and heir gets the rest from a leaving queue.
	takers []taker
	heir   *destination
	fenced map[string]*destination
	// onlyGroups leaves the other messages to the heir, or where they are.
	onlyGroups bool
}

type taker struct {
	demand *demand
	to     *destination
}

func namedAt(path []string, name queueName, bounded bool) *destination {
	return &destination{part{kind: namedPart, path: path, queue: name}, bounded}
}

func (r *Remote) redistributes(q *queue) bool {
	mode := r.config.MessageLoadBalancing
	return mode == settings.OnDemand || mode == settings.OffWithRedistribution || !q.traits.shared
}

func (r *Remote) redistributionOrders(q *queue) orders {
	state, name := q.remote, q.clusterName()
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	copies := r.copiesOf(name)
	q.lock()
	defer q.unlock()
	given := &redistribution{remote: r, queue: q, local: state.demand.Load()}
	leaving, delay := state.leaving.Load(), *q.policy().RedistributionDelay
	for _, far := range copies {
		if far.demand.any() && !given.local.all && delay >= 0 {
			given.takers = append(given.takers, taker{far.demand, namedAt(far.way.path, name, true)})
		}
	}
	if due := state.demandSince + delay.Milliseconds(); !leaving && len(given.takers) > 0 && due > q.now {
		state.restartAt, given.takers = due, nil
	}
	if !state.stalled && q.hasFenced(busySlots) {
		state.stalled, state.restartAt = true, q.now+moveRestMilliseconds
	}
	state.sheds = state.homed && (leaving || !given.local.any() && len(given.takers) > 0)
	if given.onlyGroups = !r.redistributes(q) || leaving && !state.homed; given.onlyGroups && !state.homed {
		given.takers = nil
	}
	if leaving && !state.announced && state.heir != "" {
		given.heir = namedAt([]string{state.heir}, name, true)
	} else if heir := fittest(copies, state.heir); leaving && heir != nil {
		given.heir = namedAt(heir.way.path, name, true)
	}
	if len(given.takers) == 0 && given.heir == nil && !state.sheds && len(state.fence) == 0 {
		return nil
	}
	return given
}

func (given *redistribution) decide(offered *candidate) *destination {
	if group := offered.envelope.Group; group != "" && given.queue.remote.homed {
		return given.decideForSlot(offered, slotOf(group))
	}
	if given.local.takes(offered) {
		return nil
	}
	if to := given.takerOf(offered, int(given.queue.remote.turn.Add(1)%math.MaxInt32)); to != nil && !given.onlyGroups {
		return to
	}
	return given.heir
}

func (given *redistribution) takerOf(offered *candidate, turn int) *destination {
	for step := range given.takers {
		if one := given.takers[(turn+step)%len(given.takers)]; one.demand.takes(offered) {
			return one.to
		}
	}
	return nil
}

// decideForSlot moves only what is fenced. Of the rest it notes which slots to shed.
func (given *redistribution) decideForSlot(offered *candidate, slot int) *destination {
	state := given.queue.remote
	switch node := state.fence[slot].To; {
	case node != "" && state.stalled:
	case node != "":
		if given.fenced[node] == nil {
			put(&given.fenced, node, namedAt([]string{node}, given.queue.clusterName(), false))
		}
		return given.fenced[node]
	case state.sheds:
		put(&state.strays, slot, "")
	case given.local.takes(offered):
		put(&state.used, slot, true)
	case state.strays[slot] == "":
		if to := given.takerOf(offered, slot); to != nil {
			put(&state.strays, slot, to.part.path[len(to.part.path)-1])
		}
	}
	return nil
}

// put makes a map at its first entry, since most of a mover's never get one.
func put[Key comparable, Value any](into *map[Key]Value, key Key, value Value) {
	if *into == nil {
		*into = map[Key]Value{}
	}
	(*into)[key] = value
}

func (given *redistribution) decided() {
	q := given.queue
	q.lock()
	defer q.unlock()
	state := q.remote
	// A slot that consumers on two nodes need moves only once those here have finished with it.
	if len(state.strays) == 0 || !state.sheds && (state.restartAt != 0 || q.moverIsBehind()) {
		return
	}
	slots := state.strays
	if state.strays = nil; !state.sheds {
		inUse := q.slotsInUse()
		maps.DeleteFunc(slots, func(slot int, _ string) bool { return inUse[slot] || state.used[slot] })
	}
	given.remote.askHomes(q, slots)
}

// slotsInUse has those with a message in memory that a consumer here has, or would
// take. The caller holds the queue's lock.
func (q *queue) slotsInUse() map[int]bool {
	inUse, local := map[int]bool{}, q.remote.demand.Load()
	note := func(content *slot) bool {
		if group := content.envelope.Group; group != "" && local.takes(&candidate{envelope: content.envelope}) {
			inUse[slotOf(group)] = true
		}
		return false
	}
	for current := range q.lanesByUrgency() {
		current.each(nil, slotsInMemory, note)
	}
	return inUse
}
