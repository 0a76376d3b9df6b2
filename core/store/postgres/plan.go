package postgres

import (
	"github.com/trivium-mq/trivium/core/store"
)

// place names an entry's row.
type place struct {
	queue *queue
	key   store.Key
}

// change is the net effect of a group on one entry.
type change struct {
	place
	// removesOld says that a row from before the group may be there, and has to go.
	removesOld bool
	// message, unless nil, is the new row's. Without one, setsAttempts is for the old row.
	message      *message
	attempts     uint32
	setsAttempts bool
}

type rankOf struct {
	queue *queue
	rank  uint64
}

// plan is the net effect of a group. Making it changes the store's counts at once:
// a group is either committed in the end, or the store fails for good.
type plan struct {
	group   *group
	changes []change
	index   map[place]int
	// queues were created or dropped. Their ranks and the bodies have new counts.
	queues []*queue
	ranks  map[rankOf]struct{}
	bodies map[*body]struct{}

	// What follows comes from the rows that the transaction's first step deleted.
	freedItems  []int64
	freedShares map[int64]int64
	freedBodies []*body
	sweptQueues []int64
}

func (s *Store) newPlan(g *group) *plan {
	p := &plan{
		group: g, changes: make([]change, 0, len(g.operations)), index: make(map[place]int, len(g.operations)),
		ranks: map[rankOf]struct{}{}, bodies: map[*body]struct{}{}, freedShares: map[int64]int64{},
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, next := range g.operations {
		switch q := s.queues[next.Queue]; {
		case q == nil && next.action == createQueue:
			q = &queue{number: s.lastNumber.Add(1), id: next.Queue}
			s.queues[q.id], p.queues = q, append(p.queues, q)
		case q == nil || next.action == createQueue:
		case next.action == dropQueue:
			delete(s.queues, q.id)
			q.dropped, p.queues = true, append(p.queues, q)
			s.writer.droppedQueues = append(s.writer.droppedQueues, q)
		default:
			p.note(q, next)
		}
	}
	for _, changed := range p.changes {
		if changed.inserts() {
			changed.queue.summary.Add(changed.key, changed.message.bytes(), changed.message.body.bytes())
			if large := changed.message.body; large != nil {
				large.references.Add(1)
				p.countEntries(large, 1)
			}
		}
	}
	for _, written := range g.pieces {
		written.body.storedBytes = written.offset + written.bytes()
		p.bodies[written.body] = struct{}{}
	}
	return p
}

func (p *plan) note(q *queue, next operation) {
	at := place{q, next.Key}
	position, known := p.index[at]
	if !known {
		position = len(p.changes)
		p.index[at], p.changes = position, append(p.changes, change{place: at})
	}
	changed := &p.changes[position]
	rank := min(next.Key.Rank, store.Priorities)
	counts := &q.summary.Ranks[rank]
	switch next.action {
	case placeMessage:
		// A sequence that the rank has never reached needs no look for an old row.
		changed.removesOld = changed.removesOld || changed.message == nil && next.Key.Sequence < counts.NextSequence
		changed.message, changed.attempts = &p.group.messages[next.message], next.Attempts
		counts.NextSequence = max(counts.NextSequence, next.Key.Sequence+1)
		p.ranks[rankOf{q, rank}] = struct{}{}
	case setAttempts:
		changed.attempts, changed.setsAttempts = next.Attempts, true
	default:
		changed.removesOld = changed.removesOld || changed.message == nil
		changed.message, changed.setsAttempts = nil, false
	}
}

func (c *change) inserts() bool { return c.message != nil && !c.queue.dropped }

func (c *change) updates() bool { return c.setsAttempts && c.message == nil && !c.removesOld }

func (p *plan) countEntries(large *body, difference int64) {
	large.entries += difference
	p.bodies[large] = struct{}{}
}

// deletedRow is what the database says of an entry that it has deleted.
type deletedRow struct {
	queue, rank, dataBytes, item, body int64
}

// learn takes the deleted rows out of the counts.
func (s *Store) learn(p *plan, rows []deletedRow) {
	numbered := map[int64]*queue{}
	for _, changed := range p.changes {
		numbered[changed.queue.number] = changed.queue
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, row := range rows {
		large := s.bodies[row.body]
		if large != nil {
			p.countEntries(large, -1)
			p.freedBodies = append(p.freedBodies, large)
		}
		if row.item > 0 {
			p.freedItems = append(p.freedItems, row.item)
		} else if row.item < 0 {
			p.freedShares[row.item]++
		}
		if q := numbered[row.queue]; q != nil {
			key := store.Key{Rank: unsigned(row.rank)}
			q.summary.Remove(key, row.dataBytes, large.bytes())
			p.ranks[rankOf{q, min(key.Rank, store.Priorities)}] = struct{}{}
		}
	}
}
