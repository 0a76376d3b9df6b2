package cli

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/trivium-mq/trivium"
)

// silentPipe is interrupted as it is first read, and gives nothing until the test ends.
type silentPipe struct {
	interrupt func()
	ended     <-chan struct{}
}

func (p silentPipe) Read([]byte) (int, error) {
	p.interrupt()
	<-p.ended
	return 0, io.EOF
}

func TestCtrlCEndsAReadOfASilentPipe(t *testing.T) {
	_, broker := startBroker(t, trivium.Config{})
	for _, arguments := range [][]string{
		{"send", "orders", "--admin", broker.admin},
		{"data", "import", "-", "--data", t.TempDir()},
		{"data", "check", "-"},
	} {
		ctx, interrupt := context.WithCancel(t.Context())
		var text strings.Builder
		if status := execute(ctx, arguments, silentPipe{interrupt, t.Context().Done()}, io.Discard, &text); status != exitInterrupted {
			t.Errorf("%q gave status %d and %q", arguments, status, &text)
		}
	}
}

func TestLostOutputIsAFailure(t *testing.T) {
	_, broker := startBroker(t, trivium.Config{})
	broker.run("send", "orders", "one")
	for _, arguments := range [][]string{{"queue", "stat"}, {"queue", "browse", "orders"}, {"why", "orders"}, {"cluster", "status"}} {
		if status, text := broker.try(fullDisk{}, arguments...); status != exitFailure || !strings.Contains(text, "no space left") {
			t.Errorf("%q gave status %d and %q", arguments, status, text)
		}
	}
}

func TestWhatHTTPCannotCarryIsNamed(t *testing.T) {
	_, broker := startBroker(t, trivium.Config{})
	broker.expect(exitFailure, "too long", "queue", "stat", strings.Repeat("é", 12_000))
	broker.expect(exitUsage, "colon", "queue", "stat", "--user", "a:b", "--password", "c")
	broker.expect(exitUsage, "UTF-8", "send", "orders", "one", "--property", "name=\xff")
	broker.expect(exitUsage, "UTF-8", "send", "orders", "one", "--subject", "\xff")
}

func TestARestoreRemindsOfTheUsers(t *testing.T) {
	_, broker := startBroker(t, trivium.Config{})
	backup := filepath.Join(t.TempDir(), "backup")
	broker.run("data", "backup", backup)
	shell{t: t}.expect(0, "Users are not copied", "data", "restore", backup, "--data", t.TempDir())
}

func TestAnEmptiedFileDoesNotLiftThePermissions(t *testing.T) {
	broker := startProcess(t, "security-settings: [{match: '#', send: [nobody]}]\n")
	must(t, os.WriteFile(filepath.Join(broker.Dir, "t.yaml"), nil, 0o600))
	must(t, broker.Process.Signal(syscall.SIGHUP))
	broker.await("the old ones stay.*no security-settings any more")
	broker.expect(exitRefused, "send", "send", "orders", "one")
}

func TestABackupWithoutAPrimarySaysSo(t *testing.T) {
	broker := startProcess(t, "ha-policy: {role: backup}\n")
	broker.expect(exitUnreachable, "sees no active one", "queue", "stat")
}

func TestAChangeWithoutAnAnswerMayHaveBeenMade(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		panic(http.ErrAbortHandler)
	}))
	defer server.Close()
	broker := shell{t: t, admin: server.URL}
	broker.expect(exitUnreachable, "may take effect", "send", "orders", "one")
}
