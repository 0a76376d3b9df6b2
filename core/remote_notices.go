package core

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/wildcard"
)

const (
	// A batch of news ends at maxNewsBytes, and a queue's selectors at maxSelectorBytes.
	// JSON may take six times that.
	maxNewsBytes, maxSelectorBytes = 64 << 10, 128 << 10
	// A node that does not answer holds up a new subscription for a fifth of connection-ttl, within these bounds.
	minAnnounceWait, maxAnnounceWait = 2 * time.Second, 10 * time.Second
)

// Notice tells another node how a queue is now.
type Notice struct {
	queueName
	// Path leads from the node that tells to the one that has the queue.
	Path    []string      `json:"path,omitempty"`
	ID      store.QueueID `json:"id,omitempty"`
	Durable bool          `json:"durable,omitempty"`
	// Shared says that consumers may compete for it.
	Shared bool   `json:"shared,omitempty"`
	Filter string `json:"filter,omitempty"`
	Owner  string `json:"owner,omitempty"`
	// Subscription says that it is a durable subscription, and not one of MQTT's.
	Subscription bool `json:"subscription,omitempty"`
	// Selectors are those of its consumers. The empty one takes every message.
	Selectors []string `json:"selectors,omitempty"`
	// Away says that a link on the path is down.
	Away bool `json:"away,omitempty"`
	Gone bool `json:"gone,omitempty"`
	// Unsubscribed says that a client has ended the subscription, wherever it is.
	Unsubscribed bool `json:"unsubscribed,omitempty"`
}

// News are the notices of one message between nodes.
type News struct {
	Notices []Notice `json:"notices"`
	// Complete comes once: a queue that has not been told of on this connection is gone.
	Complete bool `json:"complete,omitempty"`
}

// demand is what the consumers of a queue take. It never changes.
type demand struct {
	all       bool
	selectors map[string]*selector.Selector
}

var noDemand = &demand{}

func newDemand(selectors map[string]*selector.Selector) *demand {
	_, all := selectors[""]
	return &demand{all, selectors}
}

func (wanted *demand) any() bool { return len(wanted.selectors) > 0 }

func (wanted *demand) takes(offered *candidate) bool {
	if wanted.all {
		return true
	}
	for _, one := range wanted.selectors {
		if offered.matches(one) {
			return true
		}
	}
	return false
}

func (wanted *demand) texts() (texts []string) {
	if wanted.all {
		return []string{""}
	}
	bytes := 0
	for text := range wanted.selectors {
		if bytes += len(text); bytes <= maxSelectorBytes {
			texts = append(texts, text)
		}
	}
	return texts
}

// countConsumer notes that a consumer has come or gone. The caller holds the queue's lock.
func (q *queue) countConsumer(consumer *Consumer, change int) {
	state, text := q.remote, consumer.selectorText
	if consumer.browsing || state.role != clientQueue {
		return
	}
	if state.consumers == nil {
		state.consumers = map[string]int{}
	}
	state.consumers[text] += change
	selectors := state.demand.Load().selectors
	switch count := state.consumers[text]; {
	case count == 0:
		delete(state.consumers, text)
		selectors = maps.Clone(selectors)
		delete(selectors, text)
	case count == 1 && change > 0:
		grown := map[string]*selector.Selector{text: consumer.selector}
		maps.Copy(grown, selectors)
		selectors = grown
	default:
		return
	}
	state.demand.Store(newDemand(selectors))
	state.demandSince = q.now
	q.restartMover()
	q.broker.remote.announce(q, false)
}

func (r *Remote) announce(q *queue, unsubscribed bool) {
	if q.remote.announced {
		r.announcer.changed(subject{name: q.Name}, unsubscribed)
	}
}

func (r *Remote) announces(addressName string) bool {
	return r.shares(addressName) || wildcard.IsPattern(addressName)
}

// subject is a queue that a notice is due for. It has no way if it is local.
type subject struct {
	way  *way
	name string
}

// announcer keeps, for each node that forwards to this one, which queues have changed.
// Its lock comes after all others.
type announcer struct {
	mutex sync.Mutex
	feeds map[*feed]struct{}
	// version counts the changes.
	version uint64
	waiters []*announcement
}

type feed struct {
	node string
	hops int
	// due says of each queue whether it was unsubscribed.
	due  map[subject]bool
	wake chan struct{}
	// known is the version up to which the node has confirmed all changes.
	known uint64
}

type announcement struct {
	version uint64
	done    func()
	timer   *time.Timer
}

func (f *feed) covers(w *way) bool {
	return w == nil && f.hops > 0 || w != nil && len(w.path) < f.hops && !slices.Contains(w.path, f.node)
}

func (all *announcer) changed(about subject, unsubscribed bool) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	all.version++
	for f := range all.feeds {
		if f.covers(about.way) {
			f.due[about] = f.due[about] || unsubscribed
			signal(f.wake)
		} else if f.known == all.version-1 {
			f.known = all.version
		} else {
			signal(f.wake)
		}
	}
}

