package cluster

import (
	"cmp"
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// A lost peer whose port refuses connections is dead. Any other is silent, and may well be
// running. A node is cut off while it reaches no more than half of the nodes that are not
// dead. So once half of them have been without a node for long enough, they can rely on
// it that this node knows.

const (
	// lossGrace lets a link come straight back. It also bounds the wait for a refusal.
	lossGrace = time.Second
	// noticeMargin covers a node's pauses between looks at its losses, and its reactions.
	noticeMargin = 2 * time.Second
	// The first looks come quickly, since a dying process may close its links before its port.
	firstLossPause, lastLossPause = 10 * time.Millisecond, 500 * time.Millisecond
)

// contact is what is known of a member's absence. It is zero while there are links both ways.
type contact struct {
	// silentAt is when the grace ends.
	silentAt time.Time
	// probed says that its port has been tried since its link ended, and dead that it refused last time.
	probed, dead bool
}

// noteContact is called with the lock. A peer that has no link to this node cannot tell
// it anything, and so counts as lost.
func (n *Node) noteContact(m *member) {
	if m.reachable() {
		m.probed, m.dead = false, false
	}
	if m.reachable() && m.status.hasLinkTo(n.self()) {
		m.silentAt = time.Time{}
	} else if m.silentAt.IsZero() {
		m.silentAt = time.Now().Add(lossGrace)
	}
}

func (m *member) isSilent() bool {
	return m.isPeer() && !m.dead && (m.probed || m.reachable()) && !m.silentAt.IsZero() && time.Now().After(m.silentAt)
}

// OnCutOff is that of core.Cluster.
func (n *Node) OnCutOff(react func()) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.onCutOff = append(n.onCutOff, react)
}

// CutOffFrom is that of core.Cluster.
func (n *Node) CutOffFrom() []string {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	silent := n.memberIDs((*member).isSilent)
	living := 1 + len(n.memberIDs(func(m *member) bool { return m.isPeer() && !m.dead }))
	if 2*len(silent) < living {
		return nil
	}
	return silent
}

// Absence is that of core.Cluster. It counts from the end of the link and not from the last
// that was heard, as the other node may have heard this one until then.
func (n *Node) Absence(node string) (unnoticed time.Duration, dead bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	m := n.members[node]
	if m == nil {
		return 0, false
	}
	unnoticed = cmp.Or(m.ConnectionTTL, n.retry().ConnectionTTL) + lossGrace + noticeMargin
	if m.link == nil {
		unnoticed -= time.Since(m.since)
	}
	return max(unnoticed, 0), m.dead
}

// judgeLoss follows the end of a link.
func (n *Node) judgeLoss() { wake(n.lossesDue) }

// runLosses keeps looking while a peer is lost, since a dead one may start again out of reach.
func (n *Node) runLosses() {
	var again <-chan time.Time
	var before []string
	for pause := firstLossPause; ; pause = min(2*pause, lastLossPause) {
		select {
		case <-n.ctx.Done():
			return
		case <-n.lossesDue:
			pause = firstLossPause
		case <-again:
		}
		if again = nil; n.probeLost() {
			again = time.After(pause)
		}
		silent := n.CutOffFrom()
		if len(silent) > 0 {
			n.reactToCut(silent, !slices.Equal(silent, before))
		} else if len(before) > 0 {
			n.log.Info("This node is no longer cut off")
		}
		before = silent
	}
}

func (n *Node) reactToCut(silent []string, isNew bool) {
	if isNew {
		n.log.Warn("This node is cut off from half of the cluster or more, and closes the MQTT connections whose client ids have their home there. "+
			"If a silent member has stopped for good, run trivium cluster remove", "silent", n.namesOf(silent))
	}
	n.mutex.Lock()
	reactions := n.onCutOff
	n.mutex.Unlock()
	for _, react := range reactions {
		react()
	}
}

// probeLost has the ports of the peers without a link tried, and reports whether any peer is lost.
func (n *Node) probeLost() (lost bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, m := range n.members {
		if n.noteContact(m); !m.isPeer() || m.silentAt.IsZero() {
			continue
		}
		if lost = true; m.link == nil && !m.probing && n.ctx.Err() == nil {
			m.probing = true
			urls, since := append([]string{cmp.Or(m.dialed, m.URL)}, m.Backups...), m.since
			n.work.Go(func() { n.probe(m, urls, since) })
		}
	}
	return lost
}

func (n *Node) probe(m *member, urls []string, lostAt time.Time) {
	dead := allRefuse(n.ctx, urls)
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if m.probing = false; !m.since.Equal(lostAt) {
		return
	}
	if m.probed, m.dead = true, dead; dead {
		// When it starts again, its port opens before its links are up.
		m.silentAt = time.Now().Add(n.retry().ConnectionTTL + lossGrace)
	}
}

// allRefuse reports whether at each URL a machine answers that nothing listens.
func allRefuse(ctx context.Context, urls []string) bool {
	var refusals atomic.Int64
	var dialing sync.WaitGroup
	for _, url := range urls {
		dialing.Go(func() {
			socket, err := (&net.Dialer{Timeout: lossGrace}).DialContext(ctx, "tcp", placeOf(url))
			if err == nil {
				_ = socket.Close()
			} else if errors.Is(err, syscall.ECONNREFUSED) {
				refusals.Add(1)
			}
		})
	}
	dialing.Wait()
	return refusals.Load() == int64(len(urls))
}
