// Package journal is the store on files: one segmented, checksummed log that is
// both journal and page store. It is a part of the broker and not for import.
//
// Apply encodes a batch into a buffer (intake.go). The writer appends all that
// has gathered there to the log as one frame, applies it to the index, syncs and
// answers (commit.go). The index says where in the log each entry's bytes are,
// and its own pages go to the same log. A second goroutine takes checkpoints and
// empties sparse segments (maintenance.go); a third keeps segments ready ahead
// of the writer (allocator.go). snapshot.go copies a running store, and
// inspect.go reads a stopped or damaged one. docs/storage.md has the guarantees.
package journal

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// Options configures a store.
type Options struct {
	Directory string
	// Volatile makes spill space: the directory is wiped at Open, nothing is
	// synced, and no file is made before the first message.
	Volatile bool
	// MinFreeBytes is the free space below which Full is true and bodies are
	// refused. Zero or less is no floor.
	MinFreeBytes int64
	// Logger defaults to one that discards.
	Logger *slog.Logger
	// OnFailure runs once, on a goroutine of its own, if the store fails for good.
	OnFailure func(error)
	// OnSync learns how long each sync of the log took. It must not wait.
	OnSync func(time.Duration)
	// FileSystem defaults to the real one.
	FileSystem filesystem.FileSystem
}

// Store implements store.Store.
type Store struct {
	*environment
	inbox     inbox
	allocator *allocator
	bodies    *bodies
	manifest  filesystem.File // nil if volatile

	// mutex guards the fields below. It is held for writes to the log, but not
	// for its syncs, and comes before every other lock.
	mutex      sync.Mutex
	log        *log
	index      *index
	group      group
	answers    []answer // for batches that are in the log or refused
	batchesEnd uint64   // the address after the last batch
	frameBytes uint64   // the size of that batch's frame
	progress   progress

	maintenanceWake chan struct{}
	workers         sync.WaitGroup
	closeOnce       func() error
}

var _ store.Store = (*Store)(nil)

// Open opens or creates the store in a directory, and recovers it if the last
// process did not close it.
func Open(options Options) (*Store, error) { return open(options, defaultLimits) }

func open(options Options, limits limits) (*Store, error) {
	if options.FileSystem == nil {
		options.FileSystem = filesystem.Disk{}
	}
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	directory, err := options.FileSystem.Open(options.Directory, !options.Volatile)
	if errors.Is(err, filesystem.ErrLocked) {
		return nil, fmt.Errorf("the data directory %s is locked: %w; stop that broker or choose another directory",
			options.Directory, filesystem.ErrLocked)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the data directory %s: %w", options.Directory, err)
	}

	s := newStore(&environment{options: options, limits: limits, directory: directory, closing: make(chan struct{})})
	if err := s.restore(); err != nil {
		if errors.Is(err, errDamaged) {
			err = fmt.Errorf("%w; restore a backup, or see with trivium data check what trivium data salvage can save", err)
		}
		return nil, errors.Join(fmt.Errorf("cannot open the store in %s: %w", options.Directory, err), s.closeFiles())
	}
	s.opened = true
	s.allocator.space.measure()
	s.workers.Go(s.runWriter)
	s.workers.Go(s.runMaintenance)
	s.workers.Go(s.allocator.run)
	return s, nil
}

func newStore(shared *environment) *Store {
	s := &Store{environment: shared, maintenanceWake: make(chan struct{}, 1)}
	space := &space{environment: shared}
	files := newFileCache(shared)
	s.allocator = &allocator{environment: shared, space: space, files: files, wake: make(chan struct{}, 1)}
	s.bodies = &bodies{environment: shared, space: space, files: newFileCache(shared), known: map[uint64]*body{}}
	s.log = &log{environment: shared, allocator: s.allocator, files: files}
	s.index = newIndex(s.log, s.bodies)
	s.inbox.Prepare(shared.limits.lazySync)
	s.closeOnce = sync.OnceValue(s.close)
	return s
}

// Full implements store.Store.
func (s *Store) Full() bool { return s.allocator.space.full.Load() }

// Away implements store.Store.
func (s *Store) Away() bool { return false }

// Queues implements store.Store. It counts every batch that has been answered.
func (s *Store) Queues() map[store.QueueID]store.Summary { return s.index.summaries() }

// CreateBody implements store.Store.
func (s *Store) CreateBody() (store.BodyWriter, error) { return s.bodies.create() }

// Close implements store.Store. It returns the failure, if there was one.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) close() error {
	s.inbox.Close()
	close(s.closing)
	s.workers.Wait()

	var err error
	if s.failure() == nil && !s.options.Volatile {
		// Without room for a checkpoint, the next Open replays the log instead.
		if err = s.checkpoint(true); errors.Is(err, errNoRoom) {
			err = nil
		}
	}
	if s.options.Volatile {
		s.mutex.Lock()
		s.allocator.retire(append(s.allocator.takeReady(), s.log.segments...))
		s.mutex.Unlock()
	}
	s.allocator.removeRetired(0)
	if failure := s.failure(); failure != nil {
		err = failure
	}
	return errors.Join(err, s.closeFiles())
}

func (s *Store) closeFiles() error {
	s.bodies.close()
	s.log.files.close()
	var err error
	if s.manifest != nil {
		err = s.manifest.Close()
	}
	return errors.Join(err, s.directory.Close())
}
