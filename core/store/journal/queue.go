package journal

import (
	"slices"
	"sort"

	"github.com/trivium-mq/trivium/core/store"
)

// queue is an ordered map of two levels: a directory that stays in memory, over
// leaves that come and go. No leaf is empty.
type queue struct {
	shard  *shard
	leaves []*leaf
	ranks  []rankSummary // only those that were ever used
}

func (q *queue) rank(rank uint64) *store.RankSummary {
	for i := range q.ranks {
		if q.ranks[i].rank == rank {
			return &q.ranks[i].RankSummary
		}
	}
	q.ranks = append(q.ranks, rankSummary{rank: rank})
	return &q.ranks[len(q.ranks)-1].RankSummary
}

func (q *queue) summary() (summary store.Summary) {
	for _, rank := range q.ranks {
		summary.Ranks[rank.rank] = rank.RankSummary
	}
	return summary
}

// leafFor returns the place of the leaf where key belongs. It tries the ends
// first, since entries mostly come at one and go at the other.
func (q *queue) leafFor(key store.Key) int {
	last := len(q.leaves) - 1
	switch {
	case last <= 0 || key.Less(q.leaves[1].first):
		return 0
	case !key.Less(q.leaves[last].first):
		return last
	}
	return sort.Search(last, func(i int) bool { return key.Less(q.leaves[i+1].first) })
}

// find loads the leaf where a key belongs, and returns the places of both.
func (x *index) find(q *queue, key store.Key) (place, at int, found bool, err error) {
	if len(q.leaves) == 0 {
		return 0, 0, false, nil
	}
	place = q.leafFor(key)
	if err := x.load(q.leaves[place]); err != nil {
		return 0, 0, false, err
	}
	at, found = q.leaves[place].search(key)
	return place, at, found, nil
}

// leafCapacity is smaller where keys come in no order, since there each change
// may cost the reading and writing of a whole leaf.
func (x *index) leafCapacity(key store.Key) int {
	if key.Rank < store.Priorities {
		return x.limits.leafEntries
	}
	return max(4, x.limits.leafEntries/4)
}

// insert adds an entry, in place of any other with its key.
func (x *index) insert(q *queue, added *entry) error {
	if len(q.leaves) == 0 {
		x.addLeaf(q, 0, added.key, 1)
	}
	place, at, found, err := x.find(q, added.key)
	if err != nil {
		return err
	}
	l := q.leaves[place]
	x.change(l)
	x.retain(q, added)
	if found {
		x.release(q, &l.entries()[at])
		l.entries()[at] = *added
		return nil
	}

	// A leaf that is nearly full splits rather than slide its entries for each new one.
	capacity, count := x.leafCapacity(added.key), len(l.entries())
	if count >= capacity || len(l.buffer) == cap(l.buffer) && count > capacity*3/4 {
		cut := count / 2
		if added.key.Rank < store.Priorities {
			// Ascending keys leave leaves nearly full, with room for latecomers.
			cut = min(max(at, cut), count-max(1, count/16))
		}
		right := x.addLeaf(q, place+1, l.entries()[cut].key, max(capacity, count))
		right.buffer = append(right.buffer, l.entries()[cut:]...)
		l.buffer = l.buffer[:int(l.start)+cut]
		if at > cut {
			l, at = right, at-cut
		}
	}
	if added.key.Less(l.first) {
		l.first = added.key
	}
	x.makeSlots(l, 1)
	if at == len(l.entries()) {
		l.buffer = append(l.buffer, *added)
	} else {
		l.buffer = slices.Insert(l.buffer, int(l.start)+at, *added)
	}
	return nil
}

func (x *index) setAttempts(q *queue, key store.Key, attempts uint32) error {
	place, at, found, err := x.find(q, key)
	if found {
		x.change(q.leaves[place])
		q.leaves[place].entries()[at].attempts = attempts
	}
	return err
}

func (x *index) remove(q *queue, key store.Key) error {
	place, at, found, err := x.find(q, key)
	if !found {
		return err
	}
	l := q.leaves[place]
	x.change(l)
	x.release(q, &l.entries()[at])
	l.removeAt(at)

	count, capacity := len(l.entries()), x.leafCapacity(key)
	switch {
	case count == 0:
		x.removeLeaf(q, place)
	case place > 0 && count <= capacity/4 && count+q.leaves[place-1].length() <= capacity/2:
		// Otherwise the stragglers of a drained backlog would each keep a leaf.
		left := q.leaves[place-1]
		if err := x.load(left); err != nil {
			return err
		}
		x.change(left)
		x.makeSlots(left, count)
		left.buffer = append(left.buffer, l.entries()...)
		x.removeLeaf(q, place)
	}
	return nil
}

func (x *index) addLeaf(q *queue, place int, first store.Key, slots int) *leaf {
	added := x.cache.newLeaf()
	added.owner, added.first = q, first
	x.attach(added, x.cache.newBuffer(slots))
	q.leaves = slices.Insert(q.leaves, place, added)
	x.leafCount++
	return added
}

// removeLeaf takes out a leaf that is in memory.
func (x *index) removeLeaf(q *queue, place int) {
	gone := q.leaves[place]
	x.change(gone)
	x.detach(gone)
	x.cache.freeLeaf(gone)
	x.leafCount--
	if place == 0 && len(q.leaves) > 64 {
		// A long directory is not moved for each leaf that is consumed.
		q.leaves[0], q.leaves = nil, q.leaves[1:]
	} else {
		q.leaves = slices.Delete(q.leaves, place, place+1)
	}
}

// collect returns the entries in [from, to), up to a limit.
func (x *index) collect(q *queue, from, to store.Key, limit store.Limit) (found []entry, more bool, err error) {
	foundBytes := 0
	for place := q.leafFor(from); place < len(q.leaves) && q.leaves[place].first.Less(to); place++ {
		l := q.leaves[place]
		if err := x.load(l); err != nil {
			return nil, false, err
		}
		at, _ := l.search(from)
		end, _ := l.search(to)
		found = slices.Grow(found, max(0, min(end-at, limit.Count-len(found))))
		for _, e := range l.entries()[at:max(at, end)] {
			if len(found) > 0 && (len(found) >= limit.Count || foundBytes >= limit.Bytes) {
				return found, true, nil
			}
			found = append(found, e)
			foundBytes += int(e.data.size)
		}
		if err := x.trimCache(); err != nil {
			return nil, false, err
		}
	}
	return found, false, nil
}
