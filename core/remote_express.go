package core

import (
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/store"
)

// A single broker does not store a durable message whose queues are not durable. A node
// must, or its crash would lose a confirmed message for a subscriber that lives on. But it
// need not once the next node has the message. So such messages go express: they leave at
// once, and are confirmed when they have left their forwarding queue. Only those that are
// still there after a moment are stored, and confirmed after that sync.

// expressMilliseconds is that moment, and so the most that a link adds to a sender's wait.
const expressMilliseconds = 20

// A batch of expressYieldBytes lets its link run at once. Otherwise a busy core reads a
// sender's whole window first, and the two nodes take turns instead of working together.
const expressYieldBytes = 32 << 10

// confirmation is that of one plan. Its done may run under a queue's lock.
type confirmation struct {
	pending atomic.Int32
	failure atomic.Pointer[error]
	sender  *Client
	done    func(error)
}

func (c *confirmation) hold() *confirmation {
	c.pending.Add(1)
	return c
}

func (c *confirmation) release(err error) {
	if err != nil {
		c.failure.Store(new(err))
	}
	if c.pending.Add(-1) > 0 {
		return
	}
	if failure := c.failure.Load(); failure != nil {
		err = *failure
	}
	c.done(err)
}

// consignment is a plan's messages in one queue that no store has.
type consignment struct {
	tickets      []Ticket
	dueAt        int64
	confirmation *confirmation
}

// express is a forwarding queue's part.
type express struct {
	consignments fifo.List[consignment]
	// late is the last message that fell due. While it is here, the link counts as slow and nobody waits for it.
	late    Ticket
	hasLate bool
}

var consignmentPool fifo.Pool[consignment]

// mayGoExpress is false for a plan that has to wait for a sync anyway.
func (p *plan) mayGoExpress() bool {
	return p.fleeting > 0 && p.fleeting == p.awaits && p.batch.Empty()
}

// executeExpress is execute for a plan that may. done runs once, on any goroutine, and
// has the sender call endExpressBatch.
func (p *plan) executeExpress(sender *Client, bytes int64, done func(error)) {
	sender.expressBatches++
	whole := (&confirmation{sender: sender, done: done}).hold()
	p.express, p.awaits = whole, 0
	p.execute(nil)
	whole.release(nil)
	if bytes >= expressYieldBytes {
		runtime.Gosched()
	}
}

func (q *queue) consign(tickets []Ticket, to *confirmation) {
	q.remote.consignments.Push(&consignmentPool, consignment{tickets, q.now + expressMilliseconds, to.hold()})
}

// shipment is a consignment as its sender knows it.
type shipment struct {
	queue        *queue
	confirmation *confirmation
}

var shipmentPool fifo.Pool[shipment]

func (c *Client) endExpressBatch() {
	c.expressBatches--
	for c.shipments.Len() > 0 && c.shipments.Items()[0].confirmation.pending.Load() == 0 {
		c.shipments.Pop()
	}
}

// storeShipments locks, and comes before the client stores anything else. A crash
// must not keep that and lose what the client sent before, such as a will.
func (c *Client) storeShipments() {
	for c.shipments.Len() > 0 {
		if one := c.shipments.Pop(); one.confirmation.pending.Load() > 0 {
			one.queue.lock()
			one.queue.reviewExpress(true)
			one.queue.unlock()
		}
	}
}

func (q *queue) has(ticket Ticket) bool {
	_, found := q.find(ticket)
	return found
}

// reviewExpress confirms what has left, and stores what may wait no longer. If urgent, nothing may.
func (q *queue) reviewExpress(urgent bool) {
	state := &q.remote.express
	if state.consignments.Len() == 0 {
		return
	}
	state.hasLate = state.hasLate && q.has(state.late)
	slow := urgent || len(q.consumers) == 0 || state.hasLate || q.pagedBytes > 0
	var saving lateBatch
	for range state.consignments.Len() {
		first := &state.consignments.Items()[0]
		for len(first.tickets) > 0 && !q.has(first.tickets[0]) {
			first.tickets = first.tickets[1:]
		}
		// Far from its time means that the clock has been set back.
		if left := first.dueAt - q.now; len(first.tickets) > 0 && !slow && left > 0 && left <= expressMilliseconds {
			break
		}
		due := state.consignments.Pop()
		if len(due.tickets) > 0 && !slow {
			state.late, state.hasLate = due.tickets[len(due.tickets)-1], true
		}
		if rest := saving.add(q, due); len(rest) > 0 {
			q.consign(rest, due.confirmation)
		}
		due.confirmation.release(nil)
	}
	if state.consignments.Len() > 0 {
		q.wakeAt(state.consignments.Items()[0].dueAt)
	}
	if len(saving.confirmations) > 0 {
		q.storeLate(saving)
	}
}

// lateBatch stores express messages after all.
type lateBatch struct {
	store.Batch
	placements    []store.Placement
	confirmations []*confirmation
	scratch       []byte
}

// add returns the messages that are on their way to another queue. Whoever moves them
// has found them unstored, and would leave them behind in the store.
func (saving *lateBatch) add(q *queue, due consignment) (moving []Ticket) {
	before := len(saving.placements)
	moving = slices.DeleteFunc(due.tickets, func(ticket Ticket) bool {
		at, found := q.find(ticket)
		if !found {
			return true
		}
		content := at.slot()
		if !at.isReady() && content.holder == nil && content.flags&delayedFlag == 0 {
			return false
		}
		if content.flags |= storedFlag; content.envelope.ExpiresAt != 0 {
			q.noteExpiring()
		}
		var parts [3][]byte
		parts, saving.scratch = content.envelope.Stored(saving.scratch)
		saving.placements = append(saving.placements, store.Placement{Position: q.position(ticket.key()), Attempts: uint32(content.attempts)})
		saving.Messages = append(saving.Messages, store.Message{Parts: parts, Placements: saving.placements[len(saving.placements)-1:]})
		return true
	})
	if len(saving.placements) > before {
		saving.confirmations = append(saving.confirmations, due.confirmation.hold())
	}
	return moving
}

// storeLate applies the batch under the lock, so that it comes before any removal.
func (q *queue) storeLate(saving lateBatch) {
	applyAndRecycle(q.broker.store, &q.changes)
	q.broker.store.Apply(&saving.Batch, func(err error) {
		cleared := expressFlag
		if err != nil {
			// They may be on the link already, so they stay, as messages that are not durable.
			cleared |= storedFlag
		}
		q.lock()
		for _, placement := range saving.placements {
			if at, found := q.find(ticketOf(placement.Key)); found {
				at.slot().flags &^= cleared
			}
		}
		// The evictor has had to pass them over so far.
		q.usage.readied = true
		q.dispatch()
		q.unlock()
		for _, waiting := range saving.confirmations {
			waiting.release(q.broker.storeError(err))
		}
	})
}
