package core

import (
	"math"
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	maxMoveMessages, maxMoveBytes = 1024, 1 << 20
	// maxMovedBacklog keeps a backlog in its queue, where a returning consumer finds it,
	// for as long as the link is behind.
	maxMovedBacklog = 8 * maxMoveMessages
	// moveRestMilliseconds is how long a mover rests when its target is full.
	moveRestMilliseconds = 20
)

// mover takes messages out of a queue for other queues, in their order and each batch
// atomically. It is no consumer, and has a goroutine only while it has work.
type mover struct {
	// active is false while the orders are known to be empty.
	active, running bool
	// revision changes with whatever the orders depend on.
	revision uint64
	cursors  [store.Priorities]uint64
	// restartAt is when the orders change by themselves, and restUntil ends a pause.
	restartAt, restUntil int64
	// stalled leaves the fenced messages alone until a restart, as one of them was unsettled.
	stalled bool
	// passed has the slots of a staging queue that have had a message left behind since the last restart.
	passed map[int]bool
	// blockedBy is the target that was full last time.
	blockedBy *address
	// asking says that the homes are being asked where some groups should go.
	asking   bool
	askPause time.Duration
}

// orders say what to do with a queue's messages, for one batch.
type orders interface {
	// decide is called with the queue's lock. It returns nil for a message that stays.
	decide(offered *candidate) *destination
	// decided is called, without that lock, before the messages move.
	decided()
}

// destination is where a mover sends a message.
type destination struct {
	// part has no kind for a message that has its own directions.
	part part
	// bounded applies maxMovedBacklog.
	bounded bool
}

type movingMessage struct {
	key     store.Key
	content slot
	to      *destination
}

// restartMover has all messages looked at again. The caller holds the queue's lock, and dispatches.
func (q *queue) restartMover() {
	m := &q.remote.mover
	m.revision, m.stalled, m.passed = m.revision+1, false, nil
	m.active, m.cursors, m.restartAt, m.restUntil = true, [store.Priorities]uint64{}, 0, 0
}

// reviewMoves locks.
func (q *queue) reviewMoves() {
	q.lock()
	defer q.unlock()
	if !q.deleted {
		q.restartMover()
		q.stirMover()
	}
}

func (m *mover) lookAgain(at place) {
	m.cursors[at.lane.priority] = min(m.cursors[at.lane.priority], at.sequence)
}

// stirMover ends each dispatch.
func (q *queue) stirMover() {
	m := &q.remote.mover
	if m.running || q.waiting == 0 {
		return
	}
	if m.stalled && m.restartAt <= q.now && q.hasFenced(busySlots) {
		m.restartAt = q.now + moveRestMilliseconds
	}
	if m.restartAt > q.now {
		q.wakeAt(m.restartAt)
	} else if m.restartAt != 0 {
		q.restartMover()
	}
	if !m.active || !q.broker.remote.started.Load() {
		return
	}
	if m.restUntil > q.now {
		q.wakeAt(m.restUntil)
		return
	}
	for current := range q.lanesByUrgency() {
		if at, found := current.seek(m.cursors[current.priority], current.next); found && (at.isReady() || at.isPaged() && !q.loading && q.retryAt == 0) {
			m.running = q.broker.spawn(q.runMover)
			return
		}
	}
}

func (q *queue) runMover() {
	r := q.broker.remote
	for r.ctx.Err() == nil && r.moveBatch(q) {
	}
	q.lock()
	defer q.unlock()
	if q.remote.running = false; !q.deleted && r.ctx.Err() == nil {
		q.stirMover()
	}
}

