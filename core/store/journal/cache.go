package journal

import (
	"errors"
	"math"
	"math/bits"
	"unsafe"

	"github.com/trivium-mq/trivium/core/chain"
)

const (
	entryBytes = int(unsafe.Sizeof(entry{}))
	// Freed leaves and buffers are kept, up to these bounds, so that a queue whose
	// consumers keep up allocates nothing.
	spareLeaves      = 1024
	spareBufferBytes = 256 << 10 // for each size
	bufferSizes      = 10        // the powers of two up to maxLeafEntries
)

// leafCache lists the leaves in memory by their last use. Leaves of records are
// not listed and never leave: their keys are hashes, so no cache would help.
type leafCache struct {
	byUse          chain.List[leaf] // the oldest first
	bytes          int
	recordBytes    int
	trimAboveBytes int
	// These count the changed leaves that have left since the last checkpoint.
	evictions    int
	evictedBytes uint64

	leaves  []*leaf
	buffers [bufferSizes][][]entry
}

func (c *leafCache) newLeaf() *leaf {
	if len(c.leaves) == 0 {
		return &leaf{}
	}
	return pop(&c.leaves)
}

func (c *leafCache) freeLeaf(l *leaf) {
	*l = leaf{}
	if len(c.leaves) < spareLeaves {
		c.leaves = append(c.leaves, l)
	}
}

func (c *leafCache) newBuffer(slots int) []entry {
	size := bits.Len(uint(slots - 1))
	if len(c.buffers[size]) == 0 {
		return make([]entry, 0, 1<<size)
	}
	return pop(&c.buffers[size])
}

func (c *leafCache) freeBuffer(buffer []entry) {
	spare := &c.buffers[bits.Len(uint(cap(buffer)-1))]
	if len(*spare)*cap(buffer)*entryBytes < spareBufferBytes {
		*spare = append(*spare, buffer[:0])
	}
}

func pop[T any](list *[]T) T {
	last := len(*list) - 1
	taken := (*list)[last]
	clear((*list)[last:])
	*list = (*list)[:last]
	return taken
}

func (x *index) attach(l *leaf, buffer []entry) {
	l.buffer, l.start = buffer, 0
	if l.owner == x.records {
		x.cache.recordBytes += cap(buffer) * entryBytes
		return
	}
	x.cache.bytes += cap(buffer) * entryBytes
	x.cache.byUse.Append(&l.use, l)
}

func (x *index) detach(l *leaf) {
	if l.owner == x.records {
		x.cache.recordBytes -= cap(l.buffer) * entryBytes
	} else {
		x.cache.bytes -= cap(l.buffer) * entryBytes
		x.cache.byUse.Remove(&l.use)
	}
	x.cache.freeBuffer(l.buffer)
	l.buffer, l.start = nil, 0
}

// makeSlots makes room for count more entries at the end of a leaf's buffer.
func (x *index) makeSlots(l *leaf, count int) {
	if len(l.buffer)+count <= cap(l.buffer) {
		return
	}
	// The margin keeps a queue of steady length from moving for each new entry.
	slots := len(l.entries()) + count
	moved := append(x.cache.newBuffer(min(slots+slots/3, maxLeafEntries)), l.entries()...)
	x.detach(l)
	x.attach(l, moved)
}

// load brings a leaf into memory, where it stays until the next trimCache.
func (x *index) load(l *leaf) error {
	if l.buffer != nil {
		if l.use.Next() != nil {
			x.cache.byUse.Remove(&l.use)
			x.cache.byUse.Append(&l.use, l)
		}
		return nil
	}
	page, err := x.log.readPage(l.page, x.scratch)
	if err != nil {
		return err
	}
	x.scratch = page
	buffer := x.cache.newBuffer(int(l.count))[:l.count]
	if err := parseLeaf(page, buffer); err != nil {
		return x.log.damageAt(x.log.segments, l.page.address, "an index leaf is malformed")
	}
	x.attach(l, buffer)
	return nil
}

// change marks a loaded leaf as newer than its page.
func (x *index) change(l *leaf) {
	l.owner.shard.dirty = true
	if !l.dirty() {
		x.log.release(l.page)
		x.leafPageBytes -= uint64(l.page.size)
		l.page = extent{}
	}
}

// addPage puts the scratch buffer into the log as a live page.
func (x *index) addPage(spareBytes uint64) (extent, error) {
	address, err := x.log.addPage(x.scratch, spareBytes)
	if err != nil {
		return extent{}, err
	}
	page := extentOf(address, x.scratch)
	x.log.retain(page)
	return page, nil
}

// save gives a changed leaf a new page.
func (x *index) save(l *leaf, spareBytes uint64) (err error) {
	if !l.dirty() {
		return nil
	}
	x.scratch = appendLeaf(x.scratch[:0], l.entries())
	if l.page, err = x.addPage(spareBytes); err != nil {
		return err
	}
	x.leafPageBytes += uint64(l.page.size)
	l.count = int32(len(l.entries()))
	l.lowest, l.highest = dataRange(l.entries())
	return nil
}

// dataRange returns the addresses between which the entries' data lies.
func dataRange(entries []entry) (lowest, highest uint64) {
	lowest = math.MaxInt64
	for i := range entries {
		lowest, highest = min(lowest, entries[i].data.address), max(highest, entries[i].data.end())
	}
	return lowest, highest
}

func (x *index) trimCache() error {
	if x.cache.bytes <= x.cache.trimAboveBytes {
		return nil
	}
	return x.evict()
}

// evict drops the leaves that were used longest ago. While the log has no room,
// the changed ones stay, and the cache outgrows its bound.
func (x *index) evict() error {
	hasRoom, spareBytes := true, x.checkpointBytes()
	for l := x.cache.byUse.First(); l != nil && x.cache.bytes > x.limits.cacheBytes*15/16; {
		next := l.use.Next()
		if l.dirty() && hasRoom {
			err := x.save(l, spareBytes)
			if hasRoom = err == nil; hasRoom {
				x.cache.evictions++
				x.cache.evictedBytes += uint64(l.page.size)
			} else if !errors.Is(err, errNoRoom) {
				return x.finishPages(err)
			}
		}
		if !l.dirty() {
			x.detach(l)
		}
		l = next
	}
	x.cache.trimAboveBytes = max(x.limits.cacheBytes, x.cache.bytes+x.limits.cacheBytes/16)
	return x.log.writePages()
}
