package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// limits are the store's sizes. Only tests use others than the default.
type limits struct {
	// Segments grow from the first size to the second as the log is used.
	minSegmentBytes, maxSegmentBytes uint64
	// checkpointBytes of log, or checkpointEvictions of changed leaves, bring on
	// a checkpoint. They bound the time and the memory that recovery takes.
	checkpointBytes     uint64
	checkpointEvictions int
	// stepBytes is about what a checkpoint or a compaction writes before it lets
	// the writer in.
	stepBytes int
	// leafEntries is a power of two, at most maxLeafEntries.
	leafEntries int
	cacheBytes  int
	// windowEntries is how many entries a snapshot sorts at a time.
	windowEntries int
	// openFiles bounds the descriptors of segments, and again those of bodies.
	openFiles int
	// tick is how often free space and garbage are looked at.
	tick time.Duration
	// lazySync is how long a batch that nobody awaits waits for company.
	lazySync time.Duration
}

var defaultLimits = limits{
	minSegmentBytes:     128 << 10,
	maxSegmentBytes:     8 << 20,
	checkpointBytes:     32 << 20,
	checkpointEvictions: 4096,
	stepBytes:           256 << 10,
	leafEntries:         maxLeafEntries,
	cacheBytes:          4 << 20,
	windowEntries:       128 << 10,
	openFiles:           16,
	tick:                200 * time.Millisecond,
	lazySync:            5 * time.Millisecond,
}

// retryDelay is the pause while the store waits for a descriptor or for space.
const retryDelay = 10 * time.Millisecond

// errNoRoom says that the log could not grow. Nothing has changed.
var errNoRoom = errors.New("the disk has no room for the log; free some space")

// environment is what all the parts of one store share.
type environment struct {
	options   Options
	limits    limits
	directory filesystem.Directory
	closing   chan struct{}
	opened    bool // set before any goroutine starts
	failed    atomic.Pointer[error]
}

// fail stops the store for good, and returns the first cause.
func (e *environment) fail(cause error) error {
	if !e.opened {
		return cause
	}
	// The cause is not wrapped, so that no failure can pass for a refusal.
	err := fmt.Errorf("the store in %s has failed: %s", e.options.Directory, cause.Error())
	if e.failed.CompareAndSwap(nil, &err) {
		e.options.Logger.Error("the store has failed and confirms nothing more", "directory", e.options.Directory, "error", cause)
		if e.options.OnFailure != nil {
			go e.options.OnFailure(err)
		}
	}
	return e.failure()
}

func (e *environment) failure() error {
	if err := e.failed.Load(); err != nil {
		return *err
	}
	return nil
}

func (e *environment) isClosing() bool {
	select {
	case <-e.closing:
		return true
	default:
		return false
	}
}

// pause waits before another try, and reports false if there should be none.
func (e *environment) pause() bool {
	select {
	case <-e.closing:
		return false
	case <-time.After(retryDelay):
		return true
	}
}

func (e *environment) syncDirectory() error {
	if e.options.Volatile {
		return nil
	}
	if err := e.failure(); err != nil {
		return err
	}
	if err := e.directory.Sync(); err != nil {
		return e.fail(err)
	}
	return nil
}

// errDamaged is wrapped by every report of data that is not what was written.
var errDamaged = errors.New("damaged data")

func (e *environment) damage(name string, offset uint64, what string) error {
	return fmt.Errorf("%w in %s at offset %d: %s", errDamaged, filepath.Join(e.options.Directory, name), offset, what)
}

func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
