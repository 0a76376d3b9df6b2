package journal

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	// After a refusal the store stays full for holdTicks, whatever space turns up,
	// so that the refused producer's next message waits and is not refused too.
	holdTicks = 5
	// It then stays full until the refused write would fit, but for refusalTicks at
	// most: one batch too large for the disk must not hold up all others for ever.
	refusalTicks = 25
	// The log tells of space only once it has lasted for calmTicks. A disk that
	// consumers empty as fast as producers fill it thus costs one line.
	calmTicks = 50
)

// space knows whether the store is full, and logs when that changes.
type space struct {
	*environment

	starved    atomic.Bool // the log is on its reserve and cannot grow
	belowFloor atomic.Bool
	full       atomic.Bool

	// mutex guards the fields below, and changes to those above.
	mutex       sync.Mutex
	refusedGoal uint64 // the address that the last refused write had to reach
	refusedAt   time.Time
	lastFull    time.Time
	warned      bool
}

// refuse notes a write that the log had no room for.
func (s *space) refuse(goal uint64) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.refusedGoal, s.refusedAt = goal, time.Now()
	s.set(&s.starved, true)
}

// refused returns how far the log must reach for the last refused write, or zero.
func (s *space) refused() uint64 {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.rememberedGoal()
}

func (s *space) rememberedGoal() uint64 {
	if time.Since(s.refusedAt) >= refusalTicks*s.limits.tick {
		return 0
	}
	return s.refusedGoal
}

// review decides whether a log that ends at end is starved.
func (s *space) review(end uint64, shortOfReserve bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.set(&s.starved, shortOfReserve || end < s.rememberedGoal() || time.Since(s.refusedAt) < holdTicks*s.limits.tick)
}

func (s *space) set(cause *atomic.Bool, value bool) {
	cause.Store(value)
	full := s.starved.Load() || s.belowFloor.Load()
	if s.full.Swap(full) || full {
		s.lastFull = time.Now()
	}
	switch {
	case full == s.warned:
	case !full:
		if time.Since(s.lastFull) >= calmTicks*s.limits.tick {
			s.warned = false
			s.options.Logger.Info("the disk has space again", "directory", s.options.Directory)
		}
	case s.starved.Load():
		s.warned = true
		s.options.Logger.Warn("the disk is full: producers wait and consumers go on", "directory", s.options.Directory)
	default:
		s.warned = true
		s.options.Logger.Warn("the disk has less free than min-disk-free: producers wait and consumers go on",
			"directory", s.options.Directory, "min-disk-free", s.options.MinFreeBytes)
	}
}

// measure holds the free space against the floor.
func (s *space) measure() { s.allows(0) }

// allows reports whether size more bytes would leave the floor free. A disk that
// cannot tell its free space is left to refuse the write itself.
func (s *space) allows(size int64) bool {
	if s.options.MinFreeBytes <= 0 {
		return true
	}
	free, err := s.directory.FreeBytes()
	if err != nil {
		return true
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.set(&s.belowFloor, free < s.options.MinFreeBytes)
	return free-size >= s.options.MinFreeBytes
}
