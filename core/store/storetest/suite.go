package storetest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
)

// Kind describes a kind of store to the suite.
type Kind struct {
	// New returns an empty store, and if it is a durable one, a function that opens
	// it again once it is closed.
	New      func(t *testing.T) (s store.Store, reopen func() store.Store)
	NoBodies bool
}

// Run checks a kind of store against the contract.
func Run(t *testing.T, kind Kind) {
	tests := map[string]func(*testing.T, store.Store){
		"a batch acts in the order of its fields":    testFieldOrder,
		"Apply and Scan share no memory":             testOwnership,
		"a scan keeps to its limits":                 testLimits,
		"callbacks come in order and may apply":      testCallbacks,
		"Close answers every batch, in order":        testClose,
		"records keep empty, large and binary forms": testRecords,
		"producers and consumers run side by side":   testConcurrency,
	}
	if !kind.NoBodies {
		tests["a body reads back at any offset"] = testBodyContent
		tests["a body lasts while it is referred to"] = testBodyLifetime
	}
	for _, name := range slices.Sorted(maps.Keys(tests)) {
		t.Run(name, func(t *testing.T) {
			s, _ := kind.New(t)
			defer closeStore(t, s)
			Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1, 2}})
			tests[name](t, s)
		})
	}
	for seed := range uint64(2) {
		t.Run(fmt.Sprint("it follows the model with seed ", seed), func(t *testing.T) { testModel(t, kind, seed) })
	}
}

func closeStore(t *testing.T, s store.Store) {
	t.Helper()
	if err := s.Close(); err != nil {
		t.Errorf("closing: %v", err)
	}
}

func expectData(t *testing.T, s store.Store, queue store.QueueID, want ...string) {
	t.Helper()
	var got []string
	for _, entry := range ScanAll(t, s, queue) {
		got = append(got, string(entry.Data))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("queue %d holds %q, want %q", queue, got, want)
	}
}

func testModel(t *testing.T, kind Kind, seed uint64) {
	s, reopen := kind.New(t)
	defer func() { closeStore(t, s) }()
	workload := NewWorkload(seed)
	workload.NoBodies = kind.NoBodies
	for step := 1; step <= 600; step++ {
		workload.Next().ApplyTo(t, s, nil)
		if step%7 == 0 {
			workload.CheckScan(t, s)
		}
		if step%150 != 0 {
			continue
		}
		if reopen != nil && step%300 == 0 {
			closeStore(t, s)
			s = reopen()
		}
		Commit(t, s, store.Batch{})
		if difference := workload.Model.Difference(Read(t, s)); difference != "" {
			t.Fatalf("after step %d: %s", step, difference)
		}
	}
}

func testFieldOrder(t *testing.T, s store.Store) {
	Commit(t, s, store.Batch{
		CreatedQueues: []store.QueueID{3, 4},
		Messages:      []store.Message{Message("kept", At(3, 1), At(4, 1), At(99, 1)), Message("removed", At(3, 2))},
		Attempts:      []store.Placement{{Position: At(3, 1), Attempts: 7}, {Position: At(3, 5), Attempts: 1}},
		Removals:      []store.Position{At(3, 2), At(3, 6), At(99, 1)},
		DroppedQueues: []store.QueueID{4, 98},
	})
	Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{3}})
	expectData(t, s, 3, "kept")
	expectData(t, s, 4)
	if attempts := ScanAll(t, s, 3)[0].Attempts; attempts != 7 {
		t.Errorf("%d attempts, want 7", attempts)
	}
	var summary store.Summary
	summary.Ranks[4] = store.RankSummary{Count: 1, DataBytes: 4, NextSequence: 3}
	if got, want := s.Queues(), (map[store.QueueID]store.Summary{1: {}, 2: {}, 3: summary}); !maps.Equal(got, want) {
		t.Errorf("queues are %v, want %v", got, want)
	}
}

