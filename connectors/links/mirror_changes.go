package links

import (
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	// clusterPrefix starts the names of a cluster's own queues, which mean nothing elsewhere.
	clusterPrefix = "$cluster."
	// maxStrayBytes bounds the queues that only the target knows of. Each counts strayBytes and its name.
	maxStrayBytes, strayBytes = 32 << 20, 512
)

// changes is what one mirror has yet to tell its target. It is no log: it says only
// where in each queue to look, and the queue itself says what is there by then.
type changes struct {
	// mutex is the tracked store's.
	mutex  *sync.Mutex
	filter []string
	news   chan struct{}

	byName map[string]*changedQueue
	byID   map[store.QueueID]*changedQueue
	// lagging holds the queues of which the target does not know all, and due those of them that wait for a worker.
	lagging map[*changedQueue]struct{}
	due     []*changedQueue
	// charged is the sum over the queues.
	charged int
}

type changedQueue struct {
	name string
	// id is zero once the queue is deleted.
	id store.QueueID
	// taken is with a worker, and waiting has come since.
	taken, waiting work
	// claimed lasts from being due until the worker has finished, or rested after a failure.
	claimed bool
	problem string
	// charged is what it counts toward maxStrayBytes.
	charged int

	// These belong to the worker. newestID is the highest that the target was told of,
	// and targetIndex the id of its index, which changes when it loses the queue.
	newestID, targetIndex uint64
	pause                 time.Duration
}

// work is some of a queue's changes.
type work struct {
	spans spans
	// count is no less than the number of messages and acks that the target lacks, and acks is a part of it.
	count, acks int64
	// since is zero if there is none.
	since time.Time
	// whole says that count includes every message of the queue.
	whole bool
}

func newChanges(mutex *sync.Mutex, filter []string) *changes {
	return &changes{
		mutex: mutex, filter: filter, news: make(chan struct{}, 1),
		byName: map[string]*changedQueue{}, byID: map[store.QueueID]*changedQueue{}, lagging: map[*changedQueue]struct{}{},
	}
}

func (all *changes) wants(name, address string) bool {
	return settings.PrefixesCover(all.filter, address) && !strings.HasPrefix(name, clusterPrefix)
}

// note follows a batch. Its caller holds the lock, as does that of each method that does not take it.
func (all *changes) note(batch *store.Batch) {
	for _, record := range batch.Records {
		switch q := all.byName[record.Key]; {
		case record.Space != store.QueueSpace:
		case record.Value != nil:
			if stored, err := core.ParseStoredQueue(record.Key, record.Value); err == nil {
				all.define(record.Key, stored)
			}
		case q != nil:
			delete(all.byID, q.id)
			q.id = 0
			all.markWhole(q, 0)
		}
	}
	for index := range batch.Messages {
		for _, placed := range batch.Messages[index].Placements {
			all.mark(placed.Position, 0)
		}
	}
	for _, removed := range batch.Removals {
		all.mark(removed, 1)
	}
}

func (all *changes) named(name string) *changedQueue {
	if all.byName[name] == nil {
		all.byName[name] = &changedQueue{name: name}
	}
	return all.byName[name]
}

func (all *changes) define(name string, stored core.StoredQueue) {
	if all.byID[stored.ID] == nil && all.wants(name, stored.Address) {
		q := all.named(name)
		q.id, all.byID[stored.ID] = stored.ID, q
		all.markWhole(q, 0)
	}
}

func (all *changes) mark(changed store.Position, acks int64) {
	if q := all.byID[changed.Queue]; q != nil {
		q.waiting.spans.add(changed.Key)
		q.waiting.count++
		q.waiting.acks += acks
		all.list(q)
	}
}

func (all *changes) markWhole(q *changedQueue, messages int64) {
	q.waiting.spans, q.waiting.whole = spans{everything}, true
	q.waiting.count += messages
	all.list(q)
}

// markStray locks, and has the target drop a queue. It reports false if too many wait for that.
func (all *changes) markStray(name string) bool {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if all.byName[name] == nil {
		charge := strayBytes + len(name)
		if all.charged+charge > maxStrayBytes {
			return false
		}
		all.named(name).charged, all.charged = charge, all.charged+charge
	}
	all.markWhole(all.byName[name], 0)
	return true
}

func (all *changes) list(q *changedQueue) {
	if q.waiting.since.IsZero() {
		q.waiting.since, all.lagging[q] = time.Now(), struct{}{}
	}
	if !q.claimed {
		q.claimed, all.due = true, append(all.due, q)
		all.signal()
	}
}

func (all *changes) signal() {
	select {
	case all.news <- struct{}{}:
	default:
	}
}

// doubt locks, and has every queue compared in full.
func (all *changes) doubt(summaries map[store.QueueID]store.Summary) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for id, q := range all.byID {
		messages := int64(0)
		for _, rank := range summaries[id].Ranks {
			messages += rank.Count
		}
		// The sends that are counted already are among those messages.
		all.markWhole(q, max(messages-max(q.waiting.count-q.waiting.acks, 0), 0))
	}
}

// take locks, and returns the queue that has waited longest, if any, with its spans in order.
func (all *changes) take() (q *changedQueue, taken work) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if len(all.due) == 0 {
		all.due = nil
		return nil, taken
	}
	q, all.due = all.due[0], all.due[1:]
	q.taken, q.waiting = q.waiting, work{}
	q.taken.spans = q.taken.spans.joined(maxSpans)
	return q, q.taken
}

// advance locks, and notes that some messages are safe on the target.
func (all *changes) advance(q *changedQueue, messages int) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	q.taken.count, q.problem = max(q.taken.count-int64(messages), 1), ""
}

// giveBack locks, and has what a worker could not do wait again.
func (all *changes) giveBack(q *changedQueue, left spans, problem string) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	q.waiting.spans.addAll(left...)
	q.waiting.count += q.taken.count
	q.waiting.acks += q.taken.acks
	q.waiting.since, q.taken, q.problem = q.taken.since, work{}, problem
}

// finish locks, and ends a worker's turn.
func (all *changes) finish(q *changedQueue) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if !q.taken.since.IsZero() {
		q.problem = ""
	}
	if q.taken, q.claimed = (work{}), false; !q.waiting.since.IsZero() {
		all.list(q)
		return
	}
	all.charged, q.charged = all.charged-q.charged, 0
	if delete(all.lagging, q); q.id == 0 {
		delete(all.byName, q.name)
	}
}

// describe locks, and adds the lag to a link's report. Its queues are those that cannot catch up now.
func (all *changes) describe(link *report.Link) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	now, problem := time.Now(), ""
	for q := range all.lagging {
		for _, part := range []*work{&q.taken, &q.waiting} {
			if !part.since.IsZero() {
				// A queue that was made or deleted is a change too.
				link.Backlog, link.LagSeconds = link.Backlog+max(part.count, 1), max(link.LagSeconds, now.Sub(part.since).Seconds())
			}
		}
		if problem = max(problem, q.problem); q.id != 0 && (!link.Connected || q.problem != "") {
			link.Queues = append(link.Queues, q.name)
		}
	}
	link.Problem = cmp.Or(link.Problem, problem)
}
