package core

import (
	"cmp"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// schedule stands for a queue's scheduled messages. They are in the stores only,
// ordered by time, and join the end of their lane when they are due.
type schedule struct {
	count, bytes int64
	nextSequence uint64
	// nextDue is zero when nothing is known to be scheduled.
	nextDue   int64
	promoting bool
}

// reserveScheduled returns the key for a message that is about to be stored.
func (q *queue) reserveScheduled(sent *envelope.Envelope, stored bool) store.Key {
	key := store.Key{Rank: uint64(sent.DeliverAt), Sequence: q.schedule.nextSequence}
	q.schedule.nextSequence++
	q.countScheduled(1, sent.Bytes())
	q.trackBody(key, sent, stored)
	if !stored {
		q.makeSpillQueue()
	}
	return key
}

func (q *queue) forgetScheduled(key store.Key, sent *envelope.Envelope) {
	q.untrackBody(key, sent)
	q.countScheduled(-1, -sent.Bytes())
	if q.schedule.count == 0 {
		q.countScheduled(0, -q.schedule.bytes)
	}
}

func (q *queue) countScheduled(messages, bytes int64) {
	q.schedule.count += messages
	q.schedule.bytes += bytes
	q.usage.pagedMessages += messages
	q.usage.pagedBytes += bytes
}

func (q *queue) expectDue(moment int64) {
	q.schedule.nextDue = min(cmp.Or(q.schedule.nextDue, never), moment)
	q.wakeAt(q.schedule.nextDue)
}

func (q *queue) promoteWhenDue() {
	switch due := q.schedule.nextDue; {
	case due == 0 || q.schedule.promoting:
	case due > q.now:
		q.wakeAt(due)
	default:
		q.schedule.nextDue, q.schedule.promoting = 0, true
		spilled := q.hasSpilled
		q.broker.spawnPaging(func() { q.promote(spilled) })
	}
}

// promote moves one batch of due messages into their lanes, atomically.
func (q *queue) promote(spilled bool) {
	moves := q.broker.newPlan()
	moves.atomic = true
	first, later, last := store.Key{Rank: store.Priorities}, store.Key{Rank: uint64(moves.now) + 1}, store.Key{Rank: never}
	due, _, err := q.scan(first, later, store.Limit{Count: maxReadAheadMessages, Bytes: maxReadAheadBytes}, spilled)

	q.lock()
	for _, one := range due {
		sent := one.content.envelope
		if one.content.flags&spilledFlag != 0 {
			sent.Large = q.bodies[one.key]
		} else {
			moves.batch.Removals = append(moves.batch.Removals, q.position(one.key))
		}
		if moves.hold(sent) {
			moves.assign(moves.addMessage(sent), q, nil)
		}
	}
	q.unlock()
	if moveErr := moves.executeAndWait(); err == nil {
		err = moveErr
	}
	if err == nil {
		q.forgetPromoted(due)
		due, _, err = q.scan(first, last, store.Limit{Count: 1, Bytes: 1}, spilled)
	}

	q.lock()
	defer q.unlock()
	q.schedule.promoting = false
	switch {
	case q.deleted:
	case err != nil:
		q.broker.log.Warn("Scheduled messages could not be made ready; the queue tries again", "queue", q.Name, "error", err)
		q.schedule.nextDue = 0
		q.expectDue(q.now + loadRetryMilliseconds)
	case len(due) > 0:
		q.expectDue(int64(due[0].key.Rank))
	case q.schedule.nextDue != 0:
		q.wakeAt(q.schedule.nextDue)
	}
}

func (q *queue) forgetPromoted(promoted []entry) {
	q.lock()
	defer q.unlock()
	if q.deleted {
		return
	}
	for _, one := range promoted {
		q.forgetScheduled(one.key, one.content.envelope)
		if batch := q.changesFor(one.content.flags &^ storedFlag); batch != nil {
			batch.Removals = append(batch.Removals, q.position(one.key))
		}
	}
}
