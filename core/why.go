package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
)

const (
	// A consumer that has been silent for stallMilliseconds is not just busy.
	stallMilliseconds = 1000
	// recentMilliseconds is how long an incident counts as a cause.
	recentMilliseconds = 10 * 60 * 1000
	// maxListed bounds the connections of one cause.
	maxListed = 100
)

// explanation gathers the causes for one queue. What it needs from outside the queue
// is fetched first, and the rest under the queue's lock.
type explanation struct {
	queue  *queue
	status report.Queue
	sample *sample
	// misdirected read the queues of the same address that have the other routing type.
	misdirected    []*Consumer
	blocked        blockage
	links, mirrors []report.Link
	// deadLetters names a queue of the dead-letter address that has messages.
	deadLetters string
	// readElsewhere says that the queue has a consumer on another node.
	readElsewhere bool
	causes        []report.Cause
}

// Why says what keeps a queue's messages from moving. It also takes the name of an address.
func (o Operator) Why(name string) (report.Why, error) {
	q, err := o.queue(name, access.View)
	if q == nil && o.broker.allows(o.who, access.View, name, "") {
		var queues []*queue
		a := o.broker.registry.address(name)
		if a != nil {
			queues = sortedByName(o.broker.registry.queuesOf(a))
		}
		switch waiting := o.broker.remote.fullestFor(name); {
		case len(queues) == 1:
			q, err = o.queue(queues[0].Name, access.View)
		case len(queues) == 0 && waiting != nil:
			q, err = o.queue(waiting.Name, access.View)
		case len(queues) == 0 && o.broker.remote.isElsewhere(name):
			return explainElsewhere(name), nil
		case a != nil:
			return explainAddress(a, queues), nil
		}
	}
	if err != nil {
		return report.Why{}, err
	}
	e := &explanation{queue: q, causes: []report.Cause{}}
	if e.sample, err = q.sample(); err != nil {
		return report.Why{}, err
	}
	e.lookAround()
	e.status = q.status()

	q.lock()
	defer q.unlock()
	for _, find := range []func(){e.databaseAway, e.unreadable, e.paused, e.linked, e.clockSkew, e.redelivery, e.consumers, e.otherType, e.full, e.scheduled, e.died} {
		find()
	}
	// A mirror holds no message back, so the summary leaves it out.
	summary := e.summary()
	e.mirrored()
	return report.Why{Queue: e.status, Summary: summary, Causes: e.causes}, nil
}

func explainAddress(a *address, queues []*queue) report.Why {
	why := report.Why{Queue: report.Queue{Address: a.name}, Causes: []report.Cause{}}
	why.Summary = fmt.Sprintf("%s is an address with %s. Ask about one of them: %s.",
		quoted(a.name), plural(len(queues), "queue"), listOf(queues, func(q *queue) string { return quoted(q.Name) }))
	if len(queues) == 0 {
		why.Summary = fmt.Sprintf("%s is an address with no queue, so it keeps no message.", quoted(a.name))
	}
	if count := a.unrouted.count.Load(); count > 0 {
		ago := nowMilliseconds() - a.unrouted.lastAt.Load()
		why.Causes = append(why.Causes, report.Cause{
			Code: "other-routing-type", Seconds: seconds(ago),
			Text:   fmt.Sprintf("%s sent to it and discarded, the last %s ago, as no subscription was there to take them.", counted(count, "message", "was", "were"), span(ago)),
			Remedy: "If they should wait for a consumer, send to a queue and not to a topic, or create a durable subscription first.",
		})
	}
	return why
}

func (e *explanation) lookAround() {
	q := e.queue
	r := &q.broker.registry
	for _, other := range r.queuesOf(q.address) {
		if other.Multicast != q.Multicast {
			other.lock()
			e.misdirected = append(e.misdirected, other.consumers...)
			other.unlock()
		}
	}
	if graveyard := r.address(*q.policy().DeadLetterAddress); graveyard != nil {
		for _, other := range r.queuesOf(graveyard) {
			other.lock()
			if other.total > 0 {
				e.deadLetters = other.Name
			}
			other.unlock()
		}
	}
	e.readElsewhere = q.broker.remote.isReadElsewhere(q)
	e.blocked = q.broker.flow.blockages()[q.address]
	for _, link := range q.broker.links() {
		switch {
		case !slices.Contains(link.Queues, q.Name) && !slices.Contains(link.Addresses, q.Address):
		case link.Kind == "mirror":
			e.mirrors = append(e.mirrors, link)
		default:
			e.links = append(e.links, link)
		}
	}
}

func (e *explanation) add(code string, milliseconds int64, text, remedy string, connections ...report.Connection) {
	e.causes = append(e.causes, report.Cause{
		Code: code, Text: text, Remedy: remedy, Seconds: seconds(milliseconds), Connections: connections[:min(len(connections), maxListed)],
	})
}

func (e *explanation) has(codes ...string) bool {
	return slices.ContainsFunc(e.causes, func(cause report.Cause) bool { return slices.Contains(codes, cause.Code) })
}

