package engine

import (
	"cmp"
	"iter"
	"slices"
)

// unsettled holds a session's sent deliveries that await an outcome, in order of
// id. Forgotten ones leave gaps that are closed in bulk, so that one delivery left
// open pins nothing behind it.
type unsettled struct {
	// nextID does not wrap. The wire has its lower 32 bits.
	nextID  int64
	entries []entry
	gaps    int
}

type entry struct {
	id     int64
	cookie uint64
	link   *Link // nil in a gap
}

// closeGaps keeps a walk over the table as short as its live entries. No walk may be under way.
func (table *unsettled) closeGaps() {
	if table.gaps > len(table.entries)/2 {
		table.entries = slices.DeleteFunc(table.entries, func(entry entry) bool { return entry.link == nil })
		table.gaps = 0
	}
}

func (table *unsettled) add(id int64, link *Link, cookie uint64) {
	table.closeGaps()
	table.entries = append(table.entries, entry{id, cookie, link})
	link.unsettledCount++
}

func (table *unsettled) forget(entry *entry) {
	if entry.link != nil {
		entry.link.unsettledCount--
		entry.link = nil
		table.gaps++
	}
}

func (table *unsettled) forgetLink(link *Link) {
	for index := 0; link.unsettledCount > 0; index++ {
		if table.entries[index].link == link {
			table.forget(&table.entries[index])
		}
	}
}

// between yields the entries in a range of the wire's ids. Its time depends on the
// entries held, never on the width of the range. Nothing may be added meanwhile.
func (table *unsettled) between(first, last uint32) iter.Seq[*entry] {
	return func(yield func(*entry) bool) {
		if last < first && int32(last-first) < 0 {
			return
		}
		low := table.nextID + int64(int32(first-uint32(table.nextID)))
		high := low + int64(last-first)
		for index := table.search(low); index < len(table.entries) && table.entries[index].id <= high; index++ {
			if entry := &table.entries[index]; entry.link != nil && !yield(entry) {
				return
			}
		}
	}
}

// search returns the index of the first entry at or after an id.
func (table *unsettled) search(id int64) int {
	// Recent ids mostly run without a break up to the newest.
	if guess := int64(len(table.entries)) - (table.nextID - id); guess >= 0 && guess < int64(len(table.entries)) &&
		table.entries[guess].id == id {
		return int(guess)
	}
	index, _ := slices.BinarySearchFunc(table.entries, id, func(entry entry, id int64) int { return cmp.Compare(entry.id, id) })
	return index
}
