package filesystem

import "golang.org/x/sys/unix"

func freeBytes(status *unix.Statfs_t) int64 { return int64(status.Bavail) * int64(status.Bsize) }

// Sync is that of os.File, which on macOS asks for F_FULLFSYNC.

func (f file) Allocate(size int64) error {
	request := unix.Fstore_t{Flags: unix.F_ALLOCATEALL, Posmode: unix.F_PEOFPOSMODE, Length: size}
	err := control(f.File, "preallocate", func(descriptor int) error {
		return unix.FcntlFstore(uintptr(descriptor), unix.F_PREALLOCATE, &request)
	})
	if err != nil {
		return err
	}
	return f.Truncate(size)
}
