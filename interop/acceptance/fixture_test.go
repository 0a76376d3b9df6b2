//go:build interop

package acceptance

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/interop/drivers"
	"github.com/trivium-mq/trivium/interop/matrix"
)

const (
	root     = "../.."
	patience = time.Minute
)

// broker is the built binary, running.
type broker struct {
	// urls has the first bound URL of each scheme.
	urls    map[string]string
	logFile string
}

// startBroker runs the binary with the YAML as its file. Unless that has acceptors, it gets a plain one.
func startBroker(t *testing.T, yaml string) *broker {
	t.Helper()
	folder := t.TempDir()
	if !strings.Contains(yaml, "acceptors:") {
		yaml += "\nacceptors: [{url: 'tcp://127.0.0.1:0'}]\n"
	}
	check(t, os.WriteFile(filepath.Join(folder, "trivium.yaml"), []byte(yaml), 0o600))
	started := &broker{urls: map[string]string{}, logFile: filepath.Join(folder, "log")}
	log, err := os.Create(started.logFile)
	check(t, err)
	defer log.Close()

	process := exec.Command(filepath.Join(root, "build/trivium"), "run",
		"--config", filepath.Join(folder, "trivium.yaml"), "--data", filepath.Join(folder, "data"), "--admin", "off")
	process.Stdout, process.Stderr = log, log
	check(t, process.Start())
	t.Cleanup(func() {
		defer time.AfterFunc(patience, func() { _ = process.Process.Kill() }).Stop()
		_ = process.Process.Signal(syscall.SIGTERM) // Wait reports a broker that had ended already.
		if err := process.Wait(); err != nil {
			t.Errorf("the broker did not stop cleanly: %v", err)
		}
		if t.Failed() {
			t.Log("the broker's log:\n", started.log(t))
		}
	})
	started.awaitLog(t, "Trivium is ready")
	for _, match := range slices.Backward(regexp.MustCompile(`(\w+)://127\.0\.0\.1:\d+`).FindAllStringSubmatch(started.log(t), -1)) {
		started.urls[match[1]] = match[0]
	}
	return started
}

func (broker *broker) log(t *testing.T) string {
	text, err := os.ReadFile(broker.logFile)
	check(t, err)
	return string(text)
}

// awaitLog waits for one line that has all the parts.
func (broker *broker) awaitLog(t *testing.T, parts ...string) {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		for line := range strings.Lines(broker.log(t)) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				return
			}
		}
	}
	t.Fatalf("no line of the log has %q", parts)
}

func (broker *broker) port() string {
	return strings.TrimPrefix(broker.urls["tcp"], "tcp://127.0.0.1:")
}

// startDriver starts the named client of the matrix, under a wrapper command if there is one.
func startDriver(t *testing.T, name string, wrapper ...string) *drivers.Driver {
	t.Helper()
	client := matrix.Clients[slices.IndexFunc(matrix.Clients, func(client matrix.Client) bool { return client.Name == name })]
	driver, err := drivers.Start(append(wrapper, client.Command(root)...)...)
	check(t, err)
	t.Cleanup(driver.Close)
	return driver
}

func (broker *broker) connect(t *testing.T, driver *drivers.Driver, login drivers.Login) *drivers.Connection {
	t.Helper()
	login.URL = broker.urls["tcp"]
	if login.ClientID == "" {
		login.ClientID = uuid.NewString()
	}
	connection, err := driver.Connect(within(t), login)
	check(t, err)
	return connection
}

func subscribe(t *testing.T, connection *drivers.Connection, address string, kind drivers.Kind) *drivers.Connection {
	t.Helper()
	check(t, connection.Subscribe(within(t), drivers.Subscription{Destination: drivers.Destination{Address: address, Kind: kind}}))
	return connection
}

func expect(t *testing.T, connection *drivers.Connection, body string) drivers.Delivery {
	t.Helper()
	delivery, err := connection.Receive(within(t))
	check(t, err)
	if string(delivery.Body) != body {
		t.Fatalf("received %q, not %q", delivery.Body, body)
	}
	return delivery
}

// runMatrix runs a part of the matrix, of which every cell that can be expressed must pass.
func runMatrix(t *testing.T, options matrix.Options, clients ...string) {
	t.Helper()
	options.Root, options.Timeout, options.MQTTQueuePrefix = root, patience, "$queue/"
	options.Senders, options.Receivers = clients, clients
	report, err := matrix.Run(options)
	check(t, err)
	if len(report.Results.With(matrix.Failed)) > 0 || len(report.Results.With(matrix.Passed)) == 0 {
		t.Error(report.Text())
	}
}

// runProgram returns the output of a program that must succeed.
func runProgram(t *testing.T, command ...string) string {
	t.Helper()
	// Maven may have plugins to download.
	ctx, cancel := context.WithTimeout(t.Context(), 5*patience)
	defer cancel()
	output, err := exec.CommandContext(ctx, command[0], command[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	return string(output)
}

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
