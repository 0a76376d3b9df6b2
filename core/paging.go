package core

import (
	"slices"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	maxReadAheadBytes     = 1 << 20
	minReadAheadBytes     = 32 << 10
	maxReadAheadMessages  = 2048
	loadRetryMilliseconds = 1000
)

// pager reads paged messages back, one range at a time and off the event loops.
type pager struct {
	// requests are served in turn, so that one reader's long search does not starve another.
	requests []Ticket
	loading  bool
	// retryAt is when to try again after the disk failed to answer.
	retryAt int64
	// hasSpilled says that the spill store knows this queue.
	hasSpilled bool
	reaper     reaper
	// loaded, unless nil, is closed when the next load ends.
	loaded chan struct{}
}

// entry is a message that was read from one of the stores.
type entry struct {
	key     store.Key
	content slot
}

func (q *queue) readAheadBytes() int {
	limit := q.broker.maxMemoryBytes / 16
	if own := int64(*q.policy().MaxSizeBytes); own >= 0 {
		limit = min(limit, own/4)
	}
	return int(min(max(limit, minReadAheadBytes), maxReadAheadBytes))
}

func (q *queue) requestLoad(at place) {
	if !slices.Contains(q.requests, at.ticket()) {
		q.requests = append(q.requests, at.ticket())
	}
}

// readOn asks for the next part of a backlog while the last is being delivered.
func (q *queue) readOn(current *lane) {
	if last := &current.lastLoad; last.from < current.frontier && current.frontier <= last.to {
		if at, found := current.at(last.to); found && at.isPaged() {
			q.requestLoad(at)
		}
		last.from, last.to = 0, 0
	}
}

// startLoad begins the oldest request that is still needed.
func (q *queue) startLoad() {
	for len(q.requests) > 0 && !q.loading && q.retryAt == 0 {
		ticket := q.requests[0]
		q.requests = q.requests[1:]
		at, found := q.lanes[ticket.priority()].at(ticket.sequence())
		if !found || !at.isPaged() {
			continue
		}
		if at.node.slots != nil {
			at.sequence = at.node.first
		}
		q.loading, at.node.loading = true, true
		end, wanted, spilled := at.node.end, at.node.paged, q.hasSpilled
		q.broker.spawnPaging(func() { q.load(at, end, wanted, spilled) })
	}
}

// load reads a span from a place on, or the wanted slots of a chunk. Nothing else
// can touch those messages meanwhile, so what it reads is not stale.
func (q *queue) load(at place, end, wanted uint64, spilled bool) {
	limit := store.Limit{Count: maxReadAheadMessages, Bytes: q.readAheadBytes()}
	if at.node.slots != nil {
		limit.Bytes = never
	}
	entries, reached, err := q.scan(at.ticket().key(), newTicket(at.lane.priority, end).key(), limit, spilled)

	q.lock()
	defer q.unlock()
	q.loading, at.node.loading = false, false
	q.announceLoad()
	switch {
	case q.deleted:
		return
	case err != nil:
		q.broker.log.Error("Paged messages could not be read; the queue waits and tries again", "queue", q.Name, "error", err)
		q.retryAt = q.now + loadRetryMilliseconds
		q.wakeAt(q.retryAt)
		return
	case at.node.slots == nil:
		q.installSpan(at, reached.Sequence, entries)
		at.lane.lastLoad.from, at.lane.lastLoad.to = at.sequence, reached.Sequence
	default:
		q.installChunk(at, wanted, entries)
	}
	q.dropEmptySpans(at.lane)
	q.unparkAll()
	q.dispatch()
}

func (q *queue) announceLoad() {
	if q.loaded != nil {
		close(q.loaded)
		q.loaded = nil
	}
}

func (q *queue) retryLoad() {
	if q.retryAt > q.now {
		q.wakeAt(q.retryAt)
	} else if q.retryAt != 0 {
		q.retryAt = 0
		q.unparkAll()
	}
}

