package cli

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/trivium-mq/trivium/internal/brokertest"
)

// process is trivium run in a child, on free ports.
type process struct {
	*exec.Cmd
	shell
	url string

	mutex   sync.Mutex
	printed strings.Builder
}

func startProcess(t *testing.T, config string, arguments ...string) *process {
	t.Helper()
	started := &process{Cmd: command(t, config,
		append([]string{"run", "--config", "t.yaml", "--listen", "tcp://127.0.0.1:0", "--admin", "127.0.0.1:0"}, arguments...)...)}
	started.t, started.Stdout, started.Stderr = t, started, started
	must(t, started.Start())
	t.Cleanup(started.kill)
	found := started.await(`(?s)STOMP +(tcp://\S+)\n.*?Console +(\S+)\n.*?Trivium (is ready|stands by)`)
	started.url, started.admin = found[1], found[2]
	return started
}

func (p *process) Write(text []byte) (int, error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.printed.Write(text)
}

func (p *process) await(pattern string) (found []string) {
	p.t.Helper()
	brokertest.Eventually(p.t, "the broker prints "+pattern, func() bool {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		found = regexp.MustCompile(pattern).FindStringSubmatch(p.printed.String())
		return found != nil
	})
	return found
}

func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

func TestSIGHUPReloadsOrKeepsTheOldSettings(t *testing.T) {
	broker := startProcess(t, "logging: {format: json, file: trivium.log}\n")
	reload := func(config, logged string) {
		t.Helper()
		must(t, os.WriteFile(filepath.Join(broker.Dir, "t.yaml"), []byte(config), 0o600))
		must(t, broker.Process.Signal(syscall.SIGHUP))
		broker.await(logged)
	}
	broker.run("queue", "create", "loud")
	reload(`
name: other
logging: {format: json, file: trivium.log, components: [{name: audit, level: ERROR}]}
address-settings: [{match: "#", auto-create-queues: false}]
`, `(?s)only at the next start.*"settings":"name".*reloaded the settings`)
	broker.run("queue", "create", "quiet")
	broker.expect(exitNotFound, "unknown", "send", "unknown", "text")
	reload("address-setting: []\n", `the old ones stay.*t.yaml:1: unknown key`)
	broker.expect(exitNotFound, "unknown", "send", "unknown", "text")

	must(t, broker.Process.Signal(syscall.SIGTERM))
	must(t, broker.Wait())
	logged, err := os.ReadFile(filepath.Join(broker.Dir, "trivium.log"))
	must(t, err)
	for line := range strings.Lines(string(logged)) {
		if !json.Valid([]byte(line)) || strings.Count(line, `"component":`) != 1 || strings.Contains(line, "quiet") {
			t.Errorf("logged %s", line)
		}
	}
	if !strings.Contains(string(logged), "loud") || !strings.Contains(string(logged), "stopping") {
		t.Errorf("logged %s", logged)
	}
}

func TestAStandbySaysSoAndAnnouncesItsTakeover(t *testing.T) {
	shared := t.TempDir()
	primary := startProcess(t, "ha-policy: {role: primary}\n", "--data", shared)
	primary.await("Trivium is ready")
	backup := startProcess(t, "ha-policy: {role: backup}\n", "--data", shared)
	backup.await("Trivium stands by")
	backup.expect(0, `\(this one\) +standby +backup`, "cluster", "status")
	backup.expect(exitUnreachable, `^ok  health.*\ntrivium: readiness`, "check")
	primary.kill()
	backup.await(`(?s)stands by.*tcp://127.0.0.1:[1-9].*Trivium is ready`)
}
