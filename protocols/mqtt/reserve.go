package mqtt

import (
	"context"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

var errSessionDeleted = refusal(packet.AdministrativeAction, "an operator has deleted the session")

// reserve takes a seat for work off the event loops, and closes its connection with
// cause. Until release, no connection gets the seat and its timer does nothing. The
// seat is nil if there is no session, or if check, which runs under the mutex, refuses.
func (p *protocol) reserve(ctx context.Context, clientID string, check func(*session) error, cause error) (*seat, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	wanted := p.seats[clientID]
	for ; wanted != nil && wanted.reserved; wanted = p.seats[clientID] {
		if err := p.awaitChange(ctx, wanted); err != nil {
			return nil, err
		}
	}
	switch {
	case p.closed:
		return nil, core.ErrStopped
	case wanted == nil || wanted.session == nil:
		return nil, nil
	}
	if err := check(wanted.session); err != nil {
		return nil, err
	}
	wanted.reserved = true
	p.background.Add(1)
	if owner := wanted.owner; owner != nil {
		owner.client.Post(func() { owner.fail(cause) })
	}
	for wanted.owner != nil {
		if err := p.awaitChange(ctx, wanted); err != nil {
			p.free(wanted)
			p.background.Done()
			return nil, err
		}
	}
	return wanted, nil
}

// awaitChange lets go of the mutex until something has happened to a seat.
func (p *protocol) awaitChange(ctx context.Context, of *seat) error {
	if of.changed == nil {
		of.changed = make(chan struct{})
	}
	changed := of.changed
	p.mutex.Unlock()
	defer p.mutex.Lock()
	select {
	case <-changed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-p.lifetime.Done():
		return core.ErrStopped
	}
}

// release ends a reservation. With an ender, it ends the session too, through that
// client, and publishes its will.
func (p *protocol) release(reserved *seat, ender *core.Client) {
	defer p.background.Done()
	var due *will
	p.mutex.Lock()
	if ender != nil && reserved.session != nil {
		if due = reserved.session.takeWill(0, true); due != nil {
			reserved.lingering++
		}
		p.discard(ender, reserved)
	}
	p.free(reserved)
	p.mutex.Unlock()
	p.publishWill(reserved, due)
}

func (p *protocol) free(reserved *seat) {
	reserved.reserved = false
	reserved.announce()
	if reserved.owner == nil {
		p.schedule(reserved)
	}
}
