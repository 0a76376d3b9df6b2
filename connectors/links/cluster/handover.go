package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core"
)

// The member list changes by a hand-over, in which every node of the mesh takes part.
// The one with the lowest id leads it, step by step:
//
//	prepare   each stores the new list, and holds back the groups whose home changes
//	flush     each delivers to the old homes what it has accepted
//	seal      each old home passes that on, and tells the new homes who holds the groups
//	end       the leader stores its decision, and then the others do
//
// A node that misses the end asks for it, and its groups wait until it knows.
const (
	prepareSubject = "homes.prepare"
	flushSubject   = "homes.flush"
	sealSubject    = "homes.seal"
	endSubject     = "homes.end"
	askSubject     = "homes.ask"

	handOverTimeout = 15 * time.Second
	// A hand-over that has timed out is retried late, since it holds up senders.
	firstHandOverRetry, lastHandOverRetry, timedOutRetry = 20 * time.Millisecond, 2 * time.Second, 45 * time.Second
)

type proposal struct {
	core.HandOver
	Participants []string `json:"participants"`
}

type decision struct {
	ID     string `json:"id"`
	Commit bool   `json:"commit"`
}

type none = struct{}

func (n *Node) serveHandOvers() {
	core.Serve(n, prepareSubject, func(_ context.Context, _ string, proposed proposal) (none, error) {
		if !slices.Equal(proposed.Participants, withSelf(n.self(), n.Peers())) {
			return none{}, fmt.Errorf("%w: node %s knows other members than the leader does", core.ErrInUse, n.self())
		}
		defer n.changed()
		return none{}, n.remote.PrepareHandOver(proposed.HandOver)
	})
	core.Serve(n, flushSubject, func(ctx context.Context, _, _ string) (none, error) {
		ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		return none{}, n.remote.FlushHandOver(ctx)
	})
	core.Serve(n, sealSubject, func(ctx context.Context, _, id string) (none, error) {
		ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
		defer cancel()
		return none{}, n.remote.SealHandOver(ctx, id)
	})
	core.Serve(n, endSubject, func(_ context.Context, _ string, decided decision) (none, error) { return none{}, n.end(decided) })
	core.Serve(n, askSubject, func(context.Context, string, none) (core.Homes, error) { return n.remote.Homes(), nil })
}

func withSelf(self string, others []string) []string {
	return slices.Sorted(slices.Values(append(others, self)))
}

func (n *Node) end(decided decision) error {
	n.ending.Lock()
	defer n.ending.Unlock()
	next := n.remote.Homes().Next
	if next == nil || next.ID != decided.ID {
		return nil
	}
	err := n.remote.EndHandOver(decided.ID, decided.Commit)
	if err == nil && decided.Commit {
		n.log.Info("The cluster has agreed on a member list", "members", n.namesOf(next.Members))
	}
	n.changed()
	n.tellWatchers("")
	return err
}

// runHomes leads a hand-over when one is due, and finds out how one has ended.
func (n *Node) runHomes() {
	var retry <-chan time.Time
	for pause := firstHandOverRetry; ; {
		select {
		case <-n.ctx.Done():
			return
		case <-n.homesDue:
		case <-retry:
		}
		var err error
		if next := n.remote.Homes().Next; next != nil {
			err = n.conclude(next)
		} else if proposed, due := n.propose(); due {
			err = n.lead(proposed)
		}
		switch {
		case err == nil:
			retry, pause = nil, firstHandOverRetry
		case errors.Is(err, errTimedOut):
			n.log.Warn("A change of the cluster's member list was given up, and will be tried again", "error", err)
			retry = time.After(0)
			select {
			case <-n.ctx.Done():
			case <-time.After(timedOutRetry):
			}
		default:
			retry, pause = time.After(pause), min(2*pause, lastHandOverRetry)
		}
	}
}

