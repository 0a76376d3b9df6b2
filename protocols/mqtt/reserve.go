package mqtt

import (
	"context"

	"github.com/trivium-mq/trivium/core"
)

// reserve takes a seat for work off the event loops, and closes its connection with
// cause. Until release, no connection gets the seat and its timer does nothing. The
// seat is nil unless wanted, which runs under the mutex, likes its session or the lack of one.
func (p *protocol) reserve(ctx context.Context, clientID string, wanted func(*session) bool, cause error) (*seat, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	taken := p.seats[clientID]
	for ; taken != nil && taken.reserved; taken = p.seats[clientID] {
		taken.interruptMove()
		if err := p.awaitChange(ctx, taken); err != nil {
			return nil, err
		}
	}
	if taken == nil {
		taken = &seat{clientID: clientID}
	}
	if !wanted(taken.session) {
		return nil, nil
	}
	if !p.enter() {
		return nil, core.ErrStopped
	}
	p.seats[clientID], taken.reserved = taken, true
	taken.evict(cause)
	for taken.owner != nil {
		if err := p.awaitChange(ctx, taken); err != nil {
			p.free(taken)
			p.background.Done()
			return nil, err
		}
	}
	return taken, nil
}

// interruptMove has a session whose queues are moving away give up its reservation.
func (s *seat) interruptMove() {
	if s.stopMoving != nil {
		s.stopMoving()
	}
}

// awaitSettled waits until no earlier connection can change a reserved seat's session.
func (p *protocol) awaitSettled(ctx context.Context, reserved *seat) (err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for err == nil && reserved.lingering > 0 {
		err = p.awaitChange(ctx, reserved)
	}
	return err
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
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if ender != nil && reserved.session != nil {
		if taken := reserved.session.takeWill(0, true); taken != nil && !taken.held {
			p.publishWill(reserved, taken)
		}
		p.discard(ender, reserved)
	}
	p.free(reserved)
}

func (p *protocol) free(reserved *seat) {
	reserved.reserved, reserved.stopMoving = false, nil
	reserved.announce()
	if reserved.owner == nil {
		p.schedule(reserved)
	}
}
