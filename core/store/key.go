package store

import "cmp"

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

// Add counts an entry.
func (summary *Summary) Add(key Key, dataBytes, bodyBytes int64) {
	rank := &summary.Ranks[min(key.Rank, Priorities)]
	rank.Count++
	rank.DataBytes += dataBytes
	rank.BodyBytes += bodyBytes
	rank.NextSequence = max(rank.NextSequence, key.Sequence+1)
}

// Remove stops counting an entry.
func (summary *Summary) Remove(key Key, dataBytes, bodyBytes int64) {
	rank := &summary.Ranks[min(key.Rank, Priorities)]
	rank.Count--
	rank.DataBytes -= dataBytes
	rank.BodyBytes -= bodyBytes
}
