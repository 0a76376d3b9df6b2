package userfile

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/gofrs/flock"
)

// LockPath is the file that writers lock. It stays, and so shows that there has been a users file.
func LockPath(path string) string { return path + ".lock" }

// Write replaces all the users in a file.
func Write(path string, users ...User) error {
	return Update(path, func([]User) ([]User, error) { return slices.Clone(users), nil })
}

// Update changes a users file, or makes one. Readers see all of the change or
// none of it, and other writers wait.
func Update(path string, change func([]User) ([]User, error)) error {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	} else if _, err := changed(path, change); err != nil {
		// A change that is refused must not leave a lock file that speaks of a users file.
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	_, unmarked := os.Lstat(LockPath(path))
	lock := flock.New(LockPath(path))
	if err := lock.Lock(); err != nil {
		return fmt.Errorf("cannot lock the users file: %w", err)
	}
	defer lock.Close()
	users, err := changed(path, change)
	if err == nil {
		err = replace(path, format(users))
	}
	if _, missing := os.Lstat(path); errors.Is(unmarked, fs.ErrNotExist) && errors.Is(missing, fs.ErrNotExist) {
		// The first write has failed, and its lock file would keep the broker from starting.
		_ = os.Remove(LockPath(path))
	}
	return err
}

func changed(path string, change func([]User) ([]User, error)) ([]User, error) {
	users, err := Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if users, err = change(users); err != nil {
		return nil, err
	}
	slices.SortFunc(users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	return users, check(users)
}

func replace(path string, content []byte) error {
	directory, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer directory.Close()
	draft, err := os.CreateTemp(directory.Name(), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	// Under sudo, the file must stay one that the broker's own account can read.
	model, err := os.Stat(path)
	if err != nil {
		model, err = directory.Stat()
	}
	if err == nil {
		giveToOwnerOf(model, draft.Name(), LockPath(path))
	}
	_, err = draft.Write(content)
	if err := cmp.Or(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Rename(draft.Name(), path); err != nil {
		return err
	}
	// Not every system can sync a directory, and the change has been made.
	_ = directory.Sync()
	return nil
}
