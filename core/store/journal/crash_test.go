package journal

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

var crashSeeds = flag.Uint64("crash-seeds", 2, "how many histories TestPowerLoss tries")

// crash is a disk as it would be found, with how many of the run's steps had been
// confirmed before that moment, and begun after it.
type crash struct {
	disk             *faulty.FileSystem
	confirmed, begun int
	before           faulty.Call
}

// crashRun is a store's life from Open to Close, with crashes drawn all along it.
type crashRun struct {
	confirmed, begun atomic.Int64
	opened           atomic.Bool

	mutex   sync.Mutex
	random  *rand.Rand
	crashes []crash
}

func (r *crashRun) draw(disk *faulty.FileSystem, call faulty.Call) {
	// Each step of a checkpoint, and of recycling a segment, gets its share.
	odds := 70
	switch {
	case call.Operation == faulty.Read || call.Operation == faulty.Open || call.Operation == faulty.Close:
		return
	case strings.HasSuffix(call.Path, manifestName):
		odds = 6
	case call.Operation == faulty.SyncDirectory || call.Operation == faulty.Remove:
		odds = 25
	}
	if !r.opened.Load() && call.Operation != faulty.Size {
		odds = 3
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.random.IntN(odds) != 0 {
		return
	}
	drawn := crash{confirmed: int(r.confirmed.Load()), before: call}
	if r.random.IntN(5) == 0 {
		drawn.disk = disk.Kill()
	} else {
		drawn.disk = disk.PowerLoss(r.random.Uint64())
	}
	drawn.begun = int(r.begun.Load())
	r.crashes = append(r.crashes, drawn)
}

// TestPowerLoss holds every recovered store to the state after some step between
// the last confirmed and the last begun. So a confirmed batch is whole, any other
// is whole or absent, and a synced removal never returns. Each run goes on from
// a crash of the one before.
func TestPowerLoss(t *testing.T) {
	for seed := range *crashSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			disk, workload, checked := faulty.New(), storetest.NewWorkload(seed), 0
			// What one recovery finds beyond the confirmed is safe only once Open returns.
			safe, unsafe := storetest.NewModel(), []storetest.Step(nil)
			for generation := range uint64(3) {
				run := &crashRun{random: rand.New(rand.NewPCG(seed, generation))}
				steps := run.live(t, disk, workload, unsafe)
				confirmed, applied := safe, 0
				for i, crash := range run.crashes {
					for ; applied < crash.confirmed; applied++ {
						confirmed.Apply(steps[applied])
					}
					next := crash.disk.Kill()
					recovered, kept := checkRecovery(t, crash, confirmed, steps[crash.confirmed:crash.begun])
					if i == len(run.crashes)*7/8 {
						disk, workload.Model, safe, unsafe = next, recovered, confirmed.Clone(), slices.Clone(kept)
					}
				}
				checked += len(run.crashes)
			}
			t.Logf("%d crashes", checked)
		})
	}
}

// live returns the steps that it was given, which the disk has, and its own.
func (r *crashRun) live(t *testing.T, disk *faulty.FileSystem, workload *storetest.Workload, steps []storetest.Step) []storetest.Step {
	first := int64(len(steps))
	r.begun.Store(first)
	disk.Intercept(func(call faulty.Call) error {
		r.draw(disk, call)
		return nil
	})
	s := mustOpen(t, Options{FileSystem: disk}, tiny)
	r.confirmed.Store(first)
	r.opened.Store(true)
	if difference := workload.Model.Difference(storetest.Read(t, s)); difference != "" {
		t.Fatalf("the same disk recovered differently: %s", difference)
	}
	for number := first + 1; number <= first+250; number++ {
		steps = append(steps, workload.Next())
		r.begun.Store(number)
		steps[number-1].ApplyTo(t, s, func(err error) {
			if err != nil {
				t.Errorf("step %d: %v", number, err)
			}
			r.confirmed.Store(number)
		})
		switch {
		case number%50 == 0:
			settle(t, s)
		case number%9 == 0:
			storetest.Commit(t, s, store.Batch{})
		case number%2 == 0:
			workload.CheckScan(t, s)
		}
	}
	checkAccounts(t, s)
	mustClose(t, s)
	r.crashes = append(r.crashes, crash{disk: disk.PowerLoss(0), confirmed: len(steps), begun: len(steps)})
	return steps
}

