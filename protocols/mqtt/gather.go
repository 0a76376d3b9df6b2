package mqtt

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// No node keeps a directory of sessions. One that a client connects to takes the lock
// of the client id, asks every peer what it has under that id, and gathers it.
const (
	describeSubject = "mqtt.session.describe"
	endSubject      = "mqtt.session.end"
	collectSubject  = "mqtt.session.collect"

	// claimTimeout bounds a CONNECT's wait for the cluster.
	claimTimeout = 20 * time.Second
)

// describeTimeout is when a peer that does not answer counts as out of reach.
var describeTimeout = 5 * time.Second

var errTakenOver = refusal(packet.SessionTakenOver, "another connection has the same client id")

// sessionCopy is what one node has under a client id.
type sessionCopy struct {
	node        string
	ClientID    string `json:"clientId"`
	User        string `json:"user"`
	Generation  uint64 `json:"generation"`
	ConnectedAt int64  `json:"connectedAt"`
	Connected   bool   `json:"connected"`
	Stored      bool   `json:"stored"`
	// Fresh says that the client wanted nothing of any session before this one.
	Fresh bool `json:"fresh"`
	// Leaving says that another node has taken the session, and its queues are following.
	Leaving bool `json:"leaving"`
}

// claim is why a node gathers. The zero value only joins copies, if the latest is here.
type claim struct {
	// by is the user of a connection, which may want a clean start.
	by    *access.Identity
	clean bool
	// collects takes the session for a node that is being drained.
	collects bool
}

// admission is a CONNECT's wait for the cluster.
type admission struct {
	granted bool
	// seated is closed once the connection has its seat or has given up, which frees the lock.
	seated chan struct{}
}

