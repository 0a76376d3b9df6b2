package core

import (
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

// ProducerHandler hears what became of a producer's sends.
type ProducerHandler interface {
	// Confirmed comes once for each send, in their order, and after the sync for a
	// durable one. A message that a policy dropped, or that nobody wants, has no error.
	Confirmed(tag uint64, err error)
	// Unblocked says that Blocked has turned false.
	Unblocked()
}

// Send is one message to route.
type Send struct {
	// Envelope passes to the core, which sets the fields that are its own.
	Envelope *envelope.Envelope
	// To is for an anonymous producer.
	To message.Destination
	// Publish reaches every subscription and one anycast queue, and creates nothing.
	Publish bool
	// Relayed keeps the stamps of another broker, if the client may manage this one.
	Relayed bool
	Tag     uint64
	// DuplicateID is the value of envelope.DuplicateIDProperty.
	DuplicateID string
	// Upload is the complete large body.
	Upload *Upload
	// Records are stored in the same atomic batch, even if no queue takes the message.
	Records []store.Record
	// Receipt, unless nil, makes the Records from the Tag, once they are known to be needed.
	Receipt func(tag uint64) []store.Record
	// Transaction holds the message back until its commit.
	Transaction *Transaction

	// onlyWithMessage leaves the records out unless a queue stores the message.
	onlyWithMessage bool
}

func (send *Send) records() []store.Record {
	if send.Receipt != nil {
		return send.Receipt(send.Tag)
	}
	return send.Records
}

// Producer is an ordered stream of sends. While one is blocked, those behind it wait.
type Producer struct {
	// Ordered refuses every send after one that was refused for a passing reason, so that none overtakes it.
	Ordered bool
	halted  error

	client  *Client
	handler ProducerHandler
	to      message.Destination
	route   route

	held    fifo.List[Send]
	results fifo.List[result]
	wait    blockWait
	// confirming and blocked say that the producer is in the client's lists of those names.
	confirming, blocked bool
	// announce says that the handler was told of the block, and unblocked that it has ended.
	announce, unblocked bool
	closed              bool
}

type stagedSend struct {
	producer *Producer
	Send
}

type result struct {
	tag uint64
	err error
	// batch, if set, has the error, once it has finished.
	batch *completion
}

var (
	stagedPool fifo.Pool[stagedSend]
	heldPool   fifo.Pool[Send]
	resultPool fifo.Pool[result]
)

// NewProducer checks a destination and auto-creates it. With an empty name the
// producer is anonymous, and each send names its own.
func (c *Client) NewProducer(to message.Destination, handler ProducerHandler) (*Producer, error) {
	if !c.flush() {
		return nil, ErrStopped
	}
	p := &Producer{client: c, handler: handler, to: to}
	if to.Name != "" {
		if err := c.broker.registry.resolve(&p.route, c.who, to, false); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Send stages a message.
func (p *Producer) Send(send Send) {
	c := p.client
	if c.closed {
		return
	}
	if p.to.Name != "" {
		send.To = p.to
	}
	if send.Upload != nil {
		send.Upload.finish(send.Envelope.Durable)
	}
	if send.Transaction != nil {
		send.Transaction.unstaged++
	}
	c.staged.Push(&stagedPool, stagedSend{p, send})
}

// Blocked reports that the producer should get no credit: it holds sends, or its
// address is full. Unblocked follows.
func (p *Producer) Blocked() bool {
	if p.client.closed || !p.isBlocked() {
		return false
	}
	p.announce = true
	p.listBlocked()
	return true
}

func (p *Producer) isBlocked() bool {
	if p.held.Len() > 0 {
		return true
	}
	if p.to.Name == "" || p.closed {
		return false
	}
	// Past block-timeout the producer gets credit, so that its sends can get their error.
	full, action, cause := p.route.pressure()
	if action != settings.Block || cause == "" {
		p.wait.end()
		return false
	}
	return p.wait.goOn(p.client, full, cause)
}

func (p *Producer) listBlocked() {
	if !p.blocked {
		p.blocked = true
		p.client.blocked = append(p.client.blocked, p)
	}
}

// Close ends the callbacks. Blocked sends still go when there is room.
func (p *Producer) Close() {
	if c := p.client; c.flush() {
		p.closed = true
		p.results.Truncate(0)
		if p.blocked {
			c.retryHeld()
		}
	}
}

func (p *Producer) report(outcome result) {
	if p.closed || p.client.closed {
		return
	}
	p.results.Push(&resultPool, outcome)
	p.listConfirming()
}

func (p *Producer) listConfirming() {
	if !p.confirming {
		p.confirming = true
		p.client.confirming = append(p.client.confirming, p)
	}
}

// confirm makes the producers' callbacks that are due.
func (c *Client) confirm() (called bool) {
	// A callback may add to the list, or close the client.
	for index := 0; !c.closed && index < len(c.confirming); {
		p := c.confirming[index]
		for !c.closed && p.results.Len() > 0 {
			if batch := p.results.Items()[0].batch; batch != nil && !batch.finished {
				break
			}
			outcome := p.results.Pop()
			if outcome.batch != nil {
				outcome.err = outcome.batch.err
			}
			p.handler.Confirmed(outcome.tag, outcome.err)
			called = true
		}
		if !c.closed && p.unblocked {
			if p.unblocked, called = false, true; !p.closed {
				p.handler.Unblocked()
			}
		}
		if c.closed || p.results.Len() > 0 || p.unblocked {
			index++
			continue
		}
		last := len(c.confirming) - 1
		c.confirming[index], c.confirming[last], p.confirming = c.confirming[last], nil, false
		c.confirming = c.confirming[:last]
	}
	return called
}

// blockWait is one sender's wait for room.
type blockWait struct {
	since time.Time
	// timer arranges a retry at block-timeout.
	timer *time.Timer
}

func (wait *blockWait) end() {
	if wait.timer != nil {
		wait.timer.Stop()
	}
	*wait = blockWait{}
}

// goOn arranges a retry, and reports false once block-timeout has passed.
func (wait *blockWait) goOn(c *Client, full *address, cause string) bool {
	if cause != "" {
		if wait.since.IsZero() {
			wait.since = time.Now()
			c.broker.log.Warn("A producer is blocked until there is room",
				append(c.logAttributes(), "address", full.name, "limit", cause)...)
		}
		if timeout := *full.policy().BlockTimeout; timeout > 0 {
			left := timeout - time.Since(wait.since)
			if left <= 0 {
				return false
			}
			if wait.timer == nil {
				wait.timer = time.AfterFunc(left, c.retryHeld)
			}
		}
	}
	c.broker.flow.await(full, c)
	return true
}
