package memory_test

import (
	"math/rand/v2"
	"testing"

	"go.uber.org/goleak"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestContract(t *testing.T) {
	storetest.Run(t, storetest.Kind{New: func(*testing.T) (store.Store, func() store.Store) { return memory.New(), nil }})
}

func TestManyLeavesStayInOrder(t *testing.T) {
	s := memory.New()
	defer func() { _ = s.Close() }()
	batch := store.Batch{CreatedQueues: []store.QueueID{1}}
	for _, sequence := range rand.New(rand.NewPCG(1, 1)).Perm(6000) {
		position := storetest.At(1, uint64(sequence))
		batch.Messages = append(batch.Messages, storetest.Message("x", position))
		if sequence < 1000 || sequence%2 == 1 {
			batch.Removals = append(batch.Removals, position)
		}
	}
	storetest.Commit(t, s, batch)
	entries := storetest.ScanAll(t, s, 1)
	for i, entry := range entries {
		if entry.Key.Sequence != uint64(1000+2*i) {
			t.Fatalf("entry %d has key %v", i, entry.Key)
		}
	}
	if len(entries) != 2500 {
		t.Errorf("%d entries, want 2500", len(entries))
	}
}
