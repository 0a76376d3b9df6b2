package failover_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/failover"
)

func sharedDirectory(t *testing.T) shared {
	directory := t.TempDir()
	return func() trivium.Config { return trivium.Config{DataDirectory: directory} }
}

func TestPoliciesOnADirectory(t *testing.T) {
	t.Parallel()
	together(t, policies, sharedDirectory)
}

var lockLosses = map[string]func(lock string) error{
	"removed": os.Remove,
	"replaced by a copy": func(lock string) error {
		content, err := os.ReadFile(lock)
		return errors.Join(err, os.WriteFile(lock+".copy", content, 0o600), os.Rename(lock+".copy", lock))
	},
	"with another's epoch": func(lock string) error {
		file, err := os.OpenFile(lock, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = file.WriteString(`{"version":1,"epoch":2`)
		return errors.Join(err, file.Close())
	},
}

func TestABrokerWhoseLockIsLostConfirmsNothingMore(t *testing.T) {
	t.Parallel()
	for name, lose := range lockLosses {
		t.Run(name, func(t *testing.T) {
			config := sharedDirectory(t)()
			alone := start(t, config, trivium.HAPolicy{})
			alone.send("one")
			connection := alone.connect()
			must(t, lose(filepath.Join(config.DataDirectory, "journal", "lock")))
			if connection.Send(alone.ctx, orders, order("two")) == nil {
				t.Error("a message was confirmed without the lock")
			}
			<-alone.Done()
			if err := alone.Err(); err == nil || !strings.Contains(err.Error(), failover.ErrLockLost.Error()) {
				t.Errorf("the broker stopped with %v", err)
			}
			// A primary waits for the lock, which a broker that was slow to stop may still have.
			next := start(t, config, primary)
			next.awaitActive()
			next.expect("one")
		})
	}
}

func TestAPairGoesOnAfterItsLockIsLost(t *testing.T) {
	t.Parallel()
	for name, lose := range lockLosses {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			store := sharedDirectory(t)
			first := start(t, store(), primary)
			first.send("one")
			must(t, lose(filepath.Join(store().DataDirectory, "journal", "lock")))
			brokertest.Eventually(t, "the primary has stepped down and come back", func() bool {
				return strings.Count(first.logged(), "the broker is active") == 2
			})
			first.expect("one")
			must(t, first.Stop())
		})
	}
}

func TestALockFromANewerReleaseIsLeftAlone(t *testing.T) {
	config := sharedDirectory(t)()
	lock := filepath.Join(config.DataDirectory, "journal", "lock")
	must(t, errors.Join(os.Mkdir(filepath.Dir(lock), 0o750), os.WriteFile(lock, []byte(`{"version":2}`), 0o600)))
	_, err := trivium.Start(config)
	if content, _ := os.ReadFile(lock); err == nil || !strings.Contains(err.Error(), "format version 2") || string(content) != `{"version":2}` {
		t.Errorf("starting got %v, and left %q", err, content)
	}
}
