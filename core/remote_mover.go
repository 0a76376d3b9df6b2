package core

import (
	"time"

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
	// strays are the slots with a message that should go elsewhere, and where to if its selector
	// decides. used are those with one for a consumer here. Both count from the last restart.
	strays map[int]string
	used   map[int]bool
	// asking has the homes that are being asked where some groups should go.
	asking   map[string]bool
	askPause time.Duration
	// sheds says that all groups should go elsewhere, and asked that some should. Both count from the last restart.
	sheds, asked bool
	// shedding says that the queue counts among those of its address.
	shedding bool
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
	m.revision, m.stalled, m.passed, m.strays, m.used = m.revision+1, false, nil, nil, nil
	m.active, m.cursors, m.restartAt, m.restUntil = true, [store.Priorities]uint64{}, 0, 0
	m.sheds, m.asked = false, false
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
	q.setShedding(q.needsShedForRoom())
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
	// Consumers took the last messages that it had yet to look at, so it can now ask about its strays.
	if len(m.strays) > 0 && m.restartAt == 0 && !q.moverIsBehind() {
		m.running = q.broker.spawn(q.runMover)
	}
}

// moverIsBehind reports that there are messages which it has yet to look at. The caller holds the queue's lock.
func (q *queue) moverIsBehind() bool {
	for current := range q.lanesByUrgency() {
		if at, found := current.seek(q.remote.cursors[current.priority], current.next); found && (at.isReady() || at.isPaged()) {
			return true
		}
	}
	return false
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
		at, _ := q.find(ticketOf(one.key))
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
