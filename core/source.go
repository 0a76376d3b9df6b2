package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// Lifetime says how long a named subscription lasts. The numbers are stored.
type Lifetime uint8

const (
	// Volatile ends with its last consumer.
	Volatile Lifetime = iota
	// Kept stays until DeleteQueue, but not through a restart.
	Kept
	// Durable stays until DeleteQueue.
	Durable
)

// Source says what a consumer reads, and how.
type Source struct {
	// From is a queue to compete for, or a topic or wildcard to subscribe to.
	From     message.Destination
	Selector string
	// NoLocal keeps this client's own messages out of a subscription.
	NoLocal bool
	// Browse gives copies of a queue's messages, with nothing to settle.
	Browse bool

	// Subscription names the subscription's queue. Without a name it is private and
	// Volatile. One that exists with another address, selector or no-local is made
	// anew if it has no consumer.
	Subscription string
	Lifetime     Lifetime
	// Shared lets several consumers compete for the subscription.
	Shared bool
	// BoundedWhenIdle applies max-subscriber-backlog while there is no consumer.
	BoundedWhenIdle bool

	// Priority puts the consumer before those of a lower one while it has room.
	Priority int
	// ManualCredit delivers only within SetCredit.
	ManualCredit bool
	// Window and WindowBytes, unless zero, bound the unsettled deliveries. One always fits.
	Window, WindowBytes int
	// Presettled says that the protocol settles each delivery once it is written.
	Presettled bool
	// Link marks a consumer that forwards to another broker. Its pace is that broker's, so
	// ack-timeout, fair dispatch and the slow-consumer policy leave it alone.
	Link bool
}

// NewConsumer starts a consumer, auto-creating its queue. Sync says when a durable
// subscription is safe.
func (c *Client) NewConsumer(source Source, handler ConsumerHandler) (*Consumer, error) {
	if !c.flush() {
		return nil, ErrStopped
	}
	wanted, err := parseSelector(source.Selector)
	if err != nil {
		return nil, err
	}
	r := &c.broker.registry
	r.mutex.Lock()
	var consumer *Consumer
	q, filtered, err := r.queueFor(c, source)
	if err == nil {
		if filtered {
			wanted = nil
		}
		if consumer, err = c.attach(q, source, wanted, handler); err != nil && q.Subscription && q.Lifetime == Volatile {
			r.deleteQueueIf(q, q.hasNoConsumers)
		}
	}
	r.mutex.Unlock()
	if err == nil {
		consumer.update(func(*queue) {})
	}
	return consumer, err
}

// Subscribe creates a named subscription without starting a consumer.
func (c *Client) Subscribe(source Source) error {
	if !c.flush() {
		return ErrStopped
	}
	r := &c.broker.registry
	r.mutex.Lock()
	defer r.mutex.Unlock()
	_, _, err := r.queueFor(c, source)
	return err
}

// queueFor finds or creates the queue of a source, and says whether the queue
// applies the source's selector itself.
func (r *registry) queueFor(c *Client, source Source) (q *queue, filtered bool, err error) {
	addressName, queueName, err := parseName(source.From.Name)
	if err != nil {
		return nil, false, err
	}
	a, kind := r.addresses[addressName], source.From.Kind
	if a == nil && isTemporary(kind) {
		return nil, false, errTemporaryGone(addressName)
	}
	multicast := r.meansTopic(kind, addressName) || kind == message.Any && (source.Subscription != "" || wildcard.IsPattern(addressName))
	subscribes := multicast && queueName == ""
	if subscribes {
		queueName = source.Subscription
	} else if q = r.existingQueue(addressName, queueName); q != nil {
		a, addressName, queueName = q.address, q.Address, q.Name
	}
	switch {
	case isInternal(addressName) && !source.Link:
		err = checkNotInternal(addressName)
	case r.broker.remote.isDraining() && !source.Link:
		err = errDraining
	case a == nil || a.owner == nil:
		err = r.broker.permit(c.who, reading(source.Browse), addressName, queueName)
	case a.owner != c || c.who == nil:
		err = fmt.Errorf("%w: only the connection that created a temporary destination may read it", ErrForbidden)
	}
	switch {
	case err != nil:
	case subscribes:
		q, err = r.subscription(c, addressName, source)
		filtered = err == nil && q.Subscription
	case q != nil:
		err = c.mayUse(q)
	default:
		q, err = r.provideQueue(c.who, addressName, cmp.Or(queueName, addressName), multicast)
	}
	c.dirty = c.dirty || err == nil && q.Durable
	c.announcing = c.announcing || err == nil && q.remote != nil && q.remote.announced && !source.Browse
	return q, filtered, err
}

// existingQueue returns the queue that a consumer means by a name, if there is one.
func (r *registry) existingQueue(addressName, queueName string) *queue {
	a, named := r.addresses[addressName], r.queues[cmp.Or(queueName, addressName)]
	switch {
	case named != nil && (queueName == "" && !named.Multicast || queueName != "" && named.Address == addressName):
		return named
	case queueName == "" && a != nil && a.anycastQueues > 0:
		return a.queues[slices.IndexFunc(a.queues, func(q *queue) bool { return !q.Multicast })]
	}
	return nil
}

