package admin

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core"
)

// maxLeases bounds the messages that callers can pin in memory, and a goroutine for each.
const maxLeases = 1024

var errLeaseGone = fmt.Errorf("%w: the lease has run out or has been settled", core.ErrNotFound)

// lease is a receive's hold on its message.
type lease struct {
	id, user string
	// connection is the number by which why names the holder.
	connection  uint64
	settlements chan settlement
	ended       chan struct{}
	// interrupt ends the receive, while it waits or writes its answer.
	interrupt context.CancelFunc
}

type settlement struct {
	outcome core.Outcome
	synced  chan<- error
}

type leases struct {
	places places

	mutex sync.Mutex
	byID  map[string]*lease
}

func (all *leases) reserve(by holder, connection uint64, interrupt context.CancelFunc) (*lease, error) {
	if !all.places.take(by) {
		return nil, fmt.Errorf("%w: %d receives may be waiting or not yet acked, and fewer of one user", errBusy, maxLeases)
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if all.byID == nil {
		all.byID = map[string]*lease{}
	}
	reserved := &lease{id: rand.Text(), user: by.user, connection: connection, interrupt: interrupt, settlements: make(chan settlement), ended: make(chan struct{})}
	all.byID[reserved.id] = reserved
	return reserved, nil
}

func (all *leases) end(held *lease) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	delete(all.byID, held.id)
	all.places.leave(held.user)
	close(held.ended)
}

// keep owns the receiver until the message is settled, the term is over or ctx ends.
func (all *leases) keep(ctx context.Context, held *lease, r *receiver, ticket core.Ticket, term time.Duration) {
	defer all.end(held)
	expiry := time.NewTimer(term)
	defer expiry.Stop()
	for r.Run(); r.ended == nil && ctx.Err() == nil; r.Run() {
		select {
		case <-r.wake:
		case <-ctx.Done():
		case <-expiry.C:
			r.Close(true)
			return
		case asked := <-held.settlements:
			r.consumer.Settle(ticket, asked.outcome)
			r.consumer.Close(false)
			asked.synced <- r.sync(ctx)
			r.Close(false)
			return
		}
	}
	r.Close(false)
}

// evict takes the message back, as closing any other consumer's connection does.
func (held *lease) evict(ctx context.Context) error {
	held.interrupt()
	if err := held.settle(ctx, core.Fail); !errors.Is(err, errLeaseGone) {
		return err
	}
	return nil
}

// heldBy returns a connection's lease, or nil.
func (all *leases) heldBy(connection uint64) *lease {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for _, held := range all.byID {
		if held.connection == connection {
			return held
		}
	}
	return nil
}

func ack(c *call) error  { return c.settle(core.Accept) }
func nack(c *call) error { return c.settle(core.Fail) }

func (c *call) settle(outcome core.Outcome) error {
	all := &c.server.leases
	all.mutex.Lock()
	held := all.byID[c.request.PathValue("id")]
	all.mutex.Unlock()
	if held == nil || held.user != c.identity.User {
		return errLeaseGone
	}
	return held.settle(c.ctx, outcome)
}

func (held *lease) settle(ctx context.Context, outcome core.Outcome) error {
	synced := make(chan error, 1)
	select {
	case held.settlements <- settlement{outcome, synced}:
		return <-synced
	case <-held.ended:
		return errLeaseGone
	case <-ctx.Done():
		return ctx.Err()
	}
}
