package core

import (
	"iter"
	"math/bits"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/store"
)

// queue holds messages until a consumer has settled them. It has no goroutine:
// whoever changes it, between lock and unlock, also dispatches.
//
// Locks are taken in the order registry, queue, store, and never two queues at once.
type queue struct {
	broker  *Broker
	address *address
	filter  *selector.Selector
	traits  traits
	// remote is nil unless the broker is a node of a cluster.
	remote *sharedQueue
	// addressIndex is the queue's index among those of its address. The registry guards it.
	addressIndex int
	// configured says that the configuration names the queue.
	configured bool
	// memoryBytes is what evicting the whole queue could free, for the evictor to read.
	memoryBytes atomic.Int64

	mutex sync.Mutex
	// Only the fields Expiring, Paused and AutoCreated of the definition ever change, the last under the registry's lock too.
	definition
	// now is the time, in Unix milliseconds, at which the lock was taken.
	now int64
	// successor is set on a queue deleted for being idle: a send that raced with
	// the deletion creates the queue anew.
	deleted, successor bool

	lanes [store.Priorities]*lane
	// usedLanes has a bit for each lane that exists.
	usedLanes uint16
	// total counts all messages but the scheduled, and waiting those that are ready or paged.
	total, waiting           int64
	waitingBytes, largeBytes int64
	pagedBytes               int64
	// bodies holds the large bodies of the entries that the durable store does not have.
	bodies   map[store.Key]store.Body
	counters report.Counters

	consumers []*Consumer
	dispatcher
	groups     groups
	lastValues map[string]Ticket
	pager
	schedule schedule
	retries  retries
	idle     idleness
	clues    clues

	timer   *time.Timer
	timerAt int64

	// What follows is gathered under the lock and acted on by unlock.
	usage                 usage
	changes, spillChanges *store.Batch
	toNotify              []*Consumer
}

var batchPool = sync.Pool{New: func() any { return new(store.Batch) }}

func (q *queue) lock() {
	q.mutex.Lock()
	q.now = nowMilliseconds()
}

// unlock ends a change and wakes the consumers that it gave messages to.
func (q *queue) unlock() {
	var room [8]*Consumer
	notifyAll(q.unlockQuietly(room[:0]))
}

// unlockQuietly leaves it to the caller to wake the consumers, which it appends.
func (q *queue) unlockQuietly(toNotify []*Consumer) []*Consumer {
	// The stores must hear of a removal before a load can scan over its place.
	applyAndRecycle(q.broker.store, &q.changes)
	applyAndRecycle(q.broker.spill, &q.spillChanges)
	q.startLoad()
	used := q.usage
	q.usage = usage{}
	toNotify = append(toNotify, q.toNotify...)
	clear(q.toNotify)
	q.toNotify = q.toNotify[:0]
	q.mutex.Unlock()

	if used != (usage{}) {
		q.memoryBytes.Add(used.evictableBytes)
		q.address.charge(used)
	}
	return toNotify
}

func applyAndRecycle(target store.Store, batch **store.Batch) {
	if *batch == nil {
		return
	}
	target.Apply(*batch, nil)
	(*batch).Reset()
	batchPool.Put(*batch)
	*batch = nil
}

// changesFor returns the batch for the store that has a message, or nil if none has.
func (q *queue) changesFor(flags slotFlags) *store.Batch {
	batch := &q.changes
	switch {
	case flags&spilledFlag != 0:
		batch = &q.spillChanges
	case flags&storedFlag == 0:
		return nil
	}
	if *batch == nil {
		*batch, _ = batchPool.Get().(*store.Batch)
	}
	return *batch
}

func (q *queue) position(key store.Key) store.Position {
	return store.Position{Queue: q.ID, Key: key}
}

func (q *queue) lane(priority int) *lane {
	if q.lanes[priority] == nil {
		q.lanes[priority] = &lane{priority: priority}
		q.usedLanes |= 1 << priority
	}
	return q.lanes[priority]
}

// lanesByUrgency yields the lanes from the highest priority down.
func (q *queue) lanesByUrgency() iter.Seq[*lane] {
	return func(yield func(*lane) bool) {
		for rest := q.usedLanes; rest != 0; {
			priority := bits.Len16(rest) - 1
			rest &^= 1 << priority
			if !yield(q.lanes[priority]) {
				return
			}
		}
	}
}

// find returns the place of a message that is in memory.
func (q *queue) find(ticket Ticket) (place, bool) {
	if ticket.priority() >= store.Priorities || q.lanes[ticket.priority()] == nil {
		return place{}, false
	}
	at, found := q.lanes[ticket.priority()].at(ticket.sequence())
	return at, found && at.node.slots != nil && at.slot().envelope != nil
}

// add puts a message at the end of its lane, pending until admit or remove.
func (q *queue) add(content slot) place {
	at := q.lane(int(content.envelope.Priority)).extend()
	at.node.pending |= at.bit()
	q.fill(at, content)
	q.total++
	q.trackBody(at.ticket().key(), content.envelope, content.flags&storedFlag != 0)
	if content.envelope.ExpiresAt != 0 && content.flags&storedFlag != 0 {
		q.noteExpiring()
	}
	return at
}

// admit makes a pending message available.
func (q *queue) admit(at place) {
	at.node.pending &^= at.bit()
	q.markReady(at)
	q.counters.Added++
	q.clues.addedAt = q.now
	if q.traits.lastValueKey != "" {
		q.supersede(at)
	}
}

// fill puts a message into a slot and charges its memory.
func (q *queue) fill(at place, content slot) {
	*at.slot() = content
	if at.node.filled++; at.node.filled > 1 {
		q.usage.emptySlots--
	} else {
		q.usage.emptySlots += chunkSlots - 1
	}
	if expiry := content.envelope.ExpiresAt; expiry != 0 {
		at.node.earliestExpiry = min(at.node.earliestExpiry, expiry)
	}
	q.usage.add(1, content, content.share == nil || content.share.Add(1) == 1)
}

