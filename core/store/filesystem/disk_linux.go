package filesystem

import (
	"errors"

	"golang.org/x/sys/unix"
)

// freeBytes counts in Frsize, as df does. Bsize is the best size for a transfer,
// which a FUSE file system may make many times larger.
func freeBytes(status *unix.Statfs_t) int64 { return int64(status.Bavail * uint64(status.Frsize)) }

func (f file) Sync() error { return control(f.File, "fdatasync", unix.Fdatasync) }

func (f file) Allocate(size int64) error {
	err := control(f.File, "fallocate", func(descriptor int) error { return unix.Fallocate(descriptor, 0, 0, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		// NFS before 4.2 sets space aside only for what is written.
		_, err = f.WriteAt(make([]byte, size), 0)
	}
	return err
}
