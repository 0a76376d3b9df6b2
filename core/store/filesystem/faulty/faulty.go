// Package faulty is a file system in memory for tests: any call can fail or
// hang, the disk can fill up, and the power can go. It is a part of the broker
// and not for import.
package faulty

import (
	"bytes"
	"maps"
	"math"
	"path/filepath"
	"slices"
	"sync"

	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// Operation names a method of a directory or a file.
type Operation string

// The operations. Any matches them all.
const (
	Any           Operation = ""
	Lock          Operation = "lock"
	List          Operation = "list"
	Size          Operation = "size"
	Create        Operation = "create"
	Open          Operation = "open"
	Rename        Operation = "rename"
	Remove        Operation = "remove"
	SyncDirectory Operation = "sync directory"
	FreeBytes     Operation = "free bytes"
	Read          Operation = "read"
	Write         Operation = "write"
	Allocate      Operation = "allocate"
	Sync          Operation = "sync"
	Close         Operation = "close"
)

// Call is an operation about to happen.
type Call struct {
	Operation Operation
	Path      string
}

type interceptor struct{ run func(Call) error }

// FileSystem implements filesystem.FileSystem.
type FileSystem struct {
	mutex         sync.Mutex
	directories   map[string]*directoryState
	interceptors  []*interceptor
	capacityBytes int64
	openFiles     int
}

var _ filesystem.FileSystem = (*FileSystem)(nil)

// New returns an empty file system that works and has no end of space.
func New() *FileSystem {
	return &FileSystem{directories: map[string]*directoryState{}, capacityBytes: math.MaxInt64}
}

// Intercept has run called before each call, on the caller's goroutine and with
// no lock held, until stop. An error from run fails the call.
func (f *FileSystem) Intercept(run func(Call) error) (stop func()) {
	added := &interceptor{run}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.interceptors = append(slices.Clone(f.interceptors), added)
	return func() {
		f.mutex.Lock()
		defer f.mutex.Unlock()
		f.interceptors = slices.DeleteFunc(slices.Clone(f.interceptors), func(i *interceptor) bool { return i == added })
	}
}

// Fail makes an operation fail with err, until stop.
func (f *FileSystem) Fail(operation Operation, err error) (stop func()) {
	return f.Intercept(func(call Call) error {
		if operation == Any || call.Operation == operation {
			return err
		}
		return nil
	})
}

// Hang makes an operation wait until release, which may be called repeatedly.
func (f *FileSystem) Hang(operation Operation) (release func()) {
	released := make(chan struct{})
	stop := f.Intercept(func(call Call) error {
		if operation == Any || call.Operation == operation {
			<-released
		}
		return nil
	})
	return sync.OnceFunc(func() {
		stop()
		close(released)
	})
}

// SetCapacity bounds the sum of all files' sizes.
func (f *FileSystem) SetCapacity(capacityBytes int64) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.capacityBytes = capacityBytes
}

// UsedBytes is the sum of all files' sizes.
func (f *FileSystem) UsedBytes() int64 {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.usedBytes()
}

func (f *FileSystem) usedBytes() (used int64) {
	for _, directory := range f.directories {
		for _, file := range directory.files {
			used += int64(len(file.data))
		}
	}
	return used
}

// OpenFiles is the number of files that are open now.
func (f *FileSystem) OpenFiles() int {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.openFiles
}

// Names lists a directory, in order.
func (f *FileSystem) Names(directory string) []string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Sorted(maps.Keys(f.directory(directory).files))
}

// ReadFile returns a copy of a file, or nil.
func (f *FileSystem) ReadFile(path string) []byte {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if file := f.directory(filepath.Dir(path)).files[filepath.Base(path)]; file != nil {
		return bytes.Clone(file.data)
	}
	return nil
}

// WriteFile sets a file's content for good, even while it is open. Nil data
// removes the file.
func (f *FileSystem) WriteFile(path string, data []byte) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	directory, name := f.directory(filepath.Dir(path)), filepath.Base(path)
	if data == nil {
		delete(directory.files, name)
		delete(directory.synced, name)
		return
	}
	if directory.files[name] == nil {
		directory.files[name] = &fileState{}
	}
	*directory.files[name] = fileState{data: bytes.Clone(data), synced: bytes.Clone(data)}
	directory.synced[name] = directory.files[name]
}

func (f *FileSystem) directory(path string) *directoryState {
	path = filepath.Clean(path)
	if f.directories[path] == nil {
		f.directories[path] = &directoryState{files: map[string]*fileState{}, synced: map[string]*fileState{}}
	}
	return f.directories[path]
}
