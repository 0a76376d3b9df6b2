package core

import (
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/fifo"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	// maxHeldBytes is the read-ahead of a connection whose sends are blocked.
	maxHeldBytes = 1 << 20
	// maxUnsyncedBytes and maxUploadBacklogBytes bound what one connection has waiting for the disk.
	maxUnsyncedBytes      = 8 << 20
	maxUploadBacklogBytes = 4 << 20
	// maxRounds bounds how long callbacks that cause callbacks can keep Run going.
	maxRounds = 4
)

// ClientOptions describe a connection to the core.
type ClientOptions struct {
	Protocol, RemoteAddress string
	// Wake asks for a call of Run. Any goroutine may call it, and it must not wait.
	Wake func()
	// Kill, unless nil, is called in Run when a policy wants the connection closed.
	Kill func(reason error)
}

// Client is one connection's handle on the core. Only Post and ID may be called
// from other goroutines: all else on it, and on its producers, consumers,
// transactions, uploads and downloads, belongs to the connection.
//
// Sends and settlements are staged, and Run applies them as batches. Every other
// call applies them first, so that a client's operations keep their order.
// Callbacks run only inside Run, and never after Close.
type Client struct {
	broker      *Broker
	options     ClientOptions
	id          uint64
	connectedAt int64
	label       atomic.Pointer[label]
	login
	mailbox mailbox

	// standIn takes the place of a missing client id.
	standIn string
	closed  bool
	// dirty says that the store has something of this client's that no Sync has covered.
	dirty bool
	// announcing says the same of what the other nodes of a cluster must learn.
	announcing bool

	staged      fifo.List[stagedSend]
	settlements fifo.List[settlement]
	// confirming lists the producers with results, and blocked those that wait for room.
	confirming, blocked []*Producer
	commits             []*Transaction
	syncs               fifo.List[syncRequest]
	awaited             map[*address]struct{}

	heldBytes, unsyncedBytes int64
	uploadBacklog            atomic.Int64
	// expressBatches counts the unfinished batches that a trip to the store does not cover.
	// Storing the shipments would not do for a Sync, as it passes over what is being moved.
	expressBatches int
	shipments      fifo.List[shipment]
	// orphanBytes is what was still held at Close. From then on, lingering guards the client.
	orphanBytes int64
	lingering   sync.Mutex

	consumers    []*Consumer
	transactions int
	// belongings are what else must end with the client.
	belongings map[belonging]struct{}
}

type belonging interface {
	abandon()
}

// completion is the outcome of a batch, as the client's own goroutine knows it.
type completion struct {
	finished bool
	err      error
}

type syncRequest struct {
	done func(error)
	// barrier is nil until Run has asked the store.
	barrier *completion
}

var syncPool fifo.Pool[syncRequest]

// Connect returns the handle for a new connection, which may do nothing until it has logged in.
func (b *Broker) Connect(options ClientOptions) *Client {
	c := &Client{broker: b, options: options, id: b.lastClientID.Add(1), connectedAt: nowMilliseconds()}
	c.label.Store(new(label))
	if b.authenticator == nil {
		c.who = access.System()
	}
	c.mailbox.wake = options.Wake
	return c
}

// ID is unique among the clients since the broker started.
func (c *Client) ID() uint64 {
	return c.id
}

// sender is the name by which no-local knows this client's messages.
func (c *Client) sender() string {
	if known := c.label.Load(); known.clientID != "" {
		return known.clientID
	}
	if c.standIn == "" {
		c.standIn = "#" + strconv.FormatUint(c.id, 10)
	}
	return c.standIn
}

func (c *Client) logAttributes() []any {
	known := c.label.Load()
	return []any{"protocol", c.options.Protocol, "remote", c.options.RemoteAddress, "client-id", known.clientID, "user", known.user}
}

func (c *Client) kill(reason error) {
	if c.options.Kill != nil {
		c.Post(func() { c.options.Kill(reason) })
	}
}

// Run applies what is staged and runs the callbacks that are due.
func (c *Client) Run() {
	for round := 0; !c.closed; round++ {
		c.flush()
		c.requestBarrier()
		called := c.runMailbox()
		called = c.confirm() || called
		called = c.finishSyncs() || called
		if !called && !c.mailbox.filled.Load() {
			return
		}
		if round == maxRounds {
			c.mailbox.signal()
			return
		}
	}
}

