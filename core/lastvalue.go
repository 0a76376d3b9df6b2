package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

// lastValue returns the key under which a message replaces older ones.
func (q *queue) lastValue(at place) (key string, keyed bool) {
	value, found := at.slot().envelope.Fields().Properties.Get(q.traits.lastValueKey)
	return fmt.Sprint(value), found && value != nil
}

// supersede removes the waiting message that has the same key as a new one.
func (q *queue) supersede(at place) {
	key, keyed := q.lastValue(at)
	if !keyed {
		return
	}
	ticket, replaces := q.lastValues[key]
	if replaces && ticket.priority() == at.lane.priority && ticket > at.ticket() {
		// A later value came in while this one waited for its sync.
		ticket = at.ticket()
	} else {
		q.lastValues[key] = at.ticket()
	}
	if older, found := q.find(ticket); replaces && found && older.isReady() {
		q.markBusy(older)
		q.removeReplaced(older)
	}
}

func (q *queue) removeReplaced(at place) {
	q.broker.drops[replaced].Add(1)
	q.remove(at)
}

// superseded reports whether a newer value came while a message was out for delivery.
func (q *queue) superseded(at place) bool {
	key, keyed := q.lastValue(at)
	latest, known := q.lastValues[key]
	return keyed && (!known || latest != at.ticket())
}

func (q *queue) forgetLastValue(at place) {
	if key, keyed := q.lastValue(at); keyed && q.lastValues[key] == at.ticket() {
		delete(q.lastValues, key)
	}
}

// recoverLastValues reads a whole last-value queue, which must know all its keys.
func (q *queue) recoverLastValues() error {
	var all []entry
	for current := range q.lanesByUrgency() {
		entries, _, err := q.scan(newTicket(current.priority, 0).key(), newTicket(current.priority, current.next).key(),
			store.Limit{Count: never, Bytes: never}, false)
		if err != nil {
			return err
		}
		q.installSpan(place{current, current.nodes[0], 0}, current.next, entries)
		q.dropEmptySpans(current)
		all = append(all, entries...)
	}
	slices.SortFunc(all, func(a, b entry) int { return cmp.Compare(a.content.envelope.ID, b.content.envelope.ID) })
	for _, one := range all {
		at, _ := q.find(ticketOf(one.key))
		q.supersede(at)
	}
	return nil
}
