package journal

import (
	"errors"
	"time"
)

// progress is what the decision to take a checkpoint rests on.
type progress struct {
	tail            uint64 // of the last checkpoint
	checkpointBytes uint64 // what it wrote
	tickBatchesEnd  uint64 // the end of the last batch at the last tick
}

// runMaintenance takes checkpoints and compacts. With both on one goroutine, no
// segment leaves the log in the middle of a step of compaction.
func (s *Store) runMaintenance() {
	ticker := time.NewTicker(s.limits.tick)
	defer ticker.Stop()
	for s.failure() == nil {
		ticked := false
		select {
		case <-s.closing:
			return
		case <-s.maintenanceWake:
		case <-ticker.C:
			ticked = true
		}
		// Any other error has been logged, or has failed the store.
		if err := s.maintain(ticked); errors.Is(err, errNoRoom) {
			s.pause()
		}
	}
}

func (s *Store) maintain(ticked bool) error {
	s.mutex.Lock()
	err := s.releaseDroppedQueues(true)
	due := s.checkpointOverdue() || s.checkpointPays(ticked)
	s.mutex.Unlock()
	if err == nil && due {
		err = s.checkpoint(false)
	}
	if err != nil || !ticked {
		return err
	}
	return s.compact()
}

// checkpointOverdue reports whether recovery would have too much to do. A large
// index stretches the interval, so that checkpoints stay a small share of the log.
func (s *Store) checkpointOverdue() bool {
	return s.log.head-s.progress.tail >= max(s.limits.checkpointBytes, 4*s.progress.checkpointBytes) ||
		s.index.cache.evictions >= s.limits.checkpointEvictions+s.index.queueCount
}

// checkpointPays reports whether a checkpoint would free enough to be worth it.
func (s *Store) checkpointPays(ticked bool) bool {
	quiet := ticked && s.progress.tickBatchesEnd == s.batchesEnd
	if ticked {
		s.progress.tickBatchesEnd = s.batchesEnd
	}
	var deadBytes uint64
	for _, segment := range s.log.segments {
		if s.log.isDead(segment) {
			deadBytes += segment.size
		}
	}
	return deadBytes > 0 && (quiet || s.Full() || deadBytes >= 2*s.progress.checkpointBytes)
}
