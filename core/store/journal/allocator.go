package journal

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/store/filesystem"
)

const (
	nextSegmentName = "segment" + temporarySuffix
	// A sync over blocks that were written before takes half as long as one over
	// blocks that were only allocated. So new segments are filled with zeros,
	// unless the log is moving so fast that bandwidth counts for more.
	bulkBytesPerSecond = 24 << 20
	// retiredTicks is how long a retired segment waits to be recycled.
	retiredTicks = 5
)

var zeros [256 << 10]byte

// allocator keeps segments ready past the log's head, by recycling retired ones
// where it can. It never takes the store's mutex.
type allocator struct {
	*environment
	space *space
	files *fileCache
	wake  chan struct{}

	// The log tells how far it must reach to hold its reserve (zero: nowhere),
	// how much to keep ready beyond that, and how large segments should be.
	needed       atomic.Uint64
	aheadBytes   atomic.Uint64
	segmentBytes atomic.Uint64
	// demands counts those who are waiting for the log to grow.
	demands atomic.Int32

	growthMutex sync.Mutex
	end         atomic.Uint64 // of the last segment, ready ones included
	lastGrowth  time.Time
	lastSize    uint64

	listMutex sync.Mutex
	ready     segments
	retired   segments
}

func (a *allocator) run() {
	ticker := time.NewTicker(a.limits.tick)
	defer ticker.Stop()
	for a.failure() == nil {
		a.replenish()
		select {
		case <-a.closing:
			return
		case <-a.wake:
		case <-ticker.C:
			a.replenish()
			if a.space.full.Load() {
				a.removeRetired(0)
			} else {
				a.removeRetired(retiredTicks * a.limits.tick)
			}
			a.space.measure()
		}
	}
}

// expect tells the allocator what the log needs now, and how large its frames are.
func (a *allocator) expect(needed, segmentBytes, frameBytes uint64) {
	aheadBytes := segmentBytes + min(2*frameBytes, 4*segmentBytes)
	a.needed.Store(needed)
	a.aheadBytes.Store(aheadBytes)
	a.segmentBytes.Store(segmentBytes)
	if needed+aheadBytes > a.end.Load() && !a.space.starved.Load() {
		signal(a.wake)
	}
}

// replenish stays ahead of what is needed, and decides whether the log is starved.
func (a *allocator) replenish() {
	a.growthMutex.Lock()
	defer a.growthMutex.Unlock()
	needed := a.needed.Load()
	err := a.grow(needed+a.aheadBytes.Load(), false)
	// It takes more room to end starvation than to avoid it, so that producers are
	// not let in for a message or two.
	marginBytes := a.limits.minSegmentBytes
	if a.space.starved.Load() {
		marginBytes *= 2
	}
	shortOfReserve := errors.Is(err, errNoRoom) && a.end.Load() < needed+marginBytes
	if err == nil {
		_ = a.grow(a.space.refused(), true) // the log's end tells how that went
	}
	a.space.review(a.end.Load(), shortOfReserve)
}

// demand grows the log to goal at once, or returns errNoRoom. A starved log is
// left to the next tick, so that refusals are cheap.
func (a *allocator) demand(goal uint64) error {
	if goal <= a.end.Load() {
		return nil
	}
	if a.space.starved.Load() {
		a.space.refuse(goal)
		return errNoRoom
	}
	a.demands.Add(1)
	defer a.demands.Add(-1)
	a.growthMutex.Lock()
	defer a.growthMutex.Unlock()
	err := a.grow(goal, true)
	if errors.Is(err, errNoRoom) {
		a.space.refuse(goal)
	}
	return err
}

