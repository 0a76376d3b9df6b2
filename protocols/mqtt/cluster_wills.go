package mqtt

import (
	"context"
	"slices"
	"time"
)

// willHold is how long the wills found at the start wait for a node that does not answer.
var willHold = 5 * time.Second

// releaseHeldWills starts the timers of the sessions that were loaded with a will, once the
// other nodes' subscriptions are known. It drops the will of a client that has connected to
// one of those since, which would else overwrite what that client has published there.
func (p *protocol) releaseHeldWills() {
	defer close(p.willsReleased)
	held := p.heldWills()
	if len(held) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(p.lifetime, willHold)
	defer cancel()
	p.broker.Remote().AwaitNews(ctx)
	connectedAt := map[string]int64{}
	for batch := range slices.Chunk(held, idsPerRequest) {
		for _, described := range askNodes[[]sessionCopy](p.lifetime, p, p.cluster.Peers(), describeTimeout, describeSubject, batch) {
			for _, one := range described {
				connectedAt[one.ClientID] = max(connectedAt[one.ClientID], one.ConnectedAt)
			}
		}
	}

	p.mutex.Lock()
	defer p.mutex.Unlock()
	for _, clientID := range held {
		idle := p.seats[clientID]
		if p.closed || !idle.holdsWill() {
			continue
		}
		if idle.session.will.held = false; connectedAt[clientID] > idle.session.connectedAt {
			idle.session.will = nil
			p.client.Write(idle.session.record())
		}
		p.schedule(idle)
	}
	p.client.Run()
}

// awaitHeldWill keeps a CONNECT from publishing its predecessor's will before the hold is over.
func (p *protocol) awaitHeldWill(ctx context.Context, clientID string) {
	p.mutex.Lock()
	held := p.seats[clientID].holdsWill()
	p.mutex.Unlock()
	if held {
		select {
		case <-p.willsReleased:
		case <-ctx.Done():
		}
	}
}

func (p *protocol) heldWills() (clientIDs []string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for clientID, one := range p.seats {
		if one.holdsWill() {
			clientIDs = append(clientIDs, clientID)
		}
	}
	return clientIDs
}

// holdsWill is called with the mutex.
func (s *seat) holdsWill() bool {
	return s != nil && s.owner == nil && !s.reserved && s.session != nil && s.session.will != nil && s.session.will.held
}
