package filesystem

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// ReadOnly is the operating system's file system for one who only looks. It
// creates nothing, and keeps writers out while a directory is open.
type ReadOnly struct{}

// Open implements FileSystem.
func (ReadOnly) Open(path string, _ bool) (Directory, error) {
	handle, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_RDONLY))
	locked, err := lock.TryRLock()
	switch {
	case locked, errors.Is(err, fs.ErrNotExist): // a writer would have made the file
		return readOnlyDirectory{&directory{path: path, handle: handle, lock: lock}}, nil
	case err == nil:
		err = ErrLocked
	}
	return nil, errors.Join(err, handle.Close())
}

type readOnlyDirectory struct{ *directory }

func (d readOnlyDirectory) Open(name string) (File, error) {
	handle, err := os.Open(filepath.Join(d.path, name))
	if err != nil {
		return nil, err
	}
	return file{handle}, nil
}

func (readOnlyDirectory) Create(string) (File, error) { return nil, fs.ErrPermission }
func (readOnlyDirectory) Rename(_, _ string) error    { return fs.ErrPermission }
func (readOnlyDirectory) Remove(string) error         { return fs.ErrPermission }
