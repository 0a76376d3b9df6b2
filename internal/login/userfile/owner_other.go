//go:build !unix

package userfile

import "os"

func giveToOwnerOf(os.FileInfo, ...string) {}
