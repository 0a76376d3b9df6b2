package journal

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/internal/completion"
)

const (
	// maxItemBytes bounds one message's parts, and one record.
	maxItemBytes = 1 << 30
	// eagerBytes of batches go to the log at once even if nobody awaits them.
	eagerBytes = 1 << 20
)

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

// intake is all that Apply touches.
type intake struct {
	wake  chan struct{}
	timer *time.Timer

	mutex    sync.Mutex
	group    group
	timerSet bool
	closed   bool
	// Batches that come after Close are answered after those that came before.
	finished    bool
	late        []func(error)
	completions completion.Queue
}

func (in *intake) prepare() {
	in.wake = make(chan struct{}, 1)
	in.timer = time.AfterFunc(time.Hour, func() { signal(in.wake) })
	in.timer.Stop()
}

// Apply implements store.Store.
func (s *Store) Apply(batch *store.Batch, done func(error)) {
	in := &s.intake
	in.mutex.Lock()
	defer in.mutex.Unlock()
	switch {
	case in.finished:
		in.completions.Post(done, store.ErrClosed)
		return
	case in.closed:
		in.late = append(in.late, done)
		return
	case done == nil && batch.Empty():
		return
	}
	in.group.add(batch, done)
	if done != nil || len(in.group.frame) >= eagerBytes {
		signal(in.wake)
	} else if !in.timerSet {
		in.timerSet = true
		in.timer.Reset(s.limits.lazySync)
	}
}

func (g *group) add(batch *store.Batch, done func(error)) {
	if len(g.frame) == 0 {
		g.frame = append(g.frame, make([]byte, frameHeaderBytes)...)
	}
	totalBytes, largestBytes := measure(batch)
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

// measure adds up a batch's messages and records.
func measure(batch *store.Batch) (totalBytes, largestBytes int) {
	for i := range batch.Messages {
		size := partsBytes(&batch.Messages[i])
		totalBytes, largestBytes = totalBytes+size, max(largestBytes, size)
	}
	for i := range batch.Records {
		size := len(batch.Records[i].Key) + len(batch.Records[i].Value)
		totalBytes, largestBytes = totalBytes+size, max(largestBytes, size)
	}
	return totalBytes, largestBytes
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
func (in *intake) exchange(empty *group) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.group, *empty = *empty, in.group
}

// beginRound notes that all batches so far are about to be synced.
func (in *intake) beginRound() (closed bool) {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	if in.timerSet {
		in.timerSet = false
		in.timer.Stop()
	}
	return in.closed
}

func (in *intake) close() {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	in.closed = true
	signal(in.wake)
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
