package core

import (
	"container/heap"
	"math"
	"math/rand/v2"
)

const (
	// freeReleases is how often a message may be released before it backs off.
	freeReleases                = 3
	maxReleaseDelayMilliseconds = 5000
	// Dispatch rests while this much is pinned in memory by delays or awaits its move.
	maxDelayedBytes = 64 << 20
	maxCasualties   = 4096
)

// retries holds the messages that came back and are not ready again yet.
type retries struct {
	delayed      delayedHeap
	delayedBytes int64
	casualties   []casualty
	// burying says that a goroutine is moving the casualties.
	burying bool
}

func (r *retries) backedUp() bool {
	return r.delayedBytes > maxDelayedBytes || len(r.casualties) >= maxCasualties
}

func releaseDelay(releases uint8) (milliseconds int64) {
	if releases <= freeReleases {
		return 0
	}
	return min(int64(5)<<min(releases-freeReleases, 16), maxReleaseDelayMilliseconds)
}

func redeliveryDelay(rules *policy, attempts uint16) (milliseconds int64) {
	first := float64(rules.RedeliveryDelay.Milliseconds())
	if first <= 0 {
		return 0
	}
	limit := float64(rules.MaxRedeliveryDelay.Milliseconds())
	if limit <= 0 {
		limit = 10 * first
	}
	delay := min(first*math.Pow(*rules.RedeliveryDelayMultiplier, float64(attempts-1)), limit)
	spread := *rules.RedeliveryCollisionAvoidanceFactor * (2*rand.Float64() - 1)
	return int64(min(delay*(1+spread), limit))
}

// requeue makes a busy message ready again in its old place, after a delay.
func (q *queue) requeue(at place, delayMilliseconds int64) {
	sent := at.slot().envelope
	if delayMilliseconds > 0 {
		_, g := q.groupOf(sent)
		if g != nil {
			g.delayed++
		}
		at.slot().flags |= delayedFlag
		heap.Push(&q.retries.delayed, delayedMessage{q.now + delayMilliseconds, at.ticket(), g})
		q.retries.delayedBytes += sent.Bytes()
		q.wakeAt(q.now + delayMilliseconds)
		return
	}
	if q.traits.lastValueKey != "" && q.superseded(at) {
		q.removeReplaced(at)
		return
	}
	q.markReady(at)
	q.offerAgain(at)
}

func (q *queue) releaseDelayed() {
	for len(q.retries.delayed) > 0 {
		if due := q.retries.delayed[0].due; due > q.now {
			q.wakeAt(due)
			return
		}
		entry, _ := heap.Pop(&q.retries.delayed).(delayedMessage)
		at, _ := q.find(entry.ticket)
		sent := at.slot().envelope
		at.slot().flags &^= delayedFlag
		q.retries.delayedBytes -= sent.Bytes()
		q.requeue(at, 0)
		q.releaseGroup(sent, entry.group)
	}
	q.retries.delayed = nil
}

type delayedMessage struct {
	due    int64
	ticket Ticket
	group  *group
}

type delayedHeap []delayedMessage

func (h *delayedHeap) Len() int           { return len(*h) }
func (h *delayedHeap) Less(a, b int) bool { return (*h)[a].due < (*h)[b].due }
func (h *delayedHeap) Swap(a, b int)      { (*h)[a], (*h)[b] = (*h)[b], (*h)[a] }

func (h *delayedHeap) Push(item any) {
	entry, _ := item.(delayedMessage)
	*h = append(*h, entry)
}

func (h *delayedHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
