package journal

import (
	"errors"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	// queueShards spreads queues and bodies by their ids, so that a checkpoint
	// rewrites only the neighbours of what has changed.
	queueShards = 512
	// recordShard holds nothing but the hidden queue of records.
	recordShard = queueShards
	// dropLeaves is how many leaves of a dropped queue are released in one go.
	dropLeaves = 16
)

// index is the state that the log's operations build. The store's mutex guards it.
type index struct {
	*environment
	log    *log
	bodies *bodies

	shards  [queueShards + 1]shard
	records *queue
	cache   leafCache
	root    extent
	scratch []byte

	// summaryMutex lets Queues read without waiting for the disk. It is also held
	// to change a shard's queues or a queue's ranks.
	summaryMutex sync.Mutex

	// dropped holds queues that are gone but whose entries still count as live.
	dropped []*queue
	// unusedBodies have lost their last entry, and wait for that to be synced.
	unusedBodies []*body

	// gone is set once a rescue has stepped over batches, which may have created
	// queues. Any queue that a batch names is then created, unless it is listed here.
	gone map[store.QueueID]bool

	queueCount, leafCount, bodyCount int
	leafPageBytes                    uint64
}

type shard struct {
	queues map[store.QueueID]*queue
	bodies map[uint64]*body // those that have entries
	page   extent
	dirty  bool
}

type rankSummary struct {
	rank uint64
	store.RankSummary
}

func newIndex(log *log, bodies *bodies) *index {
	x := &index{environment: log.environment, log: log, bodies: bodies}
	x.cache.trimAboveBytes = x.limits.cacheBytes
	x.records = x.addQueue(&x.shards[recordShard], 0)
	return x
}

func (x *index) queue(id store.QueueID) *queue { return x.shards[id%queueShards].queues[id] }

func (x *index) createQueue(id store.QueueID) {
	if x.queue(id) == nil {
		x.addQueue(&x.shards[id%queueShards], id).shard.dirty = true
	}
}

func (x *index) addQueue(home *shard, id store.QueueID) *queue {
	x.summaryMutex.Lock()
	defer x.summaryMutex.Unlock()
	if home.queues == nil {
		home.queues = map[store.QueueID]*queue{}
	}
	if home.queues[id] == nil {
		home.queues[id] = &queue{shard: home}
		x.queueCount++
	}
	return home.queues[id]
}

// dropQueue leaves most of a long queue to the maintenance goroutine.
func (x *index) dropQueue(id store.QueueID) error {
	if x.gone != nil {
		x.gone[id] = true
	}
	q := x.queue(id)
	if q == nil {
		return nil
	}
	x.summaryMutex.Lock()
	delete(q.shard.queues, id)
	x.summaryMutex.Unlock()
	q.shard.dirty = true
	x.queueCount--
	x.dropped = append(x.dropped, q)
	return x.releaseDropped()
}

// releaseDropped releases a few leaves of the queue that was dropped last.
func (x *index) releaseDropped() error {
	q := x.dropped[len(x.dropped)-1]
	for range min(dropLeaves, len(q.leaves)) {
		last := q.leaves[len(q.leaves)-1]
		if err := x.load(last); err != nil {
			return err
		}
		for i := range last.entries() {
			x.release(q, &last.entries()[i])
		}
		x.removeLeaf(q, len(q.leaves)-1)
	}
	if len(q.leaves) == 0 {
		x.dropped[len(x.dropped)-1] = nil
		x.dropped = x.dropped[:len(x.dropped)-1]
	}
	return nil
}

// retain and release account for an entry: in its segments, its body and its
// queue's summary.
func (x *index) retain(q *queue, e *entry) {
	x.log.retain(e.data)
	x.summarize(q, e, 1)
}

func (x *index) release(q *queue, e *entry) {
	x.log.release(e.data)
	x.summarize(q, e, -1)
	if used := x.body(e.body); used != nil {
		home := &x.shards[e.body%queueShards]
		home.dirty = true
		if used.entries--; used.entries == 0 {
			delete(home.bodies, e.body)
			x.bodyCount--
			x.unusedBodies = append(x.unusedBodies, used)
		}
	}
}

func (x *index) summarize(q *queue, e *entry, sign int64) {
	x.summaryMutex.Lock()
	summary := q.rank(min(e.key.Rank, store.Priorities))
	summary.Count += sign
	summary.DataBytes += sign * int64(e.data.size)
	if used := x.body(e.body); used != nil {
		summary.BodyBytes += sign * used.size
	}
	summary.NextSequence = max(summary.NextSequence, e.key.Sequence+1)
	x.summaryMutex.Unlock()
}

func (x *index) body(id uint64) *body {
	if id == 0 {
		return nil
	}
	return x.shards[id%queueShards].bodies[id]
}

// useBody counts one more entry. All of a body's entries share one hold on it.
func (x *index) useBody(id uint64, size int64) *body {
	home := &x.shards[id%queueShards]
	if home.bodies == nil {
		home.bodies = map[uint64]*body{}
	}
	if home.bodies[id] == nil {
		home.bodies[id] = x.bodies.hold(id, size)
		x.bodyCount++
	}
	home.dirty = true
	home.bodies[id].entries++
	return home.bodies[id]
}

func (x *index) takeUnusedBodies() (unused []*body) {
	unused, x.unusedBodies = x.unusedBodies, nil
	return unused
}

func (x *index) summaries() map[store.QueueID]store.Summary {
	summaries := map[store.QueueID]store.Summary{}
	for i := range queueShards {
		x.summaryMutex.Lock()
		for id, q := range x.shards[i].queues {
			summaries[id] = q.summary()
		}
		x.summaryMutex.Unlock()
	}
	return summaries
}

// checkpointBytes is a generous estimate of what a checkpoint would write if
// everything in memory had changed.
func (x *index) checkpointBytes() uint64 {
	if x.options.Volatile {
		return 0
	}
	return uint64((x.cache.bytes+x.cache.recordBytes)/2 + 64*(x.queueCount+x.leafCount+x.bodyCount) + 24*len(x.log.segments) + 256)
}

// recoveryBytes is what a checkpoint after a crash would write on top of that:
// replay skips the pages of evicted leaves, and so must save those again.
func (x *index) recoveryBytes() uint64 {
	if x.options.Volatile {
		return 0
	}
	return min(x.cache.evictedBytes, x.leafPageBytes)
}

// finishPages writes the pages gathered so far, whatever became of the rest.
func (x *index) finishPages(err error) error {
	if writeErr := x.log.writePages(); writeErr != nil && (err == nil || errors.Is(err, errNoRoom)) {
		return writeErr
	}
	return err
}

func (x *index) releaseAllDropped() error {
	for len(x.dropped) > 0 {
		if err := x.releaseDropped(); err != nil {
			return err
		}
	}
	return nil
}
