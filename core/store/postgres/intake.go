package postgres

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/internal/completion"
)

const (
	// maxItemBytes bounds one message's parts, and one record, well below a value's limit of 1 GB.
	maxItemBytes = 256 << 20
	// A group is closed to further batches at either of these sizes.
	fullGroupBytes      = 4 << 20
	fullGroupOperations = 20_000
	// maxWaitingBytes may wait for a database that is away, before the store counts as full.
	maxWaitingBytes = 64 << 20
	// spareGroups keep their memory for the next.
	spareGroups = 3
	// eagerBytes are committed at once even if nobody awaits them.
	eagerBytes = 1 << 20
	// lazyCommit is how long a batch that nobody awaits waits for company.
	lazyCommit = 5 * time.Millisecond
)

var errTooLarge = fmt.Errorf("%w: the database takes no message or record of more than %d bytes", store.ErrFull, maxItemBytes)

type action uint8

const (
	createQueue action = iota
	placeMessage
	setAttempts
	removeEntry
	dropQueue
)

type operation struct {
	action action
	store.Placement
	message int // in the group's messages
}

// span is a stretch of a group's data.
type span struct{ start, end int }

func (s span) bytes() int64 { return int64(s.end - s.start) }

type message struct {
	span
	body *body // with a hold, until the group is answered
	// entries and item are what the writer makes of it.
	entries, item int64
}

type record struct {
	space   store.Space
	key     string
	value   span
	deleted bool
}

// piece is whole chunks of a large body, or its end.
type piece struct {
	span
	body   *body
	offset int64
}

type answer struct {
	done func(error)
	err  error
}

// group is the batches of one transaction.
type group struct {
	data       []byte
	operations []operation
	messages   []message
	records    []record
	pieces     []piece
	answers    []answer
	// settled is closed once the group is committed or the store has failed.
	settled chan struct{}
}

func (g *group) empty() bool { return len(g.operations)+len(g.records)+len(g.pieces) == 0 }

func (g *group) copy(parts ...[]byte) span {
	start := len(g.data)
	for _, part := range parts {
		if len(part) > cap(g.data)-len(g.data) {
			// Left to append, a large group would be copied many times over, under the lock.
			g.data = slices.Grow(g.data, len(part)+len(g.data))
		}
		g.data = append(g.data, part...)
	}
	return span{start, len(g.data)}
}

// intake is all that Apply touches.
type intake struct {
	wake  chan struct{}
	timer *time.Timer
	// waitingBytes is the data of the groups that are not yet settled.
	waitingBytes atomic.Int64

	mutex   sync.Mutex
	waiting []*group
	spares  []*group
	// newest is the settled channel of the last group that changes anything.
	newest     chan struct{}
	deadBodies []*body
	timerSet   bool
	closed     bool
	// Batches that come after Close are answered after those that came before.
	finished    bool
	late        []func(error)
	completions completion.Queue
}

func (in *intake) prepare() {
	in.wake = make(chan struct{}, 1)
	in.timer = time.AfterFunc(time.Hour, in.signal)
	in.timer.Stop()
	in.newest = make(chan struct{})
	close(in.newest)
}

func (in *intake) signal() {
	select {
	case in.wake <- struct{}{}:
	default:
	}
}

// open returns the group that the next change joins.
func (in *intake) open() *group {
	if count := len(in.waiting); count > 0 {
		if last := in.waiting[count-1]; len(last.data) < fullGroupBytes && len(last.operations)+len(last.records) < fullGroupOperations {
			return last
		}
	}
	g := new(group)
	if last := len(in.spares) - 1; last >= 0 {
		g = in.spares[last]
		in.spares = slices.Delete(in.spares, last, last+1)
	}
	g.settled = make(chan struct{})
	in.waiting = append(in.waiting, g)
	return g
}

func (in *intake) schedule(g *group, awaited bool) {
	if !g.empty() {
		in.newest = g.settled
	}
	if awaited || len(g.data) >= eagerBytes {
		in.signal()
	} else if !in.timerSet {
		in.timerSet = true
		in.timer.Reset(lazyCommit)
	}
}

// Apply implements store.Store.
func (s *Store) Apply(batch *store.Batch, done func(error)) {
	in := &s.intake
	in.mutex.Lock()
	defer in.mutex.Unlock()
	switch {
	case in.finished:
		in.completions.Post(done, store.ErrClosed)
	case in.closed:
		in.late = append(in.late, done)
	case done != nil || !batch.Empty():
		g := in.open()
		before := len(g.data)
		if err := g.add(batch); done != nil {
			g.answers = append(g.answers, answer{done, err})
		}
		in.waitingBytes.Add(int64(len(g.data) - before))
		in.schedule(g, done != nil)
	}
}

func (g *group) add(batch *store.Batch) error {
	if slices.ContainsFunc(batch.Messages, func(m store.Message) bool { return len(m.Parts[0])+len(m.Parts[1])+len(m.Parts[2]) > maxItemBytes }) ||
		slices.ContainsFunc(batch.Records, func(r store.Record) bool { return len(r.Key)+len(r.Value) > maxItemBytes }) {
		return errTooLarge
	}
	note := func(action action, placement store.Placement) {
		g.operations = append(g.operations, operation{action, placement, len(g.messages) - 1})
	}
	for _, id := range batch.CreatedQueues {
		note(createQueue, store.Placement{Position: store.Position{Queue: id}})
	}
	for index := range batch.Messages {
		given := &batch.Messages[index]
		large, _ := given.Body.(*body)
		if given.Body != nil && (large == nil || !large.Hold()) {
			panic("postgres: a batch refers to a body that its caller does not hold")
		}
		g.messages = append(g.messages, message{span: g.copy(given.Parts[:]...), body: large})
		for _, placement := range given.Placements {
			note(placeMessage, placement)
		}
	}
	for _, placement := range batch.Attempts {
		note(setAttempts, placement)
	}
	for _, position := range batch.Removals {
		note(removeEntry, store.Placement{Position: position})
	}
	for _, given := range batch.Records {
		g.records = append(g.records, record{given.Space, given.Key, g.copy(given.Value), given.Value == nil})
	}
	for _, id := range batch.DroppedQueues {
		note(dropQueue, store.Placement{Position: store.Position{Queue: id}})
	}
	return nil
}

// next hands the writer the oldest group, if there is one, and the bodies that have lost their last reference.
func (in *intake) next() (g *group, dead []*body, closed bool) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if len(in.waiting) > 0 {
		g = in.waiting[0]
		in.waiting = slices.Delete(in.waiting, 0, 1)
	}
	if in.timerSet {
		in.timerSet = false
		in.timer.Stop()
	}
	dead, in.deadBodies = in.deadBodies, nil
	return g, dead, in.closed
}

func (in *intake) recycle(g *group) {
	in.waitingBytes.Add(-int64(len(g.data)))
	if cap(g.data) > 3*fullGroupBytes {
		return
	}
	clear(g.messages)
	clear(g.records)
	clear(g.pieces)
	clear(g.answers)
	*g = group{data: g.data[:0], operations: g.operations[:0], messages: g.messages[:0], records: g.records[:0], pieces: g.pieces[:0], answers: g.answers[:0]}
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if len(in.spares) < spareGroups {
		in.spares = append(in.spares, g)
	}
}

func (in *intake) close() {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.closed = true
	in.signal()
}

// finish follows the writer's last answer.
func (in *intake) finish() {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	for _, done := range in.late {
		in.completions.Post(done, store.ErrClosed)
	}
	in.finished, in.late = true, nil
}
