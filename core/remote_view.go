package core

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/wildcard"
)

// volatileGrace is how long messages are kept for an unreachable node's queues that
// would not survive its restart. The link may only have been cut.
const volatileGrace = time.Minute

// view is what this node knows of the others' queues.
type view struct {
	// ways are by their paths, and shortest has the one that is used for each node.
	ways, shortest    map[string]*way
	byAddress, byName map[string]*namesakes
	patterns          wildcard.Tree[*namesakes]
	// heard has the neighbours that have told of all their queues since the start.
	heard map[string]bool
}

// way leads to a node.
type way struct {
	path   []string
	key    string
	queues map[string]*remoteQueue
	// latest is the highest identifier among the queues that the node has told of.
	latest store.QueueID
}

func (w *way) node() string { return w.path[len(w.path)-1] }

// remoteQueue is a queue of another node. It never changes, so that routes can keep it.
type remoteQueue struct {
	Notice
	way    *way
	filter *selector.Selector
	demand *demand
	// lostAt is when the link was lost, unless the queue has been told of since.
	lostAt time.Time
}

// namesakes are the remote queues of one address, or of one name.
type namesakes struct {
	name   string
	queues map[*remoteQueue]struct{}
	// turn rotates over them and the local ones.
	turn atomic.Uint32
}

func newView() view {
	return view{
		ways: map[string]*way{}, shortest: map[string]*way{}, byAddress: map[string]*namesakes{}, byName: map[string]*namesakes{},
		heard: map[string]bool{},
	}
}

func checkPath(path []string) error {
	if len(path) > settings.MaxHops || slices.ContainsFunc(path, func(node string) bool { return uuid.Validate(node) != nil }) {
		return fmt.Errorf("%w: a path is at most %d node ids", ErrInvalid, settings.MaxHops)
	}
	return nil
}

// each visits the queues that are reached by the shortest way to their nodes.
func (v *view) each(group *namesakes, visit func(*remoteQueue)) {
	if group == nil {
		return
	}
	for far := range group.queues {
		if v.shortest[far.way.node()] == far.way {
			visit(far)
		}
	}
}

// copiesOf lists the other nodes' queues of a name, in the order of the nodes.
func (v *view) copiesOf(name queueName) (copies []*remoteQueue) {
	v.each(v.byName[name.Name], func(far *remoteQueue) {
		if far.queueName == name {
			copies = append(copies, far)
		}
	})
	slices.SortFunc(copies, func(a, b *remoteQueue) int { return cmp.Compare(a.way.node(), b.way.node()) })
	return copies
}

func (v *view) wayOf(path []string) *way {
	key := strings.Join(path, ">")
	if v.ways[key] == nil {
		v.ways[key] = &way{path: path, key: key, queues: map[string]*remoteQueue{}}
		v.chooseWay(path[len(path)-1])
	}
	return v.ways[key]
}

func (v *view) chooseWay(node string) {
	delete(v.shortest, node)
	for _, w := range v.ways {
		if best := v.shortest[node]; w.node() == node && (best == nil || cmp.Or(cmp.Compare(len(w.path), len(best.path)), cmp.Compare(w.key, best.key)) < 0) {
			v.shortest[node] = w
		}
	}
}

func (v *view) enter(far *remoteQueue) {
	far.way.queues[far.Name], far.way.latest = far, max(far.way.latest, far.ID)
	join := func(groups map[string]*namesakes, name string) *namesakes {
		if groups[name] == nil {
			groups[name] = &namesakes{name: name, queues: map[*remoteQueue]struct{}{}}
		}
		groups[name].queues[far] = struct{}{}
		return groups[name]
	}
	join(v.byName, far.Name)
	if group := join(v.byAddress, far.Address); len(group.queues) == 1 && wildcard.IsPattern(far.Address) {
		v.patterns.Set(far.Address, group)
	}
}

func (v *view) leave(far *remoteQueue) {
	if far.way.queues[far.Name] == far {
		delete(far.way.queues, far.Name)
	}
	part := func(groups map[string]*namesakes, name string) (last bool) {
		delete(groups[name].queues, far)
		if last = len(groups[name].queues) == 0; last {
			delete(groups, name)
		}
		return last
	}
	part(v.byName, far.Name)
	if part(v.byAddress, far.Address) && wildcard.IsPattern(far.Address) {
		v.patterns.Delete(far.Address)
	}
}

