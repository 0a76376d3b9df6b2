package core

import (
	"hash/crc32"
	"slices"
	"strconv"

	"github.com/trivium-mq/trivium/core/envelope"
)

const (
	// maxGroups is how many groups a queue remembers before it forgets the idlest tenth.
	maxGroups = 100_000
	// maxGroupKeyBytes is the longest name of a group that is kept as it is, not as a digest.
	maxGroupKeyBytes = 128
	// rebalanceMilliseconds is how long a group rests for its owner to settle what it
	// has, so that it can move. An owner that acks in batches keeps it after that.
	rebalanceMilliseconds = 5000
)

// groups keeps each message group with one consumer, in order.
type groups struct {
	byKey map[string]*group
	// clock counts deliveries, to tell which groups have been idle longest.
	clock uint64
	// surplus is how many groups could not be forgotten last time, being in use.
	surplus       int
	rebalanceEnds int64
}

func (all *groups) add(key string) *group {
	if all.byKey == nil {
		all.byKey = map[string]*group{}
	}
	added := new(group)
	all.byKey[key] = added
	return added
}

type group struct {
	// The consumer owns the group while its tenure is the same.
	consumer *Consumer
	tenure   uint32
	// unsettled counts deliveries with no outcome yet, also those in a transaction.
	unsettled int32
	// delayed counts messages that wait to be redelivered, which no other may overtake.
	delayed int32
	// A closing or moving group is given up once nothing of it is unsettled.
	// A moving one gets no deliveries meanwhile.
	closing, moving bool
	lastUsed        uint64
	// passed has, for each lane, the first message passed over while the group was held.
	passed firstTickets
}

func (g *group) owner() *Consumer {
	if g.consumer != nil && g.consumer.tenure == g.tenure {
		return g.consumer
	}
	return nil
}

func (g *group) held() bool {
	return g.delayed > 0 || g.moving || g.unsettled > 0 && g.owner() == nil
}

// firstTickets keeps, of the tickets that it is told, the earliest in each lane.
type firstTickets []Ticket

func (first *firstTickets) note(ticket Ticket) {
	for index, earlier := range *first {
		if earlier.priority() == ticket.priority() {
			(*first)[index] = min(earlier, ticket)
			return
		}
	}
	*first = append(*first, ticket)
}

// rewindToFirst has the consumers look again from these tickets on, and forgets them.
func (q *queue) rewindToFirst(first *firstTickets, except *Consumer) {
	for _, ticket := range *first {
		q.rewind(q.lanes[ticket.priority()], ticket.sequence(), except)
	}
	*first = nil
}

// groupKey returns the group of a message. An exclusive queue is one group.
func (q *queue) groupKey(sent *envelope.Envelope) (key string, grouped bool) {
	switch buckets := q.traits.groupBuckets; {
	case q.traits.exclusive:
		return "", true
	case sent.Group == "" || buckets == 0 || !q.keepsGroups():
		return "", false
	case buckets > 0:
		return strconv.Itoa(int(crc32.ChecksumIEEE([]byte(sent.Group))) % buckets), true
	case len(sent.Group) > maxGroupKeyBytes:
		short := digestOf(sent.Group)
		return string(short[:]), true
	}
	return sent.Group, true
}

// keepsGroups spares a queue with one consumer its table, unless a delay could reorder a group.
// A table outlasts a reload that ends the delay, since it counts deliveries.
func (q *queue) keepsGroups() bool {
	return q.traits.shared || q.traits.groupFirstKey != "" || len(q.groups.byKey) > 0 || *q.policy().RedeliveryDelay > 0
}

func (q *queue) groupOf(sent *envelope.Envelope) (key string, found *group) {
	if key, grouped := q.groupKey(sent); grouped {
		return key, q.groups.byKey[key]
	}
	return "", nil
}

// groupOwner says who alone may take a message, and wants it, or that nobody may for
// now. A held message is remembered, so that the caller can pass over it.
func (q *queue) groupOwner(at place, offered *candidate) (owner *Consumer, held bool) {
	_, g := q.groupOf(offered.envelope)
	if g == nil {
		return nil, false
	}
	if g.held() {
		g.passed.note(at.ticket())
		return nil, true
	}
	if owner = g.owner(); owner != nil && !owner.wants(at, offered) {
		// Consumers that all refuse a backlog must not send each other back through it.
		if slices.ContainsFunc(q.consumers, func(other *Consumer) bool { return !other.browsing && other.wants(at, offered) }) {
			owner.declined.note(at.ticket())
		}
		return nil, true
	}
	return owner, false
}

