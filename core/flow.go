package core

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
)

const (
	// envelopeOverheadBytes and slotOverheadBytes are what a message costs beside its bytes.
	envelopeOverheadBytes = 232
	slotOverheadBytes     = 32
	// addressAllowanceBytes is what an address may hold even when memory is full,
	// so that others' backlogs do not stop one whose consumers keep up.
	addressAllowanceBytes = 64 << 10
	// evictionAllowanceBytes is what a paging address may take for each pass of
	// the evictor while memory is full, which ties its producers to the disk's pace.
	// totalAllowanceBytes is the same for all addresses together.
	evictionAllowanceBytes, totalAllowanceBytes = 1 << 20, 8 << 20
	// roomCheckPeriod finds room that no ack announced, such as disk space.
	roomCheckPeriod = 50 * time.Millisecond
	// databaseLimit stands where other causes have the name of a setting.
	databaseLimit = "the limit on what may wait for a database that is away"
)

// flow is the broker-wide state of flow control.
type flow struct {
	memoryBytes atomic.Int64
	// These parts of the memory have bounds of their own.
	transactionBytes, orphanBytes, uploadBytes atomic.Int64
	// evictions counts the evictor's passes.
	evictions                 atomic.Int64
	allowance                 allowance
	evictorSignal, roomSignal chan struct{}

	mutex    sync.Mutex
	overfull []*address
	// waiters are woken in a map's random order, so that none is always last.
	waiters map[*address]map[*Client]struct{}
}

// account is what the queues of one address hold.
type account struct {
	memoryBytes, messages                 atomic.Int64
	pagedBytes, pagedMessages, largeBytes atomic.Int64
	// unpageable is set by a last-value queue, which needs its messages in memory.
	unpageable, hasWaiters, overfull atomic.Bool
	// shut is set on the gate at which a cluster holds back the groups that have no home.
	shut atomic.Bool
	// shedding counts the queues in which only a shed of groups can make room.
	shedding  atomic.Int32
	allowance allowance
	// blockedAt is when producers began to wait. The flow's lock guards it.
	blockedAt int64
}

// allowance is the size up to which something may grow during one pass of the evictor.
type allowance struct {
	pass, end atomic.Int64
}

func (granted *allowance) covers(pass, size, growth int64) bool {
	if granted.pass.Swap(pass) != pass {
		granted.end.Store(size + growth)
	}
	return size < granted.end.Load()
}

// usage is a change to an account.
type usage struct {
	memoryBytes, messages                 int64
	pagedBytes, pagedMessages, largeBytes int64
	// evictableBytes counts a shared message in every queue.
	evictableBytes int64
	// emptySlots are the rest of the chunks in use. They count toward global-max-size only.
	emptySlots int64
	// readied says that a message became ready, and so can be evicted.
	readied bool
}

func memoryBytes(sent *envelope.Envelope) int64 {
	return sent.Bytes() + envelopeOverheadBytes
}

// add counts a slot in or out. Only the first in and the last out count the message itself.
func (used *usage) add(sign int64, content slot, whole bool) {
	bytes := memoryBytes(content.envelope)
	used.evictableBytes += sign * bytes
	used.memoryBytes += sign * slotOverheadBytes
	if whole {
		used.memoryBytes += sign * bytes
		used.messages += sign
	}
}

func signal(channel chan struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}

func (a *address) charge(used usage) {
	b := a.broker
	a.memoryBytes.Add(used.memoryBytes)
	a.messages.Add(used.messages)
	if used.pagedBytes|used.pagedMessages|used.largeBytes != 0 {
		a.pagedBytes.Add(used.pagedBytes)
		a.pagedMessages.Add(used.pagedMessages)
		a.largeBytes.Add(used.largeBytes)
		if !b.persistent {
			used.memoryBytes += used.pagedBytes + used.largeBytes
		}
	}
	total := b.flow.memoryBytes.Add(used.memoryBytes + used.emptySlots*slotOverheadBytes)
	if used.memoryBytes <= 0 && a.hasWaiters.Load() {
		signal(b.flow.roomSignal)
	}
	switch {
	case used.memoryBytes <= 0 && !used.readied:
	case a.pages() && a.excessBytes() > 0 && a.overfull.CompareAndSwap(false, true):
		b.flow.mutex.Lock()
		b.flow.overfull = append(b.flow.overfull, a)
		b.flow.mutex.Unlock()
		signal(b.flow.evictorSignal)
	case b.persistent && total > b.maxMemoryBytes/4*3:
		signal(b.flow.evictorSignal)
	}
}

func (f *flow) takeOverfull() []*address {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	taken := f.overfull
	f.overfull = nil
	for _, full := range taken {
		full.overfull.Store(false)
	}
	return taken
}

func (a *address) pages() bool {
	return a.policy().AddressFullPolicy == settings.Page && a.broker.persistent && !a.unpageable.Load()
}

// excessBytes is how much must be evicted to bring the address within its own limits.
func (a *address) excessBytes() (excess int64) {
	if limit := int64(*a.policy().MaxSizeBytes); limit >= 0 {
		excess = a.memoryBytes.Load() - limit
	}
	if limit := int64(*a.policy().MaxSizeMessages); limit >= 0 {
		// The messages past the limit count at the address's average size.
		messages := a.messages.Load()
		excess = max(excess, (messages-limit)*max(a.memoryBytes.Load()/max(messages, 1), envelopeOverheadBytes))
	}
	return excess
}

