package core

import "math"

const (
	initialWindow = 4
	minWindow     = 2
	maxTurn       = 32
	// A full window doubles after this long without an ack.
	quietMilliseconds       = 250
	windowCheckMilliseconds = 50
	// workAheadMilliseconds is how much work a consumer may hold beyond what its round trip needs.
	workAheadMilliseconds = 50
	// Acks no further apart than this are one batch.
	batchGapMilliseconds = 5
)

// window is fair dispatch: it lets a consumer of a shared queue hold what it acks
// in two of its quickest round trips and a little more, whatever prefetch it asked for.
type window struct {
	// size is zero for a consumer that is exempt.
	size int
	full bool

	quickest    int64
	periodStart int64
	periodAcks  int
	// batch counts the latest run of acks, up to what was unacked when it began.
	batch, batchLimit int
	lastAckAt         int64
	quietSince        int64
	// turn counts the messages that the consumer has had in a row.
	turn int
}

// extendTurn reports whether the consumer also gets the next message. One that has
// proved fast takes a sixteenth of its window at a time, so that a batch costs a
// few writes and not one for each consumer.
func (w *window) extendTurn(possible bool) bool {
	if w.turn++; !possible || w.turn >= min(w.size/16, maxTurn) {
		w.turn = 0
	}
	return w.turn > 0
}

func newWindow() window {
	return window{size: initialWindow, quickest: math.MaxInt32}
}

// acked records an ack that came after a latency, with unacked outstanding before it.
func (w *window) acked(now, latency int64, unacked int) {
	if w.size == 0 {
		return
	}
	if now-w.lastAckAt > batchGapMilliseconds {
		w.batch, w.batchLimit = 0, unacked
	}
	w.batch = min(w.batch+1, w.batchLimit)
	w.lastAckAt, w.quietSince = now, now
	w.quickest = min(w.quickest, latency)
	w.periodAcks++

	period := 2*w.quickest + workAheadMilliseconds
	if elapsed := now - w.periodStart; elapsed >= period {
		w.size = max(minWindow, int(int64(w.periodAcks)*period/elapsed))
		w.periodStart, w.periodAcks = now, 0
	}
	w.size = max(w.size, w.periodAcks, w.batch)
}

// widenQuietWindows keeps a consumer that acks in batches from stalling.
func (q *queue) widenQuietWindows() {
	if q.windowLimited == 0 || q.waiting == 0 {
		return
	}
	// Messages that wait although some consumer has room are not for that one.
	leftOver := len(q.rings) > 0
	takers := 0
	for _, consumer := range q.consumers {
		if q.now-consumer.lastTakenAt < quietMilliseconds {
			takers++
		}
	}
	for _, consumer := range q.consumers {
		otherTakers := takers
		if q.now-consumer.lastTakenAt < quietMilliseconds {
			otherTakers--
		}
		if w := &consumer.window; w.full && q.now-w.quietSince >= quietMilliseconds && (otherTakers == 0 || leftOver) {
			w.size, w.quietSince = 2*consumer.unacked, q.now
			q.refresh(consumer)
		}
	}
}
