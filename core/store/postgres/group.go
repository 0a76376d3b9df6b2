package postgres

import (
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

// maxItemBytes bounds one message's parts, and one record, well below a value's limit of 1 GB.
const maxItemBytes = 256 << 20

var errTooLarge = fmt.Errorf("%w: the database takes no message or record of more than %d bytes", store.ErrFull, maxItemBytes)

type action uint8

const (
	createQueue action = iota
	placeMessage
	setAttempts
	removeEntry
	dropQueue
)

type operation struct {
	action action
	store.Placement
	message int // in the group's messages
}

// span is a stretch of a group's data.
type span struct{ start, end int }

func (s span) bytes() int64 { return int64(s.end - s.start) }

type message struct {
	span
	body *body // with a hold, until the group is answered
	// entries and item are what the writer makes of it.
	entries, item int64
}

type record struct {
	space   store.Space
	key     string
	value   span
	deleted bool
}

// piece is whole chunks of a large body, or its end.
type piece struct {
	span
	body   *body
	offset int64
}

type answer struct {
	done func(error)
	err  error
}

// group is the batches of one transaction.
type group struct {
	data       []byte
	operations []operation
	messages   []message
	records    []record
	pieces     []piece
	answers    []answer
	// settled is closed once the group is committed or the store has failed.
	settled chan struct{}
}

func (g *group) empty() bool { return len(g.operations)+len(g.records)+len(g.pieces) == 0 }

func (g *group) copy(parts ...[]byte) span {
	start := len(g.data)
	for _, part := range parts {
		if len(part) > cap(g.data)-len(g.data) {
			// Left to append, a large group would be copied many times over, under the lock.
			g.data = slices.Grow(g.data, len(part)+len(g.data))
		}
		g.data = append(g.data, part...)
	}
	return span{start, len(g.data)}
}

func (g *group) add(batch *store.Batch) error {
	if _, largestBytes := batch.Measure(); largestBytes > maxItemBytes {
		return errTooLarge
	}
	note := func(action action, placement store.Placement) {
		g.operations = append(g.operations, operation{action, placement, len(g.messages) - 1})
	}
	for _, id := range batch.CreatedQueues {
		note(createQueue, store.Placement{Position: store.Position{Queue: id}})
	}
	for index := range batch.Messages {
		given := &batch.Messages[index]
		large, _ := given.Body.(*body)
		if given.Body != nil && (large == nil || !large.Hold()) {
			panic("postgres: a batch refers to a body that its caller does not hold")
		}
		g.messages = append(g.messages, message{span: g.copy(given.Parts[:]...), body: large})
		for _, placement := range given.Placements {
			note(placeMessage, placement)
		}
	}
	for _, placement := range batch.Attempts {
		note(setAttempts, placement)
	}
	for _, position := range batch.Removals {
		note(removeEntry, store.Placement{Position: position})
	}
	for _, given := range batch.Records {
		g.records = append(g.records, record{given.Space, given.Key, g.copy(given.Value), given.Value == nil})
	}
	for _, id := range batch.DroppedQueues {
		note(dropQueue, store.Placement{Position: store.Position{Queue: id}})
	}
	return nil
}
