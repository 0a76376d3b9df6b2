// Package core is the broker without its protocols and sockets: addresses, queues,
// dispatch, flow control and transactions. It is a part of the broker and not for import.
//
// A connection reaches it through a [Client], whose calls never wait: the disk is
// served by other goroutines, which post their results back.
package core

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/ratelog"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

// Options are the parts that a broker is made of.
type Options struct {
	// Config has been through settings.WithDefaults.
	Config settings.Config
	// Store keeps what is durable, and the large bodies.
	Store store.Store
	// Spill takes the non-durable messages that are paged or scheduled. Without
	// persistence it is nil, and Store is one that lives in memory.
	Spill store.Store
	// Codecs read the stored messages.
	Codecs  []envelope.Codec
	Version string
	// Authenticator judges logins. Without one, every client is trusted.
	Authenticator access.Authenticator
}

// Broker is safe for concurrent use.
type Broker struct {
	config          settings.Config
	version, nodeID string
	log             *slog.Logger
	store, spill    store.Store
	codecs          []envelope.Codec

	persistent                      bool
	maxMemoryBytes, maxMessageBytes int64

	authenticator access.Authenticator
	guard         atomic.Pointer[guard]
	roster        roster

	policies   atomic.Pointer[policies]
	registry   registry
	flow       flow
	duplicates duplicates
	peers      peers
	// remote is nil unless the broker is a node of a cluster.
	remote *Remote
	drops  [dropCauses]atomic.Int64
	// retired adds up the counters of deleted queues. The registry's lock guards it.
	retired   report.Counters
	startedAt time.Time

	lastMessageID, lastClientID atomic.Uint64

	stopping   chan struct{}
	spawnMutex sync.RWMutex
	work       sync.WaitGroup
	// evictorBusy and pagingJobs let the critical analyzer wait for paging.
	evictorBusy sync.Mutex
	pagingJobs  sync.Map
}

// Open recovers what the store holds and creates what the configuration names.
// The caller closes the stores, after the broker.
func Open(options Options) (*Broker, error) {
	config := options.Config
	if err := CheckConfig(config); err != nil {
		return nil, err
	}
	b := &Broker{
		config: config, version: options.Version, log: ratelog.New(config.Logger),
		store: options.Store, spill: options.Spill, codecs: options.Codecs,
		persistent:      options.Spill != nil,
		maxMemoryBytes:  int64(config.GlobalMaxSize),
		maxMessageBytes: int64(config.MaxMessageSize),
		startedAt:       time.Now(),
		authenticator:   options.Authenticator,
		flow:            flow{evictorSignal: make(chan struct{}, 1), roomSignal: make(chan struct{}, 1)},
		stopping:        make(chan struct{}),
	}
	if !b.persistent {
		b.spill = b.store
	}
	b.policies.Store(newPolicies(config.AddressSettings))
	b.guard.Store(newGuard(&config))
	b.remote = newRemote(b)
	b.registry.open(b)
	// Nanoseconds outrun any rate of messages, so no identifier returns after a restart.
	b.lastMessageID.Store(uint64(time.Now().UnixNano()))
	if err := b.recoverState(); err != nil {
		b.Close()
		return nil, err
	}
	b.spawn(b.runEvictor)
	b.spawn(b.runUnblocker)
	b.spawn(b.runScans)
	return b, nil
}

// Close stops the broker's own work. Every client has closed before.
func (b *Broker) Close() {
	b.spawnMutex.Lock()
	select {
	case <-b.stopping:
	default:
		close(b.stopping)
	}
	b.spawnMutex.Unlock()
	b.work.Wait()
	for _, q := range b.registry.allQueues() {
		q.lock()
		if q.timer != nil {
			q.timer.Stop()
		}
		q.unlock()
	}
	if bytes := b.flow.orphanBytes.Load(); bytes > 0 {
		b.log.Warn("Unconfirmed messages from closed connections were still blocked when the broker stopped", "bytes", bytes)
	}
}

// Name is the broker's configured name.
func (b *Broker) Name() string { return b.config.Name }

// NodeID identifies the data directory, for good.
func (b *Broker) NodeID() string { return b.nodeID }

// Version is the release of the broker.
func (b *Broker) Version() string { return b.version }

// Config must not be changed.
func (b *Broker) Config() *settings.Config { return &b.config }

// Log is rate-limited by message text, so the text must be constant.
func (b *Broker) Log() *slog.Logger { return b.log }

// DiskFull says that the store blocks all producers: it lacks space, or too much waits for its database.
func (b *Broker) DiskFull() bool { return b.store.Full() }

// Records visits the keyed records of one space. It waits for the disk, and is for start-up.
func (b *Broker) Records(space store.Space, visit func(key string, value []byte) error) error {
	return b.store.Records(space, visit)
}

// Probes returns a function for each component that returns once it has shown life.
func (b *Broker) Probes() map[string]func() {
	return map[string]func(){
		"queue delivery": func() {
			for _, q := range b.registry.allQueues() {
				q.lock()
				q.unlock()
			}
		},
		"journal": func() { _ = applyAndWait(b.store, new(store.Batch)) },
		"paging": func() {
			b.evictorBusy.Lock()
			defer b.evictorBusy.Unlock()
			b.pagingJobs.Range(func(job, _ any) bool {
				finished, _ := job.(chan struct{})
				<-finished
				return true
			})
		},
	}
}

// spawn runs a job that Close waits for, unless the broker is stopping.
func (b *Broker) spawn(job func()) (started bool) {
	b.spawnMutex.RLock()
	defer b.spawnMutex.RUnlock()
	select {
	case <-b.stopping:
		return false
	default:
		b.work.Go(job)
		return true
	}
}

func (b *Broker) spawnPaging(job func()) {
	b.spawn(func() {
		finished := make(chan struct{})
		b.pagingJobs.Store(finished, nil)
		defer close(finished)
		defer b.pagingJobs.Delete(finished)
		job()
	})
}

func nowMilliseconds() int64 { return time.Now().UnixMilli() }

func applyAndWait(target store.Store, batch *store.Batch) error {
	done := make(chan error, 1)
	target.Apply(batch, func(err error) { done <- err })
	return <-done
}

// barrier waits until all that was applied before it is safe.
func (b *Broker) barrier() error {
	return b.storeError(applyAndWait(b.store, new(store.Batch)))
}

// storeError words a store's error for a client, who should learn no path from it.
func (b *Broker) storeError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, store.ErrFull):
		return fmt.Errorf("%w: the broker's disk is full", ErrFull)
	case errors.Is(err, store.ErrClosed):
		return ErrStopped
	}
	b.log.Error("The store failed an operation", "error", err)
	return errors.New("the broker could not use its disk; its log has the cause")
}
