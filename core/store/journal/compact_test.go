package journal

import (
	"bytes"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

// overheadBytes is what a store with small limits may keep beyond its content: the
// reserve, a spare segment, the head's, the garbage of two, and one to round up.
const overheadBytes = 6*(64<<10) + 128<<10

// churn passes messages through queue 1, and leaves one in idleOneIn in queue 2.
func churn(t *testing.T, s *Store, count, idleOneIn uint64) {
	t.Helper()
	for sequence := uint64(1); sequence <= count; sequence++ {
		batch := send(kibibyte, at(1, sequence))
		if sequence%idleOneIn == 0 {
			batch = send(kibibyte, at(1, sequence), at(2, sequence))
		}
		batch.Removals = []store.Position{at(1, sequence)}
		storetest.Commit(t, s, batch)
	}
}

func expectDiskBelow(t *testing.T, s *Store, disk *faulty.FileSystem, limit int64) {
	t.Helper()
	settle(t, s)
	storetest.Eventually(t, fmt.Sprint("the files take less than ", limit), func() bool { return disk.UsedBytes() < limit })
	checkAccounts(t, s)
}

func TestIdleQueueKeepsAtMostTwiceItsBytes(t *testing.T) {
	for _, idleOneIn := range []uint64{3, 50} {
		disk := faulty.New()
		s := openOn(t, disk, small)
		churn(t, s, 4000, idleOneIn)
		expectDiskBelow(t, s, disk, int64(2*1024*4000/idleOneIn)+overheadBytes)
		if found := len(storetest.ScanAll(t, openOn(t, disk.PowerLoss(1), small), 2)); found != int(4000/idleOneIn) {
			t.Errorf("%d messages are left", found)
		}
	}
}

func TestSharedMessageIsStoredOnceAfterCompaction(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{3, 4}})
	for sequence := range uint64(1000) {
		batch := send(kibibyte, at(1, sequence))
		if sequence%20 == 0 {
			batch = send(kibibyte, at(2, sequence), at(3, sequence), at(4, sequence))
		}
		batch.Removals = []store.Position{at(1, sequence)}
		storetest.Commit(t, s, batch)
	}
	settle(t, s)

	s.mutex.Lock()
	defer s.mutex.Unlock()
	addresses := map[uint64]int{}
	for id := store.QueueID(2); id <= 4; id++ {
		entries, _, err := s.index.collect(s.index.queue(id), store.Key{}, storetest.End, recordLimit)
		if err != nil || entries[0].data.address < 1024 {
			t.Fatalf("the first message has not moved, or %v", err)
		}
		for _, e := range entries {
			addresses[e.data.address]++
		}
	}
	if len(addresses) != 50 {
		t.Errorf("50 messages are stored in %d places", len(addresses))
	}
}

func TestRewrittenRecordsAreCompacted(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	large := bytes.Repeat([]byte("larger than a segment "), 10_000)
	storetest.Commit(t, s, store.Batch{Records: []store.Record{{Space: store.NodeSpace, Key: "large", Value: large}}})
	for i := range 3000 {
		storetest.Commit(t, s, store.Batch{Records: []store.Record{
			{Space: store.NodeSpace, Key: "hot", Value: fmt.Append(nil, kibibyte, i)},
			{Space: store.DuplicateSpace, Key: fmt.Sprint(i), Value: []byte("8 bytes.")},
		}})
	}
	expectDiskBelow(t, s, disk, 2*int64(len(large)+3000*50)+overheadBytes)
	s = openOn(t, disk.PowerLoss(1), small)
	node := storetest.ReadRecords(t, s, store.NodeSpace)
	if node["large"] != string(large) || !strings.HasSuffix(node["hot"], "2999") || len(storetest.ReadRecords(t, s, store.DuplicateSpace)) != 3000 {
		t.Error("the records came back changed")
	}
}