func testOwnership(t *testing.T, s store.Store) {
	batch := store.Batch{
		Messages: []store.Message{Message("one", At(1, 1), At(2, 1)), Message("two", At(1, 2))},
		Records:  []store.Record{{Space: store.NodeSpace, Key: "id", Value: []byte("value")}},
	}
	s.Apply(&batch, nil)
	clear(batch.Messages[0].Parts[0])
	clear(batch.Messages[0].Placements)
	clear(batch.Records[0].Value)
	batch.Reset()

	entries := ScanAll(t, s, 1)
	clear(entries[0].Data[:cap(entries[0].Data)])
	if string(entries[1].Data) != "two" {
		t.Errorf("changing one entry made the next %q", entries[1].Data)
	}
	expectData(t, s, 1, "one", "two")
	expectData(t, s, 2, "one")
	if value := ReadRecords(t, s, store.NodeSpace)["id"]; value != "value" {
		t.Errorf("the record is %q", value)
	}
}

func testLimits(t *testing.T, s store.Store) {
	Commit(t, s, store.Batch{Messages: []store.Message{Message("ccc", At(1, 30)), Message("aaa", At(1, 10)), Message("bbb", At(1, 20))}})
	for _, test := range []struct {
		from, to uint64
		limit    store.Limit
		want     string
	}{
		{10, 30, store.Limit{Count: 9, Bytes: 99}, "aaabbb"},
		{11, 31, store.Limit{Count: 9, Bytes: 99}, "bbbccc"},
		{21, 30, store.Limit{Count: 9, Bytes: 99}, ""},
		{30, 10, store.Limit{Count: 9, Bytes: 99}, ""},
		{0, 99, store.Limit{Count: 2, Bytes: 99}, "aaabbb and more"},
		{0, 99, store.Limit{Count: 9, Bytes: 4}, "aaabbb and more"},
		{0, 99, store.Limit{Count: 9, Bytes: 3}, "aaa and more"},
		{0, 99, store.Limit{}, "aaa and more"},
	} {
		entries, more, err := s.Scan(1, At(1, test.from).Key, At(1, test.to).Key, test.limit)
		var got strings.Builder
		for _, entry := range entries {
			got.Write(entry.Data)
		}
		if more {
			got.WriteString(" and more")
		}
		if got.String() != test.want || err != nil {
			t.Errorf("%+v: got %q, %v", test, got.String(), err)
		}
	}
}

func testCallbacks(t *testing.T, s store.Store) {
	const count = 500
	var mutex sync.Mutex // a callback inside Apply would deadlock on it
	var order []int
	finished := make(chan error, 1)
	for i := range count {
		var batch store.Batch
		if i%3 != 0 {
			batch.Messages = append(batch.Messages, Message("x", At(1, uint64(i))))
		}
		mutex.Lock()
		s.Apply(&batch, func(err error) {
			mutex.Lock()
			defer mutex.Unlock()
			if err == nil {
				order = append(order, i)
			}
			if i == count-1 {
				s.Apply(&store.Batch{}, func(err error) { finished <- err })
			}
		})
		mutex.Unlock()
	}
	if err := Receive(t, finished); err != nil || len(order) != count || !slices.IsSorted(order) {
		t.Errorf("callbacks came as %v, then %v", order, err)
	}
}

func testClose(t *testing.T, s store.Store) {
	answers := make(chan error, 101)
	for i := range uint64(100) {
		s.Apply(&store.Batch{Messages: []store.Message{Message("x", At(1, i))}}, func(err error) { answers <- err })
	}
	closeStore(t, s)
	if len(answers) != 100 {
		t.Fatalf("Close returned after %d of 100 answers", len(answers))
	}
	s.Apply(&store.Batch{}, func(err error) { answers <- err })
	for range 100 {
		if err := Receive(t, answers); err != nil {
			t.Fatalf("a batch from before Close got %v", err)
		}
	}
	_, _, scanErr := s.Scan(1, store.Key{}, End, store.Limit{})
	_, bodyErr := s.CreateBody()
	for _, err := range []error{Receive(t, answers), scanErr, bodyErr, s.Records(store.NodeSpace, nil)} {
		if !errors.Is(err, store.ErrClosed) {
			t.Errorf("after Close: %v", err)
		}
	}
}

