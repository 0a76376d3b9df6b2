package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
)

// A group hashes to a slot, and a slot to its home node. All messages of the group
// pass through a staging queue there. For each queue, the home gives each slot to one
// node, its holder, and sends the messages on to it alone; the holder's own dispatch
// then keeps each group with one consumer. Only a shed changes the holder.

// holders is what a home knows of the slots of one queue.
type holders struct {
	staging *queue
	queue   queueName
	// mutex is held while a batch moves. It comes before the registry's lock.
	mutex  sync.Mutex
	bySlot map[int]holding
	// shedding has the nodes for which a shed is running.
	shedding map[string]bool
}

// holding is stored under holderPrefix, the slot and the staging queue's name.
type holding struct {
	Node string `json:"node"`
	// From is the node that has yet to give up the slot's messages. New ones wait meanwhile.
	From string `json:"from,omitempty"`
}

func stagingDefinition(name queueName) definition {
	defined := definition{Name: stagingPrefix + name.Address, Address: stagingPrefix + name.Address, Multicast: name.Multicast}
	if name.Name != name.Address || name.Multicast {
		defined.Name += "::" + name.Name
	}
	return defined
}

func newHolders(staging *queue) *holders {
	name := queueName{Address: strings.TrimPrefix(staging.Address, stagingPrefix), Multicast: staging.Multicast}
	name.Name = cmp.Or(strings.TrimPrefix(strings.TrimPrefix(staging.Name, staging.Address), "::"), name.Address)
	return &holders{staging: staging, queue: name, bySlot: map[int]holding{}, shedding: map[string]bool{}}
}

func (held *holders) key(slot int) string {
	return holderPrefix + strconv.Itoa(slot) + "/" + held.staging.Name
}

func (held *holders) set(slot int, to holding) store.Record {
	held.bySlot[slot] = to
	return recordOf(held.key(slot), to)
}

func (held *holders) release(wanted func(int, holding) bool) (records []store.Record) {
	for slot, one := range held.bySlot {
		if wanted(slot, one) {
			delete(held.bySlot, slot)
			records = append(records, recordOf(held.key(slot), nil))
		}
	}
	return records
}

func (r *Remote) recoverHolder(key string, decode func(any) error) error {
	number, name, _ := strings.Cut(key, "/")
	var one holding
	slot, err := strconv.Atoi(number)
	if err = cmp.Or(err, decode(&one)); err != nil {
		return err
	}
	if q := r.broker.registry.queues[name]; q != nil && q.remote.holders != nil && 0 <= slot && slot < homeSlots {
		q.remote.holders.bySlot[slot] = one
	}
	return nil
}

// mayForget reports that the queue has ended on every node that holds a slot. The
// caller has the holders' lock and the registry's.
func (r *Remote) mayForget(held *holders) bool {
	if len(held.bySlot) == 0 {
		return true
	}
	if r.broker.registry.queues[held.queue.Name] != nil || r.byName[held.queue.Name] != nil || r.Homes().Next != nil {
		return false
	}
	for _, one := range held.bySlot {
		if one.From != "" || one.Node != r.self() && !r.transport.Reachable(one.Node) {
			return false
		}
	}
	return !slices.ContainsFunc(r.waitingFor(held.queue.Address), func(q *queue) bool { return q.address.messages.Load()+q.address.pagedMessages.Load() > 0 })
}

// waitingFor lists the queues of an address's moved messages. The caller has the registry's lock.
func (r *Remote) waitingFor(addressName string) (queues []*queue) {
	for _, w := range r.ways {
		if q := r.broker.registry.queues[forwardingName(true, w.path[0], addressName)]; q != nil {
			queues = append(queues, q)
		}
	}
	return queues
}

// prospect is a node that could hold slots.
type prospect struct {
	node   string
	demand *demand
}

// prospects locks, and lists the nodes within reach that have a queue.
func (r *Remote) prospects(name queueName) (all []prospect) {
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	if q := r.broker.registry.queues[name.Name]; q != nil && q.clusterName() == name && !q.remote.leaving.Load() {
		all = append(all, prospect{r.self(), q.remote.demand.Load()})
	}
	for _, far := range r.copiesOf(name) {
		if !far.Away {
			all = append(all, prospect{far.way.node(), far.demand})
		}
	}
	return all
}

// pick prefers the nodes that are wanted, and of those this one, which saves a hop.
func (r *Remote) pick(all []prospect, slot int, wanted func(*demand) bool) (node string) {
	if best := slices.DeleteFunc(slices.Clone(all), func(one prospect) bool { return !wanted(one.demand) }); len(best) > 0 {
		all = best
	}
	switch {
	case len(all) == 0:
		return ""
	case all[0].node == r.self():
		return r.self()
	}
	return all[slot%len(all)].node
}

// pathTo locks.
func (r *Remote) pathTo(node string) []string {
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	switch w := r.shortest[node]; {
	case node == r.self():
		return nil
	case w != nil:
		return w.path
	}
	return []string{node}
}