// vacate reverses fill. The caller has cleared the slot's bit, and the place is
// not valid afterwards.
func (q *queue) vacate(at place) {
	content := at.slot()
	q.usage.add(-1, *content, content.share == nil || content.share.Add(-1) == 0)
	*content = slot{}
	if at.node.filled--; at.node.filled > 0 {
		q.usage.emptySlots++
	} else {
		q.usage.emptySlots -= chunkSlots - 1
	}
	at.lane.tidy(at.node)
}

func (q *queue) markReady(at place) {
	at.node.busy &^= at.bit()
	at.node.ready |= at.bit()
	q.usage.readied = true
	q.waiting++
	q.waitingBytes += at.slot().envelope.Bytes()
}

// markBusy takes a ready message out of the waiting ones.
func (q *queue) markBusy(at place) {
	at.node.ready &^= at.bit()
	at.node.busy |= at.bit()
	q.waiting--
	q.waitingBytes -= at.slot().envelope.Bytes()
}

// remove takes a busy message out of the queue and out of its store.
func (q *queue) remove(at place) {
	if batch := q.changesFor(at.slot().flags); batch != nil {
		batch.Removals = append(batch.Removals, q.position(at.ticket().key()))
	}
	q.forget(at)
}

// forget takes out a busy or pending message that the stores no longer have.
func (q *queue) forget(at place) {
	sent := at.slot().envelope
	if q.traits.lastValueKey != "" {
		q.forgetLastValue(at)
	}
	q.untrackBody(at.ticket().key(), sent)
	at.node.busy &^= at.bit()
	at.node.pending &^= at.bit()
	q.total--
	q.vacate(at)
}

// trackBody counts a large body, and holds it unless the durable store does.
func (q *queue) trackBody(key store.Key, sent *envelope.Envelope, stored bool) {
	if sent.Large == nil {
		return
	}
	q.addLargeBytes(sent.Large.Size())
	if !stored && sent.Large.Hold() {
		if q.bodies == nil {
			q.bodies = map[store.Key]store.Body{}
		}
		q.bodies[key] = sent.Large
	}
}

func (q *queue) untrackBody(key store.Key, sent *envelope.Envelope) {
	if sent.Large == nil {
		return
	}
	q.addLargeBytes(-sent.Large.Size())
	if body := q.bodies[key]; body != nil {
		body.Release()
		delete(q.bodies, key)
	}
}

func (q *queue) addLargeBytes(bytes int64) {
	q.largeBytes += bytes
	q.usage.largeBytes += bytes
}

// wakeAt has tick run no later than a time in Unix milliseconds.
func (q *queue) wakeAt(moment int64) {
	// The cap keeps a far date from overflowing, and bounds the error if the clock is set.
	moment = min(moment, q.now+time.Minute.Milliseconds())
	if q.timerAt != 0 && q.timerAt <= moment {
		return
	}
	q.timerAt = moment
	wait := time.Duration(moment-q.now) * time.Millisecond
	if q.timer == nil {
		q.timer = time.AfterFunc(wait, func() { q.broker.spawn(q.tick) })
	} else {
		q.timer.Reset(wait)
	}
}

// tick does all that waits for a time. Each part asks for its next one.
func (q *queue) tick() {
	q.lock()
	defer q.unlock()
	q.timerAt = 0
	if q.deleted {
		return
	}
	if q.searching {
		q.unparkAll()
	}
	q.interrupted, q.searching = false, false
	q.releaseDelayed()
	q.promoteWhenDue()
	q.endRebalance()
	q.retryLoad()
	q.watchConsumers()
	q.dispatch()
}

// destroy empties a queue that the registry has dropped, and ends its consumers. It needs the registry's lock too.
func (q *queue) destroy() {
	q.deleted = true
	addCounters(&q.broker.retired, q.counters)
	q.announceLoad()
	if q.timer != nil {
		q.timer.Stop()
	}
	for _, consumer := range q.consumers {
		consumer.end()
	}
	if left := q.total + q.schedule.count; left > 0 {
		q.broker.drops[queueDeleted].Add(left)
	}
	for current := range q.lanesByUrgency() {
		inMemory := func(chunk *node) uint64 { return chunk.ready | chunk.pending | chunk.busy }
		for _, ticket := range current.each(nil, inMemory, func(*slot) bool { return true }) {
			at, _ := q.find(ticket)
			at.node.ready &^= at.bit()
			q.forget(at)
		}
		q.usage.pagedMessages -= current.paged
	}
	for _, body := range q.bodies {
		body.Release()
	}
	q.usage.pagedMessages -= q.schedule.count
	q.usage.pagedBytes -= q.pagedBytes + q.schedule.bytes
	q.addLargeBytes(-q.largeBytes)
	q.lanes, q.usedLanes, q.bodies, q.consumers = [store.Priorities]*lane{}, 0, nil, nil
	q.dispatcher, q.groups, q.retries, q.requests = dispatcher{}, groups{}, retries{}, nil
	q.total, q.waiting = 0, 0
	if q.remote != nil {
		q.reviewExpress(true)
	}
	if q.Durable {
		batch := q.changesFor(storedFlag)
		batch.DroppedQueues = append(batch.DroppedQueues, q.ID)
		batch.Records = append(batch.Records, store.Record{Space: store.QueueSpace, Key: q.Name})
	}
	if q.hasSpilled {
		batch := q.changesFor(spilledFlag)
		batch.DroppedQueues = append(batch.DroppedQueues, q.ID)
	}
}
