package memory

import (
	"iter"
	"slices"
	"sort"

	"github.com/trivium-mq/trivium/core/store"
)

// leafEntries bounds what one insertion or removal has to move.
const leafEntries = 256

type entry struct {
	key      store.Key
	attempts uint32
	data     []byte
	body     *body
}

func (e *entry) bodyBytes() int64 {
	if e.body == nil {
		return 0
	}
	return e.body.size
}

// queue is an ordered map: a sorted list of sorted leaves, none of them empty.
type queue struct {
	leaves  [][]entry
	summary store.Summary
}

// locate returns the place where key is or would go.
func (q *queue) locate(key store.Key) (leaf, index int, found bool) {
	if len(q.leaves) == 0 {
		return 0, 0, false
	}
	leaf = max(0, sort.Search(len(q.leaves), func(i int) bool { return key.Less(q.leaves[i][0].key) })-1)
	entries := q.leaves[leaf]
	index = sort.Search(len(entries), func(i int) bool { return !entries[i].key.Less(key) })
	return leaf, index, index < len(entries) && entries[index].key == key
}

func (q *queue) insert(added entry) {
	if added.body != nil {
		added.body.Hold()
	}
	q.summary.Add(added.key, int64(len(added.data)), added.bodyBytes())
	leaf, index, found := q.locate(added.key)
	switch {
	case found:
		q.forget(&q.leaves[leaf][index])
		q.leaves[leaf][index] = added
	case len(q.leaves) == 0:
		q.leaves = append(q.leaves, []entry{added})
	case index == leafEntries:
		// Ascending keys leave full leaves behind them.
		q.leaves = slices.Insert(q.leaves, leaf+1, []entry{added})
	default:
		entries := slices.Insert(q.leaves[leaf], index, added)
		if len(entries) > leafEntries {
			q.leaves = slices.Insert(q.leaves, leaf+1, slices.Clone(entries[leafEntries/2:]))
			entries = slices.Clone(entries[:leafEntries/2])
		}
		q.leaves[leaf] = entries
	}
}

func (q *queue) setAttempts(key store.Key, attempts uint32) {
	if leaf, index, found := q.locate(key); found {
		q.leaves[leaf][index].attempts = attempts
	}
}

func (q *queue) remove(key store.Key) {
	leaf, index, found := q.locate(key)
	if !found {
		return
	}
	q.forget(&q.leaves[leaf][index])
	q.leaves[leaf] = without(q.leaves[leaf], index)
	if len(q.leaves[leaf]) == 0 {
		q.leaves = without(q.leaves, leaf)
	}
}

// without removes one element, and moves nothing if it is the first.
func without[T any](list []T, index int) []T {
	if index > 0 {
		return slices.Delete(list, index, index+1)
	}
	clear(list[:1])
	return list[1:]
}

func (q *queue) forget(gone *entry) {
	q.summary.Remove(gone.key, int64(len(gone.data)), gone.bodyBytes())
	if gone.body != nil {
		gone.body.Release()
	}
}

func (q *queue) releaseBodies() {
	for entry := range q.from(store.Key{}) {
		q.forget(entry)
	}
}

func (q *queue) from(key store.Key) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		leaf, index, _ := q.locate(key)
		for ; leaf < len(q.leaves); leaf, index = leaf+1, 0 {
			for ; index < len(q.leaves[leaf]); index++ {
				if !yield(&q.leaves[leaf][index]) {
					return
				}
			}
		}
	}
}
