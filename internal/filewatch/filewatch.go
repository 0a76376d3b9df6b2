// Package filewatch tells when the content of some files has changed. It is a
// part of the broker and not for import.
//
// It polls, because that alone follows every way of replacing a file: an edit in
// place, a rename, a swap of symbolic links above it, or a network file system.
package filewatch

import (
	"crypto/sha256"
	"io"
	"os"
	"slices"
	"sync"
	"time"
)

const (
	period = 250 * time.Millisecond
	// A file younger than this may change again without a new modification time.
	coarsestClock = 3 * time.Second
)

// Watcher watches one group of files that belong together.
type Watcher struct {
	files    []file
	reported []digest
	stop     chan struct{}
	stopOnce sync.Once
	running  sync.WaitGroup
}

// digest is zero for a file that cannot be read.
type digest [sha256.Size]byte

type file struct {
	path string
	// settled is set once the file is old enough for its metadata to tell a change.
	settled os.FileInfo
	digest  digest
}

// New notes the files as they are, so call it before reading them. Empty paths are skipped.
func New(paths ...string) *Watcher {
	watcher := &Watcher{stop: make(chan struct{})}
	for _, path := range paths {
		if path != "" {
			watcher.files = append(watcher.files, file{path: path})
		}
	}
	watcher.reported = watcher.look()
	return watcher
}

// Start calls changed, on a goroutine of its own, once the files differ and have
// then stayed the same for one more look, so that it seldom meets one half written.
func (watcher *Watcher) Start(changed func()) {
	if len(watcher.files) == 0 {
		return
	}
	watcher.running.Go(func() {
		ticker := time.NewTicker(period)
		defer ticker.Stop()
		previous := watcher.reported
		for {
			select {
			case <-watcher.stop:
				return
			case <-ticker.C:
			}
			current := watcher.look()
			if slices.Equal(current, previous) && !slices.Equal(current, watcher.reported) {
				changed()
				watcher.reported = current
				// If the files moved on meanwhile, nobody knows which state changed saw.
				if !slices.Equal(current, watcher.look()) {
					watcher.reported = nil
				}
			}
			previous = current
		}
	})
}

// Close returns once no call of changed is under way.
func (watcher *Watcher) Close() {
	watcher.stopOnce.Do(func() { close(watcher.stop) })
	watcher.running.Wait()
}

func (watcher *Watcher) look() []digest {
	digests := make([]digest, len(watcher.files))
	for index := range watcher.files {
		watcher.files[index].look()
		digests[index] = watcher.files[index].digest
	}
	return digests
}

func (f *file) look() {
	info, err := os.Stat(f.path)
	if err != nil || !info.Mode().IsRegular() {
		f.settled, f.digest = nil, digest{}
		return
	}
	if old := f.settled; old != nil && os.SameFile(old, info) && old.Size() == info.Size() && old.ModTime().Equal(info.ModTime()) {
		return
	}
	f.settled = nil
	old := time.Since(info.ModTime()) > coarsestClock
	opened, err := os.Open(f.path)
	if os.IsPermission(err) {
		f.digest = digest{}
	}
	if err != nil {
		// A lack of descriptors is no change to the file.
		return
	}
	defer opened.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, opened); err != nil {
		return
	}
	f.digest = digest(hash.Sum(nil))
	if old {
		f.settled = info
	}
}
