package userfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAFailedFirstWriteLeavesNoSignOfUsers(t *testing.T) {
	// The lock's name fits in a directory entry, and the draft's does not.
	path := filepath.Join(t.TempDir(), strings.Repeat("u", 250))
	if err := Write(path, User{Name: "alice"}); err == nil {
		t.Fatal("the write succeeded")
	}
	if _, err := os.Lstat(LockPath(path)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("looking for the lock file gave %v", err)
	}
}
