package filesystem

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

const lockName = "lock"

// Disk is the operating system's file system.
type Disk struct{}

// Open implements FileSystem.
func (Disk) Open(path string, durable bool) (Directory, error) {
	if err := makeDirectory(filepath.Clean(path), durable); err != nil {
		return nil, err
	}
	// NFS grants an exclusive lock only on a file that is open for writing.
	lock := flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_CREATE|os.O_RDWR))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !locked {
		return nil, ErrLocked
	}
	handle, err := os.Open(path)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &directory{path: path, handle: handle, lock: lock}, nil
}

func makeDirectory(path string, durable bool) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := makeDirectory(parent, durable); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(path, 0o750); err != nil || !durable {
		return err
	}
	handle, err := os.Open(parent)
	if err != nil {
		return err
	}
	return errors.Join(handle.Sync(), handle.Close())
}

type directory struct {
	path   string
	handle *os.File
	lock   *flock.Flock
}

func (d *directory) List() ([]string, error) {
	entries, err := os.ReadDir(d.path)
	names := make([]string, 0, len(entries))
	for _, entry := range entries {
		if entry.Name() != lockName {
			names = append(names, entry.Name())
		}
	}
	return names, err
}

func (d *directory) Size(name string) (int64, error) {
	info, err := os.Stat(filepath.Join(d.path, name))
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func (d *directory) Create(name string) (File, error) { return d.open(name, os.O_CREATE|os.O_TRUNC) }
func (d *directory) Open(name string) (File, error)   { return d.open(name, 0) }

func (d *directory) open(name string, flags int) (File, error) {
	handle, err := os.OpenFile(filepath.Join(d.path, name), os.O_RDWR|flags, 0o600)
	if err != nil {
		return nil, err
	}
	return file{handle}, nil
}

func (d *directory) Rename(from, to string) error {
	return os.Rename(filepath.Join(d.path, from), filepath.Join(d.path, to))
}

func (d *directory) Remove(name string) error { return os.Remove(filepath.Join(d.path, name)) }
func (d *directory) Sync() error              { return d.handle.Sync() }
func (d *directory) Close() error             { return errors.Join(d.handle.Close(), d.lock.Close()) }

func (d *directory) FreeBytes() (int64, error) {
	var status unix.Statfs_t
	err := control(d.handle, "statfs", func(descriptor int) error { return unix.Fstatfs(descriptor, &status) })
	return freeBytes(&status), err
}

type file struct{ *os.File }

// control makes a system call that package os lacks, in the way that os would.
func control(handle *os.File, name string, call func(descriptor int) error) error {
	for {
		err := call(int(handle.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: name, Path: handle.Name(), Err: err}
		}
	}
}
