package faulty

import (
	"bytes"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// call passes an operation through the interceptors and runs it under the lock.
func (f *FileSystem) call(operation Operation, path string, run func() error) (err error) {
	f.mutex.Lock()
	interceptors := f.interceptors
	f.mutex.Unlock()
	for _, interceptor := range interceptors {
		if err = interceptor.run(Call{operation, path}); err != nil {
			break
		}
	}
	if err == nil {
		f.mutex.Lock()
		err = run()
		f.mutex.Unlock()
	}
	if err != nil {
		return &fs.PathError{Op: string(operation), Path: path, Err: err}
	}
	return nil
}

// Open implements filesystem.FileSystem.
func (f *FileSystem) Open(path string, _ bool) (filesystem.Directory, error) {
	opened := &directory{system: f, path: path}
	err := f.call(Lock, path, func() error {
		opened.state = f.directory(path)
		if opened.state.locked {
			return filesystem.ErrLocked
		}
		opened.state.locked = true
		return nil
	})
	if err != nil {
		return nil, err
	}
	return opened, nil
}

type directory struct {
	system *FileSystem
	path   string
	state  *directoryState
}

func (d *directory) withFile(operation Operation, name string, run func(*fileState)) error {
	return d.system.call(operation, filepath.Join(d.path, name), func() error {
		if operation == Create {
			d.state.change(change{to: name, file: &fileState{}})
		}
		if d.state.files[name] == nil {
			return fs.ErrNotExist
		}
		run(d.state.files[name])
		return nil
	})
}

func (d *directory) List() (names []string, err error) {
	err = d.system.call(List, d.path, func() error {
		names = slices.Sorted(maps.Keys(d.state.files))
		return nil
	})
	return names, err
}

func (d *directory) Size(name string) (size int64, err error) {
	err = d.withFile(Size, name, func(state *fileState) { size = int64(len(state.data)) })
	return size, err
}

func (d *directory) Create(name string) (filesystem.File, error) { return d.open(Create, name) }
func (d *directory) Open(name string) (filesystem.File, error)   { return d.open(Open, name) }

func (d *directory) open(operation Operation, name string) (opened filesystem.File, err error) {
	err = d.withFile(operation, name, func(state *fileState) {
		d.system.openFiles++
		opened = &file{system: d.system, path: filepath.Join(d.path, name), state: state}
	})
	return opened, err
}

func (d *directory) Rename(from, to string) error {
	return d.withFile(Rename, from, func(state *fileState) { d.state.change(change{from: from, to: to, file: state}) })
}

func (d *directory) Remove(name string) error {
	return d.withFile(Remove, name, func(state *fileState) { d.state.change(change{from: name, file: state}) })
}

func (d *directory) Sync() error {
	return d.system.call(SyncDirectory, d.path, func() error {
		d.state.synced, d.state.unsynced = maps.Clone(d.state.files), nil
		return nil
	})
}

func (d *directory) FreeBytes() (free int64, err error) {
	err = d.system.call(FreeBytes, d.path, func() error {
		free = max(0, d.system.capacityBytes-d.system.usedBytes())
		return nil
	})
	return free, err
}

func (d *directory) Close() error {
	return d.system.call(Close, d.path, func() error {
		d.state.locked = false
		return nil
	})
}

type file struct {
	system *FileSystem
	path   string
	state  *fileState
	closed bool
}

func (f *file) call(operation Operation, run func() error) error {
	return f.system.call(operation, f.path, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return run()
	})
}

func (f *file) ReadAt(target []byte, offset int64) (read int, err error) {
	err = f.call(Read, func() error {
		read = copy(target, f.state.data[min(offset, int64(len(f.state.data))):])
		return nil
	})
	if err == nil && read < len(target) {
		err = io.EOF
	}
	return read, err
}

func (f *file) WriteAt(data []byte, offset int64) (written int, err error) {
	err = f.call(Write, func() error {
		if err := f.extend(offset + int64(len(data))); err != nil {
			return err
		}
		written = copy(f.state.data[offset:], data)
		f.state.unsynced = append(f.state.unsynced, write{int(offset), bytes.Clone(data)})
		return nil
	})
	return written, err
}

func (f *file) Allocate(size int64) error {
	return f.call(Allocate, func() error { return f.extend(size) })
}

func (f *file) extend(size int64) error {
	missing := size - int64(len(f.state.data))
	if missing > 0 && missing > f.system.capacityBytes-f.system.usedBytes() {
		return syscall.ENOSPC
	}
	f.state.data = extended(f.state.data, int(size))
	return nil
}

func (f *file) Sync() error {
	return f.call(Sync, func() error {
		f.state.synced = extended(f.state.synced, len(f.state.data))
		for _, write := range f.state.unsynced {
			copy(f.state.synced[write.offset:], write.data)
		}
		f.state.unsynced = nil
		return nil
	})
}

func (f *file) Close() error {
	return f.call(Close, func() error {
		f.closed = true
		f.system.openFiles--
		return nil
	})
}

func extended(data []byte, size int) []byte {
	return append(data, make([]byte, max(0, size-len(data)))...)
}
