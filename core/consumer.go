package core

import (
	"cmp"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/selector"
)

// These bound what a consumer that never settles can pin in memory.
const (
	maxUnackedMessages = 100_000
	minUnackedBytes    = 64 << 20
)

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
	// slots has the cluster's slots that it has had a group of.
	slots map[int]bool
	// tenure changes when the consumer loses all its groups.
	tenure                               uint32
	ownsGroups, listed, parked, detached bool
	// emptying lasts from a drain until new credit: releases then hand back a
	// prefetch, and say nothing against the messages.
	draining, emptying bool
}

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
