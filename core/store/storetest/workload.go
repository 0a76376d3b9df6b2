package storetest

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
)

// queueIDs has neighbours, and ids that agree in their low bits.
var queueIDs = []store.QueueID{0, 1, 2, 3, 513, 1 << 40, 1<<64 - 1}

// Workload makes seeded batches: mostly what a broker does, and now and then all
// else that the contract allows.
type Workload struct {
	// Model holds the result of every step so far.
	Model *Model
	// NoBodies leaves large bodies out.
	NoBodies bool

	random   *rand.Rand
	sequence uint64
}

// NewWorkload starts from an empty store.
func NewWorkload(seed uint64) *Workload {
	return &Workload{Model: NewModel(), random: rand.New(rand.NewPCG(seed, 1))}
}

func (w *Workload) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func (w *Workload) queue() store.QueueID { return queueIDs[w.random.IntN(len(queueIDs))] }

// content is unique unless it is very short.
func (w *Workload) content(size int) []byte {
	pattern := fmt.Appendf(nil, "%x.", w.random.Uint64())
	return slices.Repeat(pattern, size/len(pattern)+1)[:size]
}

func (w *Workload) size() int {
	switch {
	case w.oneIn(20):
		return 0
	case w.oneIn(60):
		return w.random.IntN(6000)
	}
	return w.random.IntN(200)
}

func (w *Workload) key() store.Key {
	w.sequence++
	switch w.random.IntN(8) {
	case 0:
		return store.Key{Rank: 1_700_000_000_000 + w.random.Uint64N(1000), Sequence: w.sequence}
	case 1:
		return store.Key{Rank: w.random.Uint64N(store.Priorities), Sequence: w.sequence}
	case 2:
		return store.Key{Rank: 4, Sequence: w.sequence - min(w.sequence, w.random.Uint64N(40))}
	}
	if w.oneIn(200) {
		w.sequence += 1 << 33
	}
	return store.Key{Rank: 4, Sequence: w.sequence}
}

// Next returns a step, which the model has taken.
func (w *Workload) Next() Step {
	step := Step{Bodies: map[int][]byte{}}
	batch := &step.Batch
	if w.oneIn(4) {
		batch.CreatedQueues = append(batch.CreatedQueues, w.queue())
	}
	for i := range w.random.IntN(8) {
		message := store.Message{Parts: [3][]byte{nil, w.content(w.size())}}
		if w.oneIn(3) {
			message.Parts[0], message.Parts[2] = w.content(3), w.content(5)
		}
		for key, more := w.key(), !w.oneIn(30); more; more = w.oneIn(3) {
			position := store.Position{Queue: w.queue(), Key: key}
			message.Placements = append(message.Placements, store.Placement{Position: position, Attempts: w.random.Uint32N(5) / 4})
		}
		if w.oneIn(40) && !w.NoBodies {
			step.Bodies[i] = w.content(20 + w.random.IntN(3000))
		}
		batch.Messages = append(batch.Messages, message)
	}
	w.addSettlements(batch)
	for w.oneIn(3) {
		record := store.Record{Space: spaces[w.random.IntN(len(spaces))], Key: fmt.Sprint("key/", w.random.IntN(1+w.random.IntN(60)))}
		if !w.oneIn(4) {
			record.Value = w.content(w.size())
		}
		batch.Records = append(batch.Records, record)
	}
	if w.oneIn(80) {
		batch.DroppedQueues = append(batch.DroppedQueues, w.queue())
	}
	w.Model.Apply(step)
	return step
}

// addSettlements leaves queue 3 almost idle, so that its entries pin old segments.
func (w *Workload) addSettlements(batch *store.Batch) {
	id := w.queue()
	keys := w.Model.keys(id)
	if id != 3 {
		for _, key := range keys[:min(len(keys), w.random.IntN(10))] {
			batch.Removals = append(batch.Removals, store.Position{Queue: id, Key: key})
		}
	}
	for len(keys) > 0 && w.oneIn(2) {
		position := store.Position{Queue: id, Key: keys[w.random.IntN(len(keys))]}
		if w.oneIn(10) {
			position.Key.Sequence++
		}
		if w.oneIn(2) {
			batch.Removals = append(batch.Removals, position)
		} else {
			batch.Attempts = append(batch.Attempts, store.Placement{Position: position, Attempts: w.random.Uint32()})
		}
	}
}

// CheckScan compares one random scan with the model.
func (w *Workload) CheckScan(t testing.TB, s store.Store) {
	t.Helper()
	id, from, to := w.queue(), store.Key{}, End
	keys := w.Model.keys(id)
	if len(keys) > 0 && w.oneIn(2) {
		from = keys[w.random.IntN(len(keys))]
		from.Sequence += w.random.Uint64N(2)
	}
	if len(keys) > 0 && w.oneIn(2) {
		to = keys[w.random.IntN(len(keys))]
	}
	limit := store.Limit{Count: 1 + w.random.IntN(50), Bytes: 1 + w.random.IntN(5000)}
	keys = slices.DeleteFunc(keys, func(key store.Key) bool { return key.Less(from) || !key.Less(to) })
	count := 0
	for size := 0; count < min(len(keys), limit.Count) && size < limit.Bytes; count++ {
		size += len(w.Model.entries(id)[keys[count]].data)
	}

	entries, more, err := s.Scan(id, from, to, limit)
	if err != nil || len(entries) != count || count < len(keys) && !more {
		t.Fatalf("Scan(%d, %v, %v, %v) = %d entries, %t, %v; want %d of %d", id, from, to, limit, len(entries), more, err, count, len(keys))
	}
	for i, found := range entries {
		want := w.Model.entries(id)[keys[i]]
		if found.Key != keys[i] || found.Attempts != want.attempts || string(found.Data) != want.data || (found.Body == nil) != (want.body == "") {
			t.Fatalf("entry %d of queue %d is %v, want %v %v", i, id, found, keys[i], want)
		}
	}
}