// Feed tells a node of the queues that are at most so many hops from it, and then of
// their changes, until send fails or the context ends. Changes that come while send
// waits for the node's answer go together.
func (r *Remote) Feed(ctx context.Context, node string, hops int, send func(News) error) error {
	f := r.openFeed(node, hops)
	defer r.announcer.update(func() { delete(r.announcer.feeds, f) })
	for completed := false; ; {
		news, version, emptied := r.collectNews(f)
		news.Complete = emptied && !completed
		if len(news.Notices) > 0 || news.Complete {
			if err := send(news); err != nil {
				return err
			}
		}
		if !emptied {
			continue
		}
		completed = true
		r.announcer.update(func() { f.known = max(f.known, version) })
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-f.wake:
		}
	}
}

func (r *Remote) openFeed(node string, hops int) *feed {
	f := &feed{node: node, hops: hops, due: map[subject]bool{}, wake: make(chan struct{}, 1)}
	all := &r.broker.registry
	all.mutex.RLock()
	defer all.mutex.RUnlock()
	for name, q := range all.queues {
		if q.remote.announced && f.covers(nil) {
			f.due[subject{name: name}] = false
		}
	}
	for _, w := range r.ways {
		if f.covers(w) {
			for name := range w.queues {
				f.due[subject{w, name}] = false
			}
		}
	}
	r.announcer.update(func() {
		if r.announcer.feeds == nil {
			r.announcer.feeds = map[*feed]struct{}{}
		}
		r.announcer.version++
		for other := range r.announcer.feeds {
			signal(other.wake)
		}
		r.announcer.feeds[f] = struct{}{}
	})
	return f
}

func (r *Remote) collectNews(f *feed) (news News, version uint64, emptied bool) {
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	r.announcer.mutex.Lock()
	defer r.announcer.mutex.Unlock()
	bytes := 0
	for about, unsubscribed := range f.due {
		if bytes >= maxNewsBytes {
			return news, 0, false
		}
		delete(f.due, about)
		notice := r.noticeOf(about)
		notice.Unsubscribed = notice.Gone && unsubscribed
		news.Notices = append(news.Notices, notice)
		bytes += 16 + len(notice.Name) + len(notice.Address) + len(notice.Filter)
		for _, text := range notice.Selectors {
			bytes += len(text)
		}
	}
	// A map keeps the size that it once had.
	f.due = map[subject]bool{}
	return news, r.announcer.version, true
}

func (r *Remote) noticeOf(about subject) Notice {
	notice := Notice{queueName: queueName{Name: about.name}, Gone: true}
	if about.way != nil {
		if far := about.way.queues[about.name]; far != nil {
			notice = far.Notice
		}
		notice.Path = about.way.path
	} else if q := r.broker.registry.queues[about.name]; q != nil && q.remote.announced && !q.remote.leaving.Load() {
		notice = Notice{
			queueName: q.clusterName(), ID: q.ID, Durable: q.Durable, Shared: q.traits.shared, Filter: q.Filter,
			Owner: q.Owner, Subscription: q.isDurableSubscription(), Selectors: q.remote.demand.Load().texts(),
		}
	}
	return notice
}

// update makes a change under the lock, and then ends the waits that it has met.
func (all *announcer) update(change func()) {
	all.mutex.Lock()
	change()
	known, count := all.knownByAll(), 0
	for count < len(all.waiters) && all.waiters[count].version <= known {
		count++
	}
	met := slices.Clone(all.waiters[:count])
	all.waiters = slices.Delete(all.waiters, 0, count)
	all.mutex.Unlock()
	for _, waiter := range met {
		if waiter.timer.Stop() {
			waiter.done()
		}
	}
}

func (all *announcer) knownByAll() uint64 {
	known := all.version
	for f := range all.feeds {
		known = min(known, f.known)
	}
	return known
}

// whenKnown calls done once the nodes that are linked to this one know its queues and
// consumers as they are now, or have had their time.
func (r *Remote) whenKnown(done func()) {
	all, patience := &r.announcer, min(max(r.config.ConnectionTTL/5, minAnnounceWait), maxAnnounceWait)
	all.update(func() {
		all.waiters = append(all.waiters, &announcement{all.version, done, time.AfterFunc(patience, done)})
	})
}

// awaitKnown is whenKnown for all of some nodes, linked or not, with no bound but the context.
func (r *Remote) awaitKnown(ctx context.Context, nodes []string) error {
	all := &r.announcer
	all.mutex.Lock()
	version := all.version
	all.mutex.Unlock()
	return poll(ctx, func() bool {
		all.mutex.Lock()
		defer all.mutex.Unlock()
		informed := map[string]bool{}
		for f := range all.feeds {
			informed[f.node] = informed[f.node] || f.known >= version
		}
		return !slices.ContainsFunc(nodes, func(node string) bool { return !informed[node] })
	})
}