func TestSteadyTrafficRecyclesSegments(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faulty.New()
		var created, renamed atomic.Int32
		disk.Intercept(func(call faulty.Call) error {
			switch call.Operation {
			case faulty.Create:
				created.Add(1)
			case faulty.Rename:
				renamed.Add(1)
			}
			return nil
		})
		s := openOn(t, disk, small)
		for range 200 {
			churn(t, s, 30, 1<<40)
			synctest.Wait() // traffic that outruns the checkpoints rightly gets new files
		}
		if created.Load() > renamed.Load()/2 {
			t.Errorf("%d of %d segments were new files", created.Load(), renamed.Load())
		}
	})
}

func TestBacklogCostsLittleMemoryAndIsNotReadAtOpen(t *testing.T) {
	const count = 40_000
	disk := faulty.New()
	s := openOn(t, disk, small)
	var batch store.Batch
	for sequence := range uint64(count) {
		// Neighbours swap places, as they do between two event loops.
		batch.Messages = append(batch.Messages, storetest.Message(kibibyte[:100], at(1, sequence^1)))
		if len(batch.Messages) == 100 {
			storetest.Commit(t, s, batch)
			batch.Reset()
		}
	}
	expectIndex := func(mostLeaves int) {
		t.Helper()
		s.mutex.Lock()
		defer s.mutex.Unlock()
		if s.index.cache.bytes > small.cacheBytes*9/8 || s.index.leafCount > mostLeaves {
			t.Errorf("the cache has %d bytes, and the index %d leaves", s.index.cache.bytes, s.index.leafCount)
		}
	}
	expectIndex(count / 450)

	mustClose(t, s)
	var reads atomic.Int32
	disk.Intercept(func(call faulty.Call) error {
		if call.Operation == faulty.Read {
			reads.Add(1)
		}
		return nil
	})
	s = openOn(t, disk, withoutTicks(small))
	if reads.Load() > 20 {
		t.Errorf("Open read %d times", reads.Load())
	}
	if found := len(storetest.ScanAll(t, s, 1)); found != count || reads.Load() > count/50 {
		t.Errorf("scanning found %d entries with %d reads", found, reads.Load())
	}

	for sequence := range uint64(count) {
		if sequence%1000 != 0 {
			batch.Removals = append(batch.Removals, at(1, sequence))
		}
	}
	storetest.Commit(t, s, batch)
	expectIndex(2)
}

func TestCheckpointSkipsQueuesThatHaveNotChanged(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, defaultLimits)
	var batch store.Batch
	for id := range store.QueueID(20_000) {
		batch.CreatedQueues = append(batch.CreatedQueues, id)
		batch.Messages = append(batch.Messages, storetest.Message("x", at(id, 1)))
	}
	storetest.Commit(t, s, batch)
	mustClose(t, s)
	before := s.log.head
	s = mustOpen(t, Options{FileSystem: disk}, withoutTicks(defaultLimits))
	storetest.Commit(t, s, send("x", at(1, 2)))
	mustClose(t, s)
	if written := s.log.head - before; written > 16<<10 || len(s.Queues()) != 20_000 {
		t.Errorf("one change among %d queues cost %d bytes", len(s.Queues()), written)
	}
}

func TestScanKeepsItsSegmentsFromBeingRecycled(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	long := strings.Repeat(kibibyte, 200)
	storetest.Commit(t, s, send(long, at(2, 1)))
	var reads atomic.Int32
	reading, proceed, result := make(chan struct{}), make(chan struct{}), make(chan error)
	disk.Intercept(func(call faulty.Call) error {
		if call.Operation == faulty.Read && reads.Add(1) == 1 {
			close(reading)
			<-proceed
		}
		return nil
	})
	go func() {
		_, _, err := s.Scan(2, store.Key{}, storetest.End, store.Limit{})
		result <- err
	}()
	storetest.Receive(t, reading)
	storetest.Commit(t, s, store.Batch{DroppedQueues: []store.QueueID{2}})
	settle(t, s)
	churn(t, s, 1000, 1<<40)
	close(proceed)
	if err := storetest.Receive(t, result); err != nil {
		t.Error(err)
	}
	expectDiskBelow(t, s, disk, overheadBytes)
}
