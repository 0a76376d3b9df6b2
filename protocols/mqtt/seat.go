package mqtt

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// seat is one client id. Its old and new connections run on different event
// loops, so they never share its session: the newcomer asks the owner to leave,
// and waits. The protocol's mutex guards every field.
type seat struct {
	clientID string
	session  *session
	owner    *connection
	waiters  []*connection
	// lingering counts the ended connections whose will or QoS 2 publishes the core has yet to confirm.
	lingering int
	timer     *time.Timer
}

func (s *seat) stopTimer() {
	if s.timer != nil {
		s.timer.Stop()
		s.timer = nil
	}
}

// claim seats a connection and gives it a session, or returns errStalled and wakes
// it when it should ask again.
func (p *protocol) claim(c *connection, clientID string, cleanStart, stored bool) (resumed bool, err error) {
	var due *will
	defer func() { p.publishWill(c.seat, due) }()
	p.mutex.Lock()
	defer p.mutex.Unlock()

	claimed := p.seats[clientID]
	if stored && p.storedSessions >= maxStoredSessions && (claimed == nil || claimed.session == nil || !claimed.session.stored) {
		return false, refusal(packet.QuotaExceeded, "the broker keeps at most %d sessions; connect with a clean session", maxStoredSessions)
	}
	if claimed == nil {
		claimed = &seat{clientID: clientID}
		p.seats[clientID] = claimed
	}
	if claimed.owner != nil {
		if !slices.Contains(claimed.waiters, c) {
			claimed.waiters = append(claimed.waiters, c)
			claimed.owner.client.Post(claimed.owner.takenOver)
		}
		return false, errStalled
	}

	claimed.stopTimer()
	if old := claimed.session; old != nil {
		now := nowMilliseconds()
		resumed = !cleanStart && old.expiresAt() > now
		if due = old.takeWill(now, !resumed); due != nil {
			claimed.lingering++
		}
		if !resumed {
			p.discard(c.client, claimed)
			c.awaitSync()
		}
	}
	if !resumed {
		claimed.session = &session{clientID: claimed.clientID, stored: stored, generation: rand.Uint64()}
		if stored {
			p.storedSessions++
		}
	}
	claimed.owner = c
	c.seat, c.session, c.followsLingering = claimed, claimed.session, claimed.lingering > 0
	return resumed, nil
}

// vacate takes a connection out of its seat, once its consumers are closed.
func (p *protocol) vacate(c *connection, lingers bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	vacated := c.seat
	vacated.owner = nil
	if lingers {
		vacated.lingering++
		p.lingering[c] = struct{}{}
	}
	if c.session.expirySeconds == 0 {
		p.discard(c.client, vacated)
	}
	for _, waiter := range vacated.waiters {
		waiter.transport.Wake()
	}
	vacated.waiters = nil
	p.schedule(vacated)
}

// endLingering lets the seat's owner go on with its publishes.
func (p *protocol) endLingering(c *connection) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.lingering, c)
	if c.seat.lingering--; c.seat.owner != nil {
		c.seat.owner.transport.Wake()
	}
	p.forgetIfEmpty(c.seat)
}

func (p *protocol) hasLingering(of *seat) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return of.lingering > 0
}

func (p *protocol) forgetIfEmpty(empty *seat) {
	if empty.owner == nil && empty.session == nil && empty.lingering == 0 {
		delete(p.seats, empty.clientID)
	}
}

// schedule sets the timer of a seat without an owner for its will or its expiry.
// The caller holds the mutex.
func (p *protocol) schedule(idle *seat) {
	if idle.session == nil || p.closed {
		p.forgetIfEmpty(idle)
		return
	}
	if next := min(idle.session.willDueAt(), idle.session.expiresAt()); next != never {
		idle.stopTimer()
		idle.timer = time.AfterFunc(time.Until(time.UnixMilli(next)), func() { p.timeUp(idle) })
	}
}

func (p *protocol) timeUp(idle *seat) {
	p.mutex.Lock()
	if p.closed || idle.owner != nil || idle.session == nil {
		p.mutex.Unlock()
		return
	}
	now := nowMilliseconds()
	expired := idle.session.expiresAt() <= now
	due := idle.session.takeWill(now, expired)
	if due != nil {
		idle.lingering++
	}
	if expired {
		p.discard(p.client, idle)
	} else if due != nil {
		p.client.Write(idle.session.record())
	}
	p.client.Run()
	p.schedule(idle)
	p.timerWork.Add(1)
	p.mutex.Unlock()

	defer p.timerWork.Done()
	p.publishWill(idle, due)
}

// discard ends a seat's session, which has no consumers. The caller holds the mutex.
func (p *protocol) discard(client *core.Client, of *seat) {
	ended := of.session
	of.session = nil
	if ended.stored {
		p.storedSessions--
		client.Write(ended.deletions()...)
	}
	for _, sub := range ended.subscriptions {
		if sub.walk != nil {
			sub.walk.close()
		}
		p.dropQueue(client, sub)
	}
}

// join counts a subscription among those that keep a shared queue.
func (p *protocol) join(sub *subscription) {
	if sub.kind == sharedFilter {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.members[sub.queue]++
	}
}

// leave is dropQueue for a caller without the mutex.
func (p *protocol) leave(client *core.Client, sub *subscription) {
	if sub.kind == sharedFilter {
		p.mutex.Lock()
		defer p.mutex.Unlock()
	}
	p.dropQueue(client, sub)
}

// dropQueue deletes the queue of a subscription that has ended, unless others share it.
func (p *protocol) dropQueue(client *core.Client, sub *subscription) {
	if sub.kind == sharedFilter {
		if p.members[sub.queue]--; p.members[sub.queue] > 0 {
			return
		}
		delete(p.members, sub.queue)
	}
	if sub.queue != "" {
		// If it is gone, all is well. If a client of another protocol is reading it by
		// name, the next start deletes it.
		_ = client.DeleteQueue(sub.queue)
	}
}