func (q *queue) isMoving() bool {
	return !q.Paused && q.now-q.clues.ackedAt < stallMilliseconds
}

func (e *explanation) summary() string {
	q := e.queue
	messages := plural(e.status.Messages, "message")
	moving := q.isMoving()
	switch {
	case e.status.Messages == 0 && len(e.causes) == 0:
		return "The queue is empty, and nothing is wrong."
	case e.status.Messages == 0 && e.has("other-routing-type", "clock-skew", "dead-letters"):
		return "The queue is empty, but messages that were meant for its consumers did not reach them."
	case e.status.Messages == 0:
		return "The queue is empty, but messages would be held back."
	case len(e.causes) == 0 || len(e.causes) == 1 && e.has("dead-letters"):
		return fmt.Sprintf("The queue has %s, and nothing holds them back: its consumers are at work.", messages)
	case moving && !e.has("redelivery-loop"):
		return fmt.Sprintf("The queue has %s. Some are moving, and others are held back.", messages)
	case e.status.OldestReadySeconds >= 1:
		return fmt.Sprintf("%s not moving. The oldest has waited %s.", counted(e.status.Messages, "message", "is", "are"), span(int64(e.status.OldestReadySeconds*1000)))
	}
	return counted(e.status.Messages, "message", "is", "are") + " not moving."
}

func (e *explanation) databaseAway() {
	if !e.queue.broker.store.Away() {
		return
	}
	text := "The broker is waiting for its database. Until that answers, no durable message is confirmed, and none that is paged is delivered."
	waiting, since := describeAll(e.blocked.clients), int64(0)
	if _, cause := e.queue.address.pressure(); cause == databaseLimit && len(waiting) > 0 {
		since = e.queue.now - e.blocked.since
		text += fmt.Sprintf(" So much waits for it that producers have been blocked for %s: %s.", span(since), listOf(waiting, nameOf))
	} else {
		waiting = nil
	}
	e.add("database-away", since, text,
		"Check that PostgreSQL runs, can be reached, takes writes and has disk space; the broker's log has any error. All goes on by itself once it answers.", waiting...)
}

func (e *explanation) unreadable() {
	if e.sample.unreadable {
		e.add("unreadable", 0, "Some messages cannot be read from disk, and those behind them wait. The broker tries again every second.",
			"The log names the file. If it is damaged, stop the broker and run trivium data check.")
	}
}

func (e *explanation) paused() {
	if q := e.queue; q.Paused {
		since, text := int64(0), "The queue was paused before the broker started."
		if q.clues.pausedAt != 0 {
			since = q.now - q.clues.pausedAt
			text = fmt.Sprintf("An operator paused the queue %s ago.", span(since))
		}
		e.add("paused", since, text, "Resume it with trivium queue resume, or in the console. The audit log says who paused it.")
	}
}

func (e *explanation) linked() {
	for _, link := range e.links {
		if !link.Connected || link.Problem != "" {
			since := e.queue.now - link.Since.UnixMilli()
			if link.Since.IsZero() {
				since = 0
			}
			remedy := "Check that the other broker runs, can be reached, accepts the link's login and has room. The link then goes on by itself."
			if link.Kind == "cluster" && !link.Connected {
				remedy += " A node that will not return is given up with trivium cluster remove."
			}
			e.add("link", since, fmt.Sprintf("The %s link %s to %s passes nothing: %s.", link.Kind, quoted(link.Name), link.Peer, cmp.Or(link.Problem, "it is not connected")), remedy)
		}
	}
}

func (e *explanation) mirrored() {
	for _, link := range e.mirrors {
		e.add("link", int64(link.LagSeconds*1000), fmt.Sprintf("The mirror %s to %s lacks this queue's latest changes, which holds no message back: %s.",
			quoted(link.Name), link.Peer, cmp.Or(link.Problem, "it is not connected")),
			"Check that the other broker runs, can be reached, accepts the link's login and has room. The mirror catches up by itself.")
	}
}

func (e *explanation) clockSkew() {
	q, seen := e.queue, e.queue.clues.troubles
	if seen == nil {
		return
	}
	if last := seen.refusedLive; last.count > 0 && (q.now-last.at < recentMilliseconds || e.sample.refused > 0) {
		e.add("clock-skew", q.now-last.at,
			fmt.Sprintf("%s refused as expired, the last by %s with %s still to live. That client's clock is ahead, or the sender's is behind.",
				counted(last.count, "live message", "was", "were"), nameOf(last.by), span(last.measure)),
			"Correct the clock, or set relative-expiry: true for the address. Then reconnect the consumer.", last.by)
	}
	if last := seen.bornExpired; last.count > 0 && q.now-last.at < recentMilliseconds {
		e.add("clock-skew", q.now-last.at,
			fmt.Sprintf("%s expired before arriving, the last of them %s before, from client %s. The sender's clock is probably behind.",
				counted(last.count, "message", "had", "had"), span(last.measure), quoted(seen.lateSender)),
			"Correct the sender's clock, or have it give a time to live instead of a date.")
	}
}

