package journal

import (
	"errors"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

func mustSnapshot(t *testing.T, s *Store) store.Snapshot {
	t.Helper()
	taken, err := s.Snapshot()
	if err != nil {
		t.Fatal(err)
	}
	return taken
}

func TestSnapshotKeepsItsMomentThroughLaterTrafficAndCompaction(t *testing.T) {
	for seed := range uint64(2) {
		disk, workload := faulty.New(), storetest.NewWorkload(seed)
		s := mustOpen(t, Options{FileSystem: disk}, tiny)
		wanted := map[store.Snapshot]*storetest.Model{}
		for step := 1; step <= 500; step++ {
			if workload.Next().ApplyTo(t, s, nil); step%100 == 50 {
				wanted[mustSnapshot(t, s)] = workload.Model.Clone()
			}
		}
		var ending store.Batch
		storetest.Commit(t, s, ending)
		for id := range s.Queues() {
			ending.DroppedQueues = append(ending.DroppedQueues, id)
		}
		storetest.Commit(t, s, ending)
		settle(t, s)

		for taken, want := range wanted {
			if found, _ := storetest.ReadSnapshot(t, taken); want.Difference(found) != "" {
				t.Errorf("seed %d: %s", seed, want.Difference(found))
			}
			_ = taken.Close()
		}
		storetest.Eventually(t, "what the snapshots kept is given back", func() bool {
			s.allocator.listMutex.Lock()
			defer s.allocator.listMutex.Unlock()
			return len(s.allocator.retired) == 0 && len(filesEndingIn(disk, bodySuffix)) == 0
		})
	}
}

func TestSnapshotVisitsASharedMessageOnce(t *testing.T) {
	s := openOn(t, faulty.New(), withoutTicks(tiny))
	var batch store.Batch
	for id := range store.QueueID(3 * tiny.windowEntries) {
		batch.CreatedQueues = append(batch.CreatedQueues, id)
	}
	for sequence := range uint64(20) {
		var positions []store.Position
		for _, id := range batch.CreatedQueues {
			positions = append(positions, at(id, sequence))
		}
		batch.Messages = append(batch.Messages, storetest.Message("for all", positions...))
	}
	storetest.Commit(t, s, batch)
	found, messages := storetest.ReadSnapshot(t, mustSnapshot(t, s))
	if difference := storetest.Read(t, s).Difference(found); difference != "" || messages != 20 {
		t.Errorf("%d messages, and %s", messages, difference)
	}
}

func TestSnapshotMakesNoGarbageOfMessages(t *testing.T) {
	const count = 5000
	s := openOn(t, faulty.New(), withoutTicks(defaultLimits))
	var batch store.Batch
	for sequence := range uint64(count) {
		batch.Messages = append(batch.Messages, storetest.Message(kibibyte[:100], at(1, sequence)))
	}
	storetest.Commit(t, s, batch)
	taken, visits := mustSnapshot(t, s), 0
	mustVisit := func() {
		if err := taken.Messages(func(store.Message) error { visits++; return nil }); err != nil {
			t.Fatal(err)
		}
	}
	if allocations := testing.AllocsPerRun(1, mustVisit); allocations > count/4 || visits != 2*count {
		t.Errorf("%d visits, with %.0f allocations for each %d", visits, allocations, count)
	}
}

func TestSnapshotWorksOnAFullDisk(t *testing.T) {
	disk := faulty.New()
	disk.SetCapacity(1 << 20)
	s := openOn(t, disk, small)
	count := fill(t, s, 0)
	if _, messages := storetest.ReadSnapshot(t, mustSnapshot(t, s)); messages != int(count) {
		t.Errorf("%d of %d messages", messages, count)
	}
}

func TestSnapshotOfARunningStoreStopsAtDamage(t *testing.T) {
	disk, _ := closedStore(t)
	name, offset := flipByteIn(t, disk, "the oldest message")
	err := mustSnapshot(t, openOn(t, disk, small)).Messages(func(store.Message) error { return nil })
	if !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), place(name, offset)) {
		t.Errorf("got %v", err)
	}
}
