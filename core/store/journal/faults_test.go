package journal

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

type logBuffer struct {
	mutex sync.Mutex
	text  bytes.Buffer
}

func (b *logBuffer) logger() *slog.Logger { return slog.New(slog.NewTextHandler(b, nil)) }

func (b *logBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.Write(data)
}

func (b *logBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.text.String()
}

func (b *logBuffer) count(text string) int { return strings.Count(b.String(), text) }

var kibibyte = strings.Repeat("x", 1024)

// fill sends to queue 1, from a sequence on, until the disk is full.
func fill(t *testing.T, s *Store, sequence uint64) (next uint64) {
	t.Helper()
	for ; ; sequence++ {
		batch := send(kibibyte, at(1, sequence))
		batch.Records = []store.Record{{Space: store.NodeSpace, Key: "last", Value: fmt.Append(nil, sequence)}}
		if err := storetest.Try(t, s, batch); errors.Is(err, store.ErrFull) {
			return sequence
		} else if err != nil {
			t.Fatal(err)
		}
	}
}

// The tests that look at Full run on a fake clock, where no tick comes between a
// refusal and the look.
func TestFullDiskLosesNothingAndRecoversWhenSpaceReturns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, logged := faulty.New(), &logBuffer{}
		disk.SetCapacity(1 << 20)
		s := mustOpen(t, Options{FileSystem: disk, Logger: logged.logger()}, small)
		storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1}})
		count := fill(t, s, 0)
		if !s.Full() || count < 600 {
			t.Fatalf("after %d messages, Full is %t", count, s.Full())
		}
		if _, err := s.CreateBody(); !errors.Is(err, store.ErrFull) {
			t.Errorf("CreateBody gave %v", err)
		}
		for _, opened := range []*Store{s, mustOpen(t, Options{FileSystem: disk.PowerLoss(1)}, small)} {
			found, last := len(storetest.ScanAll(t, opened, 1)), storetest.ReadRecords(t, opened, store.NodeSpace)["last"]
			if found != int(count) || last != fmt.Sprint(count-1) {
				t.Errorf("%d confirmed, %d found, and the last record is %s", count, found, last)
			}
		}

		disk.SetCapacity(math.MaxInt64)
		storetest.Eventually(t, "the store has room", func() bool { return !s.Full() })
		storetest.Commit(t, s, send("more", at(1, count)))
		passTicks(2 * calmTicks)
		if logged.count("the disk is full") != 1 || logged.count("has space again") != 1 {
			t.Errorf("logged %s", logged)
		}
	})
}

// passTicks moves the fake clock, and lets the store do all that is then due.
func passTicks(count int) {
	time.Sleep(time.Duration(count) * small.tick)
	synctest.Wait()
}

func TestRefusalKeepsTheStoreFullForAWhile(t *testing.T) {
	for name, test := range map[string]struct {
		capacity int64
		ticks    int
	}{"when space returns at once": {math.MaxInt64, holdTicks}, "when the batch can never fit": {1 << 20, refusalTicks}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				disk := faulty.New()
				disk.SetCapacity(1 << 20)
				s := openOn(t, disk, small)
				if err := storetest.Try(t, s, send(strings.Repeat(kibibyte, 2000), at(1, 1))); !errors.Is(err, store.ErrFull) {
					t.Fatalf("got %v", err)
				}
				disk.SetCapacity(test.capacity)
				if passTicks(test.ticks - 1); !s.Full() {
					t.Error("producers were let in too soon")
				}
				if passTicks(2); s.Full() {
					t.Error("producers are still kept out")
				}
			})
		})
	}
}

func TestDiskThatFillsOverAndOverIsLoggedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, logged := faulty.New(), &logBuffer{}
		s := mustOpen(t, Options{FileSystem: disk, Logger: logged.logger()}, small)
		storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1}})
		for round, next := int64(1), uint64(0); round <= 5; round++ {
			disk.SetCapacity(round << 19)
			if passTicks(holdTicks + 1); s.Full() {
				t.Fatalf("round %d finds no room", round)
			}
			next = fill(t, s, next)
		}
		if logged.count("the disk is full") != 1 || logged.count("has space again") != 0 {
			t.Errorf("logged %s", logged)
		}
	})
}

