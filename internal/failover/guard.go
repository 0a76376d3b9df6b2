package failover

import (
	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// guardedFiles is the disk for as long as the lock is this broker's. The lock is checked
// before each change, so that the next holder's files stay whole, and after each sync, so
// that nothing is confirmed which the next holder may not have seen.
type guardedFiles struct{ lock *fileLock }

func (g guardedFiles) Open(path string, durable bool) (filesystem.Directory, error) {
	if err := g.lock.check(); err != nil {
		return nil, err
	}
	if path == g.lock.directory.journal {
		return guardedDirectory{keptOpen{g.lock.locked}, g.lock}, nil
	}
	opened, err := filesystem.Disk{}.Open(path, durable)
	if err != nil {
		return nil, err
	}
	return guardedDirectory{opened, g.lock}, nil
}

// keptOpen leaves the lock to the term's release.
type keptOpen struct{ filesystem.Directory }

func (keptOpen) Close() error { return nil }

type guardedDirectory struct {
	filesystem.Directory
	lock *fileLock
}

func (g guardedDirectory) Create(name string) (filesystem.File, error) {
	if err := g.lock.check(); err != nil {
		return nil, err
	}
	return g.guard(g.Directory.Create(name))
}

func (g guardedDirectory) Open(name string) (filesystem.File, error) {
	return g.guard(g.Directory.Open(name))
}

func (g guardedDirectory) guard(opened filesystem.File, err error) (filesystem.File, error) {
	if err != nil {
		return nil, err
	}
	return guardedFile{opened, g.lock}, nil
}

func (g guardedDirectory) Rename(from, to string) error {
	if err := g.lock.check(); err != nil {
		return err
	}
	return g.Directory.Rename(from, to)
}

func (g guardedDirectory) Remove(name string) error {
	if err := g.lock.check(); err != nil {
		return err
	}
	return g.Directory.Remove(name)
}

func (g guardedDirectory) Sync() error {
	if err := g.Directory.Sync(); err != nil {
		return err
	}
	return g.lock.check()
}

type guardedFile struct {
	filesystem.File
	lock *fileLock
}

func (g guardedFile) WriteAt(data []byte, offset int64) (int, error) {
	if err := g.lock.check(); err != nil {
		return 0, err
	}
	return g.File.WriteAt(data, offset)
}

func (g guardedFile) Allocate(size int64) error {
	if err := g.lock.check(); err != nil {
		return err
	}
	return g.File.Allocate(size)
}

func (g guardedFile) Sync() error {
	if err := g.File.Sync(); err != nil {
		return err
	}
	return g.lock.check()
}