// grow adds segments up to goal. If whole, it takes no space unless it can have all.
func (a *allocator) grow(goal uint64, whole bool) error {
	for a.end.Load() < goal {
		if err := a.failure(); err != nil {
			return err
		}
		wanted := max(a.segmentBytes.Load(), a.limits.minSegmentBytes)
		var err error
		switch old := a.takeRetired(0); {
		case old == nil && whole:
			missing := goal - a.end.Load()
			err = a.create(min(max(wanted, missing), a.limits.maxSegmentBytes), missing)
		case old == nil:
			err = a.create(wanted, 0)
		case old.size < wanted/4 && !a.space.starved.Load():
			a.files.remove(old.name)
		default:
			err = a.install(old.name, old.size)
		}
		switch {
		case err == nil:
		case errors.Is(err, errNoRoom), filesystem.OutOfSpace(err), filesystem.OutOfDescriptors(err):
			return errNoRoom
		default:
			return a.fail(err)
		}
	}
	return nil
}

// create makes a segment of size bytes, or less if that is all there is. It is
// complete and safe before it gets its name.
func (a *allocator) create(size, leastFreeBytes uint64) error {
	free, err := a.directory.FreeBytes()
	if err != nil {
		return err
	}
	if uint64(free) < max(leastFreeBytes, a.limits.minSegmentBytes) {
		return errNoRoom
	}
	size = min(size, uint64(free)) / a.limits.minSegmentBytes * a.limits.minSegmentBytes
	created := false
	err = a.files.patiently(func() error {
		return a.files.create(nextSegmentName, func(file filesystem.File) error {
			created = true
			return a.fill(file, int64(size))
		})
	})
	if err == nil {
		return a.install(nextSegmentName, size-fileHeaderBytes)
	}
	if created {
		a.files.remove(nextSegmentName)
	}
	return err
}

func (a *allocator) fill(file filesystem.File, size int64) error {
	if err := file.Allocate(size); err != nil {
		return err
	}
	bulk := time.Since(a.lastGrowth).Seconds()*bulkBytesPerSecond < float64(a.lastSize)
	for offset := int64(0); offset < size && !bulk && !a.options.Volatile; offset += int64(len(zeros)) {
		if a.demands.Load() > 0 || a.isClosing() {
			break
		}
		// Small syncs keep the writer's own from queueing behind a large one.
		if offset > 0 {
			if err := file.Sync(); err != nil {
				return err
			}
		}
		if _, err := file.WriteAt(zeros[:min(int64(len(zeros)), size-offset)], offset); err != nil {
			return err
		}
	}
	if _, err := file.WriteAt(fileHeader(segmentMagic, formatVersion), 0); err != nil || a.options.Volatile {
		return err
	}
	return file.Sync()
}

// install names a file as the log's next segment.
func (a *allocator) install(name string, size uint64) error {
	added := newSegment(a.end.Load(), size)
	a.files.forget(name)
	if err := a.directory.Rename(name, added.name); err != nil {
		a.files.remove(name)
		return err
	}
	if err := a.syncDirectory(); err != nil {
		return err
	}
	a.lastGrowth, a.lastSize = time.Now(), size
	a.listMutex.Lock()
	defer a.listMutex.Unlock()
	a.ready = append(a.ready, added)
	a.end.Store(added.end())
	return nil
}

func (a *allocator) takeReady() (ready segments) {
	a.listMutex.Lock()
	defer a.listMutex.Unlock()
	ready, a.ready = a.ready, nil
	return ready
}

// retire takes over segments that no recovery will need.
func (a *allocator) retire(dead segments) {
	a.listMutex.Lock()
	defer a.listMutex.Unlock()
	for _, segment := range dead {
		segment.retiredAt = time.Now()
	}
	a.retired = append(a.retired, dead...)
	signal(a.wake)
}

func (a *allocator) takeRetired(leastAge time.Duration) *segment {
	a.listMutex.Lock()
	defer a.listMutex.Unlock()
	for i, segment := range a.retired {
		if segment.readers.Load() == 0 && time.Since(segment.retiredAt) >= leastAge {
			a.retired = slices.Delete(a.retired, i, i+1)
			return segment
		}
	}
	return nil
}

func (a *allocator) removeRetired(leastAge time.Duration) {
	for old := a.takeRetired(leastAge); old != nil; old = a.takeRetired(leastAge) {
		a.files.remove(old.name)
	}
}