// Recovery writes again the leaves that left the cache since the last checkpoint.
func TestKilledStoreOpensOnAFullDisk(t *testing.T) {
	sizes := small
	sizes.leafEntries, sizes.cacheBytes, sizes.checkpointBytes, sizes.checkpointEvictions = 64, 32<<10, 1<<20, 4096
	disk := faulty.New()
	disk.SetCapacity(1 << 20)
	s := openOn(t, disk, sizes)
	var count uint64
	for ; ; count += 100 {
		var batch store.Batch
		for sequence := count; sequence < count+100; sequence++ {
			batch.Messages = append(batch.Messages, storetest.Message("m", at(1, sequence), at(2, sequence)))
		}
		if err := storetest.Try(t, s, batch); errors.Is(err, store.ErrFull) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
	}
	if found := storetest.ScanAll(t, mustOpen(t, Options{FileSystem: disk.Kill()}, sizes), 1); len(found) != int(count) || count == 0 {
		t.Errorf("%d confirmed, %d found", count, len(found))
	}
}

func TestRefusalSparesTheBatchesAroundIt(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	storetest.Commit(t, s, store.Batch{Messages: []store.Message{storetest.Message("a", at(1, 1), at(1, 2), at(1, 3))}})
	disk.SetCapacity(1 << 20)

	// While the mutex is held, the batches gather into one group.
	answers := make(chan error, 3)
	s.mutex.Lock()
	for _, batch := range []store.Batch{
		{Removals: []store.Position{at(1, 1)}}, send(strings.Repeat(kibibyte, 2000), at(1, 4)), {Removals: []store.Position{at(1, 3)}},
	} {
		s.Apply(&batch, func(err error) { answers <- err })
	}
	s.mutex.Unlock()
	for _, want := range []error{nil, store.ErrFull, nil} {
		if err := storetest.Receive(t, answers); !errors.Is(err, want) {
			t.Fatalf("got %v, want %v", err, want)
		}
	}
	if found := storetest.ScanAll(t, openOn(t, disk.PowerLoss(1), small), 1); len(found) != 1 || found[0].Key.Sequence != 2 {
		t.Errorf("found %v", found)
	}
	storetest.Eventually(t, "the refusal is forgotten", func() bool { return !s.Full() })
}

func TestConsumersEmptyAFullDisk(t *testing.T) {
	for name, keepOneIn := range map[string]uint64{"wholly": math.MaxUint64, "with stragglers in every segment": 10} {
		t.Run(name, func(t *testing.T) {
			disk := faulty.New()
			disk.SetCapacity(1 << 20)
			s := openOn(t, disk, small)
			for round, start := 0, uint64(1); round < 3; round++ {
				end := fill(t, s, start)
				for ; start < end; start++ {
					if start%keepOneIn != 0 {
						storetest.Commit(t, s, store.Batch{Removals: []store.Position{at(1, start)}})
					}
				}
				settle(t, s)
				storetest.Eventually(t, "the store has room", func() bool { return !s.Full() })
				if found := len(storetest.ScanAll(t, s, 1)); found != int((end-1)/keepOneIn) {
					t.Fatalf("%d of %d are left", found, end-1)
				}
			}
		})
	}
}