// revision gathers changes to the view, under the registry's lock.
type revision struct {
	*Remote
	records []store.Record
	// affected are the local queues whose namesakes have changed.
	affected []*queue
}

// revise locks the registry. It reports whether anything was written.
func (r *Remote) revise(change func(*revision)) (written bool) {
	all, changes := &r.broker.registry, revision{Remote: r}
	all.mutex.Lock()
	change(&changes)
	all.generation.Add(1)
	r.write(changes.records...)
	all.mutex.Unlock()
	for _, q := range changes.affected {
		q.reviewMoves()
	}
	return len(changes.records) > 0
}

// stored is the part of a notice that a restart must know of: a durable subscription
// gets its messages even if its node is away at the time.
func (far *remoteQueue) stored() *Notice {
	if far == nil || !far.Durable || !far.Multicast {
		return nil
	}
	return &Notice{queueName: far.queueName, Path: far.way.path, ID: far.ID, Durable: true, Shared: far.Shared, Filter: far.Filter, Owner: far.Owner}
}

// replace puts one queue, or none, in the place of another, or of none.
func (changes *revision) replace(old, fresh *remoteQueue) {
	// In this order, so that the namesakes keep their turn.
	if fresh != nil {
		changes.enter(fresh)
	}
	if old != nil {
		changes.leave(old)
	}
	far := cmp.Or(fresh, old)
	key := noticePrefix + far.way.key + "/" + far.Name
	switch before, after := old.stored(), fresh.stored(); {
	case after == nil && before != nil:
		changes.records = append(changes.records, recordOf(key, nil))
	case after != nil && (before == nil || before.ID != after.ID || before.Filter != after.Filter || before.queueName != after.queueName):
		changes.records = append(changes.records, recordOf(key, after))
	}
	changes.announcer.changed(subject{far.way, far.Name}, false)
	if q := changes.broker.registry.queues[far.Name]; q != nil {
		changes.affected = append(changes.affected, q)
	}
}

// through visits the queues that are reached through a neighbour.
func (v *view) through(node string, visit func(*remoteQueue)) {
	var all []*remoteQueue
	for _, w := range v.ways {
		if w.path[0] == node {
			for _, far := range w.queues {
				all = append(all, far)
			}
		}
	}
	for _, far := range all {
		visit(far)
	}
}

func newRemoteQueue(notice Notice, w *way, earlier *remoteQueue) (*remoteQueue, error) {
	filter, err := parseSelector(notice.Filter)
	if err = cmp.Or(err, checkAddressName(notice.Address), checkName(notice.Name)); err != nil {
		return nil, err
	}
	known := map[string]*selector.Selector{}
	if earlier != nil {
		known = earlier.demand.selectors
	}
	wanted := map[string]*selector.Selector{}
	for _, text := range notice.Selectors {
		if wanted[text] = known[text]; wanted[text] == nil {
			if wanted[text], err = parseSelector(text); err != nil {
				return nil, err
			}
		}
	}
	return &remoteQueue{Notice: notice, way: w, filter: filter, demand: newDemand(wanted)}, nil
}

func (r *Remote) recoverNotice(decode func(any) error) error {
	var notice Notice
	if err := decode(&notice); err != nil || len(notice.Path) == 0 {
		return cmp.Or(err, ErrInvalid)
	}
	far, err := newRemoteQueue(notice, r.wayOf(notice.Path), nil)
	if err == nil {
		far.Away, far.lostAt = true, time.Now()
		r.enter(far)
	}
	return err
}

// Follower takes in what a neighbour tells over one connection.
type Follower struct {
	remote *Remote
	node   string
	// The registry's lock guards these.
	begun, closed bool
}

// Follow is for a node to which this one forwards. The previous follower of that node has closed.
func (r *Remote) Follow(node string) *Follower { return &Follower{remote: r, node: node} }

