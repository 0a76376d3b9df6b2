package journal

import (
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/internal/intake"
)

// maxItemBytes bounds one message's parts, and one record.
const maxItemBytes = 1 << 30

var errTooLarge = fmt.Errorf("%w: the log takes no message or record of more than %d bytes", store.ErrFull, maxItemBytes)

// group is the batches that arrived since the writer last looked.
type group struct {
	// frame is room for a frame's header, then the batches' operations.
	frame   []byte
	batches []pendingBatch
	bodies  []*body // each with a hold, until the index has its own
	// next is the first batch that is neither in the log nor refused.
	next int
}

type pendingBatch struct {
	start, end  int // in the frame
	done        func(error)
	hasMessages bool
	hasRecords  bool
	tooLarge    bool
}

// inbox is all that Apply touches.
type inbox struct {
	intake.Gate
	group group
}

// Apply implements store.Store.
func (s *Store) Apply(batch *store.Batch, done func(error)) {
	in := &s.inbox
	in.Lock()
	defer in.Unlock()
	if in.Admits(batch, done) {
		in.group.add(batch, done)
		in.Schedule(done != nil, len(in.group.frame))
	}
}

func (g *group) add(batch *store.Batch, done func(error)) {
	if len(g.frame) == 0 {
		g.frame = append(g.frame, make([]byte, frameHeaderBytes)...)
	}
	totalBytes, largestBytes := batch.Measure()
	added := pendingBatch{
		start: len(g.frame), done: done,
		hasMessages: len(batch.Messages) > 0, hasRecords: len(batch.Records) > 0, tooLarge: largestBytes > maxItemBytes,
	}
	if !added.tooLarge {
		if totalBytes > cap(g.frame)-len(g.frame) {
			// Left to append, a large frame would be copied many times over, under the lock.
			g.frame = slices.Grow(g.frame, totalBytes+totalBytes/8+len(g.frame))
		}
		for i := range batch.Messages {
			if large := batch.Messages[i].Body; large != nil {
				if !large.Hold() {
					panic("journal: a batch refers to a body that its caller does not hold")
				}
				g.bodies = append(g.bodies, large.(*body))
			}
		}
		g.frame = appendBatch(g.frame, batch)
	}
	added.end = len(g.frame)
	g.batches = append(g.batches, added)
}

func (g *group) reset() {
	if len(g.batches) == 0 {
		return
	}
	for _, held := range g.bodies {
		held.Release()
	}
	clear(g.bodies)
	clear(g.batches)
	*g = group{frame: emptied(g.frame), batches: g.batches[:0], bodies: g.bodies[:0]}
}

// exchange hands over the waiting batches in return for an empty group.
func (in *inbox) exchange(empty *group) {
	in.Lock()
	defer in.Unlock()
	in.group, *empty = *empty, in.group
}

// awaitRound returns when the writer has work.
func (in *inbox) awaitRound() (closed bool) {
	in.Wait()
	in.Lock()
	defer in.Unlock()
	in.BeginRound()
	return in.Closed()
}
