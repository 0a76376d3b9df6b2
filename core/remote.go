package core

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const clusterRecordVersion = 1

// The keys of store.ClusterSpace start with these. docs/clusters.md lists them all.
const (
	homesKey      = "homes"
	noticePrefix  = "queue/"
	holderPrefix  = "holder/"
	fencePrefix   = "fence/"
	leavingPrefix = "leaving/"
)

// Remote is the core's part in a cluster: what it knows of the other nodes' queues,
// and how messages get to them.
//
// The node that a client sends to decides which queues get the message, and writes
// that into the directions of one copy for each link. The copies wait in ordinary
// durable queues, which join the batch of the local ones.
type Remote struct {
	broker    *Broker
	log       *slog.Logger
	config    settings.ClusterConnection
	transport Transport

	// The registry's lock guards these two.
	view
	internal map[*queue]struct{}

	announcer announcer
	homes     homes
	// routing counts the batches that were begun since the last call of outwaitRouting.
	routing    atomic.Pointer[atomic.Int64]
	draining   atomic.Bool
	departures chan struct{}

	// ctx ends when the cluster stops, which is before the broker does.
	ctx context.Context
	// started says that the stored state has been read and that there is a transport.
	started atomic.Bool
}

func newRemote(b *Broker) *Remote {
	if len(b.config.ClusterConnections) == 0 {
		return nil
	}
	r := &Remote{
		broker: b, log: b.log.With("component", "cluster"), config: settings.ClusterWithDefaults(b.config.ClusterConnections[0]),
		view: newView(), internal: map[*queue]struct{}{}, departures: make(chan struct{}, 1),
	}
	r.routing.Store(new(atomic.Int64))
	r.homes.open(b)
	return r
}

// Attach reads the stored state, and starts work that lasts until the context ends.
// It comes before any client.
func (r *Remote) Attach(ctx context.Context, transport Transport) error {
	r.ctx, r.transport = ctx, transport
	all := &r.broker.registry
	all.mutex.Lock()
	err := r.Records("", r.recoverRecord)
	for q := range r.internal {
		q.remote.carriesGroups.Store(true)
		r.announceInternal(q, true)
	}
	all.generation.Add(1)
	all.mutex.Unlock()
	if err != nil {
		return err
	}
	r.serveGroups()
	r.serveMoves()
	r.started.Store(true)
	for _, q := range all.allQueues() {
		q.reviewMoves()
	}
	signal(r.departures)
	r.broker.spawn(r.runUpkeep)
	r.broker.spawn(r.runDepartures)
	r.resumeSheds()
	return nil
}

func (r *Remote) recoverRecord(key string, decode func(any) error) error {
	kind, name, _ := strings.Cut(key, "/")
	switch kind + "/" {
	case homesKey + "/":
		return r.homes.recover(decode)
	case noticePrefix:
		return r.recoverNotice(decode)
	case holderPrefix:
		return r.recoverHolder(name, decode)
	case fencePrefix:
		return r.recoverFence(name, decode)
	case leavingPrefix:
		return r.recoverLeaving(name, decode)
	}
	return nil
}

type clusterRecord[Value any] struct {
	Version int   `json:"version"`
	Value   Value `json:"value"`
}

// recordOf makes a record of the cluster's, or with nil its deletion.
func recordOf(key string, value any) store.Record {
	made := store.Record{Space: store.ClusterSpace, Key: key}
	if value != nil {
		// The values are plain data.
		made.Value, _ = json.Marshal(clusterRecord[any]{clusterRecordVersion, value})
	}
	return made
}