// flush applies what is staged, and reports whether the client is still open.
func (c *Client) flush() (open bool) {
	if c.closed {
		return false
	}
	c.applySettlements()
	c.routeStaged()
	return true
}

// Congested reports that the connection should not be read for now, as too much of
// what it sent is blocked or waits for the disk. Wake is called when that may have ended.
func (c *Client) Congested() bool {
	return !c.closed && c.heldBytes >= maxHeldBytes || c.DiskBehind()
}

// DiskBehind is Congested without the blocked sends, for a protocol whose credit bounds those.
func (c *Client) DiskBehind() bool {
	return !c.closed && (c.unsyncedBytes >= maxUnsyncedBytes || c.uploadBacklog.Load() >= maxUploadBacklogBytes)
}

// Write stores keyed records as one atomic batch, without waiting for it.
func (c *Client) Write(records ...store.Record) {
	open := c.flush()
	if c.broker.persistent {
		if open {
			c.storeShipments()
			c.dirty = true
		}
		c.broker.store.Apply(&store.Batch{Records: records}, nil)
	}
}

// Sync calls done once all that the client has done is on disk, apart from sends
// that are blocked, and the rest of a cluster knows of its consumers. Syncs finish in order.
func (c *Client) Sync(done func(error)) {
	if !c.closed {
		c.syncs.Push(&syncPool, syncRequest{done: done})
		c.mailbox.signal()
	}
}

// requestBarrier has all the syncs of one pass share a trip to the store.
func (c *Client) requestBarrier() {
	syncs := c.syncs.Items()
	if len(syncs) == 0 || syncs[len(syncs)-1].barrier != nil || c.expressBatches > 0 {
		return
	}
	barrier := &completion{finished: !c.dirty && !c.announcing && c.unsyncedBytes == 0}
	for index := len(syncs) - 1; index >= 0 && syncs[index].barrier == nil; index-- {
		syncs[index].barrier = barrier
	}
	if !barrier.finished {
		announcing := c.announcing
		c.dirty, c.announcing = false, false
		c.broker.store.Apply(new(store.Batch), func(err error) {
			err = c.broker.storeError(err)
			finish := func() { c.Post(func() { *barrier = completion{true, err} }) }
			if announcing {
				c.broker.remote.whenKnown(finish)
			} else {
				finish()
			}
		})
	}
}

func (c *Client) finishSyncs() (called bool) {
	for !c.closed && c.syncs.Len() > 0 {
		barrier := c.syncs.Items()[0].barrier
		if barrier == nil || !barrier.finished {
			return called || barrier == nil && c.expressBatches == 0
		}
		c.syncs.Pop().done(barrier.err)
		called = true
	}
	return called
}

func (c *Client) own(thing belonging) {
	if c.belongings == nil {
		c.belongings = map[belonging]struct{}{}
	}
	c.belongings[thing] = struct{}{}
}

// Close ends all that belongs to the client. If the connection was lost, the
// deliveries that it had not settled count as failed attempts.
//
// Sends and commits that are blocked still go when there is room, so that a
// script which sends and leaves loses nothing.
func (c *Client) Close(lost bool) {
	if !c.flush() {
		return
	}
	// Transactions go first, as their deliveries are older than any still unsettled.
	for thing := range c.belongings {
		thing.abandon()
	}
	for len(c.consumers) > 0 {
		c.consumers[len(c.consumers)-1].Close(lost)
	}
	c.closed, c.belongings, c.confirming = true, nil, nil
	c.syncs.Truncate(0)
	c.LogOut()

	c.lingering.Lock()
	defer c.lingering.Unlock()
	c.orphanBytes = c.heldBytes
	if total := c.broker.flow.orphanBytes.Add(c.orphanBytes); c.orphanBytes > 0 && total > max(c.broker.maxMemoryBytes/4, 16<<20) {
		c.dropHeld()
	}
	c.mailbox.close(func() { c.broker.spawn(c.linger) })
	c.routeOrphans()
}

// linger stands in for Run once the connection has gone.
func (c *Client) linger() {
	c.lingering.Lock()
	defer c.lingering.Unlock()
	c.routeOrphans()
}

func (c *Client) routeOrphans() {
	c.mailbox.take()
	c.routeStaged()
	c.broker.flow.orphanBytes.Add(c.heldBytes - c.orphanBytes)
	if c.orphanBytes = c.heldBytes; c.heldBytes == 0 {
		c.broker.flow.stopAwaiting(c)
	}
}