// claimGroup records a delivery, and reports whether it is the group's first to this owner.
func (q *queue) claimGroup(consumer *Consumer, sent *envelope.Envelope) (first bool) {
	key, grouped := q.groupKey(sent)
	if !grouped {
		return false
	}
	g := q.groups.byKey[key]
	if g == nil {
		g = q.groups.add(key)
	}
	first = g.owner() == nil || g.closing
	// Once for each group is enough, unless the key stands for several.
	if (first || key != sent.Group) && sent.Group != "" && q.remote != nil && q.remote.homed {
		put(&consumer.slots, slotOf(sent.Group), true)
	}
	g.consumer, g.tenure, consumer.ownsGroups = consumer, consumer.tenure, true
	g.closing = sent.ClosesGroup && !q.traits.exclusive && q.traits.groupBuckets < 0
	g.unsettled++
	q.groups.clock++
	g.lastUsed = q.groups.clock
	return first
}

// settleGroup records that a delivery has its outcome.
func (q *queue) settleGroup(sent *envelope.Envelope) {
	if key, g := q.groupOf(sent); g != nil {
		// A delivery from before a reload began the table was not counted.
		g.unsettled = max(g.unsettled-1, 0)
		q.reviewGroup(key, g)
	}
}

// holdGroup keeps the rest of a message's group from overtaking it, until releaseGroup.
func (q *queue) holdGroup(sent *envelope.Envelope) *group {
	key, grouped := q.groupKey(sent)
	if !grouped {
		return nil
	}
	g := q.groups.byKey[key]
	if g == nil {
		g = q.groups.add(key)
	}
	g.delayed++
	return g
}

// releaseGroup ends one message's delay of its group, which may be nil.
func (q *queue) releaseGroup(sent *envelope.Envelope, g *group) {
	if g != nil {
		key, _ := q.groupKey(sent)
		g.delayed--
		q.reviewGroup(key, g)
	}
}

// reviewGroup gives up a group that is due to change hands, and has the consumers
// return to what they passed over while it was held.
func (q *queue) reviewGroup(key string, g *group) {
	if g.unsettled == 0 && g.delayed == 0 && (g.closing || g.moving || g.owner() == nil) {
		delete(q.groups.byKey, key)
		g.moving = false
		if owner := g.owner(); owner != nil {
			q.rewindTo(owner)
		}
	}
	if !g.held() {
		q.rewindToFirst(&g.passed, nil)
	}
}

// rewindTo has all consumers look again at what they may have left for an owner.
func (q *queue) rewindTo(owner *Consumer) {
	for current := range q.lanesByUrgency() {
		q.rewind(current, owner.earliest(current), nil)
	}
	q.rewindToFirst(&owner.declined, owner)
}

// disown frees all of a consumer's groups at once.
func (q *queue) disown(consumer *Consumer) {
	if consumer.ownsGroups {
		consumer.tenure++
		consumer.ownsGroups, consumer.slots = false, nil
		q.rewindTo(consumer)
	}
}

// rebalance lets every group choose its owner anew, never with two at once.
func (q *queue) rebalance() {
	for key, g := range q.groups.byKey {
		g.moving = true
		q.reviewGroup(key, g)
	}
	q.groups.rebalanceEnds = q.now + rebalanceMilliseconds
	q.wakeAt(q.groups.rebalanceEnds)
}

func (q *queue) endRebalance() {
	switch ends := q.groups.rebalanceEnds; {
	case ends > q.now:
		q.wakeAt(ends)
	case ends != 0:
		q.groups.rebalanceEnds = 0
		for key, g := range q.groups.byKey {
			g.moving = false
			q.reviewGroup(key, g)
		}
	}
}

// forgetIdleGroups keeps the table within its limit.
func (q *queue) forgetIdleGroups() {
	if len(q.groups.byKey) <= maxGroups+q.groups.surplus {
		return
	}
	var idle []uint64
	for _, g := range q.groups.byKey {
		if g.unsettled == 0 && g.delayed == 0 {
			idle = append(idle, g.lastUsed)
		}
	}
	const kept = maxGroups - maxGroups/10
	slices.Sort(idle)
	if idle = idle[:min(len(idle), len(q.groups.byKey)-kept)]; len(idle) > 0 {
		for key, g := range q.groups.byKey {
			if g.unsettled == 0 && g.delayed == 0 && g.lastUsed <= idle[len(idle)-1] {
				g.closing = true
				q.reviewGroup(key, g)
			}
		}
	}
	q.groups.surplus = len(q.groups.byKey) - kept
}
