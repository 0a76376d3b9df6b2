package core

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	// homeSlots and the two hashes below are part of the link's version and the stored formats.
	homeSlots = 1024
	// homeTimeout is how long a send waits for its group to have a home.
	homeTimeout = 30 * time.Second
)

func slotOf(key string) int { return int(crc32.ChecksumIEEE([]byte(key)) % homeSlots) }

// weight ranks the candidates for a key, so that a new one takes only its own share.
func weight(key, candidate string) uint64 {
	sum := sha256.Sum256([]byte(key + "\x00" + candidate))
	return binary.BigEndian.Uint64(sum[:])
}

// MemberList names the nodes that keys have their homes on.
type MemberList struct {
	// ID is that of the hand-over which made the list. It is empty before the first.
	ID      string   `json:"id"`
	Members []string `json:"members"`
}

// HandOver is a change of the member list that has begun on this node.
type HandOver struct {
	MemberList
	Coordinator string `json:"coordinator"`
	// Sealed says that the groups which leave have been passed on.
	Sealed bool `json:"sealed,omitempty"`
}

// Homes is stored under homesKey.
type Homes struct {
	Current MemberList `json:"current"`
	Next    *HandOver  `json:"next,omitempty"`
}

// homeState never changes. It has the home of each slot, now and after the hand-over.
type homeState struct {
	Homes
	now, then *[homeSlots]string
}

func (state *homeState) isMoving(slot int) bool {
	return state.now == nil || state.then != nil && state.then[slot] != state.now[slot]
}

func (list MemberList) table() *[homeSlots]string {
	if len(list.Members) == 0 {
		return nil
	}
	var table [homeSlots]string
	for slot := range table {
		var highest uint64
		for _, node := range list.Members {
			if own := weight(strconv.Itoa(slot), node); own >= highest {
				table[slot], highest = node, own
			}
		}
	}
	return &table
}

type homes struct {
	// mutex is for changes of the state. It comes before all other locks.
	mutex sync.Mutex
	state atomic.Pointer[homeState]
	// gate is where the sends wait whose groups have no home.
	gate *address

	outwaiting  sync.Mutex
	earlierPins []*atomic.Int64
}

func (all *homes) open(b *Broker) {
	rules := settings.DefaultAddressSetting()
	rules.AddressFullPolicy, rules.BlockTimeout = settings.Block, new(homeTimeout)
	all.gate = &address{broker: b, name: internalPrefix + "homes"}
	all.gate.rules.Store(&rules)
	all.set(Homes{})
}

func (all *homes) recover(decode func(any) error) error {
	var stored Homes
	err := decode(&stored)
	all.set(stored)
	return err
}

func (all *homes) set(to Homes) {
	state := &homeState{Homes: to, now: to.Current.table()}
	if to.Next != nil {
		state.then = to.Next.table()
	}
	all.gate.shut.Store(true)
	all.state.Store(state)
	all.gate.shut.Store(state.now == nil || to.Next != nil)
	signal(all.gate.broker.flow.roomSignal)
}

// Homes returns the member list, and the hand-over that has begun.
func (r *Remote) Homes() Homes { return r.homes.state.Load().Homes }

// Home returns the node that decides about a key.
func (r *Remote) Home(key string) (node string, err error) {
	state, slot := r.homes.state.Load(), slotOf(key)
	if state.isMoving(slot) {
		return "", ErrNoHome
	}
	return state.now[slot], nil
}

// saveHomes is called with the lock of the homes.
func (r *Remote) saveHomes(to Homes) error {
	r.Write(homesKey, to)
	err := r.Sync()
	if err == nil {
		r.homes.set(to)
	}
	return err
}

// PrepareHandOver stops the sends of the groups that are to change their home, until EndHandOver.
func (r *Remote) PrepareHandOver(next HandOver) error {
	r.homes.mutex.Lock()
	defer r.homes.mutex.Unlock()
	now := r.Homes()
	if now.Next != nil {
		return fmt.Errorf("%w: node %s has begun another hand-over", ErrInUse, now.Next.Coordinator)
	}
	if next.ID == "" || len(next.Members) == 0 {
		return fmt.Errorf("%w: a member list needs an id and a member", ErrInvalid)
	}
	return r.saveHomes(Homes{Current: now.Current, Next: &next})
}

// FlushHandOver returns once what was sent here before the hand-over is at its old home.
func (r *Remote) FlushHandOver(ctx context.Context) error {
	if err := r.outwaitRouting(ctx); err != nil || r.homes.state.Load().now == nil {
		return err
	}
	return r.flushGroups(ctx)
}

func (r *Remote) flushGroups(ctx context.Context) error {
	// A node further down a chain takes no part, and may well be away.
	peers := r.transport.Peers()
	return r.flush(ctx, func(q *queue) bool { return q.remote.carriesGroups.Load() && slices.Contains(peers, q.remote.node) })
}

// SealHandOver follows FlushHandOver on all nodes. It returns once the messages of the
// groups that leave are with their holders, and the new homes know those.
func (r *Remote) SealHandOver(ctx context.Context, id string) error {
	isStaging := func(q *queue) bool { return q.remote.role == stagingQueue }
	if r.homes.state.Load().now != nil {
		for _, q := range r.internalQueues(isStaging) {
			var marks [store.Priorities]uint64
			q.mark(&marks)
			if err := poll(ctx, func() bool { return q.remote.holders.hasSentOn(&marks) }); err != nil {
				return fmt.Errorf("queue %.200q still has messages: %w", q.Name, err)
			}
		}
	}
	r.homes.mutex.Lock()
	now, err := r.Homes(), errHandOverEnded
	if now.Next != nil && now.Next.ID == id {
		sealed := *now.Next
		sealed.Sealed = true
		err = r.saveHomes(Homes{Current: now.Current, Next: &sealed})
	}
	state := r.homes.state.Load()
	r.homes.mutex.Unlock()
	if err != nil {
		return err
	}
	for _, q := range r.internalQueues(isStaging) {
		if err := r.bequeath(ctx, q.remote.holders, state); err != nil {
			return err
		}
	}
	return r.flushGroups(ctx)
}

var errHandOverEnded = fmt.Errorf("%w: the hand-over has ended", ErrNotFound)

// EndHandOver makes the new list the current one, or goes back to the old.
func (r *Remote) EndHandOver(id string, commit bool) error {
	r.homes.mutex.Lock()
	defer r.homes.mutex.Unlock()
	now := r.Homes()
	if now.Next == nil || now.Next.ID != id {
		return nil
	}
	if commit {
		now.Current = now.Next.MemberList
	}
	table := now.Current.table()
	// First, so that a crash leaves nothing behind that could come to count again.
	for _, q := range r.broker.registry.allQueues() {
		if held := q.remote.holders; held != nil {
			held.mutex.Lock()
			r.write(held.release(func(slot int, _ holding) bool { return table == nil || table[slot] != r.self() })...)
			held.mutex.Unlock()
		} else if table != nil {
			q.liftFence(func(slot int, order shedOrder) bool { return table[slot] != order.Home })
		}
	}
	err := r.saveHomes(Homes{Current: now.Current})
	for _, q := range r.internalQueues(func(q *queue) bool { return q.remote.role == stagingQueue }) {
		q.reviewMoves()
	}
	return err
}
