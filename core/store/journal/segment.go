package journal

import (
	"fmt"
	"sort"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// The log is one stream of bytes, and an address is a place in it. A segment
// holds a stretch of the stream and is named for its first address. Frames and
// messages run across segments' ends freely.
//
//	+----------------+---------------------------------+
//	| file header 16 | the stream, to the file's end   |
//	+----------------+---------------------------------+
type segment struct {
	name string
	base uint64
	size uint64

	// These are guarded by the store's mutex. A message counts once for each
	// entry, so liveBytes may exceed size.
	liveBytes        int64
	earlierLiveBytes int64 // when compaction last looked
	unreadable       bool  // compaction has given up on it

	// readers keeps the file in place after the segment has left the log.
	readers   atomic.Int32
	retiredAt time.Time
}

const (
	segmentSuffix   = ".log"
	bodySuffix      = ".body"
	temporarySuffix = ".tmp"
)

func newSegment(base, size uint64) *segment {
	return &segment{name: fileName(base, segmentSuffix), base: base, size: size, earlierLiveBytes: int64(size)}
}

func (s *segment) end() uint64 { return s.base + s.size }

func (s *segment) fileOffset(address uint64) uint64 { return fileHeaderBytes + address - s.base }

func fileName(number uint64, suffix string) string { return fmt.Sprintf("%016x%s", number, suffix) }

func parseFileName(name, suffix string) (uint64, bool) {
	number, err := strconv.ParseUint(strings.TrimSuffix(name, suffix), 16, 63)
	return number, err == nil && name == fileName(number, suffix)
}

// segments is in order of address, with gaps where segments were retired. A list
// is only ever appended to or replaced, so a copy of the slice is a snapshot.
type segments []*segment

// overlapping returns the segments that hold any address in [from, to).
func (list segments) overlapping(from, to uint64) segments {
	if from >= to {
		return nil
	}
	first := sort.Search(len(list), func(i int) bool { return list[i].end() > from })
	last := first
	for last < len(list) && list[last].base < to {
		last++
	}
	return list[first:last]
}

// cover reports whether the segments hold every address in [from, to).
func (list segments) cover(from, to uint64) bool {
	for _, segment := range list.overlapping(from, to) {
		if segment.base > from {
			return false
		}
		from = segment.end()
	}
	return from >= to
}

func (list segments) end() uint64 {
	if len(list) == 0 {
		return 0
	}
	return list[len(list)-1].end()
}

// transfer reads or writes the stream at an address that the segments cover.
func (list segments) transfer(data []byte, address uint64, move func(name string, data []byte, offset uint64) error) error {
	for _, segment := range list.overlapping(address, address+uint64(len(data))) {
		size := min(uint64(len(data)), segment.end()-address)
		if err := move(segment.name, data[:size], segment.fileOffset(address)); err != nil {
			return err
		}
		data, address = data[size:], address+size
	}
	return nil
}
