package cli

import (
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Go's collector runs whenever the heap has doubled. A broker that keeps up has
// a tiny heap, which doubles hundreds of times a second, and one with a backlog
// has a large heap, which should not double at all. So we set the room to grow
// in: more while collections come quickly, and at least half of the live heap.
const (
	minHeadroomBytes = 4 << 20
	maxHeadroomBytes = 32 << 20
	minGrowthPercent = 50

	busyInterval = 50 * time.Millisecond
	calmInterval = 500 * time.Millisecond
	// After idleInterval without a collection, the room goes back to the system.
	idleInterval = 5 * time.Second
)

// tuneCollector governs the process's collector until stop is called, unless the
// user has done so.
func tuneCollector() (stop func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	if limit, err := memlimit.FromCgroup(); err == nil && limit > 0 {
		debug.SetMemoryLimit(int64(min(limit, math.MaxInt64) / 10 * 9))
	}
	stopped := make(chan struct{})
	go governCollector(stopped, nextHeadroom)
	return func() { close(stopped) }
}

func governCollector(stopped <-chan struct{}, next func(headroom uint64, interval time.Duration) uint64) {
	collected := make(chan struct{}, 1)
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	headroom, percent := uint64(minHeadroomBytes), 100
	for {
		// With a pointer in it, this object shares its block with no other.
		runtime.AddCleanup(new(*byte), func(collected chan struct{}) { collected <- struct{}{} }, collected)
		since := time.Now()
		var idle <-chan time.Time
		if headroom > minHeadroomBytes {
			idle = time.After(idleInterval)
		}
		select {
		case <-stopped:
			return
		case <-collected:
			headroom = next(headroom, time.Since(since))
		case <-idle:
			headroom = minHeadroomBytes
			debug.FreeOSMemory()
			<-collected
		}
		metrics.Read(live)
		// A change stops the world, so a small one is not worth making.
		if wanted := growthPercent(headroom, live[0].Value.Uint64()); wanted < percent*9/10 || wanted > percent*11/10 {
			percent = wanted
			debug.SetGCPercent(percent)
		}
	}
}

func nextHeadroom(headroom uint64, interval time.Duration) uint64 {
	switch {
	case interval < busyInterval:
		return min(2*headroom, maxHeadroomBytes)
	case interval > calmInterval:
		return max(headroom/2, minHeadroomBytes)
	}
	return headroom
}

// growthPercent allows for the runtime's treating a heap as 4 MiB at least.
func growthPercent(headroom, liveBytes uint64) int {
	return max(minGrowthPercent, int(headroom*100/max(liveBytes, 4<<20)))
}