func testRecords(t *testing.T, s store.Store) {
	want := map[string]string{"": "no key", "empty": "", "\x00\xff": "binary", strings.Repeat("k", 128): strings.Repeat("v", 300_000)}
	batch := store.Batch{Records: []store.Record{
		{Space: store.NodeSpace, Key: "deleted", Value: []byte("x")},
		{Space: store.NodeSpace, Key: "deleted"},
		{Space: store.NodeSpace, Key: "empty", Value: []byte("replaced")},
		{Space: store.QueueSpace, Key: "empty", Value: []byte("another space")},
	}}
	for key, value := range want {
		batch.Records = append(batch.Records, store.Record{Space: store.NodeSpace, Key: key, Value: []byte(value)})
	}
	Commit(t, s, batch)
	if got := ReadRecords(t, s, store.NodeSpace); !maps.Equal(got, want) {
		t.Errorf("the keys are %q, or their values differ", slices.Collect(maps.Keys(got)))
	}
	visits := 0
	err := s.Records(store.NodeSpace, func(string, []byte) error { visits++; return io.ErrNoProgress })
	if visits != 1 || !errors.Is(err, io.ErrNoProgress) {
		t.Errorf("after an error: %d visits and %v", visits, err)
	}
}

func testConcurrency(t *testing.T, s store.Store) {
	const count = 800
	text := func(sequence uint64) string { return strings.Repeat(fmt.Sprint(sequence, " "), 20) }
	var group sync.WaitGroup
	for _, queue := range []store.QueueID{1, 2} {
		applied := make(chan uint64, 200)
		group.Go(func() {
			defer close(applied)
			for sequence := range uint64(count) {
				s.Apply(&store.Batch{Messages: []store.Message{Message(text(sequence), At(queue, sequence))}}, nil)
				applied <- sequence
			}
		})
		group.Go(func() {
			for sequence := range applied {
				entries, _, err := s.Scan(queue, store.Key{}, End, store.Limit{Count: 3, Bytes: 1 << 20})
				if (err != nil || len(entries) == 0 || string(entries[0].Data) != text(sequence)) && !t.Failed() {
					t.Errorf("waiting for %d in queue %d: %v, %v", sequence, queue, entries, err)
				}
				s.Apply(&store.Batch{Removals: []store.Position{At(queue, sequence)}}, nil)
				s.Queues()
			}
		})
	}
	group.Wait()
	expectData(t, s, 1)
	expectData(t, s, 2)
}

func testBodyContent(t *testing.T, s store.Store) {
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for _, size := range []int{0, 1, 32 << 10, 32<<10 + 1, 256 << 10, 700_001} {
		content := make([]byte, size)
		_, _ = source.Read(content)
		writer, err := s.CreateBody()
		for rest := content; len(rest) > 0 && err == nil; {
			var written int
			written, err = writer.Write(rest[:min(len(rest), 1<<random.IntN(20))])
			rest = rest[written:]
		}
		if err != nil {
			t.Fatal(err)
		}
		body, err := writer.Finish(false)
		if err != nil || !bytes.Equal(ReadBody(t, body), content) {
			t.Fatalf("a body of %d bytes came back changed, or with %v", size, err)
		}
		for range 20 {
			offset, target := random.IntN(size+2), make([]byte, 1<<random.IntN(20))
			want := content[min(size, offset):min(size, offset+len(target))]
			read, err := body.ReadAt(target, int64(offset))
			if !bytes.Equal(target[:read], want) || errors.Is(err, io.EOF) != (read < len(target)) {
				t.Fatalf("reading %d bytes at %d of %d gave %d and %v", len(target), offset, size, read, err)
			}
		}
		body.Release()
		if body.Hold() {
			t.Fatal("a body outlived its last hold")
		}
	}
}

func testBodyLifetime(t *testing.T, s store.Store) {
	message := Message("head", At(1, 1), At(2, 1))
	message.Body = WriteBody(t, s, []byte("large"))
	Commit(t, s, store.Batch{Messages: []store.Message{message}})
	message.Body.Release()
	Commit(t, s, store.Batch{Removals: []store.Position{At(1, 1)}})

	body := ScanAll(t, s, 2)[0].Body
	if !body.Hold() {
		t.Fatal("a body went before its last entry")
	}
	Commit(t, s, store.Batch{DroppedQueues: []store.QueueID{2}})
	if content := ReadBody(t, body); string(content) != "large" {
		t.Errorf("the held body reads %q", content)
	}
	body.Release()
	if body.Hold() {
		t.Error("a body outlived its entries and its holds")
	}
}
