//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/freeport"
	"github.com/trivium-mq/trivium/internal/postgrestest"
	"github.com/trivium-mq/trivium/interop/faults/history"
)

const (
	// patience bounds each wait. Only a failing run uses it up.
	patience     = 3 * time.Minute
	pollInterval = 50 * time.Millisecond
	// leastBetweenFaults messages must be confirmed, and as many acked, before the next fault.
	leastBetweenFaults = 50
)

// trial is one set-up's run. Its first error ends ctx, and with that every wait and every client.
type trial struct {
	setup
	options
	directory string
	ctx       context.Context
	fail      context.CancelCauseFunc

	brokers []*broker
	// Producers connect to entries, and consumers to exits.
	entries, exits []*broker
	database       *postgrestest.Server

	history            history.Recorder
	producers, clients sync.WaitGroup
	sessions           atomic.Int64
	randoms            uint64
	// subscribed is set once every broker is known to send to the durable subscriptions.
	subscribed, draining atomic.Bool
	// complaint is the latest error that a client got from a broker that was there.
	complaint atomic.Pointer[error]
	lateSends int
}

func (t *trial) failed(err error) bool {
	if err != nil {
		t.fail(err)
	}
	return t.ctx.Err() != nil
}

// run returns with the history complete, or else with the reason why it is not.
func (t *trial) run(ctx context.Context) error {
	t.ctx, t.fail = context.WithCancelCause(ctx)
	defer t.clear()
	if t.failed(t.prepare()) {
		return context.Cause(t.ctx)
	}
	if t.short {
		if t.database != nil {
			// Each kill waits for a lease to end, so only those that are particular to a pair stay.
			t.faults = t.faults[len(killFaults):]
		}
		t.count = len(t.faults)
	}
	blows := plan(t.newRandom(), t.faults, t.brokers, cmp.Or(t.faultCount, t.count))
	for _, b := range t.brokers {
		b.start()
	}
	t.awaitStarts()
	t.startConsumers(slices.Concat(flowing, []string{"plain", "grouped", "grouped", "input"})...)
	t.startProducers()
	active := t.awaitProgress("at the start")
	t.subscribed.Store(true)
	for number, b := range blows {
		if t.ctx.Err() != nil {
			break
		}
		if t.rules.Pair && b.first != active {
			b.first, b.second = b.second, b.first
		}
		note := history.Event{Broker: b.first.name, Note: fmt.Sprintf("fault %d (%s)", number+1, b.name)}
		if t.verbose {
			fmt.Printf("%s %s: %s, %s\n", time.Now().Format("15:04:05.000"), t.name, note.Note, note.Broker)
		}
		t.history.Add(history.Fault, note)
		b.inject(t, b)
		for _, b := range t.brokers {
			if b.relay != nil {
				b.relay.Mend()
			}
		}
		t.awaitStarts()
		t.history.Add(history.Healed, note)
		active = t.awaitProgress("after " + note.Note)
	}
	t.drain()
	return context.Cause(t.ctx)
}

func (t *trial) prepare() error {
	for _, name := range t.setup.brokers {
		t.brokers = append(t.brokers, &broker{trial: t, name: name, address: t.reserve(), admin: t.reserve()})
	}
	t.entries, t.exits, t.rules.Least = t.brokers, t.brokers, leastBetweenFaults
	if err := os.Mkdir(t.directory, 0o700); err != nil {
		return err
	}
	return t.arrange(t)
}

// reserve keeps a port for the whole trial, so that nobody takes it while its broker is down.
func (t *trial) reserve() string {
	address, release, err := freeport.Reserve()
	if !t.failed(err) {
		context.AfterFunc(t.ctx, release)
	}
	return address
}

func (t *trial) clear() {
	t.fail(nil)
	t.producers.Wait()
	t.clients.Wait()
	for _, b := range t.brokers {
		if b.kill(); b.relay != nil {
			b.relay.Close()
		}
	}
	if t.database != nil {
		_ = os.WriteFile(filepath.Join(t.directory, "database.log"), []byte(t.database.Log()), 0o600)
		t.database.Close()
	}
}

// newRandom gives the plan and each client a sequence of its own, whichever set-ups run beside this one.
func (t *trial) newRandom() *rand.Rand {
	t.randoms++
	return rand.New(rand.NewPCG(t.seed, uint64(crc32.ChecksumIEEE([]byte(t.name)))<<32|t.randoms))
}

