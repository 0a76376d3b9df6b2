//go:build unix

package userfile

import (
	"os"
	"syscall"
)

// giveToOwnerOf has an effect only for root.
func giveToOwnerOf(model os.FileInfo, paths ...string) {
	if owner, ok := model.Sys().(*syscall.Stat_t); ok {
		for _, path := range paths {
			_ = os.Lchown(path, int(owner.Uid), int(owner.Gid))
		}
	}
}
