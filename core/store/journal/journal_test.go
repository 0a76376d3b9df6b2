package journal

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const directory = "/data"

// tiny makes a few hundred batches meet all that a real store meets in hours.
var tiny = limits{
	minSegmentBytes: 1 << 10, maxSegmentBytes: 4 << 10,
	checkpointBytes: 24 << 10, checkpointEvictions: 200, stepBytes: 512,
	leafEntries: 8, cacheBytes: 8 << 10, windowEntries: 16, openFiles: 4,
	tick: 2 * time.Millisecond, lazySync: time.Millisecond,
}

// small has real leaves, in segments that a test can fill.
var small = limits{
	minSegmentBytes: 16 << 10, maxSegmentBytes: 64 << 10,
	checkpointBytes: 256 << 10, checkpointEvictions: 200, stepBytes: 16 << 10,
	leafEntries: maxLeafEntries, cacheBytes: 128 << 10, windowEntries: 1024, openFiles: 8,
	tick: 2 * time.Millisecond, lazySync: time.Millisecond,
}

// withoutTicks keeps compaction out of a test that counts reads or bytes.
func withoutTicks(sizes limits) limits {
	sizes.tick = time.Hour
	return sizes
}

var at = storetest.At

func mustOpen(t testing.TB, options Options, sizes limits) *Store {
	t.Helper()
	if options.Directory == "" {
		options.Directory = directory
	}
	s, err := open(options, sizes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// openOn opens a store that has queues 1 and 2.
func openOn(t testing.TB, disk *faulty.FileSystem, sizes limits) *Store {
	t.Helper()
	s := mustOpen(t, Options{FileSystem: disk}, sizes)
	storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1, 2}})
	return s
}

func mustClose(t testing.TB, s *Store) {
	t.Helper()
	if err := s.Close(); err != nil {
		t.Fatal(err)
	}
}

func send(data string, positions ...store.Position) store.Batch {
	return store.Batch{Messages: []store.Message{storetest.Message(data, positions...)}}
}

func filesEndingIn(disk *faulty.FileSystem, suffix string) []string {
	return slices.DeleteFunc(disk.Names(directory), func(name string) bool { return !strings.HasSuffix(name, suffix) })
}

func contents(disk *faulty.FileSystem) map[string]string {
	files := map[string]string{}
	for _, name := range disk.Names(directory) {
		files[name] = string(disk.ReadFile(filepath.Join(directory, name)))
	}
	return files
}

// checkAccounts recounts what the index keeps running totals of. The store's
// maintenance may be at work, but no batch.
func checkAccounts(t *testing.T, s *Store) {
	t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	recount := &log{}
	for _, segment := range s.log.segments {
		recount.adopt(newSegment(segment.base, segment.size))
	}
	recount.retain(s.index.root)
	queues, leaves := slices.Clone(s.index.dropped), 0
	for i := range s.index.shards {
		recount.retain(s.index.shards[i].page)
		queues = slices.AppendSeq(queues, maps.Values(s.index.shards[i].queues))
	}
	for _, q := range queues {
		for _, l := range q.leaves {
			if err := s.index.load(l); err != nil {
				t.Fatal(err)
			}
			leaves++
			recount.retain(l.page)
			for _, e := range l.entries() {
				recount.retain(e.data)
			}
		}
	}
	for i, segment := range s.log.segments {
		if want := recount.segments[i].liveBytes; segment.liveBytes != want {
			t.Fatalf("%s counts %d live bytes, and has %d", segment.name, segment.liveBytes, want)
		}
	}
	if leaves != s.index.leafCount {
		t.Fatalf("the index counts %d leaves, and has %d", s.index.leafCount, leaves)
	}
}

func TestContract(t *testing.T) {
	kind := func(options func(t *testing.T) Options, sizes limits) storetest.Kind {
		return storetest.Kind{New: func(t *testing.T) (store.Store, func() store.Store) {
			chosen := options(t)
			reopen := func() store.Store { return mustOpen(t, chosen, sizes) }
			if chosen.Volatile {
				return reopen(), nil
			}
			return reopen(), reopen
		}}
	}
	t.Run("on disk", func(t *testing.T) {
		storetest.Run(t, kind(func(t *testing.T) Options { return Options{Directory: filepath.Join(t.TempDir(), "a", "b")} }, defaultLimits))
	})
	t.Run("tiny", func(t *testing.T) {
		storetest.Run(t, kind(func(*testing.T) Options { return Options{FileSystem: faulty.New()} }, tiny))
	})
	t.Run("volatile", func(t *testing.T) {
		volatile := kind(func(*testing.T) Options { return Options{FileSystem: faulty.New(), Volatile: true} }, tiny)
		volatile.NoBodies = true
		storetest.Run(t, volatile)
	})
}

func TestLockedDirectoryIsRefusedInOneLine(t *testing.T) {
	options := Options{Directory: t.TempDir()}
	first := mustOpen(t, options, defaultLimits)
	_, err := Open(options)
	if !errors.Is(err, filesystem.ErrLocked) || !strings.Contains(err.Error(), options.Directory) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %q", err)
	}
	mustClose(t, first)
	mustOpen(t, options, defaultLimits)
}

func TestIdleStoreTakesLittleDisk(t *testing.T) {
	disk := faulty.New()
	for range 10 {
		mustClose(t, openOn(t, disk, defaultLimits))
	}
	if used := disk.UsedBytes(); used > 512<<10 {
		t.Errorf("it takes %d bytes", used)
	}
	if open := disk.OpenFiles(); open != 0 {
		t.Errorf("%d files were left open", open)
	}
}

