package assembly

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/analyzer"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/failover"
	"github.com/trivium-mq/trivium/protocols"
)

func primaryConfig(t *testing.T, log slog.Handler) (config settings.Config, lock string) {
	config = settings.Config{
		DataDirectory: t.TempDir(), HAPolicy: settings.HAPolicy{Role: settings.Primary}, CriticalAnalyzer: new(false), Logger: slog.New(log),
	}
	return config, filepath.Join(config.DataDirectory, failover.JournalFolder, "lock")
}

func await(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func TestALockThatIsLostDuringATakeoverIsLogged(t *testing.T) {
	var log bytes.Buffer
	config, lock := primaryConfig(t, slog.NewTextHandler(&log, nil))
	terms, refusal := 0, errors.New("the protocol does not start")
	broker, err := Start(Options{Config: config, Protocols: []Protocol{{New: func(*core.Broker) (protocols.Protocol, error) {
		if terms++; terms == 1 {
			return nil, errors.Join(refusal, os.Remove(lock))
		}
		return nil, refusal
	}}}})
	if err != nil {
		t.Fatal(err)
	}
	awaitDone(t, broker)
	<-broker.stopped
	if terms != 2 || !errors.Is(broker.Err(), refusal) || !strings.Contains(log.String(), `before it could serve" component=failover role=primary reason="`+failover.ErrLockLost.Error()) {
		t.Errorf("after %d terms the broker stopped with %v, and logged:\n%s", terms, broker.Err(), &log)
	}
}

func TestAHangIsForgottenWithItsTerm(t *testing.T) {
	config, lock := primaryConfig(t, slog.DiscardHandler)
	broker, err := Start(Options{Config: config})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = broker.Stop() }()
	watching := analyzer.Start(analyzer.Options{
		Probes: map[string]func(){"hung": func() { <-t.Context().Done() }}, Timeout: time.Millisecond, CheckPeriod: time.Millisecond, Log: config.Logger,
	})
	t.Cleanup(watching.Wait)
	defer watching.Stop()
	broker.analyzer.Store(watching)
	await(t, "the broker is unhealthy", func() bool { return node{broker}.Health() != nil })
	if err := os.Remove(lock); err != nil {
		t.Fatal(err)
	}
	await(t, "the broker is healthy again", func() bool { return node{broker}.Health() == nil })
}