func (r *registry) subscription(c *Client, addressName string, source Source) (*queue, error) {
	wanted := definition{
		Name: source.Subscription, Address: addressName, Multicast: true, Filter: strings.TrimSpace(source.Selector),
		Subscription: true, Lifetime: source.Lifetime, Shared: source.Shared, BoundedWhenIdle: source.BoundedWhenIdle,
	}
	if source.NoLocal {
		wanted.NoLocal = c.sender()
	}
	if a := r.addresses[addressName]; wanted.Name == "" || a != nil && a.owner != nil {
		wanted.Lifetime = Volatile
	}
	if wanted.Name == "" {
		wanted.Name = uuid.NewString()
	}
	wanted.Durable = wanted.Lifetime == Durable
	if err := cmp.Or(checkName(wanted.Name), r.broker.remote.mayShare(c, wanted.Name)); err != nil {
		return nil, err
	}
	existing := r.queues[wanted.Name]
	switch {
	case existing == nil:
	case !existing.Subscription && existing.Multicast && existing.Address == addressName:
		return existing, nil
	case !existing.Subscription:
		return nil, fmt.Errorf("%w: %s", ErrInUse, existing.nameTaken())
	case existing.Shared != wanted.Shared && existing.Lifetime != Volatile:
		return nil, fmt.Errorf("%w: a shared and an unshared subscription cannot both have the name %.200q; end the one that exists, or choose another name", ErrInUse, wanted.Name)
	case existing.Address == addressName && existing.Filter == wanted.Filter && existing.NoLocal == wanted.NoLocal &&
		existing.Shared == wanted.Shared && existing.Lifetime >= wanted.Lifetime:
		err := c.mayUse(existing)
		if err == nil && existing.remote != nil {
			r.broker.remote.setLeaving(existing, false, "")
		}
		return existing, err
	default:
		// Nothing is deleted for a client that could not create its successor.
		if err := cmp.Or(c.mayDelete(existing), r.broker.permit(c.who, creation(wanted.Durable), addressName, wanted.Name)); err != nil {
			return nil, err
		}
		if !r.deleteQueueIf(existing, existing.hasNoConsumers) {
			return nil, fmt.Errorf("%w: subscription %.200q has a consumer, with another topic or selector", ErrInUse, wanted.Name)
		}
		r.broker.log.Info("A subscription was made anew, without its messages, as its topic or selector changed",
			append(c.logAttributes(), "queue", wanted.Name)...)
	}
	return r.createQueue(c.who, wanted)
}

func (q *queue) hasNoConsumers() bool {
	return len(q.consumers) == 0
}

// deleteWithLastConsumer locks, and deletes a queue that has no other consumer than this one.
func (r *registry) deleteWithLastConsumer(leaving *Consumer) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	q := leaving.queue
	return !r.broker.remote.outlives(q) && r.deleteQueueIf(q, func() bool {
		if len(q.consumers) == 1 {
			q.consumers = without(q.consumers, leaving)
		}
		return q.hasNoConsumers()
	})
}

// FindSubscription returns the source of a named subscription.
func (c *Client) FindSubscription(name string) (Source, bool) {
	r := &c.broker.registry
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	q := r.queues[name]
	if q == nil || !q.Multicast {
		return Source{}, false
	}
	source := Source{
		From: message.Destination{Name: q.Address, Kind: message.Topic}, Selector: q.Filter, NoLocal: q.NoLocal != "",
		Subscription: name, Lifetime: q.Lifetime, Shared: q.traits.shared, BoundedWhenIdle: q.BoundedWhenIdle,
	}
	if !q.Subscription {
		source.Lifetime = Durable
	}
	return source, true
}

// DeleteQueue ends a subscription that has no consumer, with its messages. A queue
// from the configuration is left as it is.
func (c *Client) DeleteQueue(name string) error {
	open := c.flush()
	r := &c.broker.registry
	r.mutex.Lock()
	defer r.mutex.Unlock()
	q := r.queues[name]
	switch {
	case q == nil || !q.Multicast || isInternal(name):
		return fmt.Errorf("%w: there is no subscription %.200q", ErrNotFound, name)
	case !q.Subscription && !q.AutoCreated:
		return nil
	}
	if err := c.mayDelete(q); err != nil {
		return err
	}
	if r.broker.remote.outlives(q) && q.remote.leaving.Load() {
		return nil
	}
	if !r.deleteQueueIf(q, q.hasNoConsumers) {
		return fmt.Errorf("%w: subscription %.200q has a consumer", ErrInUse, name)
	}
	r.broker.remote.unsubscribed(q)
	if open {
		c.dirty = c.dirty || q.Durable
	}
	return nil
}