func TestBatchBeyondTheReserveWaitsForSpace(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	disk.SetCapacity(disk.UsedBytes())
	batch := store.Batch{Records: []store.Record{{Space: store.NodeSpace, Key: "large", Value: make([]byte, 1<<20)}}}
	answers := make(chan error, 1)
	s.Apply(&batch, func(err error) { answers <- err })
	storetest.Eventually(t, "the store is full", s.Full)
	disk.SetCapacity(math.MaxInt64)
	if err := storetest.Receive(t, answers); err != nil {
		t.Fatal(err)
	}

	disk.SetCapacity(disk.UsedBytes())
	batch.Records[0].Value = make([]byte, 4<<20)
	s.Apply(&batch, func(err error) { answers <- err })
	mustClose(t, s)
	if err := storetest.Receive(t, answers); !errors.Is(err, store.ErrClosed) {
		t.Errorf("at Close the batch got %v", err)
	}
	disk.SetCapacity(math.MaxInt64)
	if size := len(storetest.ReadRecords(t, openOn(t, disk, small), store.NodeSpace)["large"]); size != 1<<20 {
		t.Errorf("the record has %d bytes", size)
	}
}

func TestFloorFeedsFullAndRefusesBodies(t *testing.T) {
	disk, logged := faulty.New(), &logBuffer{}
	disk.SetCapacity(3 << 20)
	s := mustOpen(t, Options{FileSystem: disk, MinFreeBytes: 2 << 20, Logger: logged.logger()}, small)
	writer, err := s.CreateBody()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := writer.Write(make([]byte, 1<<20)); !errors.Is(err, store.ErrFull) || s.Full() {
		t.Errorf("writing into the floor gave %v, and Full is %t", err, s.Full())
	}
	writer.Abort()
	storetest.Eventually(t, "the file is removed", func() bool { return len(filesEndingIn(disk, bodySuffix)) == 0 })

	disk.SetCapacity(2 << 20)
	storetest.Eventually(t, "the store is full", s.Full)
	if _, err := s.CreateBody(); !errors.Is(err, store.ErrFull) {
		t.Errorf("CreateBody gave %v", err)
	}
	disk.SetCapacity(3 << 20)
	storetest.Eventually(t, "the log tells of room", func() bool { return logged.count("has space again") == 1 })
	if logged.count("less free than min-disk-free") != 1 || s.Full() {
		t.Errorf("logged %s", logged)
	}
}

func TestFailedLogIsNeverRetried(t *testing.T) {
	for operation, cause := range map[faulty.Operation]error{faulty.Sync: syscall.EIO, faulty.Write: syscall.ENOSPC} {
		t.Run(string(operation), func(t *testing.T) {
			disk, failures := faulty.New(), make(chan error, 10)
			s := mustOpen(t, Options{FileSystem: disk, OnFailure: func(err error) { failures <- err }}, defaultLimits)
			storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1}, Messages: send("safe", at(1, 1)).Messages})
			var calls atomic.Int32
			disk.Intercept(func(call faulty.Call) error {
				if call.Operation == operation && strings.HasSuffix(call.Path, segmentSuffix) && calls.Add(1) == 1 {
					return cause
				}
				return nil
			})

			unknown := send("unknown", at(1, 2))
			unknown.Messages[0].Body = storetest.WriteBody(t, s, []byte("large"))
			errs := []error{storetest.Try(t, s, unknown), storetest.Receive(t, failures)}
			unknown.Messages[0].Body.Release()
			errs = append(errs, storetest.Try(t, s, send("later", at(1, 3))), storetest.Try(t, s, store.Batch{}), s.Close())
			for _, err := range errs {
				if err == nil || errors.Is(err, store.ErrFull) || !strings.Contains(err.Error(), cause.Error()) {
					t.Errorf("got %v", err)
				}
			}
			if calls.Load() != 1 || len(failures) != 0 {
				t.Errorf("%d calls, and %d more failures", calls.Load(), len(failures))
			}
			found := storetest.ScanAll(t, openOn(t, disk.Kill(), defaultLimits), 1)
			if len(found) == 0 || len(found) > 2 || string(found[0].Data) != "safe" {
				t.Errorf("found %v", found)
			}
		})
	}
}

