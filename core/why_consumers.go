package core

import (
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/report"
)

// consumers finds the causes that lie with a queue's consumers.
func (e *explanation) consumers() {
	q := e.queue
	competing := slices.DeleteFunc(slices.Clone(q.consumers), func(consumer *Consumer) bool { return consumer.browsing })
	if len(competing) == 0 {
		e.noConsumer()
		return
	}
	if e.has("link") {
		// What a link holds has been explained, and no application is to blame for it.
		competing = slices.DeleteFunc(competing, func(consumer *Consumer) bool { return consumer.link })
	}
	held := q.longestHeld()
	var sitting, unread, creditless, committing []*Consumer
	for _, consumer := range competing {
		silent := q.now-consumer.lastAckAt >= stallMilliseconds
		switch full := int64(consumer.unacked) >= consumer.maxUnacked; {
		case consumer.inbox.Len() > 0 && !full && silent && held[consumer] >= stallMilliseconds:
			unread = append(unread, consumer)
		case held[consumer] >= stallMilliseconds && (silent || held[consumer] >= 30*stallMilliseconds):
			sitting = append(sitting, consumer)
		case consumer.enlistedBytes > 0 && silent:
			committing = append(committing, consumer)
		case consumer.manualCredit && consumer.credit <= 0 && consumer.unacked == 0 && silent && e.sample.wantedBy[consumer]:
			creditless = append(creditless, consumer)
		}
	}
	e.stalledGroups(slices.Concat(sitting, unread, creditless, committing))
	e.unmatched(competing)
	e.sitting(sitting, held)
	e.blame("unacked", committing, "%s has acked messages in a transaction, and has not committed for %s.",
		"Have the application commit or roll back. Closing its connection gives the messages back.")
	e.blame("not-reading", unread, "%s has not taken what the broker has for it for %s: it does not read its socket, or has no room.",
		"Check whether the application hangs or its network is slow. Closing its connection gives the messages to others.")
	e.blame("no-credit", creditless, "%s has given no credit for %s, so the broker may send it nothing.",
		"The application is not asking for messages: check that it calls receive or grants credit, and in JMS that it has started its connection.")
}

func (e *explanation) noConsumer() {
	q := e.queue
	// One who polls over HTTP is a consumer only now and then.
	if q.waiting == 0 || e.has("link") || q.isMoving() {
		return
	}
	since := q.now - q.clues.desertedAt
	text := fmt.Sprintf("The queue has had no consumer for %s.", span(since))
	remedy := "Start a consumer. If one runs, check the name that it reads, letter case included, and its log for a refused login or permission."
	switch {
	case q.remote != nil && q.remote.role == stagingQueue:
		text = "These messages are of groups that have their home here, and wait to go to the node that holds each."
		remedy = "That node is full or out of reach, or the groups are moving. See trivium cluster status, and ask the nodes that have the consumers."
	case e.readElsewhere:
		text, remedy = e.keptFromOtherNodes()
	case q.Subscription:
		text = fmt.Sprintf("The subscriber has been away for %s, and its messages are kept for it.", span(since))
		remedy = "Connect it again with the same client id and subscription name. If it is gone for good, delete the queue."
	case q.Address == *q.policy().DeadLetterAddress:
		text = "This is a dead-letter queue. Its messages failed elsewhere, and wait for an operator."
		remedy = "Browse them: _TRIVIUM_REASON says why each one died. Mend the cause, then replay or purge them."
	}
	e.add("no-consumer", since, text, remedy)
}

func connectionsOf(consumers []*Consumer) []report.Connection {
	clients := make([]*Client, len(consumers))
	for index, consumer := range consumers {
		clients[index] = consumer.client
	}
	return describeAll(clients)
}

