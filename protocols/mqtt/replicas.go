package mqtt

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core"
)

// In a cluster every node has all retained messages. Of two values of a topic the one
// with the later changedAt wins, and a clearing is kept as a value with no body.
//
// A node pushes its own changes to the peers that it can reach. What that misses is
// found by comparing digests, whenever a link comes up and once in each comparePeriod.
const (
	pushSubject    = "mqtt.retained.push"
	digestSubject  = "mqtt.retained.digests"
	offerSubject   = "mqtt.retained.offer"
	catchUpSubject = "mqtt.retained.catch-up"

	comparePeriod = 30 * time.Second
	// batchBytes is what one request carries, apart from its last entry.
	batchBytes = 1 << 20
)

// catchUpTimeout is the longest that a SUBACK waits for the other nodes' latest values.
var catchUpTimeout = 2 * time.Second

type replicas struct {
	*protocol

	feedMutex sync.Mutex
	feeds     map[string]*feed
	// catching are those who wait for the next round of catching up, and catchingUp says that one runs.
	catching   []func()
	catchingUp bool
}

// feed is what one peer is owed. It has a goroutine while that is anything.
type feed struct {
	topics map[string]struct{}
	// compare asks for a comparison, and waiters are closed once all this has been sent.
	compare bool
	waiters []chan struct{}
	running bool
}

func serveReplicas(p *protocol) *replicas {
	r := &replicas{protocol: p, feeds: map[string]*feed{}}
	p.retained.changed = r.note
	serve(p, pushSubject, r.takePush)
	serve(p, digestSubject, func(context.Context, string, none) ([]uint64, error) { return p.retained.currentDigests(), nil })
	serve(p, offerSubject, func(_ context.Context, _ string, offered map[string]uint64) (wanted []string, _ error) {
		for topic, changedAt := range offered {
			if own := p.retained.get(topic); own == nil || own.changedAt < changedAt {
				wanted = append(wanted, topic)
			}
		}
		return wanted, nil
	})
	serve(p, catchUpSubject, func(ctx context.Context, from string, _ none) (none, error) { return none{}, r.flush(ctx, from) })
	return r
}

func (r *replicas) compareRegularly() {
	for ticks := time.Tick(comparePeriod); ; {
		select {
		case <-r.lifetime.Done():
			return
		case <-ticks:
			for _, node := range r.cluster.Peers() {
				r.compareWith(node)
			}
		}
	}
}

// note is called, under the tree's lock, for each change that this node makes.
func (r *replicas) note(topic string) {
	r.feedMutex.Lock()
	defer r.feedMutex.Unlock()
	for node, owed := range r.feeds {
		if r.cluster.Reachable(node) {
			owed.topics[topic] = struct{}{}
			r.start(node, owed)
		}
	}
}

func (r *replicas) compareWith(node string) {
	r.feedMutex.Lock()
	defer r.feedMutex.Unlock()
	owed := r.feedOf(node)
	owed.compare = true
	r.start(node, owed)
}

func (r *replicas) feedOf(node string) *feed {
	if r.feeds[node] == nil {
		r.feeds[node] = &feed{topics: map[string]struct{}{}, compare: true}
	}
	return r.feeds[node]
}

// flush returns once a node has been sent the values of all messages routed so far.
func (r *replicas) flush(ctx context.Context, node string) error {
	sent := make(chan struct{})
	r.retainOrder.Lock()
	r.feedMutex.Lock()
	owed := r.feedOf(node)
	owed.waiters = append(owed.waiters, sent)
	r.start(node, owed)
	r.feedMutex.Unlock()
	r.retainOrder.Unlock()
	select {
	case <-sent:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *replicas) start(node string, owed *feed) {
	if !owed.running {
		owed.running = r.spawn(func() {
			for r.round(node, owed) {
			}
		})
	}
}

func (r *replicas) round(node string, owed *feed) (more bool) {
	r.feedMutex.Lock()
	taken := *owed
	more = len(taken.topics)+len(taken.waiters) > 0 || taken.compare
	*owed = feed{topics: map[string]struct{}{}, running: more}
	r.feedMutex.Unlock()

	err := r.push(node, slices.Collect(maps.Keys(taken.topics)))
	if err == nil && taken.compare {
		err = r.compare(node)
	}
	for _, waiter := range taken.waiters {
		close(waiter)
	}
	if err != nil && r.cluster.Reachable(node) && r.pause(retryPeriod) {
		r.broker.Log().Warn("retained MQTT messages could not be copied to another node, and will be tried again", "node", node, "reason", err.Error())
		r.compareWith(node)
	}
	return more
}

// push sends the values that the topics have now.
func (r *replicas) push(node string, topics []string) error {
	for len(topics) > 0 {
		values := map[string][]byte{}
		for size := 0; len(topics) > 0 && size < batchBytes; topics = topics[1:] {
			if kept := r.retained.get(topics[0]); kept != nil {
				values[kept.topic] = encodeRetained(kept)
				size += kept.size() + overheadBytes
			}
		}
		if _, err := core.Ask[none](r.lifetime, r.cluster, node, pushSubject, values); err != nil {
			return err
		}
	}
	return nil
}

func (r *replicas) takePush(ctx context.Context, _ string, values map[string][]byte) (none, error) {
	if r.broker.DiskFull() {
		return none{}, errors.New("its disk is below min-disk-free")
	}
	work := r.newErrand()
	defer work.close()
	for topic, value := range values {
		kept, err := decodeRetained(topic, value)
		if err != nil {
			return none{}, err
		}
		r.retained.merge(work.client, kept, value)
	}
	return none{}, work.sync(ctx)
}

// compare sends a node the values that it lacks, or has older ones of.
func (r *replicas) compare(node string) error {
	theirs, err := core.Ask[[]uint64](r.lifetime, r.cluster, node, digestSubject, none{})
	own := r.retained.currentDigests()
	if err != nil || slices.Equal(own, theirs) {
		return err
	}
	offered, size := map[string]uint64{}, 0
	offer := func() error {
		wanted, err := core.Ask[[]string](r.lifetime, r.cluster, node, offerSubject, offered)
		if offered, size = map[string]uint64{}, 0; err != nil {
			return err
		}
		return r.push(node, wanted)
	}
	for kept := range r.retained.matching("") {
		if bucket := bucketOf(kept.topic); bucket < len(theirs) && own[bucket] == theirs[bucket] {
			continue
		}
		offered[kept.topic] = kept.changedAt
		if size += len(kept.topic) + overheadBytes; size >= batchBytes {
			if err := offer(); err != nil {
				return err
			}
		}
	}
	return offer()
}

// catchUp calls done, on another goroutine, once the peers have sent their values so
// far. All who ask during one round share the next.
func (r *replicas) catchUp(done func()) {
	r.feedMutex.Lock()
	defer r.feedMutex.Unlock()
	if r.catching = append(r.catching, done); !r.catchingUp {
		r.catchingUp = r.spawn(func() {
			for r.catchUpOnce() {
			}
		})
	}
}

func (r *replicas) catchUpOnce() (more bool) {
	r.feedMutex.Lock()
	waiting := r.catching
	r.catching, r.catchingUp = nil, len(waiting) > 0
	r.feedMutex.Unlock()
	if len(waiting) == 0 {
		return false
	}
	askNodes[none](r.lifetime, r.protocol, r.cluster.Peers(), catchUpTimeout, catchUpSubject, none{})
	for _, done := range waiting {
		done()
	}
	return true
}
