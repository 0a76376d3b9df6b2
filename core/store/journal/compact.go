package journal

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	// A segment is sparse below this share of live bytes. It is above a half so
	// that a queue, with its index, keeps less than twice its own bytes.
	sparsePercent = 60
	// roundSegments is how many segments' worth of live bytes one round moves.
	roundSegments = 4
	// stepLeaves is how many leaves a step looks into before it lets the writer in.
	stepLeaves = 16
	// stepEntries bounds a step's work when messages are tiny.
	stepEntries = 4096
)

// compaction is one round of emptying sparse segments. It finds their live bytes
// through the index, copies them to the head as pages, and changes the entries.
// None of that is replayed: it becomes real with the checkpoint that ends the
// round, and until then the old segments stay.
type compaction struct {
	*Store
	victims segments
	// copies maps the old address of shared data to the new, so that it stays shared.
	copies map[uint64]uint64

	owners  []*queue
	entries []entry
	bytes   int
}

// compact runs rounds until too little garbage is left.
func (s *Store) compact() error {
	for first := true; !s.isClosing(); first = false {
		free, err := s.directory.FreeBytes()
		if err != nil {
			free = 0
		}
		s.mutex.Lock()
		round := compaction{Store: s, victims: s.chooseVictims(uint64(free), first), copies: map[uint64]uint64{}}
		s.mutex.Unlock()
		if len(round.victims) == 0 {
			break
		}
		if err := round.run(); err != nil {
			round.giveUp(err)
			return err
		}
		if err := s.checkpoint(false); err != nil {
			return err
		}
	}
	return nil
}

// chooseVictims picks the sparsest segments that there is room to move. It passes
// over those that are emptying by themselves, which it judges once a tick.
func (s *Store) chooseVictims(freeBytes uint64, newTick bool) segments {
	var sparse segments
	var garbageBytes, largest uint64
	for _, segment := range s.log.segments {
		if segment.end() > s.log.head {
			break
		}
		live := segment.liveBytes
		if live > 0 && live*100 < int64(segment.size)*sparsePercent && live*8 >= segment.earlierLiveBytes*7 && !segment.unreadable {
			sparse = append(sparse, segment)
			garbageBytes, largest = garbageBytes+segment.size-uint64(live), max(largest, segment.size)
		}
		if newTick {
			segment.earlierLiveBytes = live
		}
	}
	// A round makes garbage of its own: the ends of two segments, and the old pages
	// of the leaves that it changes. Chasing that would never end.
	if garbageBytes <= 2*largest+2*s.index.leafPageBytes {
		return nil
	}

	room := (s.allocator.end.Load() - s.log.head + freeBytes) / 4 * 3
	budget := min(roundSegments*s.limits.maxSegmentBytes+4*s.index.leafPageBytes, room-min(room, s.index.checkpointBytes()))
	slices.SortFunc(sparse, func(a, b *segment) int {
		return cmp.Compare(uint64(a.liveBytes)*b.size, uint64(b.liveBytes)*a.size)
	})
	var victims segments
	for _, segment := range sparse {
		if live := uint64(segment.liveBytes); live <= budget {
			victims, budget = append(victims, segment), budget-live
		}
	}
	slices.SortFunc(victims, func(a, b *segment) int { return cmp.Compare(a.base, b.base) })
	return victims
}

// giveUp leaves segments that cannot be read where they are.
func (c *compaction) giveUp(err error) {
	if errors.Is(err, errNoRoom) || errors.Is(err, store.ErrClosed) || c.failure() != nil {
		return
	}
	c.options.Logger.Error("compaction cannot read some segments and leaves them in place", "error", err)
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for _, segment := range c.victims {
		segment.unreadable = true
	}
}

func (c *compaction) touches(from, to uint64) bool { return len(c.victims.overlapping(from, to)) > 0 }

