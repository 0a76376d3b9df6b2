package assembly

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreCurrent())
}

func startOnFaultyDisk(t *testing.T, policy settings.AnalyzerPolicy, log io.Writer) (*Broker, *faulty.FileSystem) {
	disk := faulty.New()
	broker, err := Start(Options{FileSystem: disk, Config: settings.Config{
		Admin:                       settings.Admin{Listen: "127.0.0.1:0"},
		Acceptors:                   []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}},
		CriticalAnalyzerTimeout:     4 * time.Second,
		CriticalAnalyzerCheckPeriod: 20 * time.Millisecond,
		CriticalAnalyzerPolicy:      policy,
		Logger:                      slog.New(slog.NewTextHandler(log, nil)),
	}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = broker.Stop()
		// Stop gives up on a broker that hangs, whose goroutines end only once the disk is released.
		<-broker.stopped
	})
	return broker, disk
}

// write gives the journal something to sync.
func write(broker *Broker) {
	client := broker.Core().Connect(core.ClientOptions{Wake: func() {}})
	client.Write(store.Record{Space: store.MQTTRetainedSpace, Key: "key", Value: []byte("value")})
	client.Sync(func(error) {})
	client.Run()
	client.Close(false)
}

func health(t *testing.T, broker *Broker) (int, string) {
	request, _ := http.NewRequest(http.MethodGet, broker.AdminURL()+"/healthz", nil)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(body)
}

func awaitDone(t *testing.T, broker *Broker) {
	select {
	case <-broker.Done():
	case <-time.After(time.Minute):
		t.Fatal("the broker did not stop")
	}
}

func TestAHungDiskUnderLogFailsTheHealthCheckOnly(t *testing.T) {
	t.Parallel()
	broker, disk := startOnFaultyDisk(t, "", io.Discard)
	if status, body := health(t, broker); status != http.StatusOK {
		t.Fatalf("a sound broker answers %d %s", status, body)
	}
	release := disk.Hang(faulty.Sync)
	defer release()
	write(broker)
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
		status, body := health(t, broker)
		if status == http.StatusServiceUnavailable && strings.Contains(body, `"journal"`) {
			break
		}
		if time.Now().After(deadline) {
			t.Fatalf("a hung broker answers %d %s", status, body)
		}
	}
	release()
	if err := broker.Stop(); err != nil {
		t.Errorf("Stop: %v", err)
	}
}

func TestAHungDiskUnderShutdownEndsThoughStoppingHangsToo(t *testing.T) {
	t.Parallel()
	broker, disk := startOnFaultyDisk(t, "shutdown", io.Discard)
	defer disk.Hang(faulty.Sync)()
	write(broker)
	awaitDone(t, broker)
	if err := broker.Stop(); err == nil || !strings.Contains(err.Error(), `"journal" has not answered`) {
		t.Errorf("Stop: %v", err)
	}
}

func TestAHungDiskUnderHaltEndsTheProcess(t *testing.T) {
	if os.Getenv("TRIVIUM_TEST_HALT") != "" {
		broker, disk := startOnFaultyDisk(t, settings.AnalyzerHalt, os.Stderr)
		defer disk.Hang(faulty.Sync)()
		write(broker)
		awaitDone(t, broker)
		return
	}
	t.Parallel()
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "TRIVIUM_TEST_HALT=1")
	log, _ := child.CombinedOutput()
	if child.ProcessState.ExitCode() != haltStatus || !strings.Contains(string(log), "component=journal") || !strings.Contains(string(log), "faulty.") {
		t.Errorf("want status %d and a dump that shows the disk; got %s and:\n%s", haltStatus, child.ProcessState, log)
	}
}

func TestAFailedSyncStopsTheBroker(t *testing.T) {
	t.Parallel()
	broker, disk := startOnFaultyDisk(t, "", io.Discard)
	disk.Fail(faulty.Sync, syscall.EIO)
	write(broker)
	awaitDone(t, broker)
	if err := broker.Err(); err == nil || !strings.Contains(err.Error(), syscall.EIO.Error()) {
		t.Errorf("Err is %v", err)
	}
	<-broker.stopped
	if open := disk.OpenFiles(); open != 0 {
		t.Errorf("%d files are still open", open)
	}
}
