// Package filesystem is all that a store asks of a disk, so that tests can put
// another in its place. It is a part of the broker and not for import.
package filesystem

import (
	"errors"
	"io"
	"syscall"
)

// ErrLocked refuses a directory that is open elsewhere.
var ErrLocked = errors.New("another process is using it")

// FileSystem opens directories.
type FileSystem interface {
	// Open creates the directory if need be, and locks it until Close. If
	// durable, the directories that it created survive a power loss.
	Open(path string, durable bool) (Directory, error)
}

// Directory is a flat set of files. Only List, Create and Open need a free
// descriptor. A power loss may undo any Create, Rename or Remove since the last
// Sync.
type Directory interface {
	List() ([]string, error)
	Size(name string) (int64, error)
	// Create makes an empty file, in place of any other of that name.
	Create(name string) (File, error)
	Open(name string) (File, error)
	Rename(from, to string) error
	Remove(name string) error
	Sync() error
	// FreeBytes is the space left on the directory's disk.
	FreeBytes() (int64, error)
	Close() error
}

// File is open for reading and writing. A power loss may undo any block written
// since the last Sync, but leaves no 512-byte block half written.
type File interface {
	io.ReaderAt
	io.WriterAt
	// Allocate extends an empty file to size, with space set aside for all of it.
	Allocate(size int64) error
	Sync() error
	Close() error
}

// OutOfSpace reports whether err tells of a full disk or quota.
func OutOfSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// OutOfDescriptors reports whether err tells of too many open files.
func OutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}