func (e *explanation) redelivery() {
	q := e.queue
	if q.clues.troubles == nil || len(q.retries.delayed) == 0 && (e.sample.returns < 2 || q.now-q.clues.troubles.returned.at > recentMilliseconds) {
		return
	}
	last := q.clues.troubles.returned
	text := fmt.Sprintf("Consumers give messages back instead of acking them: one has come back %s. The last was from %s, %s ago.",
		times(max(e.sample.returns, 1)), nameOf(last.by), span(q.now-last.at))
	if delayed := q.retries.delayed; len(delayed) > 0 {
		text += fmt.Sprintf(" %s out a redelivery delay, the next for %s.", counted(len(delayed), "message", "waits", "wait"), span(delayed[0].due-q.now))
	}
	remedy := "Look in that consumer's log for why it fails, rolls back or releases."
	if limit := *q.policy().MaxDeliveryAttempts; limit > 0 {
		remedy += fmt.Sprintf(" A message goes to the dead-letter address after %s; a release is not one.", plural(limit, "failed attempt"))
	} else {
		remedy += " Set max-delivery-attempts, so that such a message goes to the dead-letter address."
	}
	e.add("redelivery-loop", q.now-last.at, text, remedy, last.by)
}

func (e *explanation) otherType() {
	q := e.queue
	missed, own, other := &q.address.missedAnycast, "queue (anycast)", "topic (multicast)"
	if q.Multicast {
		missed, own, other = &q.address.missedMulticast, other, own
	}
	remedy := "Have senders and consumers agree: a JMS Queue or Topic, /queue/ or /topic/ in STOMP, the capability queue or topic in AMQP."
	if count, at := missed.count.Load(), missed.lastAt.Load(); count > 0 && at >= q.clues.addedAt {
		e.add("other-routing-type", q.now-at,
			fmt.Sprintf("%s to the %s of the same name, the last %s ago. This is the %s, which gets none of those.",
				counted(count, "message", "went", "went"), other, span(q.now-at), own), remedy)
	} else if e.has("no-consumer") {
		if listening := connectionsOf(e.misdirected); len(listening) > 0 {
			e.add("other-routing-type", 0,
				fmt.Sprintf("The messages went to the %s, but the consumers read the %s of the same name: %s.", own, other, listOf(listening, nameOf)), remedy, listening...)
			// It is likelier than the lack of a consumer, which it explains.
			last := len(e.causes) - 1
			e.causes[last-1], e.causes[last] = e.causes[last], e.causes[last-1]
		}
	}
}

func (e *explanation) full() {
	q := e.queue
	action, cause := q.address.pressure()
	if cause == "" || cause == databaseLimit {
		return
	}
	code, limit, remedy := "blocked-memory", "The address has reached "+cause, "Consume or purge its messages, or raise "+cause+"."
	switch cause {
	case "min-disk-free":
		code, limit = "blocked-disk", "The store is out of space, or has less than min-disk-free"
		remedy = "Free disk space, or consume or purge messages. Producers then go on by themselves."
	case "page-limit-bytes":
		code = "blocked-disk"
	case "global-max-size":
		limit, remedy = "The broker's memory has reached global-max-size", "Consume or purge the largest queues, raise global-max-size, or set address-full-policy: PAGE."
	}
	switch waiting := describeAll(e.blocked.clients); {
	case len(waiting) > 0:
		since := q.now - e.blocked.since
		e.add(code, since, fmt.Sprintf("%s, so producers have been blocked for %s: %s.", limit, span(since), listOf(waiting, nameOf)), remedy, waiting...)
	case action == settings.Block:
		e.add(code, 0, limit+", so any producer would be blocked.", remedy)
	case action == settings.Drop:
		e.add(code, 0, limit+", so new messages are dropped.", remedy)
	default:
		e.add(code, 0, limit+", so new messages are refused.", remedy)
	}
}

func (e *explanation) scheduled() {
	if q := e.queue; q.schedule.count > 0 {
		text := counted(q.schedule.count, "message", "is", "are") + " scheduled for later by the sender."
		if q.schedule.nextDue > q.now {
			text += fmt.Sprintf(" The next is due in %s.", span(q.schedule.nextDue-q.now))
		}
		e.add("scheduled", 0, text, "Wait, or purge them. If the time is wrong, check the sender's delivery delay and its clock.")
	}
}

func (e *explanation) died() {
	if q := e.queue; q.counters.DeadLettered > 0 && e.deadLetters != "" {
		graveyard := quoted(*q.policy().DeadLetterAddress)
		e.add("dead-letters", 0,
			fmt.Sprintf("%s from here to the dead-letter address %s, the last because %s.",
				counted(q.counters.DeadLettered, "message", "has gone", "have gone"), graveyard, quoted(q.trouble().deadReason)),
			fmt.Sprintf("Mend the consumer, then replay them from %s with trivium queue replay, or in the console.", quoted(e.deadLetters)))
		e.causes[len(e.causes)-1].Queue = e.deadLetters
	}
}