func (c *compaction) run() error {
	for i := range c.index.shards {
		home := &c.index.shards[i]
		c.mutex.Lock()
		home.dirty = home.dirty || c.touches(home.page.address, home.page.end())
		queues := slices.Collect(maps.Values(home.queues))
		c.mutex.Unlock()
		for _, q := range queues {
			if err := c.visit(q); err != nil {
				return err
			}
		}
	}
	return c.move()
}

func (c *compaction) visit(q *queue) (err error) {
	for from, more := (store.Key{}), true; more && err == nil; {
		if c.isClosing() {
			return store.ErrClosed
		}
		c.mutex.Lock()
		from, more, err = c.gather(q, from)
		c.mutex.Unlock()
		if err == nil && c.stepIsFull() {
			err = c.move()
		}
	}
	return err
}

func (c *compaction) stepIsFull() bool {
	return c.bytes >= c.limits.stepBytes || len(c.entries) >= stepEntries
}

// gather notes the entries from a key on whose data must move, and returns where
// to go on.
func (c *compaction) gather(q *queue, from store.Key) (next store.Key, more bool, err error) {
	for place, opened := q.leafFor(from), 0; place < len(q.leaves); place++ {
		l := q.leaves[place]
		pageMoves := c.touches(l.page.address, l.page.end())
		if !l.dirty() && !pageMoves && !c.touches(l.lowest, l.highest) {
			continue
		}
		if opened++; opened > stepLeaves {
			return l.first, true, c.index.trimCache()
		}
		if err := c.index.load(l); err != nil {
			return from, false, err
		}
		if pageMoves {
			c.index.change(l)
		}
		at, _ := l.search(from)
		for _, e := range l.entries()[at:] {
			if !c.touches(e.data.address, e.data.end()) {
				continue
			}
			if c.stepIsFull() {
				return e.key, true, c.index.trimCache()
			}
			c.owners, c.entries, c.bytes = append(c.owners, q), append(c.entries, e), c.bytes+int(e.data.size)
		}
	}
	return from, false, c.index.trimCache()
}

// move copies the gathered entries' data. It reads without the mutex, and does
// not check what it reads: damage moves with the data, for a scan to report.
func (c *compaction) move() error {
	c.mutex.Lock()
	list := c.log.segments
	c.mutex.Unlock()
	var unread []entry
	for _, e := range c.entries {
		// Data that has a copy is not read again, unless the copy has gone since.
		if address, copied := c.copies[e.data.address]; copied && list.cover(address, address+uint64(e.data.size)) {
			e.data.size = 0
		} else {
			delete(c.copies, e.data.address)
		}
		unread = append(unread, e)
	}
	data, err := c.log.readEntries(list, unread)
	if err != nil {
		return err
	}

	c.mutex.Lock()
	for i := 0; i < len(c.entries) && err == nil; i++ {
		err = c.moveEntry(c.owners[i], &c.entries[i], data[i])
	}
	if err = c.index.finishPages(err); err == nil {
		err = c.index.trimCache()
	}
	c.reviewLog()
	overdue := c.checkpointOverdue()
	c.mutex.Unlock()

	c.owners, c.entries, c.bytes = c.owners[:0], c.entries[:0], 0
	if err == nil && overdue {
		err = c.checkpoint(false)
	}
	return err
}

func (c *compaction) moveEntry(q *queue, old *entry, data []byte) error {
	place, at, found, err := c.index.find(q, old.key)
	if !found || q.leaves[place].entries()[at].data != old.data {
		return err
	}
	address, copied := c.copies[old.data.address]
	if !copied {
		if address, err = c.log.addPage(data, c.index.checkpointBytes()); err != nil {
			return err
		}
		if old.shared {
			c.copies[old.data.address] = address
		}
	}
	c.index.change(q.leaves[place])
	moved := &q.leaves[place].entries()[at].data
	c.log.release(*moved)
	moved.address = address
	c.log.retain(*moved)
	return nil
}
