//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const (
	scenarioTimeout = 15 * time.Minute
	// patience is how long a scenario waits for something that should come at once.
	patience = time.Minute
)

// scenario measures Trivium alone, and fails if anything is lost.
type scenario struct {
	name string
	run  func(s *stage, ctx context.Context) error
}

func (s scenario) String() string { return s.name }

var allScenarios = []scenario{
	{"paging", (*stage).paging},
	{"selector", (*stage).selector},
	{"idle-subscription", (*stage).idleSubscription},
	{"block", (*stage).block},
	{"large", (*stage).large},
	{"orphans", (*stage).orphans},
	{"descriptors", (*stage).manyLarge},
	{"groups", (*stage).groups},
	{"devices", (*stage).devices},
	{"permissions", (*stage).permissions},
	{"links", (*stage).links},
	{"cluster", (*stage).cluster},
	{"failover-files", (*stage).failoverOnFiles},
	{"failover-postgres", (*stage).failoverOnDatabase},
	{"postgres", (*stage).databaseRate},
}

// stage is a scenario's broker and its part of the report.
type stage struct {
	trial
	// label is printed with the first figure.
	label string
}

func (b *bench) runScenarios(ctx context.Context, scenarios []scenario) (failures error) {
	if len(scenarios) == 0 {
		return nil
	}
	fmt.Printf("Trivium alone, at scale %g.\n\n| Scenario | Figure | Measured |\n|---|---|---|\n", b.scale)
	for _, next := range scenarios {
		if ctx.Err() != nil {
			break
		}
		s := &stage{trial: trial{broker: trivium, bench: b}, label: next.name}
		bounded, cancel := context.WithTimeout(ctx, scenarioTimeout)
		err := next.run(s, bounded)
		cancel()
		if err != nil {
			s.report("**failed**", "%s", plain(err.Error()))
			failures = errors.Join(failures, fmt.Errorf("scenario %s: %w", next.name, err))
			if s.configured != nil {
				log.Print("the broker's output ends with:\n", s.configured.lastOutput())
			}
		}
		failures = errors.Join(failures, s.clear())
	}
	return failures
}

func (s *stage) report(what, format string, values ...any) {
	fmt.Printf("| %s | %s | %s |\n", s.label, what, fmt.Sprintf(format, values...))
	s.label = ""
}

func (s *stage) clear() error {
	s.kill()
	s.process = nil
	if s.configured == nil {
		return nil
	}
	return os.RemoveAll(s.configured.directory)
}

// open starts a new broker in place of the last, with a limit on descriptors unless that is zero.
func (s *stage) open(ctx context.Context, configuration string, descriptors uint64) (err error) {
	if err := s.clear(); err != nil {
		return err
	}
	if s.configured, err = s.bench.configure(ctx, trivium); err != nil {
		return err
	}
	file, err := s.configured.write("trivium.yaml", "name: bench\n"+configuration+"\n")
	if err != nil {
		return err
	}
	s.configured.command = append(s.configured.command, "--config", file)
	s.configured.descriptors = descriptors
	return s.renew(ctx)
}

// queue and topic are links for durable messages.
func (s *stage) queue(protocol wire.Protocol, name string, headers ...string) wire.Link {
	return wire.Link{Endpoint: s.endpoint(protocol), Destination: perf.Destination(protocol, name, false), Durable: true, Headers: headers}
}

func (s *stage) topic(protocol wire.Protocol, name string, headers ...string) wire.Link {
	return wire.Link{Endpoint: s.endpoint(protocol), Destination: perf.Destination(protocol, name, true), Topic: true, Durable: protocol != wire.MQTT, Headers: headers}
}

// filling, draining and flowing are loads of 1 KiB messages.
func filling(to wire.Link, count int64) perf.Options {
	return perf.Options{Send: to, Producers: 1, Count: count, BodyBytes: kibibyte, Window: 1000, StallTimeout: patience}
}

func draining(from wire.Link, count int64) perf.Options {
	return perf.Options{Receive: from, Consumers: 1, Count: count, BodyBytes: kibibyte, Window: 1000, StallTimeout: patience}
}

func flowing(to, from wire.Link, count int64) perf.Options {
	options := filling(to, count)
	options.Receive, options.Consumers = from, 1
	return options
}

// job is work in the background.
type job[Result any] struct {
	done   chan struct{}
	result Result
	err    error
}

func background[Result any](work func() (Result, error)) *job[Result] {
	started := &job[Result]{done: make(chan struct{})}
	go func() {
		defer close(started.done)
		started.result, started.err = work()
	}()
	return started
}

func runInBackground(ctx context.Context, options perf.Options) *job[perf.Result] {
	return background(func() (perf.Result, error) { return perf.Run(ctx, options) })
}

func (j *job[Result]) wait() (Result, error) {
	<-j.done
	return j.result, j.err
}

func (j *job[Result]) finished() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

// diskMebibytes is the space that the data directory takes.
func (s *stage) diskMebibytes() (total float64) {
	s.visitFiles(func(_ string, file fs.FileInfo) {
		if details, ok := file.Sys().(*syscall.Stat_t); ok {
			total += float64(details.Blocks) * 512 / mebibyte
		}
	})
	return total
}

// visitFiles passes over the files that vanish meanwhile.
func (s *stage) visitFiles(visit func(path string, file fs.FileInfo)) {
	_ = filepath.Walk(s.data(), func(path string, file fs.FileInfo, err error) error {
		if err == nil && !file.IsDir() {
			visit(path, file)
		}
		return nil
	})
}

func rounded(duration time.Duration) time.Duration {
	return duration.Round(100 * time.Microsecond)
}
