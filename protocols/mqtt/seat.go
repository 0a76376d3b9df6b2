package mqtt

import (
	"cmp"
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
	// admitted says that the owner has its client id from the id's home in the cluster.
	admitted bool
	// reserved and changed are explained in reserve.go. publishWill reserves too.
	reserved bool
	changed  chan struct{}
	// stopMoving is set while the session's queues follow it to another node.
	stopMoving func()
}

// announce wakes all who wait for the seat.
func (s *seat) announce() {
	for _, waiter := range s.waiters {
		waiter.transport.Wake()
	}
	if s.changed != nil {
		close(s.changed)
	}
	s.waiters, s.changed = nil, nil
}

// evict closes the seat's connection, if it has one.
func (s *seat) evict(cause error) {
	if owner := s.owner; owner != nil {
		owner.client.Post(func() { owner.fail(cause) })
	}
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
	if claimed.session != nil {
		if err := c.client.MayTakeOver(claimed.session.user); err != nil {
			return false, err
		}
	}
	if claimed.owner != nil || claimed.reserved {
		claimed.interruptMove()
		if !slices.Contains(claimed.waiters, c) {
			if claimed.waiters = append(claimed.waiters, c); claimed.owner != nil {
				claimed.owner.client.Post(claimed.owner.takenOver)
			}
		}
		return false, errStalled
	}

	claimed.stopTimer()
	if old := claimed.session; old != nil {
		now := nowMilliseconds()
		resumed = !cleanStart && old.expiresAt() > now
		p.publishWill(claimed, old.takeWill(now, !resumed))
		if !resumed {
			p.discard(c.client, claimed)
			c.awaitSync()
		}
	}
	if !resumed {
		claimed.session = &session{clientID: claimed.clientID, stored: stored, fresh: cleanStart, generation: rand.Uint64()}
		if stored {
			p.storedSessions++
		}
	}
	// A manager who resumes another's session does not take it away.
	claimed.session.user = cmp.Or(claimed.session.user, c.client.Identity().User)
	claimed.session.connectedAt = max(nowMilliseconds(), claimed.session.connectedAt+1)
	claimed.owner, claimed.admitted = c, c.admission != nil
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
	vacated.announce()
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
	c.seat.announce()
	p.forgetIfEmpty(c.seat)
}

func (p *protocol) hasLingering(of *seat) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return of.lingering > 0
}

func (p *protocol) forgetIfEmpty(empty *seat) {
	if empty.owner == nil && empty.session == nil && empty.lingering == 0 && !empty.reserved {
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
	defer p.mutex.Unlock()
	if p.closed || idle.owner != nil || idle.reserved || idle.session == nil {
		return
	}
	p.background.Add(1)
	defer p.background.Done()
	now := nowMilliseconds()
	expired := idle.session.expiresAt() <= now
	due := idle.session.takeWill(now, expired)
	p.publishWill(idle, due)
	if expired {
		p.discard(p.client, idle)
	} else if due != nil {
		p.client.Write(idle.session.record())
	}
	p.client.Run()
	p.schedule(idle)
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
		p.dropQueue(sub)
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
func (p *protocol) leave(sub *subscription) {
	if sub.queue != "" {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.dropQueue(sub)
	}
}

// dropQueue deletes the queue of a subscription that has ended, unless others share it.
// The broker does that in its own name, as MQTT cannot refuse the end of a session.
func (p *protocol) dropQueue(sub *subscription) {
	if sub.kind == sharedFilter {
		if p.members[sub.queue]--; p.members[sub.queue] > 0 {
			return
		}
		delete(p.members, sub.queue)
	}
	if sub.queue != "" {
		// If it is gone, all is well. If a client of another protocol is reading it by
		// name, the next start deletes it.
		_ = p.client.DeleteQueue(sub.queue)
	}
}
