package filesystem

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestFreeBlocksAreNotOfTheTransferSize(t *testing.T) {
	if got := freeBytes(&unix.Statfs_t{Bavail: 10, Bsize: 1 << 20, Frsize: 4096}); got != 40960 {
		t.Errorf("got %d", got)
	}
}
