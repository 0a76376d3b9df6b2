package cli

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

// The command changes the whole process, so the tests run it in a child.
func TestMain(m *testing.M) {
	if os.Getenv("TRIVIUM_TEST_MAIN") != "" {
		os.Exit(Main(os.Args[1:], os.Stdout, os.Stderr))
	}
	os.Exit(m.Run())
}

func command(t *testing.T, config string, arguments ...string) *exec.Cmd {
	self, err := os.Executable()
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	t.Cleanup(cancel)
	child := exec.CommandContext(ctx, self, arguments...)
	child.Env = append(os.Environ(), "TRIVIUM_TEST_MAIN=1", "GORACE=atexit_sleep_ms=0")
	child.Dir = t.TempDir()
	must(t, os.WriteFile(filepath.Join(child.Dir, "t.yaml"), []byte(config), 0o600))
	return child
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRunServesUntilSIGTERM(t *testing.T) {
	child := command(t, "data-directory: unused\nacceptors:\n- url: tls://127.0.0.1:0\n",
		"run", "--config", "t.yaml", "--data", "used", "--listen", "tcp://127.0.0.1:0", "--listen", "ws://127.0.0.1:0", "--admin", "127.0.0.1:0")
	output, err := child.StdoutPipe()
	must(t, err)
	must(t, child.Start())
	var printed string
	for lines := bufio.NewScanner(output); !strings.Contains(printed, "\nTrivium is ready") && lines.Scan(); {
		printed += lines.Text() + "\n"
	}
	found := regexp.MustCompile(`(?s)tcp://(\S+)\n.*ws://127.0.0.1:[1-9].*http://127.0.0.1:[1-9]\d*/\nTrivium is ready`).FindStringSubmatch(printed)
	if found == nil {
		t.Fatalf("it printed %q", printed)
	}
	script, err := net.Dial("tcp", found[1])
	must(t, err)
	defer script.Close()
	must(t, script.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(script, "CONNECT\naccept-version:1.2\nhost:x\n\n\x00")
	must(t, err)
	frames := bufio.NewReader(script)
	_, err = frames.ReadString(0)
	must(t, err)

	must(t, child.Process.Signal(syscall.SIGTERM))
	if last, _ := frames.ReadString(0); !strings.Contains(last, "ERROR") {
		t.Errorf("the client heard %q", last)
	}
	must(t, child.Wait())
	if made, _ := filepath.Glob(filepath.Join(child.Dir, "*", "journal")); len(made) != 1 || filepath.Base(filepath.Dir(made[0])) != "used" {
		t.Errorf("the data is in %v", made)
	}
}

func TestFailuresAreOneLine(t *testing.T) {
	run := []string{"run", "--admin", "off", "--listen", "tcp://127.0.0.1:0"}
	for want, child := range map[string]*exec.Cmd{
		`t.yaml:1: unknown key "nami"`:      command(t, "nami: a", append(run, "--config", "t.yaml")...),
		`t.yaml:3: addresses[1]: queue "q"`: command(t, "addresses:\n- name: a\n- {name: b, anycast: [{name: q, filter: a <}]}", append(run, "--config", "t.yaml")...),
		"absent.yaml: no such file":         command(t, "", append(run, "--config", "absent.yaml")...),
		`--listen: "7000" is not`:           command(t, "", append(run, "--listen", "7000")...),
		`--admin: "7000" is neither`:        command(t, "", append(run, "--admin", "7000")...),
		`"loud" is not known`:               command(t, "", append(run, "--log-level", "store=loud")...),
		`"stroe" is not known`:              command(t, "", append(run, "--log-level", "stroe=debug")...),
		`unknown command "stats"`:           command(t, "", "queue", "stats"),
		"Did you mean this? queue":          command(t, "", "queu"),
		"name a file with --config":         command(t, "", append(run, "broker.xml")...),
		"QUEUE is missing":                  command(t, "", "why"),
		"see trivium run --help":            command(t, "", append(run, "--port", "7000")...),
	} {
		output, _ := child.CombinedOutput()
		status := exitUsage
		if strings.Contains(want, ".yaml") {
			status = exitFailure
		}
		if child.ProcessState.ExitCode() != status || !bytes.Contains(output, []byte(want)) || bytes.Count(output, []byte("\n")) != 1 {
			t.Errorf("got %s and %q, want one line with %q", child.ProcessState, output, want)
		}
	}
}

func TestAPortInUseHasARemedy(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer taken.Close()
	for _, flags := range [][]string{
		{"--admin", taken.Addr().String(), "--listen", "tcp://127.0.0.1:0"}, {"--admin", "off", "--listen", "tcp://" + taken.Addr().String()},
	} {
		if output, _ := command(t, "", append([]string{"run"}, flags...)...).CombinedOutput(); !bytes.Contains(output, []byte("in use; stop the program")) {
			t.Errorf("%s gave %q", flags, output)
		}
	}
}

func TestVersion(t *testing.T) {
	for _, argument := range []string{"version", "--version"} {
		shell{t: t}.expect(0, `^trivium version \S+ \(go.*\)\n$`, argument)
	}
}

func TestDefaultsAreAsTheManualSays(t *testing.T) {
	config, err := runFlags{}.apply(trivium.Config{})
	must(t, err)
	if config.CriticalAnalyzerPolicy != trivium.AnalyzerHalt || len(config.Acceptors) != 4 {
		t.Errorf("the defaults are %+v", config)
	}
	mentions := []string{config.Admin.Listen}
	for _, acceptor := range config.Acceptors {
		mentions = append(mentions, acceptor.URL)
	}
	manual, err := os.ReadFile("../../docs/commands.md")
	must(t, err)
	for _, mention := range mentions {
		if !bytes.Contains(manual, []byte(mention)) {
			t.Errorf("the manual lacks %q", mention)
		}
	}

	file := trivium.Config{DataDirectory: "d", Acceptors: []trivium.Acceptor{{URL: "ws://a:1"}}, Admin: trivium.Admin{Listen: "off"}, CriticalAnalyzerPolicy: "LOG"}
	if got, err := (runFlags{}).apply(file); err != nil || !reflect.DeepEqual(got, file) {
		t.Errorf("without flags, the file became %+v (%v)", got, err)
	}
}

func TestASmallBusyHeapGetsRoom(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	stopped := make(chan struct{})
	var governor sync.WaitGroup
	defer governor.Wait()
	defer close(stopped)
	// How fast collections follow each other is up to the machine, so all count as quick.
	governor.Go(func() { governCollector(stopped, func(uint64, time.Duration) uint64 { return 1 << 32 }) })
	percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
	brokertest.Eventually(t, "the heap gets more room", func() bool {
		runtime.GC()
		metrics.Read(percent)
		return percent[0].Value.Uint64() > 100
	})
	if got := nextHeadroom(minHeadroomBytes, time.Millisecond); got != 2*minHeadroomBytes {
		t.Errorf("a busy heap gets %d bytes of room", got)
	}
	if got := growthPercent(maxHeadroomBytes, 1<<30); got != minGrowthPercent {
		t.Errorf("a large heap may grow by %d%%", got)
	}
	if got := nextHeadroom(2*minHeadroomBytes, time.Second); got != minHeadroomBytes {
		t.Errorf("a calm heap keeps %d bytes of room", got)
	}
}
