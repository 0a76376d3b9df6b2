// Package intake is the door between a store's Apply and its one writer: it wakes the
// writer, at once or after a while, and refuses what comes after Close in its turn.
// It is a part of the broker and not for import.
package intake

import (
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/internal/completion"
)

// EagerBytes of batches are written at once, even if nobody awaits them.
const EagerBytes = 1 << 20

// Gate lends its lock to the store, to guard the batches that wait behind it.
type Gate struct {
	sync.Mutex
	Completions completion.Queue

	wake             chan struct{}
	timer            *time.Timer
	patience         time.Duration
	timerSet, closed bool
	// Batches that come after Close are answered after those that came before.
	finished bool
	late     []func(error)
}

// Prepare comes first. patience is how long a batch that nobody awaits waits for company.
func (gate *Gate) Prepare(patience time.Duration) {
	gate.wake, gate.patience = make(chan struct{}, 1), patience
	gate.timer = time.AfterFunc(time.Hour, gate.Wake)
	gate.timer.Stop()
}

// Wake has the writer start a round.
func (gate *Gate) Wake() {
	select {
	case gate.wake <- struct{}{}:
	default:
	}
}

// Wait is the writer's rest until the next Wake.
func (gate *Gate) Wait() { <-gate.wake }

// Admits reports whether the store must take a batch. If not, the batch has been
// dealt with. It needs the lock.
func (gate *Gate) Admits(batch *store.Batch, done func(error)) bool {
	switch {
	case gate.finished:
		gate.Completions.Post(done, store.ErrClosed)
	case gate.closed:
		gate.late = append(gate.late, done)
	default:
		return done != nil || !batch.Empty()
	}
	return false
}

// Schedule sees to it that the writer comes for what waits. It needs the lock.
func (gate *Gate) Schedule(awaited bool, waitingBytes int) {
	if awaited || waitingBytes >= EagerBytes {
		gate.Wake()
	} else if !gate.timerSet {
		gate.timerSet = true
		gate.timer.Reset(gate.patience)
	}
}

// BeginRound notes that the writer has come. It needs the lock.
func (gate *Gate) BeginRound() {
	if gate.timerSet {
		gate.timerSet = false
		gate.timer.Stop()
	}
}

// Closed needs the lock.
func (gate *Gate) Closed() bool { return gate.closed }

// Close admits nothing more, and wakes the writer for its last round.
func (gate *Gate) Close() {
	gate.Lock()
	defer gate.Unlock()
	gate.closed = true
	gate.Wake()
}

// Finish follows the writer's last answer.
func (gate *Gate) Finish() {
	gate.Lock()
	defer gate.Unlock()
	for _, done := range gate.late {
		gate.Completions.Post(done, store.ErrClosed)
	}
	gate.finished, gate.late = true, nil
}
