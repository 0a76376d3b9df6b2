package logging

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

func open(t *testing.T, config settings.Logging, console io.Writer) *Log {
	t.Helper()
	log, err := Open(config, console)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = log.Close() })
	return log
}

func TestEachComponentHasItsLevel(t *testing.T) {
	var console bytes.Buffer
	log := open(t, settings.Logging{Level: "warn", Components: []settings.ComponentLevel{{Name: "Store", Level: "debug"}, {Name: "audit", Level: "error"}}}, &console)
	admin := log.With("component", "admin", "port", 1)
	log.Info("hidden")
	log.Warn("one")
	log.With("component", "store").Debug("two")
	admin.Debug("three", "component", "store")
	admin.With("component", "audit").Warn("hidden")
	log.Reload(settings.Logging{})
	admin.With("component", "audit").Info("four")
	log.With("component", "store").Debug("hidden")

	got := regexp.MustCompile(`time=\S+ level=\S+ `).ReplaceAllString(console.String(), "")
	if want := "msg=one component=broker\nmsg=two component=store\nmsg=three port=1 component=store\nmsg=four port=1 component=audit\n"; got != want {
		t.Errorf("logged %q", got)
	}
}

func TestFileIsRotatedAndOutlivesTheConsole(t *testing.T) {
	_, closed := io.Pipe()
	_ = closed.Close()
	path := filepath.Join(t.TempDir(), "logs", "trivium.log")
	log := open(t, settings.Logging{Format: "json", File: path, MaxFileSize: 1 << 20}, closed)
	padding := strings.Repeat("x", 600<<10)
	log.Info("first", "padding", padding)
	log.Info("second", "padding", padding)
	content, err := os.ReadFile(path)
	var line struct{ Msg, Component string }
	if err != nil || json.Unmarshal(content, &line) != nil || line.Msg != "second" || line.Component != "broker" {
		t.Errorf("the file has %+v (%v)", line, err)
	}
	if files, _ := os.ReadDir(filepath.Dir(path)); len(files) != 2 {
		t.Errorf("the files are %v", files)
	}
	if _, err := Open(settings.Logging{File: filepath.Join(path, "below-a-file")}, io.Discard); err == nil {
		t.Error("a file that cannot be written was accepted")
	}
}
