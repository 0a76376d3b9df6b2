package journal

import (
	"sync"
	"sync/atomic"
)

// space knows whether the store is full, and logs when that changes.
type space struct {
	*environment

	mutex      sync.Mutex
	starved    atomic.Bool // the log is on its reserve and cannot grow
	belowFloor atomic.Bool
	full       atomic.Bool
}

func (s *space) set(cause *atomic.Bool, value bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	cause.Store(value)
	full := s.starved.Load() || s.belowFloor.Load()
	switch {
	case full == s.full.Load():
	case !full:
		s.options.Logger.Info("the disk has space again", "directory", s.options.Directory)
	case s.starved.Load():
		s.options.Logger.Warn("the disk is full: producers wait and consumers go on", "directory", s.options.Directory)
	default:
		s.options.Logger.Warn("the disk has less free than min-disk-free: producers wait and consumers go on",
			"directory", s.options.Directory, "min-disk-free", s.options.MinFreeBytes)
	}
	s.full.Store(full)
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
	s.set(&s.belowFloor, free < s.options.MinFreeBytes)
	return free-size >= s.options.MinFreeBytes
}
