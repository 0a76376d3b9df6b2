package postgres

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/internal/intake"
)

const (
	// A group is closed to further batches at either of these sizes.
	fullGroupBytes      = 4 << 20
	fullGroupOperations = 20_000
	// maxWaitingBytes may wait for a database that is away, before the store counts as full.
	maxWaitingBytes = 64 << 20
	// spareGroups keep their memory for the next.
	spareGroups = 3
	// lazyCommit is how long a batch that nobody awaits waits for company.
	lazyCommit = 5 * time.Millisecond
)

// inbox is all that Apply touches.
type inbox struct {
	// waitingBytes is the data of the groups that are not yet settled.
	waitingBytes atomic.Int64

	intake.Gate
	waiting []*group
	spares  []*group
	// newest is the settled channel of the last group that changes anything.
	newest     chan struct{}
	deadBodies []*body
}

func (in *inbox) prepare() {
	in.Prepare(lazyCommit)
	in.newest = make(chan struct{})
	close(in.newest)
}

// open returns the group that the next change joins.
func (in *inbox) open() *group {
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

func (in *inbox) schedule(g *group, awaited bool) {
	if !g.empty() {
		in.newest = g.settled
	}
	in.Schedule(awaited, len(g.data))
}

// Apply implements store.Store.
func (s *Store) Apply(batch *store.Batch, done func(error)) {
	in := &s.inbox
	in.Lock()
	defer in.Unlock()
	if !in.Admits(batch, done) {
		return
	}
	g := in.open()
	before := len(g.data)
	if err := g.add(batch); done != nil {
		g.answers = append(g.answers, answer{done, err})
	}
	in.waitingBytes.Add(int64(len(g.data) - before))
	in.schedule(g, done != nil)
}

// next hands the writer the oldest group, if there is one, and the bodies that have lost their last reference.
func (in *inbox) next() (g *group, dead []*body, closed bool) {
	in.Lock()
	defer in.Unlock()
	if len(in.waiting) > 0 {
		g = in.waiting[0]
		in.waiting = slices.Delete(in.waiting, 0, 1)
	}
	in.BeginRound()
	dead, in.deadBodies = in.deadBodies, nil
	return g, dead, in.Closed()
}

func (in *inbox) recycle(g *group) {
	in.waitingBytes.Add(-int64(len(g.data)))
	if cap(g.data) > 3*fullGroupBytes {
		return
	}
	clear(g.messages)
	clear(g.records)
	clear(g.pieces)
	clear(g.answers)
	*g = group{data: g.data[:0], operations: g.operations[:0], messages: g.messages[:0], records: g.records[:0], pieces: g.pieces[:0], answers: g.answers[:0]}
	in.Lock()
	defer in.Unlock()
	if len(in.spares) < spareGroups {
		in.spares = append(in.spares, g)
	}
}