func TestVolatileStoreWipesAndNeverSyncs(t *testing.T) {
	disk := faulty.New()
	disk.WriteFile(filepath.Join(directory, "notes.txt"), []byte("not ours"))
	for _, operation := range []faulty.Operation{faulty.Sync, faulty.SyncDirectory} {
		disk.Fail(operation, os.ErrInvalid)
	}
	s := mustOpen(t, Options{FileSystem: disk, Volatile: true}, small)
	storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1}, Removals: []store.Position{at(1, 1)}})
	if names := disk.Names(directory); len(names) != 1 {
		t.Fatalf("before the first message there are %v", names)
	}
	for sequence := range uint64(2000) {
		storetest.Commit(t, s, send(strings.Repeat("x", 1000), at(1, sequence)))
	}

	killed := disk.Kill()
	if queues := mustOpen(t, Options{FileSystem: killed, Volatile: true}, small).Queues(); len(queues) != 0 {
		t.Errorf("after a restart there are queues %v", queues)
	}
	if names := killed.Names(directory); !slices.Equal(names, []string{"notes.txt"}) {
		t.Errorf("after a restart there are %v", names)
	}

	storetest.Commit(t, s, store.Batch{DroppedQueues: []store.QueueID{1}})
	storetest.Eventually(t, "the space is given back", func() bool { return disk.UsedBytes() < 400<<10 })
	mustClose(t, s)
	if names := disk.Names(directory); len(names) != 1 {
		t.Errorf("after Close there are %v", names)
	}
}

func TestBatchesShareASyncAndScansDoNotWaitForIt(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, withoutTicks(defaultLimits))
	syncs, proceed := make(chan struct{}, 200), make(chan struct{})
	disk.Intercept(func(call faulty.Call) error {
		if call.Operation == faulty.Sync && strings.HasSuffix(call.Path, segmentSuffix) {
			syncs <- struct{}{}
			<-proceed
		}
		return nil
	})
	answers := make(chan error, 100)
	for sequence := range uint64(100) {
		batch := send("x", at(1, sequence))
		s.Apply(&batch, func(err error) { answers <- err })
		if sequence == 0 {
			storetest.Receive(t, syncs)
		}
	}
	if found := len(storetest.ScanAll(t, s, 1)); found != 100 || len(answers) != 0 {
		t.Errorf("during the sync: %d entries and %d answers", found, len(answers))
	}
	close(proceed)
	for range 100 {
		if err := storetest.Receive(t, answers); err != nil {
			t.Fatal(err)
		}
	}
	if len(syncs) != 1 {
		t.Errorf("99 batches took %d syncs", len(syncs))
	}
}

func TestHungDiskHoldsUpNoEventLoop(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, defaultLimits)
	body := storetest.WriteBody(t, s, []byte("large"))
	writing := make(chan struct{}, 1)
	disk.Intercept(func(call faulty.Call) error {
		if call.Operation == faulty.Write {
			signal(writing)
		}
		return nil
	})
	release := disk.Hang(faulty.Write)
	defer release()
	defer disk.Hang(faulty.Remove)()

	batch, answers := send("x", at(1, 1)), make(chan error, 2)
	s.Apply(&batch, func(err error) { answers <- err })
	storetest.Receive(t, writing)
	s.Apply(&store.Batch{}, func(err error) { answers <- err })
	body.Release()
	if len(s.Queues()) != 2 || s.Full() || len(answers) != 0 {
		t.Errorf("queues %v, full %t, %d answers", s.Queues(), s.Full(), len(answers))
	}
	release()
	if err := errors.Join(storetest.Receive(t, answers), storetest.Receive(t, answers)); err != nil {
		t.Error(err)
	}
}

func TestUnawaitedBatchBecomesSafeByItself(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	before, batch := s.log.synced.Load(), send("x", at(1, 1))
	s.Apply(&batch, nil)
	storetest.Eventually(t, "the log is synced", func() bool { return s.log.synced.Load() > before })
	if found := storetest.ScanAll(t, openOn(t, disk.PowerLoss(0), small), 1); len(found) != 1 {
		t.Errorf("found %v", found)
	}
}

func TestEachSyncIsReportedWithItsLatency(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faulty.New()
		var took []time.Duration
		s := mustOpen(t, Options{FileSystem: disk, OnSync: func(latency time.Duration) { took = append(took, latency) }}, withoutTicks(small))
		disk.Intercept(func(call faulty.Call) error {
			if call.Operation == faulty.Sync && strings.HasSuffix(call.Path, segmentSuffix) {
				time.Sleep(7 * time.Millisecond)
			}
			return nil
		})
		storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1}})
		storetest.Commit(t, s, store.Batch{})
		if !slices.Equal(took, []time.Duration{7 * time.Millisecond}) {
			t.Errorf("one sync was reported as %v", took)
		}
	})
}

func TestLargeBodyIsSyncedAsItGrows(t *testing.T) {
	disk := faulty.New()
	writer, err := openOn(t, disk, defaultLimits).CreateBody()
	if err != nil {
		t.Fatal(err)
	}
	defer writer.Abort()
	syncs := 0
	disk.Intercept(func(call faulty.Call) error {
		if call.Operation == faulty.Sync && strings.HasSuffix(call.Path, bodySuffix) {
			syncs++
		}
		return nil
	})
	if _, err := writer.Write(make([]byte, bodySyncBytes*3/2)); err != nil || syncs != 1 {
		t.Fatalf("%d syncs, error %v", syncs, err)
	}
}
