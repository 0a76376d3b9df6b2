package core

import (
	"fmt"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

// watchConsumers does what depends on how long consumers have been silent.
func (q *queue) watchConsumers() {
	q.widenQuietWindows()
	if len(q.consumers) == 0 {
		return
	}
	if timeout := q.policy().AckTimeout.Milliseconds(); timeout > 0 {
		q.enforceAckTimeout(timeout)
		q.wakeAt(q.now + max(timeout/4, 1))
	}
	if *q.policy().SlowConsumerThreshold > 0 {
		q.findSlowConsumers()
	}
}

// overdue takes a timeout of over 20 days for that, as a slot can tell no more than 24.
func (content *slot) overdue(now, timeout int64) bool {
	const longest = 20 * 24 * 60 * 60 * 1000
	return content.holder != nil && !content.holder.link && content.heldMilliseconds(now) >= min(timeout, longest)
}

// enforceAckTimeout takes back all that a hung consumer holds, and gives it nothing
// more until it settles something or the timeout has passed again.
func (q *queue) enforceAckTimeout(timeout int64) {
	for _, consumer := range q.consumers {
		if consumer.hungUntil != 0 && consumer.hungUntil <= q.now {
			consumer.hungUntil = 0
			q.refresh(consumer)
		}
	}
	for _, ticket := range q.busyTickets(func(content *slot) bool { return content.overdue(q.now, timeout) }) {
		at, found := q.find(ticket)
		if !found || at.slot().holder == nil {
			continue
		}
		consumer := at.slot().holder
		q.broker.log.Warn("A consumer did not settle a message within ack-timeout; its messages go to others",
			append(consumer.client.logAttributes(), "queue", q.Name, "messages", consumer.unacked, "ack-timeout", *q.policy().AckTimeout)...)
		consumer.hungUntil = q.now + timeout
		q.refresh(consumer)
		q.disown(consumer)
		q.withdraw(consumer, &consumer.inbox, 0)
		// Only the first message counts as a failed attempt, and only if the connection
		// took it: the rest merely waited behind it.
		if at, found = q.find(ticket); found && at.slot().holder == consumer {
			q.conclude(q.takeFrom(consumer, at), Fail, consumer)
		}
		q.returnAll(consumer, Release)
	}
}

// findSlowConsumers applies slow-consumer-policy to those that acked less than the
// threshold although the queue had that much for them.
func (q *queue) findSlowConsumers() {
	period := q.policy().SlowConsumerCheckPeriod.Milliseconds()
	for _, consumer := range q.consumers {
		elapsed := q.now - consumer.pace.since
		if elapsed < period {
			q.wakeAt(consumer.pace.since + period)
			continue
		}
		expected := *q.policy().SlowConsumerThreshold * float64(elapsed) / 1000
		acked, hadWork := consumer.pace.acks, consumer.pace.hadWork
		backlog := float64(consumer.unacked)
		// What waits although this consumer has room is not for it.
		if consumer.next == nil && !consumer.parked {
			backlog += float64(q.waiting) / float64(len(q.consumers))
		}
		consumer.pace = pace{since: q.now, hadWork: backlog > 0}
		q.wakeAt(q.now + max(period, 1))
		if consumer.browsing || consumer.link || !hadWork || float64(acked) >= expected || float64(acked)+backlog < expected {
			continue
		}
		q.broker.log.Warn("A consumer is slower than slow-consumer-threshold",
			append(consumer.client.logAttributes(), "queue", q.Name, "acked", acked,
				"in", time.Duration(elapsed)*time.Millisecond, "policy", q.policy().SlowConsumerPolicy)...)
		if q.policy().SlowConsumerPolicy == settings.Kill {
			consumer.client.kill(fmt.Errorf("%w: the consumer of %.200q acked %d messages in %d ms, which is below slow-consumer-threshold",
				ErrLimit, q.Name, acked, elapsed))
		}
	}
}

// pace is what a consumer has acked in the current slow-consumer check period.
type pace struct {
	since   int64
	acks    int
	hadWork bool
}
