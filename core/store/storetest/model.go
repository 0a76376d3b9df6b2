package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
)

// spaces are those that a Workload writes to.
var spaces = []store.Space{store.QueueSpace, store.DuplicateSpace, 255}

// Model is a store's content, kept in the plainest way.
type Model struct {
	queues  map[store.QueueID]*modelQueue
	records map[recordName]string
}

type modelQueue struct {
	entries map[store.Key]modelEntry
	next    [store.Priorities + 1]uint64
}

type modelEntry struct {
	attempts   uint32
	data, body string
}

type recordName struct {
	space store.Space
	key   string
}

// Step is a batch without its bodies, which belong to no store yet.
type Step struct {
	Batch store.Batch
	// Bodies holds the content of a message's body, by the message's index.
	Bodies map[int][]byte
}

// ApplyTo writes the step's bodies and applies its batch.
func (step Step) ApplyTo(t testing.TB, s store.Store, done func(error)) {
	t.Helper()
	batch := step.Batch
	batch.Messages = slices.Clone(batch.Messages)
	var bodies []store.Body
	for i, content := range step.Bodies {
		batch.Messages[i].Body = WriteBody(t, s, content)
		bodies = append(bodies, batch.Messages[i].Body)
	}
	if len(bodies) == 0 {
		s.Apply(&batch, done)
		return
	}
	s.Apply(&batch, func(err error) {
		for _, body := range bodies {
			body.Release()
		}
		if done != nil {
			done(err)
		}
	})
}

// NewModel returns the model of an empty store.
func NewModel() *Model {
	return &Model{queues: map[store.QueueID]*modelQueue{}, records: map[recordName]string{}}
}

// Clone returns an independent copy.
func (m *Model) Clone() *Model {
	clone := &Model{queues: map[store.QueueID]*modelQueue{}, records: maps.Clone(m.records)}
	for id, queue := range m.queues {
		clone.queues[id] = &modelQueue{entries: maps.Clone(queue.entries), next: queue.next}
	}
	return clone
}

// Apply does what the contract says a batch does.
func (m *Model) Apply(step Step) {
	for _, id := range step.Batch.CreatedQueues {
		if m.queues[id] == nil {
			m.queues[id] = &modelQueue{entries: map[store.Key]modelEntry{}}
		}
	}
	for i, message := range step.Batch.Messages {
		for _, p := range message.Placements {
			if queue := m.queues[p.Queue]; queue != nil {
				queue.entries[p.Key] = modelEntry{p.Attempts, string(bytes.Join(message.Parts[:], nil)), string(step.Bodies[i])}
				next := &queue.next[min(p.Key.Rank, store.Priorities)]
				*next = max(*next, p.Key.Sequence+1)
			}
		}
	}
	for _, p := range step.Batch.Attempts {
		if entry, found := m.entries(p.Queue)[p.Key]; found {
			entry.attempts = p.Attempts
			m.entries(p.Queue)[p.Key] = entry
		}
	}
	for _, p := range step.Batch.Removals {
		delete(m.entries(p.Queue), p.Key)
	}
	for _, record := range step.Batch.Records {
		if name := (recordName{record.Space, record.Key}); record.Value == nil {
			delete(m.records, name)
		} else {
			m.records[name] = string(record.Value)
		}
	}
	for _, id := range step.Batch.DroppedQueues {
		delete(m.queues, id)
	}
}

func (m *Model) entries(id store.QueueID) map[store.Key]modelEntry {
	if queue := m.queues[id]; queue != nil {
		return queue.entries
	}
	return nil
}

func (m *Model) keys(id store.QueueID) []store.Key {
	return slices.SortedFunc(maps.Keys(m.entries(id)), store.Key.Compare)
}

// Bodies counts the different bodies that entries refer to.
func (m *Model) Bodies() int {
	contents := map[string]bool{"": true}
	for _, queue := range m.queues {
		for _, entry := range queue.entries {
			contents[entry.body] = true
		}
	}
	return len(contents) - 1
}

// Read returns the model of what a store holds, and checks the store's summaries
// against it. No batch may be under way.
func Read(t testing.TB, s store.Store) *Model {
	t.Helper()
	m := NewModel()
	for id, summary := range s.Queues() {
		queue := &modelQueue{entries: map[store.Key]modelEntry{}}
		var counted store.Summary
		for _, found := range ScanAll(t, s, id) {
			entry := modelEntry{attempts: found.Attempts, data: string(found.Data)}
			if found.Body != nil {
				entry.body = string(ReadBody(t, found.Body))
			}
			queue.entries[found.Key] = entry
			counted.Add(found.Key, int64(len(entry.data)), int64(len(entry.body)))
		}
		for rank := range summary.Ranks {
			queue.next[rank] = summary.Ranks[rank].NextSequence
			counted.Ranks[rank].NextSequence = queue.next[rank]
		}
		if counted != summary {
			t.Fatalf("queue %d is summarized as %v, and holds %v", id, summary, counted)
		}
		m.queues[id] = queue
	}
	for _, space := range spaces {
		for key, value := range ReadRecords(t, s, space) {
			m.records[recordName{space, key}] = value
		}
	}
	return m
}

// ReadSnapshot returns the model of a snapshot, and how many messages it visited.
func ReadSnapshot(t testing.TB, snapshot store.Snapshot) (m *Model, messages int) {
	t.Helper()
	m = NewModel()
	for id, summary := range snapshot.Queues() {
		m.queues[id] = &modelQueue{entries: map[store.Key]modelEntry{}}
		for rank := range summary.Ranks {
			m.queues[id].next[rank] = summary.Ranks[rank].NextSequence
		}
	}
	err := snapshot.Records(func(record store.Record) error {
		m.records[recordName{record.Space, record.Key}] = string(record.Value)
		return nil
	})
	err = errors.Join(err, snapshot.Messages(func(message store.Message) (err error) {
		var body []byte
		if message.Body != nil {
			body, err = io.ReadAll(io.NewSectionReader(message.Body, 0, message.Body.Size()))
		}
		for _, p := range message.Placements {
			if _, seen := m.queues[p.Queue].entries[p.Key]; seen {
				t.Errorf("%v was visited twice", p.Position)
			}
			m.queues[p.Queue].entries[p.Key] = modelEntry{p.Attempts, string(message.Parts[0]), string(body)}
		}
		messages++
		return err
	}))
	if err != nil {
		t.Fatalf("reading a snapshot: %v", err)
	}
	return m, messages
}

// Difference describes one way in which found differs from m, or is empty.
func (m *Model) Difference(found *Model) string {
	if len(found.queues) != len(m.queues) {
		return fmt.Sprintf("%d queues, want %d", len(found.queues), len(m.queues))
	}
	for id, want := range m.queues {
		got := found.queues[id]
		switch {
		case got == nil:
			return fmt.Sprintf("queue %d is missing", id)
		case got.next != want.next:
			return fmt.Sprintf("queue %d has next sequences %v, want %v", id, got.next, want.next)
		case !maps.Equal(got.entries, want.entries):
			return fmt.Sprintf("queue %d has %d entries that differ from the %d wanted", id, len(got.entries), len(want.entries))
		}
	}
	if !maps.Equal(found.records, m.records) {
		return fmt.Sprintf("%d records that differ from the %d wanted", len(found.records), len(m.records))
	}
	return ""
}
