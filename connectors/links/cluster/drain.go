package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/report"
)

const (
	// A drain looks at its progress every drainPeriod, and gives up after drainPatience without any.
	drainPeriod, drainPatience = 50 * time.Millisecond, time.Minute
	progressPeriod             = 500 * time.Millisecond
)

// OnDrain is that of core.Cluster.
func (n *Node) OnDrain(step func(context.Context) error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	n.onDrain = append(n.onDrain, step)
}

// Drain sends the clients away, hands over the node's groups and moves its messages to
// the other nodes. After an interruption or a restart, another call goes on from there.
// Progress has the messages that there were as Total, and those that have gone as Matched.
func (n *Node) Drain(ctx context.Context, progress func(report.Progress)) (report.Progress, error) {
	if !n.draining.TryLock() {
		return report.Progress{}, fmt.Errorf("%w: a drain is running", core.ErrInUse)
	}
	defer n.draining.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(n.ctx, cancel)()
	if _, err := n.heirs(); err != nil {
		return report.Progress{}, err
	}
	done := report.Progress{Total: n.remote.Remaining()}
	if err := n.enter(ctx, draining); err != nil {
		return done, err
	}
	stepsDone := 0
	for advanced, told := time.Now(), time.Now(); ; {
		finished, obstacle := n.drainRound(ctx, &stepsDone)
		left := n.remote.Remaining()
		done.Total = max(done.Total, left)
		if gone := done.Total - left; gone != done.Matched {
			done.Matched, done.Scanned, advanced = gone, gone, time.Now()
		}
		switch {
		case finished:
			n.log.Info("The node is drained, and may be stopped")
			return done, n.enter(ctx, drained)
		case time.Since(advanced) > drainPatience:
			return done, fmt.Errorf("%w: the drain has stalled with %d messages left; remove the cause and run it again: %w",
				core.ErrFull, left, cmp.Or(obstacle, errNoRoom))
		case time.Since(told) > progressPeriod && progress != nil:
			told = time.Now()
			progress(done)
		}
		select {
		case <-ctx.Done():
			return done, ctx.Err()
		case <-time.After(drainPeriod):
		}
	}
}

var errNoRoom = errors.New("the other nodes take no more, or a message is still unacked here")

func (n *Node) drainRound(ctx context.Context, stepsDone *int) (finished bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, drainPatience)
	defer cancel()
	heirs, err := n.heirs()
	if err != nil {
		return false, err
	}
	// The last node of a mesh, or one of a chain, stays the home of what passes through it.
	homes, peers := n.remote.Homes(), n.Peers()
	if slices.ContainsFunc(heirs, func(node string) bool { return slices.Contains(peers, node) }) &&
		(homes.Next != nil || homes.Current.ID == "" || slices.Contains(homes.Current.Members, n.self())) {
		return false, fmt.Errorf("%w: the groups have not been handed over", core.ErrNoHome)
	}
	n.mutex.Lock()
	steps := n.onDrain
	n.mutex.Unlock()
	for ; *stepsDone < len(steps); *stepsDone++ {
		if err := steps[*stepsDone](ctx); err != nil {
			return false, err
		}
	}
	return n.remote.Evacuate(ctx, heirs)
}

// heirs are the nodes that can take this one's messages.
func (n *Node) heirs() ([]string, error) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	if lost := n.memberIDs(func(m *member) bool { return m.isPeer() && !m.reachable() }); len(lost) > 0 {
		return nil, fmt.Errorf("%w: a drain needs every member, and %s at %s is unreachable; start it, or remove it with trivium cluster remove",
			core.ErrInUse, lost[0], n.members[lost[0]].URL)
	}
	heirs := n.memberIDs(func(m *member) bool { return m.reachable() && m.status.State == active })
	if len(heirs) == 0 {
		return nil, fmt.Errorf("%w: this node has a link to no other that is active", core.ErrNotFound)
	}
	return heirs, nil
}

// Rejoin ends a drain, finished or not: the node takes clients, messages and groups again.
func (n *Node) Rejoin(ctx context.Context) error {
	if !n.draining.TryLock() {
		return fmt.Errorf("%w: a drain is running; interrupt it first", core.ErrInUse)
	}
	defer n.draining.Unlock()
	return n.enter(ctx, active)
}

// enter returns once the state is stored, here and on the nodes that forward to this one.
func (n *Node) enter(ctx context.Context, state string) error {
	n.remote.Write(stateKey, state)
	if err := n.remote.Sync(); err != nil {
		return err
	}
	n.mutex.Lock()
	n.state = state
	var visitors []*visitor
	var spared []string
	for v := range n.visitors {
		visitors, spared = append(visitors, v), append(spared, v.peer.RemoteAddress())
	}
	for _, m := range n.members {
		if m.reachable() {
			spared = append(spared, m.link.peer.RemoteAddress())
		}
	}
	n.mutex.Unlock()
	n.remote.SetDraining(state != active, spared)
	n.changed()
	now := encode(statusSubject, n.publish())
	var failure error
	for _, v := range visitors {
		if _, err := v.peer.Call(ctx, now); err != nil && state == drained {
			failure = fmt.Errorf("node %s has not heard that this one is drained; run the drain again: %w", v.peer.NodeID(), err)
		}
	}
	return failure
}