// scan reads a range from both stores. The result is complete for all keys below reached.
func (q *queue) scan(from, to store.Key, limit store.Limit, spilled bool) (entries []entry, reached store.Key, err error) {
	loader := envelope.Loader{Codecs: q.broker.codecs}
	sources := [...]struct {
		store store.Store
		used  bool
		flag  slotFlags
	}{{q.broker.store, q.Durable, storedFlag}, {q.broker.spill, spilled, spilledFlag}}
	for _, source := range sources {
		if !source.used {
			continue
		}
		found, more, err := source.store.Scan(q.ID, from, to, limit)
		if err != nil {
			return nil, to, err
		}
		if more && len(found) > 0 {
			to = found[len(found)-1].Key.Next()
		}
		entries = slices.Grow(entries, len(found))
		for _, one := range found {
			loaded, err := loader.Load(one.Data)
			if err != nil {
				return nil, to, err
			}
			loaded.Large = one.Body
			loaded.Measure()
			entries = append(entries, entry{one.Key, slot{envelope: loaded, attempts: uint16(one.Attempts), flags: source.flag}})
		}
	}
	entries = slices.DeleteFunc(entries, func(one entry) bool { return !one.key.Less(to) })
	slices.SortFunc(entries, func(a, b entry) int { return a.key.Compare(b.key) })
	return entries, to, nil
}

// installSpan replaces the part of a span that was read with chunks.
func (q *queue) installSpan(at place, reached uint64, entries []entry) {
	span := at.node
	var nodes []*node
	if span.first < at.sequence {
		nodes = append(nodes, &node{first: span.first, end: at.sequence, earliestExpiry: span.earliestExpiry})
	}
	var chunk *node
	for _, one := range entries {
		if chunk == nil || one.key.Sequence-chunk.first >= chunkSlots {
			chunk = newChunk(one.key.Sequence)
			nodes = append(nodes, chunk)
		}
		chunk.end = one.key.Sequence + 1
		q.pageIn(place{at.lane, chunk, one.key.Sequence}, one.content)
	}
	if reached < span.end {
		nodes = append(nodes, &node{first: reached, end: span.end, earliestExpiry: span.earliestExpiry})
	}
	index := at.lane.index(span.first)
	at.lane.nodes = slices.Replace(at.lane.nodes, index, index+1, nodes...)
}

func (q *queue) installChunk(at place, wanted uint64, entries []entry) {
	for _, one := range entries {
		if at.sequence = one.key.Sequence; wanted&at.bit() != 0 {
			q.pageIn(at, one.content)
		}
	}
	at.node.paged &^= wanted
	at.lane.tidy(at.node)
}

func (q *queue) pageIn(at place, content slot) {
	if content.flags&spilledFlag != 0 {
		content.envelope.Large = q.bodies[at.ticket().key()]
	}
	q.fill(at, content)
	at.node.ready |= at.bit()
	q.countPaged(at.lane, -1, -content.envelope.Bytes())
}

func (at place) mayPageOut() bool {
	return at.isReady() && at.slot().flags&(storedFlag|spilledFlag) != 0 && at.slot().flags&expressFlag == 0
}

// pageOut frees the memory of a ready message that a store has.
func (q *queue) pageOut(at place) {
	at.node.ready &^= at.bit()
	at.node.paged |= at.bit()
	q.countPaged(at.lane, 1, at.slot().envelope.Bytes())
	q.vacate(at)
}

func (q *queue) countPaged(current *lane, messages, bytes int64) {
	current.paged += messages
	q.pagedBytes += bytes
	q.usage.pagedMessages += messages
	q.usage.pagedBytes += bytes
}

func (q *queue) pagedMessages() (count int64) {
	for current := range q.lanesByUrgency() {
		count += current.paged
	}
	return count
}

// dropEmptySpans tidies up once nothing is paged. That includes the small error
// in the sizes that a restart took from the store.
func (q *queue) dropEmptySpans(current *lane) {
	if current.paged > 0 {
		return
	}
	current.nodes = slices.DeleteFunc(current.nodes, func(span *node) bool { return span.slots == nil })
	if q.pagedMessages() == 0 {
		q.waitingBytes -= q.pagedBytes
		q.countPaged(current, 0, -q.pagedBytes)
	}
}

// makeSpillQueue tells the spill store of the queue before its first message goes there.
func (q *queue) makeSpillQueue() {
	if !q.hasSpilled {
		q.hasSpilled = true
		q.broker.spill.Apply(&store.Batch{CreatedQueues: []store.QueueID{q.ID}}, nil)
	}
}