// hasLimit reports whether the address refuses messages at a limit of its own.
func (a *address) hasLimit() bool {
	return *a.policy().PageLimitBytes >= 0 || !a.pages() && (*a.policy().MaxSizeBytes >= 0 || *a.policy().MaxSizeMessages >= 0)
}

// pressure says what to do with one more message for the address, and which setting
// is the cause. No action means that there is room. No cause means a short wait.
func (a *address) pressure() (action settings.FullPolicy, cause string) {
	b, rules := a.broker, a.policy()
	if b.store.Full() {
		if b.store.Away() {
			return settings.Block, databaseLimit
		}
		return settings.Block, "min-disk-free"
	}
	inMemory, paged := a.memoryBytes.Load(), a.pagedBytes.Load()
	if limit := int64(*rules.PageLimitBytes); limit >= 0 {
		// What is in excess is about to be paged, so it counts already.
		if onDisk := paged + a.largeBytes.Load() + max(a.excessBytes(), 0); onDisk >= max(limit, 1) {
			return rules.PageFullPolicy, "page-limit-bytes"
		}
	}
	memoryFull := b.flow.memoryBytes.Load() >= b.maxMemoryBytes
	if a.pages() {
		if memoryFull && !a.withinEvictionAllowance(inMemory) {
			signal(b.flow.evictorSignal)
			return settings.Block, ""
		}
		return "", ""
	}
	held := inMemory + paged
	switch bytes, messages := int64(*rules.MaxSizeBytes), int64(*rules.MaxSizeMessages); {
	case a.shut.Load():
		cause = "the cluster's agreement on the home of a group, which needs all its nodes"
	case bytes >= 0 && held >= max(bytes, 1):
		cause = "max-size-bytes"
	case messages >= 0 && a.messages.Load()+a.pagedMessages.Load() >= max(messages, 1):
		cause = "max-size-messages"
	case memoryFull && (held >= addressAllowanceBytes || !b.persistent && a.largeBytes.Load() > 0):
		cause = "global-max-size"
	default:
		return "", ""
	}
	if rules.AddressFullPolicy == settings.Page {
		return settings.Block, cause
	}
	return rules.AddressFullPolicy, cause
}

func (a *address) withinEvictionAllowance(inMemory int64) bool {
	f := &a.broker.flow
	pass := f.evictions.Load() + 1
	return f.allowance.covers(pass, f.memoryBytes.Load(), totalAllowanceBytes) && a.allowance.covers(pass, inMemory, evictionAllowanceBytes)
}

func (a *address) fullError(cause string) error {
	if a.shut.Load() {
		return fmt.Errorf("%w: the message has waited too long for %s", ErrFull, cause)
	}
	if cause == "min-disk-free" {
		return fmt.Errorf("%w: the disk is full, or has less free than min-disk-free", ErrFull)
	}
	return fmt.Errorf("%w: address %.200q has reached %s", ErrFull, a.name, cause)
}

// await has the client try again once the address has room.
func (f *flow) await(full *address, client *Client) {
	if client.awaited == nil {
		client.awaited = map[*address]struct{}{}
	}
	client.awaited[full] = struct{}{}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if f.waiters[full] == nil {
		if f.waiters == nil {
			f.waiters = map[*address]map[*Client]struct{}{}
		}
		f.waiters[full] = map[*Client]struct{}{}
		full.hasWaiters.Store(true)
		full.blockedAt = nowMilliseconds()
		// Room may have come since the caller looked.
		signal(f.roomSignal)
	}
	f.waiters[full][client] = struct{}{}
}

func (f *flow) stopAwaiting(client *Client) {
	if client.awaited == nil {
		return
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for full := range client.awaited {
		delete(f.waiters[full], client)
	}
	client.awaited = nil
}

// runUnblocker wakes the blocked clients whose address has room again.
func (b *Broker) runUnblocker() {
	var recheck <-chan time.Time
	for {
		select {
		case <-b.stopping:
			return
		case <-b.flow.roomSignal:
		case <-recheck:
		}
		recheck = nil
		woken, waiting := b.flow.takeUnblocked()
		for _, client := range woken {
			client.retryHeld()
		}
		if waiting {
			recheck = time.After(roomCheckPeriod)
		}
	}
}

func (f *flow) takeUnblocked() (woken []*Client, waiting bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	for full, clients := range f.waiters {
		switch action, cause := full.pressure(); {
		case action != settings.Block || len(clients) == 0:
			woken = slices.AppendSeq(woken, maps.Keys(clients))
			delete(f.waiters, full)
			full.hasWaiters.Store(false)
		case full.overflows(cause):
			// Only moved messages go, so the others' wait has not ended.
			woken = slices.AppendSeq(woken, maps.Keys(clients))
		}
	}
	return woken, len(f.waiters) > 0
}

// blockage is the clients that a limit keeps from sending to an address.
type blockage struct {
	clients []*Client
	since   int64
}

// blockages leaves out the short waits for the evictor.
func (f *flow) blockages() map[*address]blockage {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	all := map[*address]blockage{}
	for full, clients := range f.waiters {
		if _, cause := full.pressure(); cause != "" {
			all[full] = blockage{slices.Collect(maps.Keys(clients)), full.blockedAt}
		}
	}
	return all
}