// staging sends each message of a staging queue to the holder of its slot.
type staging struct {
	remote    *Remote
	held      *holders
	state     *homeState
	peers     []string
	prospects []prospect
	// toHolder and toHome are by node. Their paths are filled in by decided.
	toHolder, toHome map[string]*destination
	records          []store.Record
}

// stagingOrders is called with the holders' lock.
func (r *Remote) stagingOrders(q *queue) orders {
	state, held := r.homes.state.Load(), q.remote.holders
	if state.now == nil {
		return nil
	}
	return &staging{
		remote: r, held: held, state: state, peers: r.transport.Peers(), prospects: r.prospects(held.queue),
		toHolder: map[string]*destination{}, toHome: map[string]*destination{},
	}
}

// decide lets no message overtake one that waits, even if its slot has been freed meanwhile.
func (given *staging) decide(offered *candidate) (to *destination) {
	m, slot := &given.held.staging.remote.mover, slotOf(offered.envelope.Group)
	if !m.passed[slot] {
		to = given.destinationOf(offered, slot)
	}
	if to == nil {
		put(&m.passed, slot, true)
	}
	return to
}

func (given *staging) destinationOf(offered *candidate, slot int) *destination {
	r := given.remote
	destinationIn := func(all map[string]*destination, node string, kind partKind) *destination {
		if all[node] == nil {
			all[node] = &destination{part: part{kind: kind, queue: given.held.queue}}
		}
		return all[node]
	}
	home, one := given.state.now[slot], given.held.bySlot[slot]
	switch {
	case given.state.isMoving(slot) && (home != r.self() || given.state.Next.Sealed):
		return nil
	case home != r.self() && !slices.Contains(given.peers, home):
		// The home has been removed, and the hand-over that replaces it is yet to come.
		return nil
	case home != r.self():
		return destinationIn(given.toHome, home, stagedPart)
	case one.From != "":
		return nil
	case one.Node == "":
		one.Node = cmp.Or(r.pick(given.prospects, slot, func(wanted *demand) bool { return wanted.takes(offered) }), r.self())
		given.records = append(given.records, given.held.set(slot, one))
	}
	return destinationIn(given.toHolder, one.Node, namedPart)
}

func (given *staging) decided() {
	given.remote.write(given.records...)
	for _, all := range [...]map[string]*destination{given.toHolder, given.toHome} {
		for node, to := range all {
			to.part.path = given.remote.pathTo(node)
		}
	}
}

// hasSentOn reports that no message before the marks is left, but those that wait for a new home.
func (held *holders) hasSentOn(marks *[store.Priorities]uint64) bool {
	held.mutex.Lock()
	defer held.mutex.Unlock()
	q := held.staging
	q.lock()
	defer q.unlock()
	for current := range q.lanesByUrgency() {
		if _, found := current.seek(q.remote.cursors[current.priority], marks[current.priority]); found {
			return false
		}
	}
	return len(held.shedding) == 0
}

// bequest tells a new home who holds the slots that it takes over.
type bequest struct {
	HandOver string         `json:"hand-over"`
	Queue    queueName      `json:"queue"`
	Holders  map[int]string `json:"holders"`
}

func (r *Remote) bequeath(ctx context.Context, held *holders, state *homeState) error {
	byHome := map[string]map[int]string{}
	held.mutex.Lock()
	for slot, one := range held.bySlot {
		if heir := state.then[slot]; heir != r.self() {
			if byHome[heir] == nil {
				byHome[heir] = map[int]string{}
			}
			byHome[heir][slot] = one.Node
		}
	}
	held.mutex.Unlock()
	for home, slots := range byHome {
		if err := r.tell(ctx, home, inheritSubject, bequest{state.Next.ID, held.queue, slots}); err != nil {
			return err
		}
	}
	return nil
}

func (r *Remote) inherit(_ context.Context, _ string, given bequest) (none, error) {
	r.homes.mutex.Lock()
	defer r.homes.mutex.Unlock()
	if next := r.Homes().Next; next == nil || next.ID != given.HandOver {
		return none{}, errHandOverEnded
	}
	held, err := r.lockHolders(given.Queue)
	if err != nil {
		return none{}, err
	}
	defer held.mutex.Unlock()
	var records []store.Record
	for slot, node := range given.Holders {
		// Only two clusters that merge can both know a holder.
		if 0 <= slot && slot < homeSlots && held.bySlot[slot].Node == "" {
			records = append(records, held.set(slot, holding{Node: node}))
		}
	}
	r.write(records...)
	return none{}, r.Sync()
}

// lockHolders returns the holders of a queue, locked, making its staging queue if need be.
func (r *Remote) lockHolders(name queueName) (*holders, error) {
	if err := cmp.Or(checkName(name.Name), checkAddressName(name.Address)); err != nil || isInternal(name.Address) {
		return nil, cmp.Or(err, fmt.Errorf("%w: the cluster's own queues have no groups", ErrInvalid))
	}
	for {
		q := r.findInternal(stagingDefinition(name))
		q.remote.holders.mutex.Lock()
		q.lock()
		deleted := q.deleted
		q.unlock()
		if !deleted {
			return q.remote.holders, nil
		}
		q.remote.holders.mutex.Unlock()
	}
}
