package journal

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

// snapshot implements store.Snapshot. What is in the log never changes, so it is
// enough to keep the segments and to copy the leaves that are not there yet. It
// writes nothing, and so works on a full disk.
type snapshot struct {
	log     *log
	pinned  segments
	queues  map[store.QueueID]store.Summary
	leaves  []frozenLeaf
	records []frozenLeaf
	bodies  map[uint64]*body // each with a hold
	buffer  []byte
	// inspection, unless nil, is told of damage, and the walk goes on past it.
	inspection *Inspection
}

// frozenLeaf is a leaf as it was. It has a page in the log, or else its own copy.
type frozenLeaf struct {
	queue           store.QueueID
	ofRecords       bool
	first           store.Key
	count           int
	page            extent
	copied          []byte
	lowest, highest uint64
}

type placedEntry struct {
	queue store.QueueID
	entry
}

var _ store.Snapshotter = (*Store)(nil)

// Snapshot implements store.Snapshotter.
func (s *Store) Snapshot() (store.Snapshot, error) {
	if err := s.lockCurrent(); err != nil {
		return nil, err
	}
	defer s.mutex.Unlock()
	taken := newSnapshot(s.log, slices.DeleteFunc(slices.Clone(s.log.segments), s.log.isDead))
	for number := range s.index.shards {
		taken.freeze(s.index, number)
	}
	return taken, nil
}

func newSnapshot(from *log, needed segments) *snapshot {
	for _, segment := range needed {
		segment.readers.Add(1)
	}
	return &snapshot{log: from, pinned: needed, queues: map[store.QueueID]store.Summary{}, bodies: map[uint64]*body{}}
}

// freeze adds one shard of an index.
func (s *snapshot) freeze(x *index, number int) {
	for id, q := range x.shards[number].queues {
		list := &s.records
		if q != x.records {
			list, s.queues[id] = &s.leaves, q.summary()
		}
		for _, l := range q.leaves {
			*list = append(*list, x.freezeLeaf(id, l))
		}
	}
	for id, used := range x.shards[number].bodies {
		used.Hold()
		s.bodies[id] = used
	}
}

func (x *index) freezeLeaf(id store.QueueID, l *leaf) frozenLeaf {
	frozen := frozenLeaf{
		queue: id, ofRecords: l.owner == x.records, first: l.first, count: l.length(),
		page: l.page, lowest: l.lowest, highest: l.highest,
	}
	if l.dirty() {
		x.scratch = appendLeaf(x.scratch[:0], l.entries())
		frozen.copied = bytes.Clone(x.scratch)
		frozen.lowest, frozen.highest = dataRange(l.entries())
	}
	return frozen
}

func (s *snapshot) Queues() map[store.QueueID]store.Summary { return s.queues }

func (s *snapshot) Close() error {
	s.pinned.unpin()
	for _, held := range s.bodies {
		held.Release()
	}
	s.pinned, s.bodies = nil, nil
	return nil
}

func (s *snapshot) Records(visit func(store.Record) error) error {
	return s.walk(s.records, func(owners []placedEntry, data []byte, err error) error {
		space := store.Space(owners[0].key.Rank >> 56)
		if err != nil {
			return s.inspection.note(Loss{Kind: LostRecords, Space: space, Count: 1, Remains: data, Cause: err})
		}
		key, value, _ := splitRecord(data)
		return visit(store.Record{Space: space, Key: string(key), Value: value})
	})
}

func (s *snapshot) Messages(visit func(store.Message) error) error {
	var placements []store.Placement
	return s.walk(s.leaves, func(owners []placedEntry, data []byte, err error) error {
		message := store.Message{Parts: [3][]byte{data}}
		if id := owners[0].body; id != 0 && err == nil {
			message.Body = s.bodies[id]
			if s.inspection != nil {
				message.Body, err = s.inspection.soundBody(id, s.bodies[id])
			}
		}
		placements = placements[:0]
		for _, owner := range owners {
			position := store.Position{Queue: owner.queue, Key: owner.key}
			placements = append(placements, store.Placement{Position: position, Attempts: owner.attempts})
			if err == nil {
				continue
			}
			if err := s.inspection.note(Loss{Kind: LostMessages, First: position, Count: 1, Remains: data, Cause: err}); err != nil {
				return err
			}
		}
		if err != nil {
			return nil
		}
		message.Placements = placements
		return visit(message)
	})
}

// dataVisitor gets the entries that share some data, and why that is unsound, if it is.
type dataVisitor func(owners []placedEntry, data []byte, err error) error

