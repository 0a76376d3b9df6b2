// Package linktest runs brokers that can crash, and proxies between them, for the tests
// of bridges, mirrors and clusters. It is a part of the broker and not for import.
package linktest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/connectors/links/cluster"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/assembly"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/invm"
	"github.com/trivium-mq/trivium/protocols/amqp"
)

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Site is a broker on a disk that can lose power. Others reach it through its door,
// whose port outlasts a restart.
type Site struct {
	T testing.TB
	// These are read at each start.
	Config   settings.Config
	Resolver cluster.Resolver
	Files    *faulty.FileSystem
	ClientID string

	Door *Door
	// Outward are the doors through which it dials.
	Outward []*Door

	// Running is nil while it is stopped.
	Running *assembly.Broker
	ID      string
	Client  connectors.Connection

	protocols []assembly.Protocol
	connector *invm.Connector
	mutex     sync.Mutex
	log       bytes.Buffer
}

// NewSite returns one that serves AMQP and more, and has not started. It fails the test
// if its log tells of a panic.
func NewSite(t testing.TB, name string, more ...assembly.Protocol) *Site {
	t.Helper()
	s := &Site{T: t, Files: faulty.New(), Door: NewDoor(t), protocols: append([]assembly.Protocol{{New: amqp.New, Codec: amqp.Codec}}, more...)}
	s.Config = settings.Config{
		Name: name, DataDirectory: t.TempDir(), Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}}, Logger: slog.New(slog.NewTextHandler(s, nil)),
		// No queue is auto-deleted under a test that is slow.
		AddressQueueScanPeriod: time.Hour,
	}
	t.Cleanup(func() {
		s.Stop()
		if t.Failed() || strings.Contains(s.Logged(), "panic") {
			t.Errorf("the log of %s (%s):\n%s", name, s.ID, s.Logged())
		}
	})
	return s
}

// Start opens the door, too.
func (s *Site) Start() {
	s.T.Helper()
	running, err := assembly.Start(assembly.Options{
		Config: s.Config, FileSystem: s.Files, Resolver: s.Resolver, Protocols: s.protocols,
		Attach: func(broker *core.Broker) func() {
			s.connector = invm.New(broker)
			return s.connector.Close
		},
	})
	Must(s.T, err)
	s.Running, s.ID = running, running.Core().NodeID()
	s.Door.LeadTo(s.Address())
	s.Client = s.Connect(s.ClientID)
}

// Stop does nothing to a site that is stopped.
func (s *Site) Stop() {
	if s.Running != nil {
		s.Door.LeadTo("")
		Must(s.T, s.Running.Stop())
		s.Running = nil
	}
}

// Crash cuts the power. Nothing that the broker does from then on reaches another.
func (s *Site) Crash(seed uint64) {
	s.Door.LeadTo("")
	defer Shut(s.Outward...)()
	after := s.Files.PowerLoss(seed)
	s.Stop()
	s.Files = after
}

// Address is the acceptor's, behind the door.
func (s *Site) Address() string { return s.Running.Endpoints()[0].Address() }

// Core is that of the running broker.
func (s *Site) Core() *core.Broker { return s.Running.Core() }

// Operator may do anything.
func (s *Site) Operator() core.Operator { return s.Core().Operate(access.System()) }

// Context bounds a call that should not take long.
func (s *Site) Context() context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	s.T.Cleanup(cancel)
	return ctx
}

// Count is -1 for a queue that does not exist.
func (s *Site) Count(queue string) int {
	facts, found := s.Core().FindQueue(queue)
	if !found {
		return -1
	}
	return int(facts.Messages)
}

// AwaitCount waits for a Count.
func (s *Site) AwaitCount(queue string, count int) {
	s.T.Helper()
	brokertest.Eventually(s.T, fmt.Sprintf("%d messages in %s of %s", count, queue, s.Config.Name), func() bool { return s.Count(queue) == count })
}

// Write takes the broker's log.
func (s *Site) Write(line []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.log.Write(line)
}

// Logged includes earlier starts.
func (s *Site) Logged() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.log.String()
}

// AwaitLog waits for a part of the log.
func (s *Site) AwaitLog(part string) {
	s.T.Helper()
	brokertest.Eventually(s.T, s.Config.Name+" to log "+part, func() bool { return strings.Contains(s.Logged(), part) })
}
