package core

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/report"
)

// maxSampled is how many of the first waiting messages an explanation looks at.
const maxSampled = 2000

// clues are what a queue remembers only in order to explain itself. Times are Unix milliseconds.
type clues struct {
	addedAt, ackedAt, pausedAt int64
	// desertedAt is when a consumer last left, or the queue was created or recovered.
	desertedAt int64
	// troubles is nil in a queue that never had any.
	troubles *troubles
}

type troubles struct {
	// The measures are how often the message had come back before, how long it had
	// to live, and how long it had been expired.
	returned, refusedLive, bornExpired incident
	lateSender, deadReason             string
}

// incident is the latest of some events, with their number.
type incident struct {
	count, at, measure int64
	by                 report.Connection
}

func (latest *incident) note(now int64, by *Client, measure int64) {
	latest.count, latest.at, latest.measure = latest.count+1, now, measure
	if by != nil {
		latest.by = by.describe()
	}
}

func (q *queue) trouble() *troubles {
	if q.clues.troubles == nil {
		q.clues.troubles = new(troubles)
	}
	return q.clues.troubles
}

// tally counts events without a lock.
type tally struct {
	count, lastAt atomic.Int64
}

func (events *tally) add(now int64) {
	events.count.Add(1)
	events.lastAt.Store(now)
}

// sample says what holds the first waiting messages of a queue back.
type sample struct {
	size, unmatched, refused int
	// wantedBy has the consumers that could take one of them.
	wantedBy map[*Consumer]bool
	groups   []stalledGroup
	// returns is the most that any message in the queue has come back.
	returns int
	// unreadable says that the sample ends at messages which the disk does not give back.
	unreadable bool
}

type stalledGroup struct {
	name    string
	owner   *Consumer
	waiting int
}

// sample locks, and may wait for the disk.
func (q *queue) sample() (*sample, error) {
	found := &sample{wantedBy: map[*Consumer]bool{}}
	walk, _ := q.newSweep()
	for walk.inLanes() && found.size < maxSampled {
		// Each message is held against every consumer, so many consumers make for short steps.
		work := 0
		err := walk.stepLanes(context.Background(), func(at place) bool {
			found.returns = max(found.returns, int(at.slot().attempts)+int(at.slot().releases))
			if at.isReady() {
				found.add(q, at)
				work += len(q.consumers)
			}
			return found.size < maxSampled && work < 8*skipBudget
		})
		if found.unreadable = errors.Is(err, errUnreadable); found.unreadable {
			break
		} else if err != nil {
			return nil, err
		}
		if walk.waited && q.broker.store.Away() {
			break
		}
	}
	return found, nil
}

func (found *sample) add(q *queue, at place) {
	found.size++
	offered := candidate{envelope: at.slot().envelope}
	if key, g := q.groupOf(offered.envelope); g != nil && g.owner() != nil && g.owner().wants(at, &offered) {
		found.wantedBy[g.owner()] = true
		index := slices.IndexFunc(found.groups, func(known stalledGroup) bool { return known.name == key })
		if index < 0 {
			index, found.groups = len(found.groups), append(found.groups, stalledGroup{name: key, owner: g.owner()})
		}
		found.groups[index].waiting++
		return
	}
	matched, wanted := false, false
	for _, consumer := range q.consumers {
		if !consumer.browsing && offered.matches(consumer.selector) {
			if matched = true; !consumer.hasRefused(at) {
				wanted, found.wantedBy[consumer] = true, true
			}
		}
	}
	if !matched {
		found.unmatched++
	} else if !wanted {
		found.refused++
	}
}