// propose returns the hand-over that this node should lead, if any.
func (n *Node) propose() (proposed proposal, due bool) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	peers, current := n.memberIDs((*member).isPeer), n.remote.Homes().Current
	proposed.Participants = withSelf(n.self(), slices.Clone(peers))
	proposed.ID, proposed.Coordinator = uuid.NewString(), n.self()
	if n.state == drained || proposed.Participants[0] != n.self() {
		return proposed, false
	}
	if n.state == active {
		proposed.Members = []string{n.self()}
	}
	founded := current.ID != ""
	for _, id := range peers {
		m := n.members[id]
		if !m.reachable() {
			return proposed, false
		}
		if m.status.State == active {
			proposed.Members = append(proposed.Members, id)
		}
		founded, due = founded || m.status.List != "", due || m.status.List != current.ID
	}
	due = due || !slices.Equal(proposed.Members, current.Members)
	return proposed, due && len(proposed.Members) > 0 && (founded || n.hasMajority())
}

// hasMajority reports that more than half of the nodes that this one was given have
// answered, so that no other part of them can be making a first list of its own.
func (n *Node) hasMajority() bool {
	counted := map[string]bool{n.self(): true}
	for _, t := range n.targets {
		if m := n.members[t.node]; t.isSeed() && m != nil {
			oneWay := m.reachable() && m.status.Settled && (m.status.Direct || n.config.AllowDirectConnectionsOnly)
			counted[m.id] = m.Mesh || oneWay
		}
	}
	present := 0
	for _, counts := range counted {
		if counts {
			present++
		}
	}
	return n.resolved && 2*present > len(counted)+len(n.silentTargets())
}

var errTimedOut = errors.New("messages of groups could not be delivered in time")

func (n *Node) lead(proposed proposal) error {
	ctx, cancel := context.WithTimeoutCause(n.ctx, handOverTimeout, errTimedOut)
	defer cancel()
	others := proposed.Participants[1:]
	// This node comes first, so that it can tell the others that the hand-over is running.
	err := n.askAll(ctx, []string{n.self()}, prepareSubject, proposed)
	if err != nil {
		return err
	}
	if err = n.askAll(ctx, others, prepareSubject, proposed); err == nil {
		err = n.askAll(ctx, proposed.Participants, flushSubject, proposed.ID)
	}
	if err == nil {
		err = n.askAll(ctx, proposed.Participants, sealSubject, proposed.ID)
	}
	if err != nil && ctx.Err() != nil {
		err = errors.Join(context.Cause(ctx), err)
	}
	decided := decision{proposed.ID, err == nil}
	if err := n.end(decided); err != nil {
		return err
	}
	ctx, cancel = context.WithTimeout(n.ctx, handOverTimeout)
	defer cancel()
	if n.askAll(ctx, others, endSubject, decided) == nil && decided.Commit {
		n.noteList(others, decided.ID)
	}
	return err
}

// noteList keeps a status that is still on its way from causing another hand-over.
func (n *Node) noteList(nodes []string, id string) {
	n.mutex.Lock()
	defer n.mutex.Unlock()
	for _, node := range nodes {
		if m := n.members[node]; m != nil {
			m.status.List = id
		}
	}
}

func (n *Node) askAll(ctx context.Context, nodes []string, subject string, request any) error {
	failures := make([]error, len(nodes))
	var asking sync.WaitGroup
	for index, node := range nodes {
		asking.Go(func() { _, failures[index] = core.Ask[none](ctx, n, node, subject, request) })
	}
	asking.Wait()
	return cmp.Or(failures...)
}

var errUndecided = errors.New("the hand-over goes on")

// conclude ends a hand-over that this node is not leading now.
func (n *Node) conclude(next *core.HandOver) error {
	n.mutex.Lock()
	committed := len(n.memberIDs(func(m *member) bool { return m.status.List == next.ID })) > 0
	leaderless := n.members[next.Coordinator] == nil
	n.mutex.Unlock()
	if committed || leaderless {
		return n.end(decision{next.ID, committed})
	}
	ctx, cancel := context.WithTimeout(n.ctx, handOverTimeout)
	defer cancel()
	leaders, err := core.Ask[core.Homes](ctx, n, next.Coordinator, askSubject, none{})
	if err != nil || leaders.Next != nil && leaders.Next.ID == next.ID {
		return cmp.Or(err, errUndecided)
	}
	return n.end(decision{next.ID, leaders.Current.ID == next.ID})
}
