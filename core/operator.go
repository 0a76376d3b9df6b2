package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/wildcard"
)

const addressVersion = 1

// addressRecord is stored, as JSON, under the name of an address that an operator created.
type addressRecord struct {
	Version   int  `json:"version"`
	Anycast   bool `json:"anycast,omitempty"`
	Multicast bool `json:"multicast,omitempty"`
}

// Operator inspects and repairs the broker, within one user's permissions. It is
// safe for concurrent use. Its methods may wait, and a change is safe when they return.
type Operator struct {
	broker *Broker
	who    *access.Identity
}

// Operate returns the operator for an identity.
func (b *Broker) Operate(who *access.Identity) Operator {
	return Operator{b, who}
}

// Permit checks a permission on an address.
func (o Operator) Permit(permission access.Permission, addressName string) error {
	return o.broker.permit(o.who, permission, addressName, "")
}

func (o Operator) manages(addressName, queueName string) bool {
	return o.broker.allows(o.who, access.Manage, addressName, queueName)
}

// permitChange lets a manager create and delete, and others as far as security settings say so.
func (o Operator) permitChange(permission access.Permission, addressName, queueName string) error {
	if o.manages(addressName, queueName) || o.broker.guard.Load().rules.Empty() {
		permission = access.Manage
	}
	return o.broker.permit(o.who, permission, addressName, queueName)
}

// find takes a queue's name, bare or as address::queue.
func (o Operator) find(name string) (*queue, error) {
	r := &o.broker.registry
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	if q := r.queues[name]; q != nil {
		return q, nil
	}
	if addressName, queueName, err := parseName(name); err == nil && queueName != "" {
		if q := r.existingQueue(addressName, queueName); q != nil {
			return q, nil
		}
	}
	return nil, fmt.Errorf("%w: there is no queue %.200q", ErrNotFound, name)
}

func (o Operator) queue(name string, permission access.Permission) (*queue, error) {
	q, err := o.find(name)
	if err != nil {
		return nil, cmp.Or(o.Permit(permission, name), err)
	}
	return q, o.broker.permit(o.who, permission, q.Address, q.Name)
}

// mayUse keeps what is private to another client for managers.
func (o Operator) mayUse(q *queue) error {
	if q.address.owner != nil || q.Subscription && !q.Shared && q.Owner != "" && q.Owner != o.who.User {
		return o.broker.permit(o.who, access.Manage, q.Address, q.Name)
	}
	return nil
}

// change runs under the registry's lock, and then waits for the store.
func (o Operator) change(apply func(r *registry) error) error {
	r := &o.broker.registry
	r.mutex.Lock()
	err := apply(r)
	r.mutex.Unlock()
	if err != nil {
		return err
	}
	return o.broker.barrier()
}

func parseRoutingType(given settings.RoutingType) (multicast bool, err error) {
	multicast = strings.EqualFold(string(given), string(settings.Multicast))
	if !multicast && given != "" && !strings.EqualFold(string(given), string(settings.Anycast)) {
		err = fmt.Errorf("%w: the routing type %.40q is neither ANYCAST nor MULTICAST", ErrInvalid, given)
	}
	return multicast, err
}

func (r *registry) checkNewAddress(name string) error {
	switch _, queueName, err := parseName(name); {
	case err != nil:
		return err
	case queueName != "" || isTemporaryName(name):
		return fmt.Errorf("%w: %.200q names a queue or a temporary destination, not an address", ErrInvalid, name)
	case isInternal(name):
		return checkNotInternal(name)
	case r.addresses[name] == nil:
		return r.checkRoom(len(r.addresses), "addresses")
	}
	return nil
}

// CreateAddress makes an address that stays when unused, or gives one another routing type.
func (o Operator) CreateAddress(name string, kind settings.RoutingType) error {
	multicast, err := parseRoutingType(kind)
	if err = cmp.Or(o.permitChange(access.CreateAddress, name, ""), err); err != nil {
		return err
	}
	return o.change(func(r *registry) error {
		if err := r.checkNewAddress(name); err != nil {
			return err
		}
		a := r.addAddress(name, multicast)
		a.created = true
		r.generation.Add(1)
		value, err := json.Marshal(addressRecord{addressVersion, a.anycast, a.multicast})
		r.broker.store.Apply(&store.Batch{Records: []store.Record{{Space: store.AddressSpace, Key: name, Value: value}}}, nil)
		return err
	})
}

func (r *registry) loadAddresses() error {
	return r.broker.store.Records(store.AddressSpace, func(name string, value []byte) error {
		var stored addressRecord
		if json.Unmarshal(value, &stored) != nil || stored.Version != addressVersion {
			return fmt.Errorf("the stored address %q is not in format version %d", name, addressVersion)
		}
		a := r.addAddress(name, stored.Multicast)
		a.created, a.anycast = true, a.anycast || stored.Anycast
		return nil
	})
}