// settle waits until compaction and checkpoints have nothing left to do.
func settle(t *testing.T, s *Store) {
	t.Helper()
	storetest.Commit(t, s, store.Batch{})
	storetest.Eventually(t, "maintenance comes to rest", func() bool {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		for _, segment := range s.log.segments {
			if s.log.isDead(segment) || segment.end() <= s.log.head && segment.liveBytes != segment.earlierLiveBytes {
				return false
			}
		}
		return len(s.index.dropped) == 0 && len(s.chooseVictims(1<<40, false)) == 0
	})
}

// checkRecovery returns what was recovered, and the unconfirmed steps in it.
func checkRecovery(t *testing.T, c crash, confirmed *storetest.Model, unconfirmed []storetest.Step) (*storetest.Model, []storetest.Step) {
	t.Helper()
	s, err := open(Options{Directory: directory, FileSystem: c.disk}, tiny)
	if err != nil {
		t.Fatalf("after a crash before %v: %v", c.before, err)
	}
	defer mustClose(t, s)
	found, model, kept := storetest.Read(t, s), confirmed.Clone(), 0
	for ; model.Difference(found) != ""; kept++ {
		if kept == len(unconfirmed) {
			t.Fatalf("a crash before %v left the state of no step from %d to %d: %s", c.before, c.confirmed, c.begun, confirmed.Difference(found))
		}
		model.Apply(unconfirmed[kept])
	}
	if files := filesEndingIn(c.disk, bodySuffix); len(files) != model.Bodies() {
		t.Fatalf("a crash before %v left %d files for %d bodies", c.before, len(files), model.Bodies())
	}
	checkAccounts(t, s)
	return model, unconfirmed[:kept]
}

// A frame that outlived the torn one before it must not come back when a new
// frame happens to end where it begins.
func TestTrimmedTailStaysTrimmed(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, defaultLimits)
	mustClose(t, s)
	s = mustOpen(t, Options{FileSystem: disk}, defaultLimits)
	s.allocator.replenish() // or else the batches could wait for a segment whose sync hangs
	release := disk.Hang(faulty.Sync)
	defer release()
	for sequence, data := range []string{"torn!", "after"} {
		batch := send(data, at(1, uint64(sequence)))
		s.Apply(&batch, nil)
		storetest.ScanAll(t, s, 1)
	}
	disk = disk.Kill()
	flipByteIn(t, disk, "torn!")

	s = mustOpen(t, Options{FileSystem: disk}, defaultLimits)
	storetest.Commit(t, s, send("fresh", at(1, 0)))
	found := storetest.ScanAll(t, mustOpen(t, Options{FileSystem: disk.Kill()}, defaultLimits), 1)
	if len(found) != 1 || string(found[0].Data) != "fresh" {
		t.Errorf("found %v", found)
	}
}

func TestBodyOutlastsItsUnsyncedRemoval(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, defaultLimits)
	batch := send("head", at(1, 1))
	batch.Messages[0].Body = storetest.WriteBody(t, s, []byte("large"))
	storetest.Commit(t, s, batch)
	batch.Messages[0].Body.Release()

	release := disk.Hang(faulty.Sync)
	defer release()
	s.Apply(&store.Batch{Removals: []store.Position{at(1, 1)}}, nil)
	storetest.ScanAll(t, s, 1)
	s.bodies.removals.Wait()
	if len(filesEndingIn(disk, bodySuffix)) != 1 {
		t.Error("the file went before the removal was synced")
	}
	release()
	storetest.Eventually(t, "the file is removed", func() bool { return len(filesEndingIn(disk, bodySuffix)) == 0 })
}

// The writer may sync before the checkpoint does. If it passed over the segments
// that the checkpoint is retiring, a replay would stop in them.
func TestSyncThatOvertakesACheckpointCoversItsDeadSegments(t *testing.T) {
	disk, sizes := faulty.New(), withoutTicks(small)
	sizes.lazySync = time.Hour
	s := openOn(t, disk, sizes)

	s.log.syncMutex.Lock()
	spent := send(strings.Repeat(kibibyte, 100), at(1, 1))
	spent.Removals = []store.Position{at(1, 1)}
	s.Apply(&spent, nil)
	storetest.ScanAll(t, s, 1) // writes the batch, and does not sync it
	checkpointed := make(chan error, 1)
	go func() { checkpointed <- s.checkpoint(false) }()
	storetest.Eventually(t, "the checkpoint waits to sync", func() bool {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		return s.progress.tail > 0
	})

	s.mutex.Lock()
	covered := s.log.segments.cover(s.log.synced.Load(), s.log.head)
	s.mutex.Unlock()
	s.log.syncMutex.Unlock()
	if err := storetest.Receive(t, checkpointed); err != nil || !covered {
		t.Errorf("the checkpoint gave %v, and the writer could reach all that was unsynced: %t", err, covered)
	}
}
