package links

import (
	"math"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

// maxSpans bounds what is remembered of one queue's changes, however many they are.
const maxSpans = 1024

// span is the keys from one up to another.
type span struct{ from, to store.Key }

var everything = span{to: store.Key{Rank: math.MaxInt64}}

func after(key store.Key) store.Key { return store.Key{Rank: key.Rank, Sequence: key.Sequence + 1} }

// spans covers the keys that have changed, and may cover more.
type spans []span

func (set *spans) add(key store.Key) {
	// Sends and acks take turns, in each of a few priorities.
	const recent = 8
	for index := len(*set) - 1; index >= max(len(*set)-recent, 0); index-- {
		if one := &(*set)[index]; !key.Less(one.from) && !one.to.Less(key) {
			if one.to == key {
				one.to = after(key)
			}
			return
		}
	}
	set.addAll(span{key, after(key)})
}

func (set *spans) addAll(more ...span) {
	if *set = append(*set, more...); len(*set) > maxSpans {
		*set = set.joined(maxSpans / 2)
	}
}

// joined sorts the spans, and closes the narrowest gaps until no more than a number are left.
func (set *spans) joined(most int) spans {
	slices.SortFunc(*set, func(a, b span) int { return a.from.Compare(b.from) })
	sorted := (*set)[:0]
	for _, one := range *set {
		if last := len(sorted) - 1; last < 0 || sorted[last].to.Less(one.from) {
			sorted = append(sorted, one)
		} else if sorted[last].to.Less(one.to) {
			sorted[last].to = one.to
		}
	}
	if len(sorted) <= most {
		return sorted
	}
	gap := func(before, behind span) store.Key {
		if behind.from.Rank > before.to.Rank {
			return store.Key{Rank: behind.from.Rank - before.to.Rank}
		}
		return store.Key{Sequence: behind.from.Sequence - before.to.Sequence}
	}
	gaps := make([]store.Key, len(sorted)-1)
	for index := range gaps {
		gaps[index] = gap(sorted[index], sorted[index+1])
	}
	slices.SortFunc(gaps, store.Key.Compare)
	widest, result := gaps[len(sorted)-most-1], sorted[:1]
	for _, one := range sorted[1:] {
		if last := &result[len(result)-1]; widest.Less(gap(*last, one)) {
			result = append(result, one)
		} else {
			last.to = one.to
		}
	}
	return result
}
