package core

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	// evictionStepBytes bounds what is evicted under one hold of a queue's lock.
	evictionStepBytes = 2 << 20
	// evictionRest keeps the evictor from spinning over memory that it cannot free.
	evictionRest = 10 * time.Millisecond
	// maxUnreadBytes is what a queue that nobody reads keeps in memory once it sheds.
	maxUnreadBytes = 2 << 20
	// maxReaders is how many places in a lane get their read-ahead spared.
	maxReaders = 8
)

// runEvictor is paging: whenever memory is over a limit, it drops the messages
// that are furthest from delivery. A durable one is on disk already; any other is
// first written to the spill store.
func (b *Broker) runEvictor() {
	for {
		select {
		case <-b.stopping:
			return
		case <-b.flow.evictorSignal:
		}
		b.evictorBusy.Lock()
		enough := b.evictOnce()
		b.evictorBusy.Unlock()
		b.flow.evictions.Add(1)
		signal(b.flow.roomSignal)
		if !enough {
			time.Sleep(evictionRest)
		}
	}
}

func (b *Broker) evictOnce() (enough bool) {
	enough = true
	for _, full := range b.flow.takeOverfull() {
		enough = evictFrom(b.registry.queuesOf(full), full.excessBytes, true) && enough
	}
	if b.flow.memoryBytes.Load() > b.maxMemoryBytes/4*3 {
		excess := func() int64 { return b.flow.memoryBytes.Load() - b.maxMemoryBytes/8*5 }
		queues := b.registry.allQueues()
		enough = (evictFrom(queues, excess, true) || evictFrom(queues, excess, false)) && enough
	}
	return enough
}

