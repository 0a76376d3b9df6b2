package stomp

import "slices"

// maxIdleItems is the most room that an empty queue keeps.
const maxIdleItems = 1 << 15

// queue is a slice that is taken from at the front and, unlike one that is only
// resliced, goes on using the same memory.
type queue[Item any] struct {
	buffer []Item
	start  int
}

// items is valid until the next push.
func (queue *queue[Item]) items() []Item { return queue.buffer[queue.start:] }

func (queue *queue[Item]) push(items ...Item) {
	if queue.start > len(queue.buffer)/2 {
		kept := copy(queue.buffer, queue.items())
		clear(queue.buffer[kept:])
		queue.buffer, queue.start = queue.buffer[:kept], 0
	}
	queue.buffer = append(queue.buffer, items...)
}

func (queue *queue[Item]) drop(count int) {
	if queue.start += count; queue.start == len(queue.buffer) && cap(queue.buffer) > maxIdleItems {
		queue.buffer, queue.start = nil, 0
	}
}

func (queue *queue[Item]) deleteFunc(unwanted func(Item) bool) {
	queue.buffer = queue.buffer[:queue.start+len(slices.DeleteFunc(queue.items(), unwanted))]
}
