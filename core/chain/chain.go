// Package chain is a doubly linked list whose links are fields of its items, so that
// listing an item allocates nothing. It is a part of the broker and not for import.
package chain

// List is empty as a zero value. It is not safe for concurrent use.
type List[Item any] struct {
	first, last *Link[Item]
}

// Link is an item's place in one list.
type Link[Item any] struct {
	previous, next *Link[Item]
	item           *Item
}

// Append lists an item last, by a link that is in no list.
func (list *List[Item]) Append(link *Link[Item], item *Item) {
	*link = Link[Item]{previous: list.last, item: item}
	if list.last == nil {
		list.first = link
	} else {
		list.last.next = link
	}
	list.last = link
}

// Remove takes out a link that is in this list, and clears it.
func (list *List[Item]) Remove(link *Link[Item]) {
	if link.previous == nil {
		list.first = link.next
	} else {
		link.previous.next = link.next
	}
	if link.next == nil {
		list.last = link.previous
	} else {
		link.next.previous = link.previous
	}
	*link = Link[Item]{}
}

// First is nil in an empty list.
func (list *List[Item]) First() *Item { return list.first.owner() }

// Last is nil in an empty list.
func (list *List[Item]) Last() *Item { return list.last.owner() }

// Next is nil for the last item, and for one that is in no list.
func (link *Link[Item]) Next() *Item { return link.next.owner() }

func (link *Link[Item]) owner() *Item {
	if link == nil {
		return nil
	}
	return link.item
}
