package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// registry knows every address and queue. Senders cache what they learn from it
// until its generation changes, so messages do not pass through its lock.
//
// Unless a method says that it locks, its caller holds the lock.
type registry struct {
	broker     *Broker
	generation atomic.Uint64

	mutex       sync.RWMutex
	addresses   map[string]*address
	patterns    wildcard.Tree[*address]
	queues      map[string]*queue
	lastQueueID store.QueueID
	// owned counts the queues that each user has created.
	owned map[string]int
	// diverts are by the address that they take from, and never change.
	diverts map[string][]divert
}

// address is what producers send to. The registry's lock guards all but its account.
type address struct {
	broker *Broker
	name   string
	rules  atomic.Pointer[policy]
	account
	// turn rotates over the anycast queues.
	turn atomic.Uint32
	// These count the messages that passed by the queues of one routing type, or reached none.
	missedAnycast, missedMulticast, unrouted tally

	anycast, multicast bool
	queues             []*queue
	anycastQueues      int
	// An address that the configuration names, or that an operator created, is kept when unused.
	configured, created bool
	// owner is the client that a temporary address ends with.
	owner *Client
	// emptySince is when a scan first found it without queues.
	emptySince int64
}

func (r *registry) open(broker *Broker) {
	r.broker = broker
	r.addresses, r.queues, r.owned = map[string]*address{}, map[string]*queue{}, map[string]int{}
	// The configuration has been checked.
	r.diverts, _ = parseDiverts(broker.config.Diverts)
	r.generation.Store(1)
}

// allQueues locks.
func (r *registry) allQueues() []*queue {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return slices.Collect(maps.Values(r.queues))
}

// allAddresses locks.
func (r *registry) allAddresses() []*address {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return slices.Collect(maps.Values(r.addresses))
}

// address locks.
func (r *registry) address(name string) *address {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return r.addresses[name]
}

// queuesOf locks.
func (r *registry) queuesOf(a *address) []*queue {
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return slices.Clone(a.queues)
}

// addAddress gives an address a routing type, creating it if need be.
func (r *registry) addAddress(name string, multicast bool) *address {
	a := r.addresses[name]
	if a == nil {
		name = strings.Clone(name)
		a = &address{broker: r.broker, name: name}
		a.rules.Store(r.broker.policyOf(name))
		r.addresses[name] = a
		if wildcard.IsPattern(name) {
			r.patterns.Set(name, a)
		}
	}
	a.anycast, a.multicast, a.emptySince = a.anycast || !multicast, a.multicast || multicast, 0
	return a
}

func (a *address) has(multicast bool) bool {
	return multicast && a.multicast || !multicast && a.anycast
}

// provideAddress is addAddress for a client, within what the settings allow.
func (r *registry) provideAddress(who *access.Identity, name string, multicast bool) (*address, error) {
	a := r.addresses[name]
	allowed := *r.broker.policyOf(name).AutoCreateAddresses || wildcard.IsPattern(name)
	switch {
	case a != nil && a.has(multicast):
		return r.addAddress(name, multicast), nil
	case a != nil && (!allowed || a.owner != nil):
		return nil, fmt.Errorf("%w: the %s %.200q cannot take the other type", ErrWrongType, typeWord(a.multicast), name)
	case a != nil:
	case isTemporaryName(name):
		return nil, errTemporaryGone(name)
	case !allowed:
		return nil, fmt.Errorf("%w: there is no address %.200q, and auto-create-addresses is off", ErrNotFound, name)
	default:
		if err := r.checkRoom(len(r.addresses), "addresses"); err != nil {
			return nil, err
		}
	}
	if err := r.broker.permit(who, access.CreateAddress, name, ""); err != nil {
		return nil, err
	}
	return r.addAddress(name, multicast), nil
}

func typeWord(multicast bool) string {
	if multicast {
		return "multicast address"
	}
	return "anycast address"
}

func (r *registry) checkRoom(count int, what string) error {
	if count >= r.broker.config.MaxQueues {
		return fmt.Errorf("%w: the broker has %d %s, which is max-queues", ErrLimit, count, what)
	}
	return nil
}

// provideQueue auto-creates a queue whose name is not known yet on that address.
func (r *registry) provideQueue(who *access.Identity, addressName, name string, multicast bool) (*queue, error) {
	rules := r.broker.policyOf(addressName)
	if taken := r.queues[name]; taken != nil {
		return nil, fmt.Errorf("%w: %s", ErrInUse, taken.nameTaken())
	}
	if !*rules.AutoCreateQueues {
		return nil, fmt.Errorf("%w: there is no queue %.200q, and auto-create-queues is off", ErrNotFound, name)
	}
	if a := r.addresses[addressName]; a != nil && a.owner != nil {
		return nil, fmt.Errorf("%w: a temporary destination takes no named queue", ErrForbidden)
	}
	return r.createQueue(who, definition{Name: name, Address: addressName, Multicast: multicast, AutoCreated: true, Durable: *rules.AutoCreateDurable})
}

