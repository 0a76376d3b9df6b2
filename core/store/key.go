package store

import "cmp"

// Priorities is the number of ranks that stand for a priority.
const Priorities = 10

// Key orders a queue's entries: by rank, then by sequence. A rank below
// Priorities is a priority; any other is the time, in Unix milliseconds, at
// which a scheduled message is due. Keys may come sparse and out of order.
type Key struct {
	Rank     uint64
	Sequence uint64
}

// Compare orders two keys, with the result of cmp.Compare.
func (key Key) Compare(other Key) int {
	if key.Rank != other.Rank {
		return cmp.Compare(key.Rank, other.Rank)
	}
	return cmp.Compare(key.Sequence, other.Sequence)
}

// Less reports whether key comes before other.
func (key Key) Less(other Key) bool {
	return key.Rank < other.Rank || key.Rank == other.Rank && key.Sequence < other.Sequence
}

// Next returns the lowest key that is above this one.
func (key Key) Next() Key {
	if key.Sequence++; key.Sequence == 0 {
		key.Rank++
	}
	return key
}