// awaitAdmission returns errStalled until no other node has the client id.
func (c *connection) awaitAdmission(clientID string, clean bool) error {
	switch {
	case c.protocol.cluster == nil || c.admission != nil && c.admission.granted:
		return nil
	case c.admission != nil:
		return errStalled
	}
	p, asked, wish := c.protocol, &admission{seated: make(chan struct{})}, claim{by: c.client.Identity(), clean: clean}
	c.admission = asked
	p.spawn(func() {
		ctx, cancel := context.WithTimeout(p.lifetime, claimTimeout)
		defer cancel()
		p.awaitHeldWill(ctx, clientID)
		err := p.withLock(ctx, clientID, func(ctx context.Context) error {
			select {
			case <-asked.seated:
				return nil
			default:
			}
			if err := p.gather(ctx, clientID, wish); err != nil {
				return err
			}
			c.client.Post(func() { asked.granted, c.stirred = true, true })
			select {
			case <-asked.seated:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
		if err == nil {
			return
		}
		if reasonOf(err, packet.UnspecifiedError) != packet.NotAuthorized {
			err = refusal(packet.ServerUnavailable, "%v", err)
		}
		c.client.Post(func() {
			if c.session == nil {
				c.fail(err)
			}
		})
	})
	return errStalled
}

func (c *connection) endAdmission() {
	if c.admission != nil {
		close(c.admission.seated)
		c.admission = nil
	}
}

func (p *protocol) ownCopies(clientIDs ...string) (copies []sessionCopy) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	now := nowMilliseconds()
	for _, clientID := range clientIDs {
		if found := p.seats[clientID]; found != nil && found.session != nil && (found.owner != nil || found.reserved || found.session.expiresAt() > now) {
			s := found.session
			copies = append(copies, sessionCopy{
				node: p.broker.NodeID(), ClientID: clientID, User: s.user, Generation: s.generation, ConnectedAt: s.connectedAt,
				Connected: found.owner != nil, Stored: s.stored, Fresh: s.fresh, Leaving: found.stopMoving != nil,
			})
		}
	}
	return copies
}

func (p *protocol) clientIDs() (all []string) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for clientID, candidate := range p.seats {
		if candidate.session != nil {
			all = append(all, clientID)
		}
	}
	return all
}

func latestFirst(a, b sessionCopy) int {
	return cmp.Or(cmp.Compare(b.ConnectedAt, a.ConnectedAt), cmp.Compare(a.node, b.node))
}

// findCopies returns those within reach, latest first, and the peers that have answered.
func (p *protocol) findCopies(ctx context.Context, clientID string) (copies []sessionCopy, answered []string) {
	answers := askNodes[[]sessionCopy](ctx, p, p.cluster.Peers(), describeTimeout, describeSubject, []string{clientID})
	copies = p.ownCopies(clientID)
	for node, described := range answers {
		answered = append(answered, node)
		for _, one := range described {
			one.node = node
			copies = append(copies, one)
		}
	}
	slices.SortFunc(copies, latestFirst)
	return copies, answered
}

// gather leaves this node as the only one within reach that has a client id. The caller holds its lock.
func (p *protocol) gather(ctx context.Context, clientID string, wish claim) (err error) {
	self := p.broker.NodeID()
	var copies []sessionCopy
	if wish.by == nil {
		copies, _ = p.findCopies(ctx, clientID)
	} else if copies, err = p.findAllRivals(ctx, clientID, wish.by); err != nil {
		return err
	}
	isHere := func(one sessionCopy) bool { return one.node == self }
	if !slices.ContainsFunc(copies, func(one sessionCopy) bool { return !isHere(one) }) {
		return ctx.Err()
	}
	owner := ownerOf(copies)
	if wish.by != nil && owner != "" && owner != wish.by.User && !p.manages(wish.by) {
		return errForeign
	}
	kept, ended := sortOut(copies, owner, wish)
	for _, one := range ended {
		if _, err := core.Ask[none](ctx, p.cluster, one.node, endSubject, one); err != nil {
			return err
		}
	}
	// A session that is not stored takes in no other, which waits for the client's next CONNECT.
	if wish.by == nil && !wish.collects && (len(kept) == 0 || !isHere(kept[0]) || kept[0].Leaving || !kept[0].Stored) {
		return nil
	}
	stays := slices.ContainsFunc(kept, func(one sessionCopy) bool { return !one.Leaving })
	for index, one := range kept {
		if isHere(one) || one.Leaving && stays {
			continue
		}
		if _, err := core.Ask[none](ctx, p.cluster, one.node, yieldSubject, yieldRequest{one, index == 0}); err != nil {
			return err
		}
	}
	return nil
}

// ownerOf returns the user who had the client id first. Another can have got it only
// while that user's node was out of reach.
func ownerOf(copies []sessionCopy) string {
	for _, one := range slices.Backward(copies) {
		if one.User != "" {
			return one.User
		}
	}
	return ""
}

// sortOut tells the copies that go into the session from those that end. All are latest first.
func sortOut(copies []sessionCopy, owner string, wish claim) (kept, ended []sessionCopy) {
	var fresh *sessionCopy
	for _, one := range copies {
		superseded := wish.clean || fresh != nil && fresh.Generation != one.Generation
		// A session that is not stored can stay only with its own connection.
		movable := one.Stored || len(kept) == 0 && wish.by == nil && !wish.collects
		if superseded || !movable || one.User != "" && one.User != owner {
			ended = append(ended, one)
			continue
		}
		if kept = append(kept, one); one.Fresh && fresh == nil {
			fresh = &one
		}
	}
	return kept, ended
}

func isGeneration(generation uint64) func(*session) bool {
	return func(found *session) bool { return found != nil && found.generation == generation }
}

func (p *protocol) endCopy(ctx context.Context, _ string, ended sessionCopy) (none, error) {
	reserved, err := p.reserve(ctx, ended.ClientID, isGeneration(ended.Generation), errTakenOver)
	if reserved == nil {
		return none{}, err
	}
	work := p.newErrand()
	defer work.close()
	if p.release(reserved, work.client); !ended.Stored {
		return none{}, nil
	}
	return none{}, work.sync(ctx)
}

type collectRequest struct {
	ClientID string `json:"clientId"`
	Drains   bool   `json:"drains"`
}

func (p *protocol) collect(ctx context.Context, _ string, request collectRequest) (none, error) {
	return none{}, p.withLock(ctx, request.ClientID, func(ctx context.Context) error {
		return p.gather(ctx, request.ClientID, claim{collects: request.Drains})
	})
}