// createQueue makes a queue for a client.
func (r *registry) createQueue(who *access.Identity, defined definition) (*queue, error) {
	if err := cmp.Or(checkNotInternal(defined.Name), checkNotInternal(defined.Address)); err != nil {
		return nil, err
	}
	// The owner of a temporary topic was permitted when it created that.
	if a := r.addresses[defined.Address]; a == nil || a.owner == nil {
		if err := cmp.Or(r.broker.permit(who, creation(defined.Durable), defined.Address, defined.Name), r.broker.permitName(who, defined)); err != nil {
			return nil, err
		}
	}
	if err := cmp.Or(r.checkRoom(len(r.queues), "queues"), r.checkQuota(who)); err != nil {
		return nil, err
	}
	defined.Owner = who.User
	if _, err := r.provideAddress(who, defined.Address, defined.Multicast); err != nil {
		return nil, err
	}
	return r.addQueue(defined, settings.Queue{})
}

// addQueue makes a queue, and stores a durable one that has no identifier yet.
func (r *registry) addQueue(defined definition, configured settings.Queue) (*queue, error) {
	filter, err := parseSelector(defined.Filter)
	if err != nil {
		return nil, err
	}
	a := r.addAddress(defined.Address, defined.Multicast)
	defined.Name, defined.Address = strings.Clone(defined.Name), a.name
	defined.Version, defined.Durable = definitionVersion, defined.Durable && r.broker.persistent
	if defined.ID == 0 {
		r.lastQueueID++
		defined.ID = r.lastQueueID
		if defined.Durable {
			r.broker.store.Apply(&store.Batch{CreatedQueues: []store.QueueID{defined.ID}, Records: []store.Record{defined.record()}}, nil)
		}
	}
	q := &queue{
		broker: r.broker, address: a, filter: filter, definition: defined,
		traits: newTraits(defined, configured, a.policy()), addressIndex: len(a.queues),
	}
	q.clues.desertedAt = nowMilliseconds()
	if q.traits.lastValueKey != "" {
		q.lastValues = map[string]Ticket{}
		a.unpageable.Store(true)
	}
	a.queues = append(a.queues, q)
	if !q.Multicast {
		a.anycastQueues++
	}
	r.queues[q.Name] = q
	if r.broker.remote != nil {
		r.broker.remote.added(q)
	}
	r.owned[q.Owner]++
	r.generation.Add(1)
	return q, nil
}

func parseSelector(text string) (*selector.Selector, error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil //nolint:nilnil // no selector matches everything
	}
	parsed, err := selector.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInvalidSelector, err)
	}
	return parsed, nil
}

// deleteQueueIf deletes a queue if the condition holds under the queue's lock.
func (r *registry) deleteQueueIf(q *queue, condition func() bool) bool {
	q.lock()
	defer q.unlock()
	if q.deleted || !condition() {
		return q.deleted
	}
	q.destroy()
	a := q.address
	last := a.queues[len(a.queues)-1]
	a.queues[q.addressIndex], last.addressIndex = last, q.addressIndex
	a.queues[len(a.queues)-1] = nil
	a.queues = a.queues[:len(a.queues)-1]
	if !q.Multicast {
		a.anycastQueues--
		// A name that is a topic too must not bring the queue back by itself.
		a.anycast = a.anycastQueues > 0 || a.configured || a.created || !a.multicast
	}
	delete(r.queues, q.Name)
	if q.remote != nil {
		r.broker.remote.deleted(q)
	}
	countDown(r.owned, q.Owner)
	r.generation.Add(1)
	return true
}

func (r *registry) deleteAddress(a *address) {
	for len(a.queues) > 0 {
		r.deleteQueueIf(a.queues[len(a.queues)-1], func() bool { return true })
	}
	delete(r.addresses, a.name)
	if a.owner != nil && a.multicast {
		countDown(r.owned, a.owner.label.Load().user)
	}
	if wildcard.IsPattern(a.name) {
		r.patterns.Delete(a.name)
	}
	r.generation.Add(1)
}

// revive locks, and returns the queue that stands in for one deleted as idle.
func (r *registry) revive(gone *queue) *queue {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if q := r.queues[gone.Name]; q != nil {
		return q
	}
	defined := gone.definition
	defined.ID = 0
	// An auto-created queue has no filter that could fail to parse.
	q, _ := r.addQueue(defined, settings.Queue{})
	return q
}
