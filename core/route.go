package core

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// route is where the messages for one destination go, as of a generation of the
// registry. It belongs to one sender, and its slices are reused.
type route struct {
	// who is the sender, whose permissions were checked.
	who        *access.Identity
	to         message.Destination
	publish    bool
	generation uint64

	address  string
	policy   *policy
	branches []branch
	queues   []*queue
	diverts  []divertRoute
	// own is the address itself, if it exists, and missed counts for its queues that the route leaves out.
	own    *address
	missed *tally
	// gates are the addresses that must have room, those behind diverts included.
	gates []*address
	// remote is nil unless a cluster has a say.
	remote *remoteRoute
}

// branch is the part of a route's queues that is bound to one address: first the
// multicast ones, which all get a message, then the anycast ones, of which one does.
type branch struct {
	address                  *address
	start, firstAnycast, end int
}

type divertRoute struct {
	divert
	route route
}

// reach says which routing types a message is for.
type reach struct{ anycast, multicast bool }

// resolve brings a route up to date, auto-creating what the destination needs. It locks.
func (r *registry) resolve(path *route, who *access.Identity, to message.Destination, publish bool) error {
	if path.generation == r.generation.Load() && path.to == to && path.publish == publish && path.who == who {
		return nil
	}
	path.who, path.to, path.publish, path.generation = who, to, publish, 0
	if to.Kind == directedKind && r.broker.remote != nil && r.broker.allows(who, access.Manage, access.ManagementAddress, "") {
		return r.broker.remote.resolveDirected(path)
	}
	addressName, queueName, err := parseName(to.Name)
	if err = cmp.Or(err, checkNotInternal(addressName)); err != nil {
		return err
	}
	if queueName == "" && wildcard.IsPattern(addressName) {
		return fmt.Errorf("%w: %.200q has a wildcard, so it can be read but not sent to", ErrInvalid, addressName)
	}
	// Under the lock, so that no reload comes between the check and the route's generation.
	attempt := func(lock sync.Locker, mayCreate bool) (found bool, err error) {
		lock.Lock()
		defer lock.Unlock()
		if err := r.broker.permit(who, access.Send, addressName, queueName); err != nil {
			return false, err
		}
		return r.trace(path, addressName, queueName, mayCreate)
	}
	found, err := attempt(r.mutex.RLocker(), false)
	if !found && err == nil {
		_, err = attempt(&r.mutex, true)
	}
	return err
}

// trace fills a route. Unless it may create, it reports false when something is missing.
func (r *registry) trace(path *route, addressName, queueName string, mayCreate bool) (found bool, err error) {
	path.reset(addressName, r.broker.policyOf(addressName))
	a, cluster := r.addresses[addressName], r.broker.remote.sharing(addressName)
	multicast := r.meansTopic(path.to.Kind, addressName)
	wanted := reach{anycast: !multicast, multicast: multicast || path.to.Kind == message.Any}
	switch {
	case queueName != "":
		q := r.queues[queueName]
		if (q == nil || q.Address != addressName) && !cluster.serves(addressName, queueName, multicast, false) {
			if !mayCreate {
				return false, nil
			}
			if q, err = r.provideQueue(path.who, addressName, queueName, multicast); err != nil && !cluster.serves(addressName, queueName, multicast, true) {
				return false, err
			}
		}
		if cluster != nil {
			cluster.addNamed(path, addressName, queueName)
		} else {
			path.addBranch(q.address, []*queue{q}, reach{true, true})
		}
		path.generation = r.generation.Load()
		return true, nil
	case path.publish:
		wanted = reach{true, true}
	case cluster.serves(addressName, "", multicast, false):
	case a == nil && isTemporary(path.to.Kind):
		return false, errTemporaryGone(addressName)
	case a != nil && (multicast && a.multicast || !multicast && a.anycastQueues > 0):
	case len(r.diverts[addressName]) > 0 && r.diverts[addressName][0].takesAll():
	case !mayCreate:
		return false, nil
	case multicast:
		_, err = r.provideAddress(path.who, addressName, true)
	default:
		_, err = r.provideQueue(path.who, addressName, addressName, false)
	}
	if err != nil && !cluster.serves(addressName, "", multicast, true) {
		return false, err
	}
	if cluster != nil {
		cluster.addMatches(path, wanted)
	} else {
		r.addMatches(path, wanted)
	}
	if found, err = r.addDiverts(path, mayCreate); found {
		path.generation = r.generation.Load()
	}
	return found, err
}

