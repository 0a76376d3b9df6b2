package core

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/selector"
)

const (
	// The inbox bounds what waits for a connection that is not being read.
	maxInboxMessages = 1024
	maxInboxBytes    = 512 << 10
	// inboxBodyBytes is what a large body counts toward the inbox, so that one
	// consumer does not line up many while others are idle.
	inboxBodyBytes = maxInboxBytes / 4
	// These bound what a consumer that never settles can pin in memory.
	maxUnackedMessages = 100_000
	minUnackedBytes    = 64 << 20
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

// ConsumerHandler hears of a consumer's deliveries.
type ConsumerHandler interface {
	// Ready says that Next may have something, or that a drain has finished. It is
	// not repeated until Next has returned false.
	Ready()
	// Ended says that the queue was deleted, which closed the consumer.
	Ended(err error)
}

// Consumer takes messages from one queue.
type Consumer struct {
	client   *Client
	queue    *queue
	handler  ConsumerHandler
	selector *selector.Selector
	// selectorText tells which consumers have the same selector.
	selectorText string

	priority                     int
	browsing, manualCredit, link bool
	maxUnacked, maxUnackedBytes  int64

	// These belong to the client's goroutine.
	taken           fifo.List[Delivery]
	clientIndex     int
	closed, drained bool

	// signalled says that Ready is on its way or has been called. It changes under the queue's lock.
	signalled atomic.Bool

	// The queue's lock guards the rest.
	inbox        fifo.List[Delivery]
	inboxBytes   int64
	credit       int64
	unacked      int
	unackedBytes int64
	// enlistedBytes is the memory of what it has settled in transactions that are not over.
	enlistedBytes int64
	// previous and next link the consumer into its ring, while it is in one.
	previous, next *Consumer
	progress
	window      window
	pace        pace
	lastTakenAt int64
	// lastAckAt starts as the time at which the consumer came.
	lastAckAt int64
	hungUntil int64
	// tenure changes when the consumer loses all its groups.
	tenure                               uint32
	ownsGroups, listed, parked, detached bool
	// emptying lasts from a drain until new credit: releases then hand back a
	// prefetch, and say nothing against the messages.
	draining, emptying bool
}

type settlement struct {
	consumer *Consumer
	ticket   Ticket
	outcome  Outcome
}

var (
	deliveryPool   fifo.Pool[Delivery]
	settlementPool fifo.Pool[settlement]
)

// attach adds a consumer to a queue. The caller holds the registry's lock.
func (c *Client) attach(q *queue, source Source, wanted *selector.Selector, handler ConsumerHandler) (*Consumer, error) {
	consumer := &Consumer{
		client: c, queue: q, handler: handler, selector: wanted, clientIndex: len(c.consumers),
		priority: source.Priority, browsing: source.Browse, manualCredit: source.ManualCredit, link: source.Link,
		maxUnacked:      int64(cmp.Or(max(source.Window, 0), maxUnackedMessages)),
		maxUnackedBytes: c.broker.maxPinnedBytes(),
		progress:        progress{behindIn: allLanes},
	}
	if wanted != nil {
		consumer.selectorText = source.Selector
	}
	consumer.maxUnacked = min(consumer.maxUnacked, maxUnackedMessages)
	if source.WindowBytes > 0 {
		consumer.maxUnackedBytes = min(consumer.maxUnackedBytes, int64(source.WindowBytes))
	}
	if *q.policy().FairDispatch && q.traits.shared && !q.traits.exclusive && !source.Presettled && !source.Browse && !source.Link && q.address.owner == nil {
		consumer.window = newWindow()
	}

	q.lock()
	defer q.unlock()
	switch competing, limit := len(q.consumers)-len(q.browsers), q.traits.maxConsumers; {
	case source.Browse:
		q.browsers = append(q.browsers, consumer)
	case !q.traits.shared && competing > 0:
		return nil, fmt.Errorf("%w: subscription %.200q has a consumer already", ErrInUse, q.Name)
	case limit >= 0 && competing >= limit:
		return nil, fmt.Errorf("%w: queue %.200q has %d consumers, which is max-consumers", ErrLimit, q.Name, competing)
	case q.traits.groupRebalance && !q.traits.exclusive:
		q.rebalance()
	}
	consumer.pace.since, consumer.lastAckAt = q.now, q.now
	q.resumeAtBookmark(consumer)
	q.consumers = append(q.consumers, consumer)
	c.consumers = append(c.consumers, consumer)
	if q.remote != nil {
		q.countConsumer(consumer, 1)
	}
	if *q.policy().AckTimeout > 0 || *q.policy().SlowConsumerThreshold > 0 {
		q.wakeAt(q.now)
	}
	return consumer, nil
}

// maxPinnedBytes bounds what a consumer has not settled, and likewise what it has
// not committed, since neither can be paged.
func (b *Broker) maxPinnedBytes() int64 {
	return max(b.maxMemoryBytes/4, minUnackedBytes)
}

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

// update changes the consumer under its queue's lock, and then dispatches.
func (c *Consumer) update(change func(q *queue)) {
	q := c.queue
	q.lock()
	defer q.unlock()
	if !q.deleted {
		change(q)
		q.refresh(c)
		q.dispatch()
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

// Settle stages a delivery's outcome. A stale or repeated ticket is harmless.
func (c *Consumer) Settle(ticket Ticket, outcome Outcome) {
	if !c.closed && !c.browsing {
		c.client.settlements.Push(&settlementPool, settlement{c, ticket, outcome})
	}
}

func (c *Client) applySettlements() {
	for rest := c.settlements.Items(); len(rest) > 0; {
		consumer := rest[0].consumer
		count := slices.IndexFunc(rest, func(one settlement) bool { return one.consumer != consumer })
		if count < 0 {
			count = len(rest)
		}
		consumer.update(func(q *queue) {
			for _, one := range rest[:count] {
				q.settle(consumer, one.ticket, one.outcome)
			}
			c.dirty = c.dirty || q.changes != nil
		})
		rest = rest[count:]
	}
	c.settlements.Truncate(0)
}

// Reject sends a delivery to the dead-letter address, with a reason.
func (c *Consumer) Reject(ticket Ticket, reason string) {
	c.dispose(ticket, func(q *queue, at place) { q.deadLetter(at, reason) })
}

// Discard drops a delivery that this consumer can never take, and counts it.
func (c *Consumer) Discard(ticket Ticket, reason string) {
	c.dispose(ticket, func(q *queue, at place) { q.drop(at, discarded, append(c.client.logAttributes(), "reason", reason)...) })
}

func (c *Consumer) dispose(ticket Ticket, disposal func(*queue, place)) {
	if c.closed || c.browsing || !c.client.flush() {
		return
	}
	c.update(func(q *queue) {
		if at, held := q.acknowledge(c, ticket); held {
			sent := at.slot().envelope
			disposal(q, at)
			q.settleGroup(sent)
		}
	})
}

// Queue is the name of the queue.
func (c *Consumer) Queue() string { return c.queue.Name }

// Kind is message.Queue or message.Topic.
func (c *Consumer) Kind() message.Kind { return c.queue.kind() }

// RelativeExpiry says that a delivery should carry only its remaining time to live.
func (c *Consumer) RelativeExpiry() bool { return *c.queue.policy().RelativeExpiry }

// Close gives back what the consumer has not settled, in order. If the connection
// was lost, what Next had returned counts as a failed attempt.
func (c *Consumer) Close(lost bool) {
	if c.closed || !c.client.flush() {
		return
	}
	c.leaveClient()
	defer c.taken.Truncate(0)
	if q := c.queue; q.Subscription && q.Lifetime == Volatile && q.broker.registry.deleteWithLastConsumer(c) {
		return
	}
	c.update(func(q *queue) {
		c.detached = true
		if q.remote != nil {
			q.countConsumer(c, -1)
		}
		q.refresh(c)
		q.consumers, q.browsers, q.behind = without(q.consumers, c), without(q.browsers, c), without(q.behind, c)
		if c.draining {
			q.draining--
		}
		q.leaveBookmark(c)
		q.disown(c)
		q.withdraw(c, &c.inbox, 0)
		q.withdraw(c, &c.taken, 0)
		if lost {
			q.returnAll(c, Fail)
		} else {
			q.returnAll(c, Release)
		}
		q.idle = idleness{}
		if !c.browsing {
			q.clues.desertedAt = q.now
		}
	})
	if q := c.queue; q.Subscription && q.Lifetime == Volatile {
		// The last two consumers may have left at the same moment.
		q.broker.registry.deleteWithLastConsumer(c)
	}
}

func without(consumers []*Consumer, leaving *Consumer) []*Consumer {
	if index := slices.Index(consumers, leaving); index >= 0 {
		return slices.Delete(consumers, index, index+1)
	}
	return consumers
}

func (c *Consumer) leaveClient() {
	c.closed = true
	all := c.client.consumers
	last := all[len(all)-1]
	all[c.clientIndex], last.clientIndex = last, c.clientIndex
	all[len(all)-1] = nil
	c.client.consumers = all[:len(all)-1]
}

// end tells the consumer that its queue is gone. The caller holds the queue's lock.
func (c *Consumer) end() {
	c.inbox.Truncate(0)
	c.client.Post(func() {
		if !c.closed {
			c.leaveClient()
			c.taken.Truncate(0)
			c.handler.Ended(c.queue.errDeleted())
		}
	})
}
