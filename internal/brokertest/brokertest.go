// Package brokertest runs a real broker for a test, with only the protocols that
// the test names. It is a part of the broker and not for import.
package brokertest

import (
	"bytes"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/freeport"
)

// patience is generous, because tests share their machine.
const patience = time.Minute

// Protocol is a protocol package's New and Codec.
type Protocol = assembly.Protocol

// Broker is a broker that stops with its test.
type Broker struct {
	Core *core.Broker
	// Address is the first acceptor's HOST:PORT.
	Address string
	// AdminURL is empty unless the configuration asks for an admin port.
	AdminURL string

	test    testing.TB
	options assembly.Options
	running *assembly.Broker
	log     lockedBuffer
}

// Start runs a broker. Unless config says otherwise, it has a temporary data
// directory and listens on a free loopback port.
func Start(test testing.TB, config settings.Config, served ...Protocol) *Broker {
	test.Helper()
	return StartOn(test, nil, config, served...)
}

// StartOn is Start with files in the place of the real file system.
func StartOn(test testing.TB, files filesystem.FileSystem, config settings.Config, served ...Protocol) *Broker {
	test.Helper()
	broker := &Broker{test: test}
	if config.DataDirectory == "" {
		config.DataDirectory = test.TempDir()
	}
	config.Acceptors = slices.Clone(config.Acceptors)
	if len(config.Acceptors) == 0 {
		config.Acceptors = []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}}
	}
	// Another process must not get the port while the broker is stopped.
	for index, acceptor := range config.Acceptors {
		if scheme, anyPort := strings.CutSuffix(acceptor.URL, "127.0.0.1:0"); anyPort {
			config.Acceptors[index].URL = scheme + freeport.Address(test)
		}
	}
	var handler slog.Handler = slog.NewTextHandler(&broker.log, &slog.HandlerOptions{Level: slog.LevelDebug})
	if config.Logger != nil {
		handler = slog.NewMultiHandler(handler, config.Logger.Handler())
	}
	config.Logger = slog.New(handler)
	broker.options = assembly.Options{Config: config, Protocols: served, FileSystem: files}
	test.Cleanup(func() {
		broker.Stop()
		if strings.Contains(broker.Log(), " panic=") {
			test.Error("a session panicked")
		}
		if test.Failed() {
			test.Logf("the broker's log:\n%s", broker.Log())
		}
	})
	broker.start()
	return broker
}

func (broker *Broker) start() {
	broker.test.Helper()
	running, err := assembly.Start(broker.options)
	if err != nil {
		broker.test.Fatalf("starting the broker: %v", err)
	}
	endpoints := running.Endpoints()
	for index, endpoint := range endpoints {
		broker.options.Config.Acceptors[index].URL = endpoint.String()
	}
	broker.running, broker.Core, broker.Address = running, running.Core(), endpoints[0].Address()
	broker.AdminURL = running.AdminURL()
}

// URLs returns every acceptor's URL, as bound.
func (broker *Broker) URLs() []string {
	var urls []string
	for _, acceptor := range broker.options.Config.Acceptors {
		urls = append(urls, acceptor.URL)
	}
	return urls
}

// Restart stops the broker, if it runs, and starts it on the same data and ports.
func (broker *Broker) Restart() {
	broker.test.Helper()
	broker.Stop()
	broker.start()
}

// Stop stops the broker, and fails the test if the broker had failed.
func (broker *Broker) Stop() {
	broker.test.Helper()
	if broker.running == nil {
		return
	}
	if err := broker.running.Stop(); err != nil {
		broker.test.Errorf("stopping the broker: %v", err)
	}
	broker.running = nil
}

// Log returns all that the broker has logged, restarts included.
func (broker *Broker) Log() string {
	broker.log.mutex.Lock()
	defer broker.log.mutex.Unlock()
	return broker.log.buffer.String()
}

type lockedBuffer struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (locked *lockedBuffer) Write(data []byte) (int, error) {
	locked.mutex.Lock()
	defer locked.mutex.Unlock()
	return locked.buffer.Write(data)
}

// Eventually waits for condition, and ends the test if it does not come.
func Eventually(test testing.TB, what string, condition func() bool) {
	test.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			test.Fatalf("waited %s in vain for: %s", patience, what)
		}
	}
}
