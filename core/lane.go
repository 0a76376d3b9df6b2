package core

import (
	"math"
	"math/bits"
	"slices"
	"sort"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// Ticket names a message's place in its queue: a priority and a sequence number.
type Ticket uint64

const sequenceBits = 60

func newTicket(priority int, sequence uint64) Ticket {
	return Ticket(uint64(priority)<<sequenceBits | sequence)
}

func (ticket Ticket) priority() int    { return int(ticket >> sequenceBits) }
func (ticket Ticket) sequence() uint64 { return uint64(ticket) & (1<<sequenceBits - 1) }

func (ticket Ticket) key() store.Key {
	return store.Key{Rank: uint64(ticket.priority()), Sequence: ticket.sequence()}
}

// ticketOf takes the key of a message that is not scheduled.
func ticketOf(key store.Key) Ticket { return newTicket(int(key.Rank), key.Sequence) }

// lane is the sequence of one priority in a queue.
//
//	nodes:  [chunk 0..64) [chunk 64..128) [span 128..5000000) [chunk 5000000..]
//
// A chunk has a slot for each of its sequence numbers. A span stands for whatever
// the stores hold in its range, at no cost for each message. A number that no
// node covers belongs to a message that is gone.
type lane struct {
	priority int
	nodes    []*node
	// next is the sequence number of the next message to arrive.
	next uint64
	// frontier is how far dispatch has come. What waits before it was passed
	// over, and is found again through the cursors of consumers that are behind.
	frontier uint64
	// paged counts the messages that are on disk only.
	paged int64
	// lastLoad is the range that was read last, until the frontier has entered it.
	lastLoad struct{ from, to uint64 }
	// oldest remembers when the message at the front became ready, while that is paged.
	oldest struct {
		sequence uint64
		readyAt  int64
	}
	// hint is the index of the node found last, which is mostly the next one wanted.
	hint int
}

const (
	chunkSlots = 64
	never      = math.MaxInt64
	// maxExpiringSpan bounds what must be read to find the expired part of a backlog.
	maxExpiringSpan = 16384
)

type node struct {
	first, end uint64
	// slots is nil in a span.
	slots *[chunkSlots]slot
	// A message has its bit in one of these: ready to deliver, paged out, pending
	// until its sync, or busy (with a consumer, delayed, or on its way elsewhere).
	ready, paged, pending, busy uint64
	earliestExpiry              int64
	// loading keeps the node as it is until the disk has answered.
	loading bool
	// filled counts the slots that have their message in memory.
	filled uint8
}

type slot struct {
	envelope *envelope.Envelope
	// holder is the consumer that has yet to settle the message.
	holder *Consumer
	// share counts the queues of one address that have this envelope in memory,
	// so that its bytes are charged once. It is nil if there is only this one.
	share *atomic.Int32
	// takenAt is the low half of the time of delivery, in milliseconds.
	takenAt  uint32
	attempts uint16
	releases uint8
	flags    slotFlags
}

// heldMilliseconds is negative if the clock has been set back since the delivery.
func (content *slot) heldMilliseconds(now int64) int64 {
	return int64(int32(uint32(now) - content.takenAt))
}

type slotFlags uint8

const (
	// storedFlag and spilledFlag say which store has the message.
	storedFlag slotFlags = 1 << iota
	spilledFlag
	redeliveredFlag
	// expressFlag keeps a message in memory until it has left or its late store has ended.
	expressFlag
	// delayedFlag tells a busy message that waits to be ready again from one that is being moved.
	delayedFlag
)

// place is one message in a lane. It is valid until the lane's nodes change.
type place struct {
	lane     *lane
	node     *node
	sequence uint64
}

func (at place) bit() uint64    { return 1 << (at.sequence - at.node.first) }
func (at place) slot() *slot    { return &at.node.slots[at.sequence-at.node.first] }
func (at place) ticket() Ticket { return newTicket(at.lane.priority, at.sequence) }
func (at place) isReady() bool  { return at.node.slots != nil && at.node.ready&at.bit() != 0 }
func (at place) isPaged() bool  { return at.node.slots == nil || at.node.paged&at.bit() != 0 }

var chunkPool = sync.Pool{New: func() any { return &node{slots: new([chunkSlots]slot)} }}

func newChunk(first uint64) *node {
	chunk, _ := chunkPool.Get().(*node)
	*chunk = node{first: first, end: first, slots: chunk.slots, earliestExpiry: never}
	return chunk
}

// index returns the index of the first node that ends after a sequence number.
func (l *lane) index(sequence uint64) int {
	if hint := l.hint; hint < len(l.nodes) && l.nodes[hint].first <= sequence && sequence < l.nodes[hint].end {
		return hint
	}
	l.hint = sort.Search(len(l.nodes), func(index int) bool { return l.nodes[index].end > sequence })
	return l.hint
}

// at returns the place of a sequence number that a node covers.
func (l *lane) at(sequence uint64) (place, bool) {
	index := l.index(sequence)
	if index == len(l.nodes) || l.nodes[index].first > sequence {
		return place{}, false
	}
	return place{l, l.nodes[index], sequence}, true
}

// seek returns the first place in [from, to) that is ready, paged or pending.
func (l *lane) seek(from, to uint64) (place, bool) {
	if from >= to {
		return place{}, false
	}
	for _, current := range l.nodes[l.index(from):] {
		sequence := max(from, current.first)
		if sequence >= to {
			break
		}
		if current.slots != nil {
			waiting := (current.ready | current.paged | current.pending) >> (sequence - current.first)
			if waiting == 0 {
				continue
			}
			sequence += uint64(bits.TrailingZeros64(waiting))
		}
		return place{l, current, sequence}, sequence < to
	}
	return place{}, false
}

// extend returns an empty slot at the end of the lane.
func (l *lane) extend() place {
	var last *node
	if len(l.nodes) > 0 {
		last = l.nodes[len(l.nodes)-1]
	}
	if last == nil || last.slots == nil || l.next-last.first >= chunkSlots {
		last = newChunk(l.next)
		l.nodes = append(l.nodes, last)
	}
	l.next++
	last.end = l.next
	return place{l, last, l.next - 1}
}

// tidy frees a chunk that has nothing left in memory, leaving a span for what it
// has on disk.
func (l *lane) tidy(chunk *node) {
	if chunk.ready|chunk.pending|chunk.busy != 0 || chunk.loading {
		return
	}
	index := l.index(chunk.first)
	if chunk.paged == 0 {
		l.remove(index)
	} else {
		l.nodes[index] = &node{first: chunk.first, end: chunk.end, earliestExpiry: chunk.earliestExpiry}
		l.joinSpans(index)
		l.joinSpans(index - 1)
	}
	chunkPool.Put(chunk)
}

// joinSpans makes one span of the node at index and the next, if it can.
func (l *lane) joinSpans(index int) {
	if index < 0 || index+1 >= len(l.nodes) {
		return
	}
	left, right := l.nodes[index], l.nodes[index+1]
	earliest := min(left.earliestExpiry, right.earliestExpiry)
	if left.slots != nil || right.slots != nil || left.loading || right.loading ||
		earliest != never && right.end-left.first > maxExpiringSpan {
		return
	}
	left.end, left.earliestExpiry = right.end, earliest
	l.remove(index + 1)
}

func (l *lane) remove(index int) {
	// Moving the shorter side keeps both ends of a long lane cheap.
	if index < len(l.nodes)/2 && len(l.nodes) > 8 {
		copy(l.nodes[1:], l.nodes[:index])
		l.nodes[0] = nil
		l.nodes = l.nodes[1:]
		return
	}
	l.nodes = slices.Delete(l.nodes, index, index+1)
}

// each returns the tickets of the slots that pick selects in each chunk and that
// keep accepts. They stay valid while the lane changes, as places would not.
func (l *lane) each(tickets []Ticket, pick func(*node) uint64, keep func(*slot) bool) []Ticket {
	for _, current := range l.nodes {
		for rest := pick(current); rest != 0; rest &= rest - 1 {
			offset := bits.TrailingZeros64(rest)
			if keep(&current.slots[offset]) {
				tickets = append(tickets, newTicket(l.priority, current.first+uint64(offset)))
			}
		}
	}
	return tickets
}
