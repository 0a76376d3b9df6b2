package store

// Summary describes a queue. Ranks holds the priorities, then all scheduled
// entries together.
type Summary struct {
	Ranks [Priorities + 1]RankSummary
}

// RankSummary counts the entries of one rank.
type RankSummary struct {
	Count int64
	// DataBytes and BodyBytes add up their Data and their large bodies.
	DataBytes int64
	BodyBytes int64
	// NextSequence is above every sequence that the rank has ever held.
	NextSequence uint64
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
