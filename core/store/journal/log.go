package journal

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// log appends frames to the stream and knows how much of each segment is still
// needed. The store's mutex guards it, except where a method takes its segments
// as an argument.
type log struct {
	*environment
	allocator *allocator
	files     *fileCache

	salt         uint64
	segments     segments
	segmentBytes uint64 // the sum of their sizes
	head         uint64 // where the next frame goes
	openingHead  uint64
	replaying    bool   // the head is not known yet, so there is no room
	pages        []byte // a page frame that is being gathered for the head

	syncMutex sync.Mutex
	synced    atomic.Uint64
}

func (l *log) adopt(added ...*segment) {
	for _, segment := range added {
		l.segments = append(l.segments, segment)
		l.segmentBytes += segment.size
	}
}

// usedBytes is the part of the segments that lies behind the head.
func (l *log) usedBytes() uint64 { return l.segmentBytes - (l.segments.end() - l.head) }

// makeRoom sees to it that size bytes are allocated past the head, or returns
// errNoRoom.
func (l *log) makeRoom(size uint64) error {
	goal := l.head + size
	if l.replaying {
		return errNoRoom
	}
	if goal <= l.segments.end() {
		return nil
	}
	err := l.allocator.demand(goal)
	l.adopt(l.allocator.takeReady()...)
	return err
}

// append writes a frame, whose first bytes are left for its header, into room
// that has been made.
func (l *log) append(kind frameKind, frame []byte) error {
	if err := l.failure(); err != nil {
		return err
	}
	payload := frame[frameHeaderBytes:]
	header := frameHeader{salt: l.salt, address: l.head, synced: l.synced.Load(), size: uint64(len(payload)), kind: kind}
	if kind == batchFrame && !l.options.Volatile {
		header.checksum = checksum(payload)
	}
	header.put(frame)
	if err := l.segments.transfer(frame, l.head, l.files.writeAt); err != nil {
		return l.fail(err)
	}
	l.head += uint64(len(frame))
	return nil
}

// addPage gives data a place in the log if that leaves spareBytes of room. The
// caller must call writePages before it reads the page or gives up the mutex.
func (l *log) addPage(data []byte, spareBytes uint64) (address uint64, err error) {
	if err := l.makeRoom(uint64(max(len(l.pages), frameHeaderBytes)+len(data)) + spareBytes); err != nil {
		return 0, err
	}
	if len(l.pages) == 0 {
		l.pages = append(l.pages, make([]byte, frameHeaderBytes)...)
	}
	address = l.head + uint64(len(l.pages))
	l.pages = append(l.pages, data...)
	return address, nil
}

func (l *log) writePages() error {
	if len(l.pages) == 0 {
		return nil
	}
	err := l.append(pageFrame, l.pages)
	l.pages = emptied(l.pages)
	return err
}

// emptied keeps a buffer for reuse unless a burst has left it far too large.
func emptied(buffer []byte) []byte {
	if cap(buffer) > 256<<20 || cap(buffer) > 4<<20 && len(buffer) < cap(buffer)/256 {
		return nil
	}
	return buffer[:0]
}

func (l *log) retain(e extent)  { l.count(e, 1) }
func (l *log) release(e extent) { l.count(e, -1) }

func (l *log) count(e extent, sign int64) {
	for _, segment := range l.segments.overlapping(e.address, e.end()) {
		segment.liveBytes += sign * int64(min(e.end(), segment.end())-max(e.address, segment.base))
	}
}

func (l *log) isDead(s *segment) bool { return s.liveBytes == 0 && s.end() <= l.head }

// dead returns the segments that nothing refers to. The last one is never among
// them, since it marks where the log ends.
func (l *log) dead() (dead segments) {
	for i, segment := range l.segments {
		if l.isDead(segment) && i < len(l.segments)-1 {
			dead = append(dead, segment)
		}
	}
	return dead
}

// leaveOut takes segments out of the log. They must have been synced: a replay
// reads through dead ones too, and no later sync would reach them.
func (l *log) leaveOut(dead segments) {
	kept := make(segments, 0, len(l.segments))
	for _, segment := range l.segments {
		if len(dead) > 0 && dead[0] == segment {
			dead = dead[1:]
			l.segmentBytes -= segment.size
		} else {
			kept = append(kept, segment)
		}
	}
	l.segments = kept
}

// sync makes the stream safe up to an address. After a failed sync the kernel may
// have dropped the data and would report the next one as good, so there is none.
func (l *log) sync(list segments, upTo uint64) error {
	if l.options.Volatile || upTo <= l.synced.Load() {
		return l.failure()
	}
	l.syncMutex.Lock()
	defer l.syncMutex.Unlock()
	if err := l.failure(); err != nil {
		return err
	}
	began, unsynced := time.Now(), list.overlapping(l.synced.Load(), upTo)
	for _, segment := range unsynced {
		if err := l.files.with(segment.name, filesystem.File.Sync); err != nil {
			return l.fail(err)
		}
	}
	if l.options.OnSync != nil && len(unsynced) > 0 {
		l.options.OnSync(time.Since(began))
	}
	l.synced.Store(max(upTo, l.synced.Load()))
	return nil
}

func (l *log) read(list segments, target []byte, address uint64) error {
	if !list.cover(address, address+uint64(len(target))) {
		return l.missing(address)
	}
	return list.transfer(target, address, l.files.readAt)
}

// readPage reads and checks an extent, reusing buffer.
func (l *log) readPage(page extent, buffer []byte) ([]byte, error) {
	return l.readPageIn(l.segments, page, buffer)
}

func (l *log) readPageIn(list segments, page extent, buffer []byte) ([]byte, error) {
	if !list.cover(page.address, page.end()) {
		return nil, l.missing(page.address)
	}
	buffer = append(buffer[:0], make([]byte, page.size)...)
	if err := l.read(list, buffer, page.address); err != nil {
		return nil, err
	}
	if checksum(buffer) != page.checksum {
		return nil, l.damageAt(list, page.address, "an index page fails its checksum")
	}
	return buffer, nil
}

func (l *log) damageAt(list segments, address uint64, what string) error {
	for _, segment := range list.overlapping(address, address+1) {
		return l.damage(segment.name, segment.fileOffset(address), what)
	}
	return l.missing(address)
}

func (l *log) missing(address uint64) error {
	return fmt.Errorf("%w in %s: the segment that holds address %016x is missing or cut short", errDamaged, l.options.Directory, address)
}