// DeleteAddress deletes an address that has no queue.
func (o Operator) DeleteAddress(name string) error {
	if err := o.permitChange(access.DeleteAddress, name, ""); err != nil {
		return err
	}
	return o.change(func(r *registry) error {
		switch a := r.addresses[name]; {
		case a == nil:
			return fmt.Errorf("%w: there is no address %.200q", ErrNotFound, name)
		case a.configured:
			return fmt.Errorf("%w: the configuration names address %.200q; remove it there", ErrInUse, name)
		case a.owner != nil:
			return fmt.Errorf("%w: %.200q is temporary, and ends with its connection", ErrInUse, name)
		case len(a.queues) > 0:
			return fmt.Errorf("%w: address %.200q has %s; delete those first", ErrInUse, name, plural(len(a.queues), "queue"))
		default:
			r.deleteAddress(a)
			r.broker.store.Apply(&store.Batch{Records: []store.Record{{Space: store.AddressSpace, Key: name}}}, nil)
			return nil
		}
	})
}

// NewQueue describes a queue that stays until it is deleted.
type NewQueue struct {
	// Address is the queue's own name if it is empty.
	Name, Address string
	RoutingType   settings.RoutingType
	Filter        string
	Durable       bool
}

// CreateQueue makes a queue, and its address. It succeeds if the same queue exists,
// which is then no longer deleted for being unused.
func (o Operator) CreateQueue(wanted NewQueue) error {
	multicast, err := parseRoutingType(wanted.RoutingType)
	defined := definition{
		Name: wanted.Name, Address: cmp.Or(wanted.Address, wanted.Name), Multicast: multicast,
		Filter: strings.TrimSpace(wanted.Filter), Durable: wanted.Durable && o.broker.persistent,
	}
	if err = cmp.Or(o.permitChange(creation(wanted.Durable), defined.Address, defined.Name), err, checkQueueName(defined.Name), checkNotInternal(defined.Name)); err != nil {
		return err
	}
	if !o.manages(defined.Address, defined.Name) {
		defined.Owner, err = o.who.User, o.broker.permitName(o.who, defined)
		// Such a queue takes a copy of all that is sent to the addresses that it covers.
		if wildcard.IsPattern(defined.Address) {
			err = cmp.Or(err, o.Permit(access.Consume, defined.Address))
		}
	}
	return o.change(func(r *registry) error {
		if q := r.queues[defined.Name]; q != nil {
			return q.keepIfSame(defined)
		}
		if a := r.addresses[defined.Address]; err == nil && (a == nil || !a.has(multicast)) {
			err = o.permitChange(access.CreateAddress, defined.Address, "")
		}
		if err = cmp.Or(err, r.checkNewAddress(defined.Address), r.checkRoom(len(r.queues), "queues"), r.checkQuota(o.who)); err == nil {
			_, err = r.addQueue(defined, settings.Queue{})
		}
		return err
	})
}

func (q *queue) keepIfSame(wanted definition) error {
	q.lock()
	defer q.unlock()
	if q.Subscription {
		return fmt.Errorf("%w: %s", ErrInUse, q.nameTaken())
	}
	if q.Address != wanted.Address || q.Multicast != wanted.Multicast || q.Filter != wanted.Filter || q.Durable != wanted.Durable {
		return fmt.Errorf("%w: queue %.200q exists with another address, routing type, filter or durability", ErrInUse, q.Name)
	}
	if q.AutoCreated {
		q.AutoCreated = false
		q.storeDefinition()
	}
	return nil
}

// DeleteQueue deletes a queue. Without force, it must have no message and no consumer.
func (o Operator) DeleteQueue(name string, force bool) error {
	q, err := o.find(name)
	if err != nil {
		return cmp.Or(o.permitChange(access.DeleteDurableQueue, name, ""), err)
	}
	if err := o.permitChange(deletion(q.Durable), q.Address, q.Name); err != nil {
		return err
	}
	if err := o.mayUse(q); err != nil {
		return err
	}
	if q.configured {
		return fmt.Errorf("%w: the configuration names queue %.200q; remove it there, or purge it", ErrInUse, q.Name)
	}
	return o.change(func(r *registry) (err error) {
		r.deleteQueueIf(q, func() bool {
			if messages := q.total + q.schedule.count; !force && messages+int64(len(q.consumers)) > 0 {
				err = fmt.Errorf("%w: queue %.200q has %s and %s; force deletes it all the same",
					ErrInUse, q.Name, plural(messages, "message"), plural(len(q.consumers), "consumer"))
			}
			return err == nil
		})
		return err
	})
}

// Pause stops or resumes a queue's deliveries, also past a restart. It goes on taking messages.
func (o Operator) Pause(name string, paused bool) error {
	q, err := o.queue(name, access.Edit)
	if err != nil {
		return err
	}
	if err := checkNotInternal(q.Name); err != nil {
		return err
	}
	q.lock()
	if q.Paused != paused && !q.deleted {
		q.Paused, q.clues.pausedAt = paused, q.now
		q.storeDefinition()
		q.dispatch()
	}
	q.unlock()
	return o.broker.barrier()
}

// CloseConnection has a client's connection closed. Its unsettled messages go to others.
func (o Operator) CloseConnection(id uint64) error {
	if err := o.Permit(access.Edit, access.ManagementAddress); err != nil {
		return err
	}
	o.broker.roster.mutex.Lock()
	c := o.broker.roster.clients[id]
	o.broker.roster.mutex.Unlock()
	if c == nil {
		return fmt.Errorf("%w: there is no connection %d", ErrNotFound, id)
	}
	c.kill(ErrEvicted)
	return nil
}
