package core

import (
	"cmp"
	"fmt"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

// StoredQueue is a durable queue as a mirror sees it.
type StoredQueue struct {
	ID      store.QueueID
	Address string
	// Definition is the value of its record in store.QueueSpace.
	Definition []byte
}

// ParseStoredQueue reads a record of store.QueueSpace.
func ParseStoredQueue(name string, value []byte) (StoredQueue, error) {
	defined, err := parseDefinition(name, value)
	return StoredQueue{defined.ID, defined.Address, value}, err
}

// FindStoredQueue looks a durable queue up by its plain name.
func (b *Broker) FindStoredQueue(name string) (_ StoredQueue, found bool) {
	q := b.registry.named(name)
	if q == nil || !q.Durable {
		return StoredQueue{}, false
	}
	q.lock()
	defer q.unlock()
	return StoredQueue{q.ID, q.Address, q.record().Value}, true
}

// Likeness says how a queue here stands to another broker's of the same name.
type Likeness uint8

// Alike queues have the same address, routing type and filter.
const (
	Created Likeness = iota
	Alike
	Unlike
)

// ProvideCopy returns the queue that takes the copies from another broker's, and
// creates it, whatever the settings for auto-creation, if there is none.
func (b *Broker) ProvideCopy(name string, definitionThere []byte) (store.QueueID, Likeness, error) {
	defined, err := parseDefinition(name, definitionThere)
	if err = cmp.Or(err, checkName(name), checkAddressName(defined.Address)); err != nil {
		return 0, 0, err
	}
	r := &b.registry
	r.mutex.Lock()
	defer r.mutex.Unlock()
	q, likeness := r.queues[name], Alike
	switch a := r.addresses[defined.Address]; {
	case !b.persistent:
		return 0, 0, fmt.Errorf("%w: the mirror has persistence-enabled: false, and so can keep no copies", ErrForbidden)
	case a != nil && a.owner != nil:
		return 0, 0, fmt.Errorf("%w: address %.200q is a client's temporary destination on the mirror", ErrInUse, defined.Address)
	case q != nil && !q.Durable:
		return 0, 0, fmt.Errorf("%w: the mirror has a queue %.200q that is not durable; delete it there", ErrInUse, name)
	case q == nil:
		defined.ID, defined.Name, defined.Paused, defined.Expiring = 0, name, false, false
		if defined.Subscription {
			defined.Lifetime = Durable
		}
		if err = r.checkRoom(len(r.queues), "queues"); err == nil {
			q, err = r.addQueue(defined, settings.Queue{})
		}
		if likeness = Created; err != nil {
			return 0, 0, err
		}
	case q.Address != defined.Address || q.Multicast != defined.Multicast || q.Filter != defined.Filter:
		likeness = Unlike
	}
	q.lock()
	defer q.unlock()
	// It must not be auto-deleted under the copies that are about to come.
	q.idle = idleness{}
	return q.ID, likeness, nil
}

// DeleteCopy deletes a queue that ProvideCopy created, unless it has found a use of its own.
func (b *Broker) DeleteCopy(name string, id store.QueueID) {
	r := &b.registry
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if q := r.queues[name]; q != nil && q.ID == id && !q.configured {
		r.deleteQueueIf(q, func() bool { return q.total+q.schedule.count == 0 && q.hasNoConsumers() })
	}
}

// CopyIndex is a store that keeps track of the copies from mirrors' sources.
type CopyIndex interface {
	// RemembersCopies reports that a source has yet to give up a message that it
	// copied to a queue. It waits for the disk.
	RemembersCopies(queue store.QueueID) bool
}

// HoldsCopies reports that a mirror's source has yet to give up a message that it copied to a queue. It waits for the disk.
func (b *Broker) HoldsCopies(name string) bool {
	q := b.registry.named(name)
	return q != nil && q.holdsCopies()
}

func (q *queue) holdsCopies() bool {
	index, able := q.broker.store.(CopyIndex)
	return able && q.Durable && index.RemembersCopies(q.ID)
}

// remembersCopies locks. It keeps an emptied queue from being auto-deleted with the only
// knowledge of what was acked here, since the source would then bring all that back.
func (q *queue) remembersCopies() bool {
	q.lock()
	emptied := q.AutoCreated && q.total == 0
	q.unlock()
	return emptied && q.holdsCopies()
}

// PlaceCopies adds messages to one queue as they are, with no routing and no stamps
// but a new id, and waits until they are safe. If the address fills up, the first ones
// stay and the error is ErrFull.
func (b *Broker) PlaceCopies(name string, id store.QueueID, copies []*envelope.Envelope) error {
	q := b.registry.named(name)
	if q == nil || q.ID != id {
		return fmt.Errorf("%w: queue %.200q was deleted", ErrNotFound, name)
	}
	var full error
	placing := b.newPlan()
	for index, one := range copies {
		// A short wait for the evictor is no reason to have a part sent again.
		if action, cause := q.address.pressure(); cause != "" || action != "" && index == 0 {
			full = q.address.fullError(cmp.Or(cause, "global-max-size"))
			break
		}
		one.ID, one.Durable = b.lastMessageID.Add(1), true
		placing.hold(one)
		placing.assignWithin(placing.addMessage(one), q, false)
	}
	return cmp.Or(placing.executeAndWait(), full)
}
