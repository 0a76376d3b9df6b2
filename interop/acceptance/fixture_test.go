//go:build interop

package acceptance

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/interop/drivers"
	"github.com/trivium-mq/trivium/interop/matrix"
	"github.com/trivium-mq/trivium/interop/process"
)

const (
	root     = "../.."
	patience = time.Minute
)

// broker is a server that runs until its test ends.
type broker struct {
	process *process.Process
	// urls has the first bound URL of each scheme.
	urls map[string]string
}

func absolute(t *testing.T, path string) string {
	path, err := filepath.Abs(path)
	check(t, err)
	return path
}

func builtBinary(t *testing.T) string { return absolute(t, filepath.Join(root, "build/trivium")) }

// launch starts a program in a folder. The test's end kills it, and shows its output after a failure.
func launch(t *testing.T, folder, program string, arguments ...string) *broker {
	t.Helper()
	started, err := process.Start(folder, program, arguments...)
	check(t, err)
	t.Cleanup(func() {
		if started.Kill(); t.Failed() {
			t.Logf("the output of %s %q:\n%s", program, arguments, started.Log())
		}
	})
	return &broker{process: started}
}

// serve returns a Trivium that is ready, and that must stop cleanly at the test's end.
func serve(t *testing.T, folder, binary string, flags ...string) *broker {
	t.Helper()
	started := launch(t, folder, binary, append([]string{"run"}, flags...)...)
	t.Cleanup(func() {
		if err := started.process.Stop(); err != nil {
			t.Errorf("the broker did not stop cleanly: %v", err)
		}
	})
	started.awaitLog(t, process.Ready)
	started.urls = started.process.URLs()
	return started
}

// startBroker runs the built binary with the YAML as its file. Unless that has acceptors, it gets a plain one.
func startBroker(t *testing.T, yaml string) *broker {
	t.Helper()
	folder := t.TempDir()
	if !strings.Contains(yaml, "acceptors:") {
		yaml += "\nacceptors: [{url: 'tcp://127.0.0.1:0'}]\n"
	}
	check(t, os.WriteFile(filepath.Join(folder, "trivium.yaml"), []byte(yaml), 0o600))
	return serve(t, folder, builtBinary(t), "--config", "trivium.yaml", "--data", "data", "--admin", "off")
}

// awaitLog waits for one line that has all the parts.
func (broker *broker) awaitLog(t *testing.T, parts ...string) {
	t.Helper()
	check(t, broker.process.AwaitLine(parts...))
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