// moveBatch reports whether there may be more to do at once.
func (r *Remote) moveBatch(q *queue) (more bool) {
	m := &q.remote.mover
	if held := q.remote.holders; held != nil {
		held.mutex.Lock()
		defer held.mutex.Unlock()
	}
	q.lock()
	revision := m.revision
	q.unlock()
	given := r.ordersFor(q)

	q.lock()
	var taken []movingMessage
	switch {
	case q.deleted:
	case m.revision != revision:
		more = true
	case given == nil:
		m.active = false
	case m.blockedBy != nil && m.blockedBy.refusesMoves(false):
		m.restUntil = q.now + moveRestMilliseconds
	default:
		taken, more = q.takeReady(given)
	}
	q.unlock()
	if given == nil {
		return more
	}
	given.decided()
	if len(taken) == 0 {
		return more
	}

	count, blockedBy, err := r.relocate(q, taken)
	q.lock()
	defer q.unlock()
	if q.deleted {
		return false
	}
	for index, one := range taken {
		at, _ := q.find(newTicket(int(one.key.Rank), one.key.Sequence))
		if index < count && err == nil {
			q.counters.Acked++
			q.retire(at)
		} else {
			q.requeue(at, 0)
			m.lookAgain(at)
		}
	}
	if m.blockedBy = blockedBy; err != nil {
		r.log.Warn("Messages could not be moved within the cluster, and stay in their queue for now", "queue", q.Name, "error", err)
		m.restUntil = q.now + moveRetryMilliseconds
	} else if blockedBy != nil {
		m.restUntil = q.now + moveRestMilliseconds
	}
	q.dispatch()
	return err == nil && blockedBy == nil
}

func (a *address) refusesMoves(bounded bool) bool {
	action, _ := a.pressure()
	return action != "" || bounded && a.messages.Load()+a.pagedMessages.Load() >= maxMovedBacklog
}

// takeReady marks as busy the next messages that have somewhere to go.
func (q *queue) takeReady(given orders) (taken []movingMessage, more bool) {
	bytes, looked := int64(0), 0
	for current := range q.lanesByUrgency() {
		for cursor := &q.remote.cursors[current.priority]; ; looked++ {
			if len(taken) >= maxMoveMessages || bytes >= maxMoveBytes || looked >= skipBudget {
				return taken, true
			}
			at, found := current.seek(*cursor, current.next)
			if !found {
				*cursor = current.next
				break
			}
			if *cursor = at.sequence; at.isPaged() {
				q.requestLoad(at)
			}
			if !at.isReady() {
				break
			}
			*cursor++
			if q.expireIfDue(at) {
				continue
			}
			if to := given.decide(&candidate{envelope: at.slot().envelope}); to != nil {
				q.markBusy(at)
				taken = append(taken, movingMessage{at.ticket().key(), *at.slot(), to})
				bytes += at.slot().envelope.Bytes()
			}
		}
	}
	return taken, false
}

// relocate places messages, up to the first whose target is full, and takes them out
// of the durable store's copy of their queue, in one atomic batch.
func (r *Remote) relocate(q *queue, taken []movingMessage) (count int, blockedBy *address, err error) {
	type routeKey struct {
		to        *destination
		address   string
		trip      journey
		itinerary string
	}
	routes := map[routeKey]*route{}
	moves := r.broker.newPlan()
	moves.atomic = true
	for _, one := range taken {
		moved := one.content.envelope.Copy()
		key := routeKey{to: one.to, address: moved.Address, trip: journey{
			moved: true, attempts: one.content.attempts, redelivered: one.content.flags&redeliveredFlag != 0,
		}}
		if one.to.part.kind == 0 {
			moved.DeliverAt, moved.Sender, key.itinerary, _ = parseHeading(moved.Sender)
		}
		path := routes[key]
		if path == nil {
			path = new(route)
			routes[key] = path
			trip, parts := key.trip, []part{one.to.part}
			if one.to.part.kind == 0 {
				trip, parts = salvageable(key.itinerary, moved.Address)
			}
			r.direct(path, moved.Address, trip, parts)
		}
		for _, gate := range path.gates {
			if gate != q.address && gate.refusesMoves(one.to.bounded) {
				blockedBy = gate
			}
		}
		if blockedBy != nil {
			break
		}
		if moved.ID = r.broker.lastMessageID.Add(1); moves.hold(moved) && !moves.place(moved, path, false) {
			r.broker.drops[queueDeleted].Add(1)
		}
		if one.content.flags&storedFlag != 0 {
			moves.batch.Removals = append(moves.batch.Removals, q.position(one.key))
		}
		count++
	}
	return count, blockedBy, moves.executeAndWait()
}

// ordersFor locks. It returns nil if nothing is to move.
func (r *Remote) ordersFor(q *queue) orders {
	switch q.remote.role {
	case stagingQueue:
		return r.stagingOrders(q)
	case forwardingQueue:
		if q.remote.leaving.Load() {
			return salvageOrders{new(destination)}
		}
		return nil
	default:
		return r.redistributionOrders(q)
	}
}

