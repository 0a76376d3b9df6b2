package journal

import (
	"encoding/binary"
	"math"
	"sort"

	"github.com/trivium-mq/trivium/core/chain"
	"github.com/trivium-mq/trivium/core/store"
)

const maxLeafEntries = 512

type entry struct {
	key      store.Key
	data     extent
	body     uint64 // zero for none
	attempts uint32
	shared   bool // other entries may have the same data
}

// leaf is a sorted run of a queue's entries. It is in memory if it has a buffer,
// in the log if it has a page, and always at least one of the two.
type leaf struct {
	owner *queue
	// first is above every key of the leaf before, and at most the first key here.
	first store.Key

	// The entries are buffer[start:], so that removing the first moves nothing.
	buffer []entry
	start  int32

	// These describe the page: its number of entries, and the addresses between
	// which their data lies.
	count           int32
	lowest, highest uint64
	page            extent

	use chain.Link[leaf]
}

func (l *leaf) entries() []entry { return l.buffer[l.start:] }
func (l *leaf) dirty() bool      { return l.page.size == 0 }

func (l *leaf) length() int {
	if l.buffer == nil {
		return int(l.count)
	}
	return len(l.entries())
}

func (l *leaf) search(key store.Key) (at int, found bool) {
	entries := l.entries()
	switch {
	case len(entries) == 0 || entries[len(entries)-1].key.Less(key):
		return len(entries), false
	case entries[0].key == key:
		return 0, true
	}
	at = sort.Search(len(entries), func(i int) bool { return !entries[i].key.Less(key) })
	return at, entries[at].key == key
}

func (l *leaf) removeAt(at int) {
	entries := l.entries()
	if at <= len(entries)/2 {
		copy(entries[1:], entries[:at])
		l.start++
	} else {
		copy(entries[at:], entries[at+1:])
		l.buffer = l.buffer[:len(l.buffer)-1]
	}
}

// A leaf's page is its entries in order, each coded against the one before, which
// for the first is all zeros:
//
//	+-------+---------------+----------+---------+------+------------+--------------+----------+
//	| flags | rank's growth | sequence | address | size | checksum 4 | attempts     | body     |
//	|       | if flag 1     |          |         |      |            | if flag 2    | if flag 4|
//	+-------+---------------+----------+---------+------+------------+--------------+----------+
//
// Within a rank, sequence is the growth too. Address is the signed distance from
// the end of the previous entry's data, in zigzag coding. Flag 8 marks shared data.
const (
	newRankFlag = 1 << iota
	attemptsFlag
	bodyFlag
	sharedFlag
	allLeafFlags = 1<<iota - 1
)

func appendLeaf(out []byte, entries []entry) []byte {
	previous := &entry{}
	for i := range entries {
		e, flagsAt := &entries[i], len(out)
		out = append(out, 0)
		if e.key.Rank == previous.key.Rank {
			out = binary.AppendUvarint(out, e.key.Sequence-previous.key.Sequence)
		} else {
			out[flagsAt] |= newRankFlag
			out = appendNumbers(out, e.key.Rank-previous.key.Rank, e.key.Sequence)
		}
		out = binary.AppendVarint(out, int64(e.data.address-previous.data.end()))
		out = binary.AppendUvarint(out, uint64(e.data.size))
		out = binary.LittleEndian.AppendUint32(out, e.data.checksum)
		if e.attempts != 0 {
			out[flagsAt] |= attemptsFlag
			out = binary.AppendUvarint(out, uint64(e.attempts))
		}
		if e.body != 0 {
			out[flagsAt] |= bodyFlag
			out = binary.AppendUvarint(out, e.body)
		}
		if e.shared {
			out[flagsAt] |= sharedFlag
		}
		previous = e
	}
	return out
}

// parseLeaf fills entries from a page that must hold exactly that many.
func parseLeaf(page []byte, entries []entry) error {
	in := decoder{rest: page}
	previous := &entry{}
	for i := range entries {
		e, flags := &entries[i], in.atMost(allLeafFlags)
		*e = entry{key: previous.key, shared: flags&sharedFlag != 0}
		if flags&newRankFlag != 0 {
			e.key = store.Key{Rank: e.key.Rank + in.number()}
		}
		e.key.Sequence += in.number()
		distance := in.number()
		e.data = extent{address: previous.data.end() + (distance>>1 ^ -(distance & 1)), size: in.number32(), checksum: in.fixed32()}
		if flags&attemptsFlag != 0 {
			e.attempts = in.number32()
		}
		if flags&bodyFlag != 0 {
			e.body = in.number()
		}
		if i > 0 && !previous.key.Less(e.key) || e.data.address > math.MaxInt64 {
			return errMalformed
		}
		previous = e
	}
	return in.finish()
}
