package core

import (
	"slices"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/fifo"
)

const (
	// The inbox bounds what waits for a connection that is not being read.
	maxInboxMessages = 1024
	maxInboxBytes    = 512 << 10
	// inboxBodyBytes is what a large body counts toward the inbox, so that one
	// consumer does not line up many while others are idle.
	inboxBodyBytes = maxInboxBytes / 4
)

// Delivery is a message handed to a consumer.
type Delivery struct {
	Envelope *envelope.Envelope
	Ticket   Ticket
	// Attempts counts the earlier attempts that failed.
	Attempts uint32
	// Redelivered says that the message was handed out before, whether that failed or not.
	Redelivered bool
}

var deliveryPool fifo.Pool[Delivery]

func (c *Consumer) hasRoom() bool {
	return (!c.manualCredit || c.credit > 0) && c.inbox.Len() < maxInboxMessages && c.inboxBytes < maxInboxBytes &&
		int64(c.unacked) < c.maxUnacked && c.unackedBytes < c.maxUnackedBytes &&
		(c.enlistedBytes == 0 || c.enlistedBytes < c.queue.broker.maxPinnedBytes())
}

func (c *Consumer) receive(sent *envelope.Envelope, at place) {
	content := at.slot()
	c.inbox.Push(&deliveryPool, Delivery{
		Envelope: sent, Ticket: at.ticket(), Attempts: uint32(content.attempts),
		Redelivered: content.attempts > 0 || content.flags&redeliveredFlag != 0,
	})
	c.inboxBytes += sent.Bytes()
	if sent.Large != nil {
		c.inboxBytes += inboxBodyBytes
	}
	c.credit--
	c.signal()
}

func (c *Consumer) signal() {
	if !c.signalled.Load() {
		c.signalled.Store(true)
		c.queue.toNotify = append(c.queue.toNotify, c)
	}
}

// Next returns the next delivery. Call it only when the delivery can be written:
// what is not taken stays in the queue, for others.
func (c *Consumer) Next() (Delivery, bool) {
	if c.taken.Len() == 0 && !c.refill() {
		return Delivery{}, false
	}
	return c.taken.Pop(), true
}

// Peek returns what Next would.
func (c *Consumer) Peek() (Delivery, bool) {
	if c.taken.Len() == 0 && !c.refill() {
		return Delivery{}, false
	}
	return c.taken.Items()[0], true
}

func (c *Consumer) refill() (filled bool) {
	if c.closed || !c.signalled.Load() {
		return false
	}
	q := c.queue
	q.lock()
	defer q.unlock()
	if q.deleted {
		return false
	}
	if c.inbox.Len() > 0 {
		hadRoom := c.hasRoom()
		c.taken, c.inboxBytes = c.inbox.Take(), 0
		if !hadRoom {
			q.refresh(c)
			q.dispatch()
		}
	} else if c.draining && !c.parked && !q.interrupted {
		c.draining, c.drained, c.credit = false, true, 0
		q.draining--
		q.refresh(c)
	}
	c.signalled.Store(c.taken.Len() > 0)
	return c.taken.Len() > 0
}

// SetCredit says how many more deliveries Next may return, under ManualCredit.
func (c *Consumer) SetCredit(count uint32) {
	if c.closed || !c.client.flush() {
		return
	}
	c.update(func(q *queue) {
		q.withdraw(c, &c.inbox, min(c.inbox.Len(), max(int(count)-c.taken.Len(), 0)))
		q.withdraw(c, &c.taken, min(c.taken.Len(), int(count)))
		c.credit = int64(count) - int64(c.taken.Len()+c.inbox.Len())
		c.emptying = c.emptying && count == 0
		if c.drained = false; c.draining {
			c.draining = false
			q.draining--
		}
	})
}

// Drain asks for what is available within the credit, and then gives up the rest.
// When Next returns false, Drained says whether that is over.
func (c *Consumer) Drain() {
	if c.closed || !c.client.flush() {
		return
	}
	c.update(func(q *queue) {
		if !c.draining {
			c.draining, c.emptying = true, true
			q.draining++
		}
		if c.window.size > 0 {
			c.window.size = max(c.window.size, c.unacked+1)
		}
		c.signal()
	})
}

// Drained reports, once, that a drain is over. The credit is then zero.
func (c *Consumer) Drained() bool {
	drained := c.drained
	c.drained = false
	return drained
}

// withdraw takes back all but the first keep deliveries of a list that the
// consumer has not seen yet, as if they had never been made.
func (q *queue) withdraw(consumer *Consumer, list *fifo.List[Delivery], keep int) {
	for _, delivery := range slices.Backward(list.Items()[keep:]) {
		consumer.credit++
		if consumer.browsing {
			consumer.cursors[delivery.Ticket.priority()] = delivery.Ticket.sequence()
		} else if at, found := q.find(delivery.Ticket); found && at.slot().holder == consumer {
			sent := at.slot().envelope
			q.requeue(q.takeFrom(consumer, at), 0)
			q.settleGroup(sent)
		}
	}
	list.Truncate(keep)
	if consumer.inbox.Len() == 0 {
		consumer.inboxBytes = 0
	}
}