// repeat has a client connect again and again.
func (t *trial) repeat(group *sync.WaitGroup, wanted func() bool, visit func(*rand.Rand) error) {
	random := t.newRandom()
	group.Go(func() {
		for t.ctx.Err() == nil && wanted() {
			if err := visit(random); err != nil && !errors.Is(err, syscall.ECONNREFUSED) {
				t.complaint.Store(&err)
			}
			t.sleep(time.Duration(20+random.IntN(100)) * time.Millisecond)
		}
	})
}

func (t *trial) sleep(duration time.Duration) {
	select {
	case <-time.After(duration):
	case <-t.ctx.Done():
	}
}

// await fails the trial with the obstacle's own words if they do not cease. It counts
// its sleeps and not the time, so that its patience grows when the machine is starved.
func (t *trial) await(obstacle func() string) {
	for began, slept := time.Now(), time.Duration(0); t.ctx.Err() == nil; slept += pollInterval {
		remaining := obstacle()
		if remaining == "" {
			return
		}
		if slept > patience {
			t.fail(fmt.Errorf("for %s, %s; a client's latest error was: %w",
				time.Since(began).Round(time.Second), remaining, *cmp.Or(t.complaint.Load(), new(errors.New("none")))))
		}
		t.sleep(pollInterval)
	}
}

func (t *trial) awaitStarts() {
	for _, b := range t.brokers {
		t.await(func() string {
			if b.started() {
				return ""
			}
			return b.name + " has not started"
		})
	}
}

func (t *trial) awaitConfirmations(b *broker) {
	mark := len(t.history.Events())
	t.await(func() string {
		if history.Measure(t.history.Events()[mark:]).Confirmed[b.name] > 0 {
			return ""
		}
		return b.name + " has not taken over"
	})
}

// awaitProgress waits until new messages have gone every way that there is, and
// returns the broker that confirmed last.
func (t *trial) awaitProgress(when string) (active *broker) {
	mark := len(t.history.Events())
	t.await(func() string {
		stretch := t.history.Events()[mark:]
		progress := history.Measure(stretch)
		if confirmed, passed := progress.Totals(); min(confirmed, passed) < leastBetweenFaults {
			return fmt.Sprintf("only %d messages were confirmed and %d acked %s", confirmed, passed, when)
		}
		for _, queue := range flowing {
			idle := slices.DeleteFunc(slices.Clone(t.entries), func(b *broker) bool { return progress.Passed[history.Route{Broker: b.name, Queue: queue}] > 0 })
			if len(idle) == len(t.entries) || len(idle) > 0 && !t.rules.Pair {
				return fmt.Sprintf("nothing has passed from %s to %s %s", idle[0].name, queue, when)
			}
		}
		for _, event := range stretch {
			if event.Kind == history.Confirmed {
				active = t.brokers[slices.Index(t.setup.brokers, event.Broker)]
			}
		}
		return ""
	})
	return active
}

// drain ends the sending, and has the consumers empty every queue.
func (t *trial) drain() {
	t.draining.Store(true)
	overdue := time.AfterFunc(patience, func() { t.fail(errors.New("a producer never got its answer")) })
	t.producers.Wait()
	overdue.Stop()
	t.startConsumers(outputs...)
	// Brokers are asked one by one, and a message may move meanwhile. So they must
	// be empty several times over, and for longer if the history has a gap.
	empty, seen := 0, 0
	t.await(func() string {
		backlog, events := t.backlog(), t.history.Events()
		if empty++; backlog != "" || len(events) != seen {
			empty, seen = 0, len(events)
		}
		if empty == 5 {
			if _, violations := history.Check(events, t.rules); len(violations) == 0 {
				return ""
			}
		}
		if empty == 100 {
			return ""
		}
		return cmp.Or(backlog, "the clients have not come to rest")
	})
}

// backlog names a queue that has messages, those of links included.
func (t *trial) backlog() string {
	var silent []error
	for _, b := range t.brokers {
		queues, err := list[report.Queue](t.ctx, b, "queues?sort=messages&order=desc&limit=1")
		if err != nil {
			silent = append(silent, err)
		} else if len(queues) > 0 && queues[0].Messages > 0 {
			return fmt.Sprintf("%d messages have stayed in %s on %s", queues[0].Messages, queues[0].Name, b.name)
		}
	}
	// A standby has no queues to show.
	if len(silent) == 0 || len(silent) == 1 && t.rules.Pair {
		return ""
	}
	return silent[0].Error()
}
