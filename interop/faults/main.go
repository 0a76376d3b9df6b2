//go:build linux

// Command faults kills, pauses and cuts off real brokers under durable load, and then
// checks what their clients saw. docs/faults.md describes it.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/trivium-mq/trivium/interop/faults/history"
)

// shownViolations of each kind are printed with their evidence.
const shownViolations = 2

type options struct {
	binary                   string
	seed                     uint64
	lease                    time.Duration
	faultCount               int
	short, sabotage, verbose bool
}

func main() {
	var chosen options
	flag.StringVar(&chosen.binary, "binary", "build/trivium", "the broker to run")
	flag.Uint64Var(&chosen.seed, "seed", 1, "chooses the faults, their targets and their lengths")
	flag.IntVar(&chosen.faultCount, "faults", 0, "faults for each set-up; 0 leaves that to the set-up")
	flag.DurationVar(&chosen.lease, "lease", 0, "lock-expiration on PostgreSQL; 0 fits it to the machine")
	flag.BoolVar(&chosen.short, "short", false, "one fault of each kind")
	flag.BoolVar(&chosen.sabotage, "sabotage", false, "turn duplicate detection off and give each of a pair its own store; the run should fail")
	flag.BoolVar(&chosen.verbose, "v", false, "print each fault")
	names := flag.String("setups", "cluster,bridge,directory,postgres", "the set-ups, which run side by side")
	flag.Parse()
	if err := run(chosen, strings.Split(*names, ",")); err != nil {
		fmt.Fprintln(os.Stderr, "faults:", err)
		os.Exit(1)
	}
}

func run(chosen options, names []string) (err error) {
	if chosen.faultCount < 0 || flag.NArg() > 0 {
		return errors.New("give flags only, and no negative number of faults")
	}
	if chosen.binary, err = filepath.Abs(chosen.binary); err != nil {
		return err
	}
	var trials []*trial
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		index := slices.IndexFunc(setups, func(known setup) bool { return known.name == name })
		if index < 0 {
			return fmt.Errorf("%q is no set-up; choose from %s", name, flag.Lookup("setups").DefValue)
		}
		trials = append(trials, &trial{setup: setups[index], options: chosen})
	}
	directory, err := os.MkdirTemp("", "trivium-faults-")
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Printf("Seed %d, in %s\n", chosen.seed, directory)
	passed := make([]bool, len(trials))
	var running sync.WaitGroup
	for index, t := range trials {
		t.directory = filepath.Join(directory, t.name)
		running.Go(func() {
			began := time.Now()
			err := t.run(ctx)
			var verdict string
			verdict, passed[index] = t.judge(err, time.Since(began))
			fmt.Print(verdict)
		})
	}
	running.Wait()
	if slices.Contains(passed, false) {
		return fmt.Errorf("seed %d failed; histories, logs and data are in %s", chosen.seed, directory)
	}
	return os.RemoveAll(directory)
}

// judge checks the history, and saves it unless all is well.
func (t *trial) judge(runErr error, took time.Duration) (verdict string, passed bool) {
	events := t.history.Events()
	figures, violations := history.Check(events, t.rules)
	passed = runErr == nil && len(violations) == 0
	text := new(strings.Builder)
	fmt.Fprintf(text, "%s: %s after %d faults in %s\n", t.name, map[bool]string{true: "ok", false: "FAILED"}[passed], figures.Faults, took.Round(time.Second))
	fmt.Fprintf(text, "  %d sends confirmed, %d in doubt; %d acks confirmed, %d redeliveries; %d commits, %d rollbacks; %d moves of a group",
		figures.Confirmed, figures.InDoubt, figures.Acked, figures.Redelivered, figures.Committed, figures.Aborted, figures.GroupMoves)
	if t.rules.Pair {
		fmt.Fprintf(text, "; %d takeovers", figures.Takeovers)
	}
	if t.database != nil {
		fmt.Fprintf(text, ", %d sends to a deposed broker, a lease of %s", t.lateSends, t.lease)
	}
	fmt.Fprintln(text)
	if passed {
		return text.String(), true
	}
	if runErr != nil {
		fmt.Fprintf(text, "  %v\n", runErr)
		// Without the drain, a message that is missing may just be waiting.
		violations = slices.DeleteFunc(violations, func(v history.Violation) bool { return v.Breach == history.Lost || v.Breach == history.Torn })
	}
	counts := map[history.Breach]int{}
	for _, violation := range violations {
		if counts[violation.Breach]++; counts[violation.Breach] <= shownViolations {
			fmt.Fprintf(text, "  %s: %s\n", violation.Breach, violation.Text)
			for _, at := range violation.Evidence {
				fmt.Fprintf(text, "    line %d: %s\n", at+1, events[at])
			}
		}
	}
	for _, breach := range slices.Sorted(maps.Keys(counts)) {
		fmt.Fprintf(text, "  %s: %d in all\n", breach, counts[breach])
	}
	if err := save(filepath.Join(t.directory, "history.jsonl"), events); err != nil {
		fmt.Fprintf(text, "  the history was not saved: %v\n", err)
	}
	return text.String(), false
}

func save(path string, events []history.Event) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	lines := bufio.NewWriter(file)
	for _, event := range events {
		fmt.Fprintln(lines, event)
	}
	return errors.Join(lines.Flush(), file.Close())
}