// redistribution moves messages that no consumer here takes.
type redistribution struct {
	remote *Remote
	queue  *queue
	local  *demand
	// takers have consumers, and heir gets the rest from a leaving queue.
	takers []taker
	heir   *destination
	fenced map[string]*destination
	// sheds says that groups should go elsewhere, and strays are the slots that were met.
	sheds  bool
	strays map[int]bool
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
	given.sheds = state.homed && (leaving || !given.local.any() && len(given.takers) > 0)
	if !r.redistributes(q) || leaving && !state.homed {
		given.takers = nil
	}
	if leaving && !state.announced && state.heir != "" {
		given.heir = namedAt([]string{state.heir}, name, true)
	} else if heir := fittest(copies, state.heir); leaving && heir != nil {
		given.heir = namedAt(heir.way.path, name, true)
	}
	if len(given.takers) == 0 && given.heir == nil && !given.sheds && len(state.fence) == 0 {
		return nil
	}
	return given
}

func (given *redistribution) decide(offered *candidate) *destination {
	state := given.queue.remote
	if group := offered.envelope.Group; group != "" && state.homed {
		slot := slotOf(group)
		if node := state.fence[slot].To; node != "" && state.stalled {
			return nil
		} else if node != "" {
			if given.fenced[node] == nil {
				if given.fenced == nil {
					given.fenced = map[string]*destination{}
				}
				given.fenced[node] = namedAt([]string{node}, given.queue.clusterName(), false)
			}
			return given.fenced[node]
		}
		if given.sheds {
			if given.strays == nil {
				given.strays = map[int]bool{}
			}
			given.strays[slot] = true
		}
		return nil
	}
	if given.local.takes(offered) {
		return nil
	}
	turn := int(state.turn.Add(1) % math.MaxInt32)
	for step := range given.takers {
		if one := given.takers[(turn+step)%len(given.takers)]; one.demand.takes(offered) {
			return one.to
		}
	}
	return given.heir
}

func (given *redistribution) decided() {
	if len(given.strays) > 0 {
		given.remote.askHomes(given.queue, given.strays)
	}
}

// salvageOrders empty a forwarding queue whose node has been removed.
type salvageOrders struct{ to *destination }

func (given salvageOrders) decide(*candidate) *destination { return given.to }

func (salvageOrders) decided() {}

// salvageable returns the parts that this node can take over. Those for the
// subscribers of the node that is gone end with it.
func salvageable(itinerary, addressName string) (trip journey, kept []part) {
	trip, parts, _ := parseItinerary(itinerary, addressName)
	for _, one := range parts {
		if one.path = nil; one.kind != audiencePart {
			kept = append(kept, one)
		}
	}
	trip.moved = true
	return trip, kept
}

// moveScheduled sends one batch of a leaving queue's scheduled messages on, with their
// times, and reports whether there was any.
func (r *Remote) moveScheduled(q *queue, destinationOf func(*envelope.Envelope) *destination) (found bool, err error) {
	q.lock()
	busy, spilled, count := q.schedule.promoting, q.hasSpilled, q.schedule.count
	if count == 0 || busy {
		q.unlock()
		return busy, nil
	}
	q.schedule.promoting = true
	q.unlock()
	defer func() {
		q.lock()
		defer q.unlock()
		if q.schedule.promoting = false; !q.deleted && q.schedule.count > 0 {
			q.expectDue(q.now)
		}
	}()

	entries, _, err := q.scan(store.Key{Rank: store.Priorities}, store.Key{Rank: never}, store.Limit{Count: maxMoveMessages, Bytes: maxMoveBytes}, spilled)
	if err != nil {
		return true, r.broker.storeError(err)
	}
	var taken []movingMessage
	q.lock()
	for _, one := range entries {
		if one.content.flags&spilledFlag != 0 {
			one.content.envelope.Large = q.bodies[one.key]
		}
		taken = append(taken, movingMessage{one.key, one.content, destinationOf(one.content.envelope)})
	}
	q.unlock()
	moved, _, err := r.relocate(q, taken)
	if err == nil {
		q.forgetPromoted(entries[:moved])
	}
	return true, err
}
