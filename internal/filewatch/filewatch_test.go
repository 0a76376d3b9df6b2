package filewatch

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryKindOfChangeIsReportedOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "file")
		var calls atomic.Int32
		watcher := New(path, "")
		watcher.Start(func() { calls.Add(1) })
		defer watcher.Close()
		write := func(content string) error { return os.WriteFile(path, []byte(content), 0o600) }
		old := time.Now().Add(-time.Hour)
		for _, step := range []struct {
			what   string
			change func() error
			want   int32
		}{
			{"creating", func() error { return write("one") }, 1},
			{"an edit of the same size", func() error { return write("two") }, 1},
			{"touching", func() error { return os.Chtimes(path, old, old) }, 0},
			{"an edit of an old file", func() error { return write("six") }, 1},
			{"removing", func() error { return os.Remove(path) }, 1},
		} {
			if err := step.change(); err != nil {
				t.Fatal(err)
			}
			time.Sleep(10*period + period/100)
			if got := calls.Swap(0); got != step.want {
				t.Errorf("%s was reported %d times, want %d", step.what, got, step.want)
			}
		}
	})
}