// blame adds a cause whose text takes the name of the longest silent consumer and a time.
func (e *explanation) blame(code string, consumers []*Consumer, format, remedy string) {
	if len(consumers) == 0 {
		return
	}
	worst := slices.MinFunc(consumers, func(a, b *Consumer) int { return int(a.lastAckAt - b.lastAckAt) })
	since := e.queue.now - worst.lastAckAt
	text := fmt.Sprintf(format, nameOf(worst.client.describe()), span(since))
	if len(consumers) > 1 {
		text += fmt.Sprintf(" The same goes for %s.", plural(len(consumers)-1, "other consumer"))
	}
	e.add(code, since, text, remedy, connectionsOf(consumers)...)
}

func (e *explanation) sitting(consumers []*Consumer, held map[*Consumer]int64) {
	if len(consumers) == 0 {
		return
	}
	slices.SortFunc(consumers, func(a, b *Consumer) int { return int(held[b] - held[a]) })
	text := listOf(consumers, func(consumer *Consumer) string {
		return fmt.Sprintf("%s holds %s, the oldest for %s", nameOf(consumer.client.describe()), plural(consumer.unacked, "unacked message"), span(held[consumer]))
	})
	remedy := "Check whether the application hangs or forgets to ack. Closing its connection gives the messages to others"
	if timeout := *e.queue.policy().AckTimeout; timeout > 0 {
		remedy += fmt.Sprintf(", as ack-timeout will after %s.", timeout.Round(time.Millisecond))
	} else {
		remedy += ", and the address setting ack-timeout does so by itself."
	}
	e.add("unacked", held[consumers[0]], text+".", remedy, connectionsOf(consumers)...)
}

func (e *explanation) stalledGroups(stalled []*Consumer) {
	q := e.queue
	groups := slices.DeleteFunc(e.sample.groups, func(g stalledGroup) bool { return !slices.Contains(stalled, g.owner) })
	if len(groups) == 0 {
		return
	}
	var owners []*Consumer
	for _, g := range groups {
		owners = append(owners, g.owner)
	}
	first := groups[0]
	subject := "Group " + quoted(first.name) + " belongs"
	if q.traits.exclusive {
		subject = "The queue is exclusive, so it belongs"
	} else if q.traits.groupBuckets > 0 {
		subject = "Group bucket " + first.name + " belongs"
	}
	since := q.now - first.owner.lastAckAt
	text := fmt.Sprintf("%s to %s, which has acked nothing for %s. No other consumer may take its %s%s.",
		subject, nameOf(first.owner.client.describe()), span(since), e.atLeast(), plural(first.waiting, "waiting message"))
	if len(groups) > 1 {
		text += fmt.Sprintf(" The same goes for %s.", listOf(groups[1:], func(g stalledGroup) string { return quoted(g.name) }))
	}
	e.add("group-stalled", since, text, "Mend that consumer, or close its connection: another then takes the group over, in order.", connectionsOf(owners)...)
}

// atLeast qualifies a number that comes from a sample of a longer queue.
func (e *explanation) atLeast() string {
	if e.sample.size == maxSampled {
		return "at least "
	}
	return ""
}

func (e *explanation) unmatched(competing []*Consumer) {
	waited := int64(e.status.OldestReadySeconds * 1000)
	var selectors []string
	for _, consumer := range competing {
		if consumer.selector != nil {
			selectors = append(selectors, consumer.selectorText)
		}
	}
	slices.Sort(selectors)
	if selectors = slices.Compact(selectors); e.sample.unmatched > 0 && len(selectors) > 0 {
		e.add("no-selector-match", waited,
			fmt.Sprintf("No consumer's selector matches %s%s. Their selectors: %s.", e.atLeast(), plural(e.sample.unmatched, "waiting message"), listOf(selectors, quoted)),
			"Browse the messages and compare their properties, with letter case and type, or start a consumer without a selector.", connectionsOf(competing)...)
	}
	if e.sample.refused > 0 && !e.has("clock-skew") {
		e.add("redelivery-loop", waited,
			fmt.Sprintf("Every consumer that could take them has refused %s%s as undeliverable there.", e.atLeast(), plural(e.sample.refused, "message")),
			"Look in the consumers' logs for why. A new consumer is offered the messages again.", connectionsOf(competing)...)
	}
}