// Whichever call fails, the store goes on or stops, and keeps what it confirmed.
func TestAnyFailedCallLosesNothing(t *testing.T) {
	for failing := int64(1); failing < 900; failing += 1 + failing/12 {
		disk, workload := faulty.New(), storetest.NewWorkload(uint64(failing))
		workload.NoBodies = true
		var calls atomic.Int64
		disk.Intercept(func(faulty.Call) error {
			if calls.Add(1) == failing {
				return syscall.EIO
			}
			return nil
		})
		confirmed, unconfirmed := storetest.NewModel(), []storetest.Step(nil)
		if s, err := open(Options{Directory: directory, FileSystem: disk}, tiny); err == nil {
			for calls.Load() < failing+50 && len(unconfirmed) == 0 {
				if step := workload.Next(); storetest.Try(t, s, step.Batch) == nil {
					confirmed.Apply(step)
				} else {
					unconfirmed = append(unconfirmed, step)
				}
			}
			_ = s.Close()
		}
		before := faulty.Call{Path: fmt.Sprint("the end, with call ", failing, " failed")}
		checkRecovery(t, crash{disk: disk.PowerLoss(uint64(failing)), before: before}, confirmed, unconfirmed)
	}
}

func TestStoreWaitsOutALackOfDescriptors(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, tiny)
	var refusals atomic.Int32
	stop := disk.Intercept(func(call faulty.Call) error {
		if call.Operation == faulty.Open || call.Operation == faulty.Create {
			refusals.Add(1)
			return syscall.EMFILE
		}
		return nil
	})
	if _, err := s.CreateBody(); !errors.Is(err, syscall.EMFILE) {
		t.Errorf("CreateBody gave %v", err)
	}
	batch, answers := send(strings.Repeat(kibibyte, 30), at(1, 1)), make(chan error, 1)
	s.Apply(&batch, func(err error) { answers <- err })
	storetest.Eventually(t, "the store has tried again", func() bool { return refusals.Load() > 10 })
	stop()
	if err := storetest.Receive(t, answers); err != nil || len(storetest.ScanAll(t, s, 1)) != 1 {
		t.Errorf("afterwards: %v", err)
	}
}

func TestDescriptorsAreBounded(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, tiny)
	disk.Intercept(func(faulty.Call) error {
		if open := disk.OpenFiles(); open > 2*tiny.openFiles+1 && !t.Failed() {
			t.Errorf("%d files are open", open)
		}
		return nil
	})
	var uploads sync.WaitGroup
	for sequence := range uint64(200) {
		writer, err := s.CreateBody()
		if err != nil {
			t.Fatal(err)
		}
		uploads.Go(func() {
			_, writeErr := fmt.Fprint(writer, sequence)
			body, err := writer.Finish(true)
			if err = errors.Join(writeErr, err); err != nil {
				t.Error(err)
				return
			}
			batch := send(kibibyte, at(1, sequence))
			batch.Messages[0].Body = body
			s.Apply(&batch, func(error) { body.Release() })
		})
	}
	uploads.Wait()
	entries := storetest.ScanAll(t, s, 1)
	for i, entry := range entries {
		if content := storetest.ReadBody(t, entry.Body); string(content) != fmt.Sprint(i) {
			t.Fatalf("body %d reads %q", i, content)
		}
	}
	storetest.Commit(t, s, store.Batch{DroppedQueues: []store.QueueID{1}})
	storetest.Eventually(t, "the files are removed", func() bool { return len(filesEndingIn(disk, bodySuffix)) == 0 })
	if len(entries) != 200 {
		t.Errorf("%d entries", len(entries))
	}
}

func TestOversizedMessageIsRefused(t *testing.T) {
	s := openOn(t, faulty.New(), small)
	part := make([]byte, maxItemBytes/3+1) // never touched, so it takes no memory
	batch := send("", at(1, 1))
	batch.Messages[0].Parts = [3][]byte{part, part, part}
	if err := storetest.Try(t, s, batch); !errors.Is(err, errTooLarge) || s.Full() {
		t.Errorf("got %v, and Full is %t", err, s.Full())
	}
	storetest.Commit(t, s, send("next", at(1, 1)))
}
