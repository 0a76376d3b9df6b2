package core

import (
	"fmt"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/store"
)

// QueueFacts is what a link to another broker needs to know of a queue.
type QueueFacts struct {
	Address string
	// Source names this very queue to NewConsumer.
	Source message.Destination
	// Messages counts those that are delivered and unacked too.
	Messages int64
}

// FindQueue looks a queue up by its plain name.
func (b *Broker) FindQueue(name string) (facts QueueFacts, found bool) {
	q := b.registry.named(name)
	if q == nil {
		return facts, false
	}
	q.lock()
	defer q.unlock()
	return QueueFacts{q.Address, message.Destination{Name: q.Address + "::" + q.Name, Kind: q.kind()}, q.total}, true
}

// MayTake refuses a client that could not be a consumer of the queue of a plain name.
func (c *Client) MayTake(name string) error {
	r := &c.broker.registry
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	q := r.queues[name]
	switch {
	case q == nil:
		return c.broker.permit(c.who, access.Consume, name, name)
	case q.address.owner != nil:
		return fmt.Errorf("%w: only the connection that created a temporary destination may read it", ErrForbidden)
	}
	if err := c.broker.permit(c.who, access.Consume, q.Address, q.Name); err != nil {
		return err
	}
	return c.mayUse(q)
}

// QueueAges are those of a queue's oldest ready and unacked messages. It may wait for the disk.
func (b *Broker) QueueAges(name string) (readySeconds, unackedSeconds float64) {
	q := b.registry.named(name)
	if q == nil {
		return 0, 0
	}
	status := q.status()
	return status.OldestReadySeconds, status.OldestUnackedSeconds
}

// Barrier waits until all that the store has been given is safe.
func (b *Broker) Barrier() error {
	return b.storeError(applyAndWait(b.store, new(store.Batch)))
}

// Manages reports whether an identity may manage the broker.
func (b *Broker) Manages(identity *access.Identity) bool {
	return b.allows(identity, access.Manage, access.ManagementAddress, "")
}

// AwaitsRoom is Blocked without the wait for a large body's last write.
func (p *Producer) AwaitsRoom() bool { return p.Blocked() && !p.wait.since.IsZero() }

// Withdraw refuses the sends that are blocked, for a sender that will send them again.
func (p *Producer) Withdraw() {
	c := p.client
	if !c.flush() || p.held.Len() == 0 {
		return
	}
	for p.held.Len() > 0 {
		send := p.held.Pop()
		c.heldBytes -= send.heldBytes()
		if send.Upload != nil {
			send.Upload.abandon()
		}
		p.report(result{tag: send.Tag, err: ErrStopped})
	}
	c.retryHeld()
}

// roomPollPeriod is how often a link looks at an address that would refuse any other sender.
const roomPollPeriod = 20 * time.Millisecond

// outwaits reports whether a producer waits for room even under FAIL or past
// block-timeout. A link does: its messages are confirmed already, and another
// broker may count a refusal toward dead-lettering them.
func (p *Producer) outwaits() bool {
	if !p.Ordered || p.client.closed {
		return false
	}
	if p.wait.since.IsZero() {
		p.wait.since = time.Now()
	}
	if p.wait.timer == nil {
		p.wait.timer = time.AfterFunc(roomPollPeriod, p.client.retryHeld)
	} else {
		p.wait.timer.Reset(roomPollPeriod)
	}
	return true
}
