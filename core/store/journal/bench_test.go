package journal

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

func openForBenchmark(b *testing.B, volatile bool) *Store {
	s := mustOpen(b, Options{Directory: b.TempDir(), Volatile: volatile}, defaultLimits)
	storetest.Commit(b, s, store.Batch{CreatedQueues: []store.QueueID{1}})
	b.ReportAllocs()
	return s
}

// pipeline applies count changes in batches of 100, with ten batches under way.
// change may use the placement that it is given.
func pipeline(b *testing.B, s *Store, count int, change func(batch *store.Batch, number uint64, placement []store.Placement)) {
	window := make(chan struct{}, 10)
	done := func(err error) {
		if err != nil {
			b.Error(err)
		}
		<-window
	}
	before := processorTime(b)
	defer func() { b.ReportMetric(float64(processorTime(b)-before)/float64(count), "cpu-ns/op") }()
	var batch store.Batch
	placements := make([]store.Placement, 100)
	for number := range count {
		change(&batch, uint64(number), placements[number%100:][:1])
		if number%100 == 99 || number == count-1 {
			window <- struct{}{}
			s.Apply(&batch, done)
			batch.Reset()
		}
	}
	storetest.Commit(b, s, store.Batch{})
}

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func enqueue(data []byte) func(*store.Batch, uint64, []store.Placement) {
	return func(batch *store.Batch, sequence uint64, placement []store.Placement) {
		placement[0].Position = at(1, sequence)
		batch.Messages = append(batch.Messages, store.Message{Parts: [3][]byte{data}, Placements: placement})
	}
}

// One operation is a message that is enqueued, and removed 500 messages later.
func BenchmarkEnqueueAndRemove(b *testing.B) {
	for _, test := range []struct {
		size     int
		volatile bool
	}{{256, true}, {256, false}, {1024, false}, {10 << 10, false}} {
		b.Run(fmt.Sprintf("bytes=%d/volatile=%t", test.size, test.volatile), func(b *testing.B) {
			s, add := openForBenchmark(b, test.volatile), enqueue(make([]byte, test.size))
			b.SetBytes(int64(test.size))
			b.ResetTimer()
			pipeline(b, s, b.N, func(batch *store.Batch, sequence uint64, placement []store.Placement) {
				add(batch, sequence, placement)
				batch.Removals = append(batch.Removals, at(1, sequence-500))
			})
		})
	}
}

func BenchmarkAwaitedSends(b *testing.B) {
	for _, producers := range []int{1, 16} {
		b.Run(fmt.Sprint("producers=", producers), func(b *testing.B) {
			s := openForBenchmark(b, false)
			var group sync.WaitGroup
			b.ResetTimer()
			for producer := range producers {
				group.Go(func() {
					answer := make(chan error, 1)
					done := func(err error) { answer <- err }
					batch := send(kibibyte, at(1, 0))
					for sequence := producer; sequence < b.N; sequence += producers {
						batch.Messages[0].Placements[0].Position = at(1, uint64(sequence))
						batch.Removals = append(batch.Removals[:0], at(1, uint64(sequence-producers)))
						s.Apply(&batch, done)
						if err := <-answer; err != nil {
							b.Error(err)
						}
					}
				})
			}
			group.Wait()
		})
	}
}

func BenchmarkScheduleAtRandom(b *testing.B) {
	s, add := openForBenchmark(b, false), enqueue(make([]byte, 256))
	random := rand.New(rand.NewPCG(1, 1))
	b.ResetTimer()
	pipeline(b, s, b.N, func(batch *store.Batch, sequence uint64, placement []store.Placement) {
		add(batch, sequence, placement)
		placement[0].Key.Rank = 1<<40 + random.Uint64N(1<<30)
	})
}

func BenchmarkRewriteRecords(b *testing.B) {
	s, keys, value := openForBenchmark(b, false), make([]string, 300_000), make([]byte, 8)
	for i := range keys {
		keys[i] = fmt.Sprint("sensors/", i)
	}
	random := rand.New(rand.NewPCG(1, 1))
	b.ResetTimer()
	pipeline(b, s, b.N, func(batch *store.Batch, _ uint64, _ []store.Placement) {
		batch.Records = append(batch.Records, store.Record{Space: store.NodeSpace, Key: keys[random.IntN(len(keys))], Value: value})
	})
}

// BenchmarkBacklog queues b.N messages of 1 KiB, stops as a killed process would,
// opens the store again and drains it. Run it with, say, -benchtime 5000000x.
func BenchmarkBacklog(b *testing.B) {
	heapMebibytes := func() float64 {
		var statistics runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&statistics)
		return float64(statistics.HeapAlloc) / (1 << 20)
	}
	s, start := openForBenchmark(b, false), time.Now()
	pipeline(b, s, b.N, enqueue([]byte(kibibyte)))
	b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), "enqueued/s")
	b.ReportMetric(heapMebibytes(), "heap-MiB")

	_ = s.fail(store.ErrClosed) // which keeps Close from taking a checkpoint
	_ = s.Close()
	start = time.Now()
	s = mustOpen(b, s.options, defaultLimits)
	b.ReportMetric(time.Since(start).Seconds()*1000, "open-ms")

	start = time.Now()
	var batch store.Batch
	for next := uint64(0); next < uint64(b.N); batch.Reset() {
		entries, _, err := s.Scan(1, at(1, next).Key, storetest.End, store.Limit{Count: 1000, Bytes: 1 << 20})
		if err != nil || len(entries) == 0 || entries[0].Key.Sequence != next {
			b.Fatalf("at %d: %d entries and %v", next, len(entries), err)
		}
		for _, found := range entries {
			batch.Removals = append(batch.Removals, store.Position{Queue: 1, Key: found.Key})
		}
		s.Apply(&batch, nil)
		next += uint64(len(entries))
	}
	b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), "drained/s")
}

func BenchmarkOpenAndClose(b *testing.B) {
	options := Options{Directory: b.TempDir()}
	for b.Loop() {
		s, err := Open(options)
		if err != nil {
			b.Fatal(err)
		}
		mustClose(b, s)
	}
}