// meansTopic decides the routing type of a destination.
func (r *registry) meansTopic(kind message.Kind, addressName string) bool {
	a := r.addresses[addressName]
	switch {
	case a != nil && (kind == message.Any || a.owner != nil):
		return !a.anycast
	case a == nil && (kind == message.Any || isTemporaryName(addressName)) && r.broker.remote.kindsOf(addressName) != reach{}:
		return !r.broker.remote.kindsOf(addressName).anycast
	case kind == message.Any:
		return r.broker.policyOf(addressName).DefaultAddressRoutingType == settings.Multicast
	}
	return kind == message.Topic || kind == message.TemporaryTopic
}

func (path *route) reset(addressName string, rules *policy) {
	clear(path.queues)
	path.address, path.policy, path.own, path.missed, path.remote = addressName, rules, nil, nil, nil
	path.branches, path.queues, path.gates, path.diverts = path.branches[:0], path.queues[:0], path.gates[:0], nil
}

// addMatches adds the queues of the address itself and of the patterns that cover it.
func (r *registry) addMatches(path *route, wanted reach) {
	if a := r.addresses[path.address]; a != nil {
		path.addBranch(a, a.queues, wanted)
		if path.noteOwn(a, wanted); a.owner != nil {
			return
		}
	}
	var room [8]*address
	for _, a := range r.patterns.Match(path.address, room[:0]) {
		// MQTT 4.7.2: a leading wildcard does not match a leading $.
		if !strings.HasPrefix(path.address, "$") || a.name[0] == '$' {
			path.addBranch(a, a.queues, wanted)
		}
	}
}

func (path *route) noteOwn(a *address, wanted reach) {
	if path.own = a; !wanted.anycast && a.anycastQueues > 0 {
		path.missed = &a.missedAnycast
	} else if !wanted.multicast && a.anycastQueues < len(a.queues) {
		path.missed = &a.missedMulticast
	}
}

func (path *route) addBranch(a *address, queues []*queue, wanted reach) {
	added := branch{address: a, start: len(path.queues)}
	for _, q := range queues {
		if q.Multicast && wanted.multicast {
			path.queues = append(path.queues, q)
		}
	}
	added.firstAnycast = len(path.queues)
	for _, q := range queues {
		if !q.Multicast && wanted.anycast {
			path.queues = append(path.queues, q)
		}
	}
	if added.end = len(path.queues); added.end > added.start {
		path.branches = append(path.branches, added)
		path.gates = append(path.gates, a)
	}
}

func (r *registry) addDiverts(path *route, mayCreate bool) (found bool, err error) {
	for index, one := range r.diverts[path.address] {
		forward := route{who: access.System(), to: message.Destination{Name: one.forwardingAddress}}
		if found, err := r.trace(&forward, one.forwardingAddress, "", mayCreate); !found {
			return false, err
		}
		if index == 0 && one.takesAll() {
			path.gates = path.gates[:0]
		}
		for _, gate := range forward.gates {
			if !slices.Contains(path.gates, gate) {
				path.gates = append(path.gates, gate)
			}
		}
		path.diverts = append(path.diverts, divertRoute{one, forward})
	}
	return true, nil
}

// resolveLastResort routes to a dead-letter or expiry address. It gives one that has
// at most subscriptions a durable queue, whatever the settings for auto-creation. It locks.
func (r *registry) resolveLastResort(path *route, addressName string) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if a := r.addresses[addressName]; a == nil || !slices.ContainsFunc(a.queues, func(q *queue) bool { return !q.Subscription }) {
		if taken := r.queues[addressName]; taken != nil {
			return fmt.Errorf("%w: address %q can get no queue: %s", ErrInUse, addressName, taken.nameTaken())
		}
		if _, err := r.addQueue(definition{Name: addressName, Address: addressName, AutoCreated: true, Durable: true}, settings.Queue{}); err != nil {
			return err
		}
	}
	a := r.addresses[addressName]
	path.reset(addressName, a.policy())
	path.addBranch(a, a.queues, reach{true, true})
	return nil
}

// pressure returns the address that blocks or refuses a message on this route, if any.
func (path *route) pressure() (full *address, action settings.FullPolicy, cause string) {
	return path.pressureOn(path.gates)
}

func (path *route) pressureOn(gates []*address) (full *address, action settings.FullPolicy, cause string) {
	for _, gate := range gates {
		gateAction, gateCause := gate.pressure()
		if gateAction != "" && path.remote != nil && path.remote.trip.moved && gate.overflows(gateCause) {
			continue
		}
		switch gateAction {
		case settings.Fail:
			return gate, gateAction, gateCause
		case settings.Block:
			full, action, cause = gate, gateAction, gateCause
		default:
		}
	}
	return full, action, cause
}
