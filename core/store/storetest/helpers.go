// Package storetest is the test suite that every store must pass, with the model
// that it checks them against. It is a part of the broker and not for import.
package storetest

import (
	"math"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/store"
)

// patience is far beyond what a busy machine needs.
const patience = 60 * time.Second

// End is above every key that the tests use.
var End = store.Key{Rank: math.MaxUint64, Sequence: math.MaxUint64}

// At names the entry with a sequence at the default priority.
func At(queue store.QueueID, sequence uint64) store.Position {
	return store.Position{Queue: queue, Key: store.Key{Rank: 4, Sequence: sequence}}
}

// Message places data at each of the positions.
func Message(data string, positions ...store.Position) store.Message {
	message := store.Message{Parts: [3][]byte{[]byte(data)}}
	for _, position := range positions {
		message.Placements = append(message.Placements, store.Placement{Position: position})
	}
	return message
}

// Try applies a batch and waits for its answer.
func Try(t testing.TB, s store.Store, batch store.Batch) error {
	t.Helper()
	answer := make(chan error, 1)
	s.Apply(&batch, func(err error) { answer <- err })
	return Receive(t, answer)
}

// Commit applies a batch and waits until it is safe.
func Commit(t testing.TB, s store.Store, batch store.Batch) {
	t.Helper()
	if err := Try(t, s, batch); err != nil {
		t.Fatalf("applying a batch: %v", err)
	}
}

// Receive waits for a value.
func Receive[T any](t testing.TB, from <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-from:
	case <-time.After(patience):
		t.Fatal("no answer came")
	}
	return value
}

// Eventually waits for a condition.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting until %s", what)
		}
	}
}

// ScanAll reads a whole queue, a piece at a time.
func ScanAll(t testing.TB, s store.Store, queue store.QueueID) (all []store.Entry) {
	t.Helper()
	for from := (store.Key{}); ; {
		entries, more, err := s.Scan(queue, from, End, store.Limit{Count: 300, Bytes: 1 << 20})
		if err != nil {
			t.Fatalf("scanning queue %d: %v", queue, err)
		}
		if all = append(all, entries...); !more {
			return all
		}
		from = all[len(all)-1].Key.Next()
	}
}

// ReadRecords returns the records of a space.
func ReadRecords(t testing.TB, s store.Store, space store.Space) map[string]string {
	t.Helper()
	records := map[string]string{}
	err := s.Records(space, func(key string, value []byte) error {
		if _, seen := records[key]; seen {
			t.Errorf("record %q was visited twice", key)
		}
		records[key] = string(value)
		return nil
	})
	if err != nil {
		t.Fatalf("reading the records of space %d: %v", space, err)
	}
	return records
}

// WriteBody makes a durable body, which the caller must release.
func WriteBody(t testing.TB, s store.Store, content []byte) store.Body {
	t.Helper()
	writer, err := s.CreateBody()
	if err != nil {
		t.Fatalf("creating a body: %v", err)
	}
	if _, err := writer.Write(content); err != nil {
		t.Fatalf("writing a body: %v", err)
	}
	body, err := writer.Finish(true)
	if err != nil {
		t.Fatalf("finishing a body: %v", err)
	}
	return body
}

// ReadBody returns the content of a body that must still exist.
func ReadBody(t testing.TB, body store.Body) []byte {
	t.Helper()
	if !body.Hold() {
		t.Fatal("the body is gone")
	}
	defer body.Release()
	content := make([]byte, body.Size())
	if _, err := body.ReadAt(content, 0); err != nil {
		t.Fatalf("reading a body: %v", err)
	}
	return content
}