// Learn applies news, and waits until what a restart needs of them is safe.
func (f *Follower) Learn(news News) error {
	written := f.remote.revise(func(changes *revision) {
		if f.closed {
			return
		}
		if !f.begun {
			// A restart hands out again the identifiers of queues that were not durable.
			f.begun, changes.wayOf([]string{f.node}).latest = true, 0
			changes.through(f.node, func(far *remoteQueue) { far.way.latest = 0 })
		}
		for _, notice := range news.Notices {
			if err := changes.learn(f.node, notice); err != nil {
				changes.log.Warn("A queue of another node is ignored", "node", f.node, "queue", notice.Name, "error", err)
			}
		}
		if news.Complete {
			changes.heard[f.node] = true
			changes.through(f.node, func(far *remoteQueue) {
				if !far.lostAt.IsZero() {
					changes.replace(far, nil)
				}
			})
		}
	})
	if written {
		return f.remote.Sync()
	}
	return nil
}

// AwaitNews returns once every peer has told of its queues since the start, or the context has ended.
func (r *Remote) AwaitNews(ctx context.Context) {
	_ = poll(ctx, func() bool {
		peers := r.transport.Peers()
		r.broker.registry.mutex.RLock()
		defer r.broker.registry.mutex.RUnlock()
		return !slices.ContainsFunc(peers, func(node string) bool { return !r.heard[node] })
	})
}

func (changes *revision) learn(node string, notice Notice) error {
	path := append([]string{node}, notice.Path...)
	if len(path) > *changes.config.MaxHops || slices.Contains(path, changes.self()) {
		return nil
	}
	if err := checkPath(path); err != nil {
		return err
	}
	w := changes.wayOf(path)
	old := w.queues[notice.Name]
	if notice.Gone || isInternal(notice.Address) || !changes.shares(notice.Address) && !wildcard.IsPattern(notice.Address) {
		if old != nil {
			changes.replace(old, nil)
		}
		if notice.Unsubscribed {
			changes.unsubscribe(notice.Name)
		}
		return nil
	}
	if len(w.queues) >= changes.broker.config.MaxQueues && old == nil {
		return fmt.Errorf("%w: the node has more than max-queues", ErrLimit)
	}
	fresh, err := newRemoteQueue(notice, w, old)
	if err == nil {
		changes.supersede(fresh)
		changes.replace(old, fresh)
	}
	return err
}

// Close says that the link is lost. The node's queues stay known, without their consumers.
func (f *Follower) Close() {
	f.remote.revise(func(changes *revision) {
		if f.closed {
			return
		}
		f.closed = true
		changes.through(f.node, func(far *remoteQueue) {
			if far.lostAt.IsZero() {
				away := *far
				away.Away, away.Selectors, away.demand, away.lostAt = true, nil, noDemand, time.Now()
				changes.replace(far, &away)
			}
		})
	})
}

// forgetLost drops the queues that have been out of reach for too long to be likely to exist.
func (r *Remote) forgetLost(now time.Time) {
	outdated := func(far *remoteQueue) bool {
		return !far.Durable && !far.lostAt.IsZero() && now.Sub(far.lostAt) >= volatileGrace
	}
	var nodes []string
	r.broker.registry.mutex.RLock()
	for _, w := range r.ways {
		if len(w.path) == 1 && !r.transport.Reachable(w.node()) {
			nodes = append(nodes, w.node())
		}
	}
	r.broker.registry.mutex.RUnlock()
	for _, node := range nodes {
		r.revise(func(changes *revision) {
			changes.through(node, func(far *remoteQueue) {
				if outdated(far) {
					changes.replace(far, nil)
				}
			})
		})
	}
}

// forgetQueuesOf drops all that is known of a node, and through it.
func (r *Remote) forgetQueuesOf(node string) {
	r.revise(func(changes *revision) {
		changes.through(node, func(far *remoteQueue) { changes.replace(far, nil) })
		delete(changes.heard, node)
		for key, w := range changes.ways {
			if w.path[0] == node {
				delete(changes.ways, key)
				changes.chooseWay(w.node())
			}
		}
	})
}

// KnownQueues counts the queues of a node that this one knows of.
func (r *Remote) KnownQueues(node string) int {
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	if w := r.shortest[node]; w != nil {
		return len(w.queues)
	}
	return 0
}
