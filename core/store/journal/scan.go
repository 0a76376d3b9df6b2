package journal

import (
	"bytes"
	"cmp"
	"slices"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	// Entries that lie within gapBytes of each other are read by one call, of at
	// most readBytes. Copying a gap that small is cheaper than another call.
	gapBytes  = 4 << 10
	readBytes = 256 << 10
)

// recordLimit is large because records' keys say nothing of where they lie: only
// among many are there neighbours to read together.
var recordLimit = store.Limit{Count: 32 << 10, Bytes: 16 << 20}

var readBuffers = sync.Pool{New: func() any { return new([readBytes]byte) }}

// Scan implements store.Store.
func (s *Store) Scan(id store.QueueID, from, to store.Key, limit store.Limit) ([]store.Entry, bool, error) {
	return s.scan(func() *queue { return s.index.queue(id) }, from, to, limit)
}

// Records implements store.Store.
func (s *Store) Records(space store.Space, visit func(key string, value []byte) error) error {
	from, to := recordRange(space)
	for {
		entries, more, err := s.scan(func() *queue { return s.index.records }, from, to, recordLimit)
		if err != nil {
			return err
		}
		for _, found := range entries {
			key, value, _ := splitRecord(found.Data)
			if err := visit(string(key), value); err != nil {
				return err
			}
			from = found.Key.Next()
		}
		if !more {
			return nil
		}
	}
}

func (s *Store) scan(choose func() *queue, from, to store.Key, limit store.Limit) ([]store.Entry, bool, error) {
	if err := s.lockCurrent(); err != nil {
		return nil, false, err
	}
	q := choose()
	if q == nil {
		s.mutex.Unlock()
		return nil, false, nil
	}
	found, more, err := s.index.collect(q, from, to, limit)
	results := make([]store.Entry, len(found))
	for i, e := range found {
		results[i] = store.Entry{Key: e.key, Attempts: e.attempts}
		if large := s.index.body(e.body); large != nil {
			results[i].Body = large
		}
	}
	pinned := s.log.pin(found)
	s.mutex.Unlock()
	defer pinned.unpin()
	if err != nil {
		return nil, false, err
	}

	data, err := s.log.readEntries(pinned, found)
	if err != nil {
		return nil, false, err
	}
	for i, e := range found {
		if checksum(data[i]) != e.data.checksum {
			return nil, false, s.log.damageAt(pinned, e.data.address, "a message or record fails its checksum")
		}
		results[i].Data = data[i]
	}
	return results, more, nil
}

// lockCurrent takes the mutex, with every batch so far in the index.
func (s *Store) lockCurrent() error {
	for {
		s.mutex.Lock()
		if s.isClosing() {
			s.mutex.Unlock()
			return store.ErrClosed
		}
		staged := s.stage()
		err := s.failure()
		if staged && err == nil {
			return nil
		}
		s.mutex.Unlock()
		if err != nil {
			return err
		}
		s.pause()
	}
}

// pin keeps the segments that hold the entries' data from being recycled.
func (l *log) pin(entries []entry) (pinned segments) {
	for i := range entries {
		for _, segment := range l.segments.overlapping(entries[i].data.address, entries[i].data.end()) {
			if len(pinned) == 0 || pinned[len(pinned)-1] != segment {
				pinned = append(pinned, segment)
			}
		}
	}
	slices.SortFunc(pinned, func(a, b *segment) int { return cmp.Compare(a.base, b.base) })
	pinned = slices.Compact(pinned)
	for _, segment := range pinned {
		segment.readers.Add(1)
	}
	return pinned
}

func (list segments) unpin() {
	for _, segment := range list {
		segment.readers.Add(-1)
	}
}

// readEntries returns each entry's data, unchecked, in memory of its own.
func (l *log) readEntries(list segments, entries []entry) ([][]byte, error) {
	data, order := make([][]byte, len(entries)), make([]int, 0, len(entries))
	for i := range entries {
		if entries[i].data.size > 0 {
			order = append(order, i)
		} else {
			data[i] = []byte{}
		}
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Compare(entries[a].data.address, entries[b].data.address) })

	buffer := readBuffers.Get().(*[readBytes]byte)
	defer readBuffers.Put(buffer)
	for len(order) > 0 {
		start, end, count := entries[order[0]].data.address, entries[order[0]].data.end(), 1
		for ; count < len(order); count++ {
			next := entries[order[count]].data
			if next.address > end+gapBytes || max(end, next.end())-start > readBytes || !list.cover(end, next.address) {
				break
			}
			end = max(end, next.end())
		}
		run := order[:count]
		order = order[count:]
		if count == 1 {
			data[run[0]] = make([]byte, end-start)
			if err := l.read(list, data[run[0]], start); err != nil {
				return nil, err
			}
			continue
		}
		if err := l.read(list, buffer[:end-start], start); err != nil {
			return nil, err
		}
		for _, i := range run {
			data[i] = bytes.Clone(buffer[entries[i].data.address-start : entries[i].data.end()-start])
		}
	}
	return data, nil
}
