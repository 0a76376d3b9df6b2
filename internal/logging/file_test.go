package logging

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

func TestADirectoryIsNotRotatedAway(t *testing.T) {
	directory := filepath.Join(t.TempDir(), "logs")
	if err := os.Mkdir(directory, 0o700); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(settings.Logging{File: directory}, io.Discard); err == nil {
		t.Error("a directory was taken for the log file")
	}
	if info, err := os.Stat(directory); err != nil || !info.IsDir() {
		t.Errorf("the directory is gone (%v)", err)
	}
}