// Records visits the stored values whose keys have a prefix. It is for start-up.
func (r *Remote) Records(prefix string, visit func(rest string, decode func(into any) error) error) error {
	return r.broker.store.Records(store.ClusterSpace, func(key string, value []byte) error {
		rest, wanted := strings.CutPrefix(key, prefix)
		if !wanted {
			return nil
		}
		var stored clusterRecord[json.RawMessage]
		if json.Unmarshal(value, &stored) != nil || stored.Version != clusterRecordVersion {
			return fmt.Errorf("the cluster's stored record %.200q is not in format version %d", key, clusterRecordVersion)
		}
		if err := visit(rest, func(into any) error { return json.Unmarshal(stored.Value, into) }); err != nil {
			return fmt.Errorf("the cluster's stored record %.200q is damaged: %w", key, err)
		}
		return nil
	})
}

// Write stores a value as JSON, or with nil deletes it. It does not wait: Sync does.
func (r *Remote) Write(key string, value any) { r.write(recordOf(key, value)) }

func (r *Remote) write(records ...store.Record) {
	if len(records) > 0 {
		r.broker.store.Apply(&store.Batch{Records: records}, nil)
	}
}

// Sync waits until all that was written is safe.
func (r *Remote) Sync() error { return r.broker.barrier() }

// AwaitKnown returns once a node knows this one's queues as they are now. Unlike
// Client.Sync, it does not give up on a node that is slow.
func (r *Remote) AwaitKnown(ctx context.Context, node string) error {
	return r.awaitKnown(ctx, []string{node})
}

// shares reports whether the nodes share an address, or some that a pattern covers.
func (r *Remote) shares(addressName string) bool {
	return isTemporaryName(addressName) || settings.PrefixesCover(r.config.Address, addressName)
}

// sharing is nil for an address that is this node's alone.
func (r *Remote) sharing(addressName string) *Remote {
	if r == nil || !r.shares(addressName) {
		return nil
	}
	return r
}

func (r *Remote) self() string { return r.broker.nodeID }

// pinRouting marks a batch of sends, until the caller adds -1.
func (r *Remote) pinRouting() *atomic.Int64 {
	pins := r.routing.Load()
	pins.Add(1)
	return pins
}

// outwaitRouting returns once every message that was routed by what held before the
// call is in its queues.
func (r *Remote) outwaitRouting(ctx context.Context) error {
	// Callers take turns, so that none misses the batches that another is waiting for.
	r.homes.outwaiting.Lock()
	defer r.homes.outwaiting.Unlock()
	r.homes.earlierPins = append(r.homes.earlierPins, r.routing.Swap(new(atomic.Int64)))
	return poll(ctx, func() bool {
		for len(r.homes.earlierPins) > 0 && r.homes.earlierPins[0].Load() == 0 {
			r.homes.earlierPins = r.homes.earlierPins[1:]
		}
		return len(r.homes.earlierPins) == 0
	})
}

// poll is for the rare waits of hand-overs, so that no message pays for a signal.
func poll(ctx context.Context, condition func() bool) error {
	for pause := time.Millisecond; !condition(); pause = min(2*pause, 50*time.Millisecond) {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
	}
	return nil
}

// Serve is Cluster.Handle for requests and answers in JSON.
func Serve[Request, Answer any](cluster Cluster, subject string, handler func(ctx context.Context, from string, request Request) (Answer, error)) {
	cluster.Handle(subject, func(ctx context.Context, from string, body []byte) ([]byte, error) {
		var request Request
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, fmt.Errorf("%w: a request for %s: %w", ErrInvalid, subject, err)
		}
		answer, err := handler(ctx, from, request)
		if err != nil {
			return nil, err
		}
		return json.Marshal(answer)
	})
}

// Ask is Cluster.Request for a subject that Serve handles.
func Ask[Answer any](ctx context.Context, cluster Cluster, node, subject string, request any) (answer Answer, err error) {
	body, err := json.Marshal(request)
	if err == nil {
		body, err = cluster.Request(ctx, node, subject, body)
	}
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	return answer, err
}

// none is a request or an answer that says nothing.
type none struct{}

func (r *Remote) tell(ctx context.Context, node, subject string, request any) error {
	_, err := Ask[none](ctx, r.transport, node, subject, request)
	return err
}