// walk goes through the leaves' entries in the order of the log. That reads the
// disk in order, and brings together the queues that share a message. To bound
// its memory, it takes one window of addresses at a time.
func (s *snapshot) walk(leaves []frozenLeaf, visit dataVisitor) error {
	slices.SortFunc(leaves, func(a, b frozenLeaf) int { return cmp.Compare(a.lowest, b.lowest) })
	var window []placedEntry
	for from := uint64(0); from < math.MaxUint64; {
		for len(leaves) > 0 && leaves[0].highest < from {
			leaves = leaves[1:]
		}
		var err error
		if window, from, err = s.fillWindow(window[:0], leaves, from); err != nil {
			return err
		}
		if err := s.visitWindow(window, visit); err != nil {
			return err
		}
	}
	return nil
}

// fillWindow returns, sorted, all the entries whose data starts in [from, to).
func (s *snapshot) fillWindow(window []placedEntry, leaves []frozenLeaf, from uint64) (_ []placedEntry, to uint64, err error) {
	to, capacity := math.MaxUint64, s.log.limits.windowEntries
	var entries []entry
	for i := 0; i < len(leaves) && leaves[i].lowest < to; i++ {
		l := &leaves[i]
		if l.highest < from || l.count == 0 {
			continue
		}
		if entries, err = s.readLeaf(l, entries); err != nil {
			if err := s.inspection.note(l.loss(err)); err != nil {
				return nil, 0, err
			}
			l.count = 0
			continue
		}
		for _, e := range entries {
			if from <= e.data.address && e.data.address < to {
				window = append(window, placedEntry{l.queue, e})
			}
		}
		if len(window) >= capacity {
			sortByData(window)
			to = window[len(window)/2].data.address + 1
			window = slices.DeleteFunc(window, func(e placedEntry) bool { return e.data.address >= to })
			// One message may be in more queues than a window has places.
			capacity = max(capacity, len(window)*3/2)
		}
	}
	sortByData(window)
	return window, to, nil
}

func sortByData(window []placedEntry) {
	slices.SortFunc(window, func(a, b placedEntry) int {
		if a.data.address != b.data.address {
			return cmp.Compare(a.data.address, b.data.address)
		}
		return cmp.Or(cmp.Compare(a.data.size, b.data.size), cmp.Compare(a.body, b.body), cmp.Compare(a.queue, b.queue))
	})
}

func (s *snapshot) readLeaf(l *frozenLeaf, entries []entry) (_ []entry, err error) {
	page := l.copied
	if page == nil {
		if page, err = s.log.readPageIn(s.pinned, l.page, nil); err != nil {
			return nil, err
		}
	}
	entries = slices.Grow(entries[:0], l.count)[:l.count]
	if parseLeaf(page, entries) != nil {
		return nil, s.log.damageAt(s.pinned, l.page.address, "an index leaf is malformed")
	}
	return entries, nil
}

func (l *frozenLeaf) loss(cause error) Loss {
	if l.ofRecords {
		return Loss{Kind: LostRecords, Space: store.Space(l.first.Rank >> 56), Count: int64(l.count), Cause: cause}
	}
	return Loss{Kind: LostLeaf, First: store.Position{Queue: l.queue, Key: l.first}, Count: int64(l.count), Cause: cause}
}

// visitWindow reads neighbours together, into one buffer: a backup that made
// garbage of every message would grow the broker's heap.
func (s *snapshot) visitWindow(window []placedEntry, visit dataVisitor) error {
	var run []byte
	var start uint64
	for len(window) > 0 {
		first, count := window[0].entry, 1
		for count < len(window) && window[count].data == first.data && window[count].body == first.body {
			count++
		}
		var err error
		if run == nil || first.data.end() > start+uint64(len(run)) {
			start = first.data.address
			// What fails for several may have spared the first.
			if run, err = s.read(start, s.runEnd(window)); err != nil {
				run, err = s.read(start, first.data.end())
			}
		}
		var data []byte
		if err == nil {
			if data = slices.Clip(run[first.data.address-start:][:first.data.size]); checksum(data) != first.data.checksum {
				err = s.log.damageAt(s.pinned, first.data.address, "a message or record fails its checksum")
			}
		}
		if err := visit(window[:count], data, err); err != nil {
			return err
		}
		window = window[count:]
	}
	return nil
}

// runEnd is how far one read from the window's first entry should go.
func (s *snapshot) runEnd(window []placedEntry) uint64 {
	start, end := window[0].data.address, window[0].data.end()
	if !s.pinned.cover(start, end) {
		return end
	}
	for _, next := range window {
		if next.data.address > end+gapBytes || next.data.end()-start > readBytes || !s.pinned.cover(end, next.data.end()) {
			break
		}
		end = max(end, next.data.end())
	}
	return end
}

func (s *snapshot) read(start, end uint64) ([]byte, error) {
	s.buffer = slices.Grow(s.buffer[:0], int(max(end-start, 1)))[:end-start]
	if err := s.log.read(s.pinned, s.buffer, start); err != nil {
		return nil, err
	}
	return s.buffer, nil
}
