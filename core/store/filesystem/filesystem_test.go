package filesystem_test

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
)

// The double is only worth something if it behaves as the real one does.
func TestRealAndDoubleAgree(t *testing.T) {
	for name, system := range map[string]filesystem.FileSystem{"real": filesystem.Disk{}, "double": faulty.New()} {
		t.Run(name, func(t *testing.T) {
			check := func(err, want error) {
				t.Helper()
				if !errors.Is(err, want) {
					t.Fatalf("got %v, want %v", err, want)
				}
			}
			path := filepath.Join(t.TempDir(), "new", "directory")
			directory, err := system.Open(path, true)
			check(err, nil)
			_, err = system.Open(path, true)
			check(err, filesystem.ErrLocked)

			file, err := directory.Create("a")
			check(err, nil)
			check(file.Allocate(1000), nil)
			_, err = file.WriteAt([]byte("end"), 997)
			check(errors.Join(err, file.Sync(), file.Close(), directory.Rename("a", "b"), directory.Sync()), nil)

			_, err = directory.Open("a")
			check(err, fs.ErrNotExist)
			file, err = directory.Open("b")
			check(err, nil)
			data := make([]byte, 10)
			read, err := file.ReadAt(data, 996)
			check(err, io.EOF)
			names, listErr := directory.List()
			size, sizeErr := directory.Size("b")
			free, freeErr := directory.FreeBytes()
			check(errors.Join(listErr, sizeErr, freeErr, file.Close()), nil)
			if string(data[:read]) != "\x00end" || !slices.Equal(names, []string{"b"}) || size != 1000 || free <= 0 {
				t.Errorf("read %q from %v, of size %d with %d free", data[:read], names, size, free)
			}

			check(directory.Remove("b"), nil)
			check(directory.Remove("b"), fs.ErrNotExist)
			check(directory.Close(), nil)
			directory, err = system.Open(path, false)
			check(err, nil)
			check(directory.Close(), nil)
		})
	}
}
