// Package fifo is a first-in, first-out list that has no memory while it is
// empty, so that idle connections stay small and busy ones do not allocate.
// It is a part of the broker and not for import.
package fifo

import "sync"

// Pool lends memory to the lists of one item type.
type Pool[Item any] struct {
	pool sync.Pool
}

// List is empty as a zero value. It is not safe for concurrent use.
type List[Item any] struct {
	storage *storage[Item]
}

type storage[Item any] struct {
	items []Item
	head  int
	home  *Pool[Item]
}

// Len is the number of items.
func (list *List[Item]) Len() int {
	if list.storage == nil {
		return 0
	}
	return len(list.storage.items) - list.storage.head
}

// Items returns the items, oldest first. They are valid until the list changes.
func (list *List[Item]) Items() []Item {
	if list.storage == nil {
		return nil
	}
	return list.storage.items[list.storage.head:]
}

// Push adds an item at the end.
func (list *List[Item]) Push(pool *Pool[Item], item Item) {
	kept := list.storage
	if kept == nil {
		var found bool
		if kept, found = pool.pool.Get().(*storage[Item]); !found {
			kept = &storage[Item]{home: pool}
		}
		list.storage = kept
	} else if len(kept.items) == cap(kept.items) && kept.head > len(kept.items)/2 {
		count := copy(kept.items, kept.items[kept.head:])
		clear(kept.items[count:])
		kept.items, kept.head = kept.items[:count], 0
	}
	kept.items = append(kept.items, item)
}

// Pop removes and returns the oldest item, which must exist.
func (list *List[Item]) Pop() Item {
	var none Item
	kept := list.storage
	item := kept.items[kept.head]
	kept.items[kept.head] = none
	if kept.head++; kept.head == len(kept.items) {
		list.Truncate(0)
	}
	return item
}

// Truncate keeps only the oldest count items.
func (list *List[Item]) Truncate(count int) {
	kept := list.storage
	if kept == nil {
		return
	}
	clear(kept.items[kept.head+count:])
	kept.items = kept.items[:kept.head+count]
	if count == 0 {
		kept.items, kept.head, list.storage = kept.items[:0], 0, nil
		kept.home.pool.Put(kept)
	}
}

// Take returns the whole list and leaves this one empty.
func (list *List[Item]) Take() List[Item] {
	taken := *list
	list.storage = nil
	return taken
}
