package engine

import "iter"

// numbering gives out our channels or handles, and reuses those that come back.
type numbering[Item any] struct {
	items []*Item
	free  []uint32
}

func (numbering *numbering[Item]) count() int { return len(numbering.items) - len(numbering.free) }

func (numbering *numbering[Item]) add(item *Item) uint32 {
	if last := len(numbering.free) - 1; last >= 0 {
		number := numbering.free[last]
		numbering.free, numbering.items[number] = numbering.free[:last], item
		return number
	}
	numbering.items = append(numbering.items, item)
	return uint32(len(numbering.items) - 1)
}

func (numbering *numbering[Item]) get(number uint32) *Item {
	if int64(number) >= int64(len(numbering.items)) {
		return nil
	}
	return numbering.items[number]
}

func (numbering *numbering[Item]) remove(number uint32) {
	numbering.items[number] = nil
	numbering.free = append(numbering.free, number)
}

// all allows items to be removed meanwhile.
func (numbering *numbering[Item]) all() iter.Seq[*Item] {
	return func(yield func(*Item) bool) {
		for _, item := range numbering.items {
			if item != nil && !yield(item) {
				return
			}
		}
	}
}
