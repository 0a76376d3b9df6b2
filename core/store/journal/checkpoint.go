package journal

import (
	"math"
	"runtime"
)

// gentlePasses is how often a checkpoint goes over the index in steps before it
// keeps the writer out to catch up. Each pass finds only what changed during the
// one before.
const gentlePasses = 3

// checkpoint saves the index, names it in the manifest, and then retires the
// segments that it does not need. Only one goroutine at a time may call it. For a
// volatile store, the last part is all there is to do.
func (s *Store) checkpoint(closed bool) error {
	s.mutex.Lock()
	pageBytes, err := s.saveIndex()
	if err != nil {
		s.mutex.Unlock()
		return err
	}
	m := manifest{salt: s.log.salt, tail: s.log.head, root: s.index.root, closed: closed}
	list, dead := s.log.segments, s.log.dead()
	s.progress.tail, s.progress.checkpointBytes = m.tail, pageBytes
	s.index.cache.evictions, s.index.cache.evictedBytes = 0, 0
	// Recovery or a full disk may have left the cache too large.
	s.index.cache.trimAboveBytes = s.limits.cacheBytes
	err = s.index.trimCache()
	s.mutex.Unlock()
	if err != nil {
		return err
	}

	if !s.options.Volatile {
		if err := s.log.sync(list, m.tail); err != nil {
			return err
		}
		if err := s.writeManifest(m); err != nil {
			return err
		}
	}
	s.mutex.Lock()
	s.log.leaveOut(dead)
	s.reviewLog()
	s.mutex.Unlock()
	s.allocator.retire(dead)
	return nil
}

// saveIndex returns with the whole index in the log, having given up the mutex
// now and then on the way.
func (s *Store) saveIndex() (pageBytes uint64, err error) {
	for pass := 0; ; pass++ {
		stepBytes := s.limits.stepBytes
		if pass >= gentlePasses {
			stepBytes = math.MaxInt
		}
		if err := s.releaseDroppedQueues(pass < gentlePasses); err != nil {
			return 0, err
		}
		steps := 0
		for part, finished := 0, s.options.Volatile; !finished; steps++ {
			if steps > 0 {
				s.yield()
			}
			part, finished, err = s.index.saveParts(part, stepBytes)
			pageBytes += uint64(len(s.log.pages))
			if err := s.index.finishPages(err); err != nil {
				return 0, err
			}
		}
		if steps <= 1 {
			break
		}
	}
	if s.options.Volatile {
		return 0, nil
	}
	return pageBytes, s.index.finishPages(s.index.saveRoot())
}

// yield lets others have the mutex.
func (s *Store) yield() {
	s.mutex.Unlock()
	runtime.Gosched()
	s.mutex.Lock()
}

func (s *Store) releaseDroppedQueues(gently bool) error {
	for len(s.index.dropped) > 0 {
		if err := s.index.releaseDropped(); err != nil {
			return s.fail(err)
		}
		if gently {
			s.yield()
		}
	}
	if len(s.index.unusedBodies) > 0 {
		s.inbox.Wake()
	}
	return nil
}

// saveParts saves what has changed, from one part on, until it has gathered
// stepBytes. The parts are the shards of queues, then each leaf of records.
func (x *index) saveParts(part, stepBytes int) (next int, finished bool, err error) {
	for ; part < queueShards+len(x.records.leaves); part++ {
		if len(x.log.pages) >= stepBytes {
			return part, false, nil
		}
		if part < queueShards {
			err = x.saveShard(&x.shards[part])
		} else {
			err = x.save(x.records.leaves[part-queueShards], 0)
		}
		if err != nil {
			return part, false, err
		}
	}
	return part, true, x.saveShard(&x.shards[recordShard])
}

func (x *index) saveShard(s *shard) (err error) {
	if !s.dirty {
		return nil
	}
	for _, q := range s.queues {
		for _, l := range q.leaves {
			if err := x.save(l, 0); err != nil {
				return err
			}
		}
	}
	var page extent
	if len(s.queues)+len(s.bodies) > 0 {
		x.scratch = appendShard(x.scratch[:0], s)
		if page, err = x.addPage(0); err != nil {
			return err
		}
	}
	x.log.release(s.page)
	s.page, s.dirty = page, false
	return nil
}

func (x *index) saveRoot() error {
	x.log.release(x.root)
	x.scratch = appendRoot(x.scratch[:0], x.describeRoot())
	page, err := x.addPage(0)
	if err != nil {
		x.log.retain(x.root)
		return err
	}
	x.root = page
	return nil
}