// evictFrom evicts from the biggest queues until nothing is in excess.
func evictFrom(queues []*queue, excessBytes func() int64, spareReadAhead bool) (enough bool) {
	type victim struct {
		*queue
		bytes int64
	}
	var victims []victim
	for _, q := range queues {
		if bytes := q.memoryBytes.Load(); bytes > 0 && q.address.pages() {
			victims = append(victims, victim{q, bytes})
		}
	}
	slices.SortFunc(victims, func(a, b victim) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, one := range victims {
		// Stopping at what it had keeps a busy producer from tying the evictor to one queue.
		for one.bytes > 0 {
			excess := excessBytes()
			if excess <= 0 {
				return true
			}
			freed := one.evict(min(excess, evictionStepBytes), spareReadAhead)
			if freed == 0 {
				break
			}
			one.bytes -= freed
		}
	}
	return excessBytes() <= 0
}

// evict pages out about wantedBytes, and returns how much it did.
func (q *queue) evict(wantedBytes int64, spareReadAhead bool) int64 {
	q.lock()
	defer q.unlock()
	tickets, chosenBytes := q.chooseVictims(wantedBytes, spareReadAhead)
	if err := q.spill(tickets); err != nil {
		q.broker.log.Warn("Messages could not be paged to disk and stay in memory", "queue", q.Name, "error", err)
		chosenBytes = 0
	}
	for _, ticket := range tickets {
		if at, found := q.find(ticket); found && at.mayPageOut() {
			q.pageOut(at)
		}
	}
	return chosenBytes
}

// shed pages out the newest durable messages of an idle subscription or a deserted
// backlog as they come. Left for the evictor, they would grow the heap, at a cost
// to all other traffic. It acts only when one has come: what a load has just read
// must stay, or whoever asked for it would ask for ever.
func (q *queue) shed() {
	if len(q.consumers) > 0 || !q.usage.readied || q.waitingBytes-q.pagedBytes <= maxUnreadBytes || !q.Durable ||
		!q.Multicast && q.pagedBytes == 0 || !q.address.pages() || *q.policy().PageLimitBytes >= 0 {
		return
	}
	for _, current := range q.lanes {
		if current == nil {
			continue
		}
		// Paging out may free a node, or join it to the one before.
		for index := len(current.nodes) - 1; index >= 0; index = min(index, len(current.nodes)) - 1 {
			chunk := current.nodes[index]
			if chunk.slots == nil || q.waitingBytes-q.pagedBytes <= maxUnreadBytes || !q.shedChunk(current, chunk) {
				break
			}
		}
	}
}

// shedChunk reports whether the store had all the chunk's ready messages.
func (q *queue) shedChunk(current *lane, chunk *node) bool {
	for first, rest := chunk.first, chunk.ready; rest != 0; rest &= rest - 1 {
		at := place{current, chunk, first + uint64(bits.TrailingZeros64(rest))}
		if at.slot().flags&(storedFlag|expressFlag) != storedFlag {
			return false
		}
		q.pageOut(at)
	}
	return true
}

// chooseVictims picks ready messages from the back of the least urgent lanes.
func (q *queue) chooseVictims(wantedBytes int64, spareReadAhead bool) (tickets []Ticket, chosenBytes int64) {
	for _, current := range q.lanes {
		if current == nil {
			continue
		}
		var spared map[*node]bool
		if spareReadAhead {
			spared = q.readAhead(current)
		}
		for _, chunk := range slices.Backward(current.nodes) {
			if chosenBytes >= wantedBytes {
				break
			}
			if chunk.ready == 0 || spared[chunk] {
				continue
			}
			chosenBytes += chunk.readyBytes()
			for rest := chunk.ready; rest != 0; rest &= rest - 1 {
				tickets = append(tickets, newTicket(current.priority, chunk.first+uint64(bits.TrailingZeros64(rest))))
			}
		}
	}
	slices.Sort(tickets)
	return tickets, chosenBytes
}

func (chunk *node) readyBytes() (bytes int64) {
	for rest := chunk.ready; rest != 0; rest &= rest - 1 {
		bytes += memoryBytes(chunk.slots[bits.TrailingZeros64(rest)].envelope)
	}
	return bytes
}

// readAhead returns the chunks that are about to be read: those at the front, and
// those just ahead of each consumer.
func (q *queue) readAhead(current *lane) map[*node]bool {
	starts := []int{0}
	for _, consumer := range q.consumers {
		if index := current.index(consumer.earliest(current)); !slices.Contains(starts, index) && len(starts) < maxReaders {
			starts = append(starts, index)
		}
	}
	spared := map[*node]bool{}
	for _, start := range starts {
		left := 2 * int64(q.readAheadBytes())
		for _, chunk := range current.nodes[start:] {
			if left -= chunk.readyBytes(); left < 0 || chunk.slots == nil {
				break
			}
			spared[chunk] = true
		}
	}
	return spared
}

// spill writes those of the messages that no store has. It gives up the lock
// while it waits, so they can still be delivered meanwhile.
func (q *queue) spill(tickets []Ticket) error {
	var batch store.Batch
	var scratch []byte
	placements := make([]store.Placement, 0, len(tickets))
	for _, ticket := range tickets {
		at, _ := q.find(ticket)
		content := at.slot()
		if content.flags&(storedFlag|spilledFlag|expressFlag) != 0 {
			continue
		}
		content.flags |= spilledFlag
		var parts [3][]byte
		parts, scratch = content.envelope.Stored(scratch)
		placements = append(placements, store.Placement{Position: q.position(ticket.key()), Attempts: uint32(content.attempts)})
		batch.Messages = append(batch.Messages, store.Message{Parts: parts, Placements: placements[len(placements)-1:]})
	}
	if batch.Empty() {
		return nil
	}
	q.makeSpillQueue()
	done := make(chan error, 1)
	q.broker.spill.Apply(&batch, func(err error) { done <- err })
	q.unlock()
	err := <-done
	q.lock()
	if err == nil {
		return nil
	}
	for _, placement := range placements {
		if at, found := q.find(ticketOf(placement.Key)); found {
			at.slot().flags &^= spilledFlag
		}
	}
	return err
}
