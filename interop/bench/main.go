//go:build linux

// Command bench compares Trivium with other brokers on this machine, and then puts
// it through scenarios of its own. Run it from the repository's root;
// docs/performance.md has the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// bench is one invocation.
type bench struct {
	duration time.Duration
	repeats  int
	scale    float64
	install  bool
	// build holds what is installed, and scratch what is removed afterwards.
	build, scratch string
	// binary is Trivium.
	binary                    string
	brokerCore, generatorCore int
}

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	b := new(bench)
	rowNames := flag.String("rows", "all", "rows to measure, or none: "+names(allRows))
	brokerNames := flag.String("brokers", "all", "brokers to measure them on: "+names(allBrokers))
	scenarioNames := flag.String("scenarios", "", "scenarios to run, all or none (default all, unless -rows or -brokers is given): "+names(allScenarios))
	flag.DurationVar(&b.duration, "duration", 1500*time.Millisecond, "length of each measurement")
	flag.IntVar(&b.repeats, "repeats", 3, "measurements of each row on each broker")
	flag.Float64Var(&b.scale, "scale", 1, "factor on the scenarios' counts and sizes, the idle connections and the warm-up, for a quick try")
	flag.BoolVar(&b.install, "install", true, "install the peers that are missing under build/")
	flag.StringVar(&b.binary, "binary", "", "a Trivium binary to measure (default: build one)")
	flag.Parse()
	if flag.NArg() > 0 || b.duration <= 0 || b.repeats < 1 || !(b.scale >= 0.001 && b.scale <= 1) {
		return errors.New("bench takes no arguments, a positive -duration and -repeats, and a -scale from 0.001 to 1")
	}
	given := map[string]bool{}
	flag.Visit(func(set *flag.Flag) { given[set.Name] = true })
	switch comparing := given["rows"] || given["brokers"]; {
	case !given["scenarios"] && !comparing:
		*scenarioNames = "all"
	case !comparing:
		*rowNames = "none"
	}
	rows, rowsErr := choose(allRows, *rowNames)
	brokers, brokersErr := choose(allBrokers, *brokerNames)
	scenarios, scenariosErr := choose(allScenarios, *scenarioNames)
	if err := errors.Join(rowsErr, brokersErr, scenariosErr); err != nil {
		return err
	}

	if err := b.makeScratch(); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(b.scratch) }()
	if b.binary == "" && (len(scenarios) > 0 || slices.Contains(brokers, trivium)) {
		b.binary = filepath.Join(b.scratch, "trivium")
		if err := execute(ctx, nil, "go", "build", "-o", b.binary, "./cmd/trivium"); err != nil {
			return err
		}
	}
	// Installing comes first, while this process and its children still have every core.
	entrants := b.prepare(ctx, brokers, rows)
	if err := b.pin(ctx); err != nil {
		return err
	}
	if err := b.describeMachine(); err != nil {
		return err
	}
	return errors.Join(b.compare(ctx, entrants, rows), b.runScenarios(ctx, scenarios), ctx.Err())
}

func (b *bench) makeScratch() (err error) {
	if _, err := os.Stat("interop/bench"); err != nil {
		return errors.New("run bench from the repository's root")
	}
	if b.build, err = filepath.Abs("build"); err != nil {
		return err
	}
	if err := os.MkdirAll(b.build, 0o750); err != nil {
		return err
	}
	// Not in the temporary directory, which may be in memory.
	b.scratch, err = os.MkdirTemp(b.build, "bench-")
	return err
}

func (b *bench) scaled(count int64) int64 {
	return max(int64(float64(count)*b.scale), 1)
}

func names[Item fmt.Stringer](items []Item) string {
	var all []string
	for _, item := range items {
		all = append(all, item.String())
	}
	return strings.Join(all, ", ")
}

func choose[Item fmt.Stringer](items []Item, list string) (chosen []Item, err error) {
	switch list {
	case "all":
		return items, nil
	case "none", "":
		return nil, nil
	}
	for name := range strings.SplitSeq(list, ",") {
		index := slices.IndexFunc(items, func(item Item) bool { return item.String() == strings.TrimSpace(name) })
		if index < 0 {
			return nil, fmt.Errorf("%q is not one of %s", name, names(items))
		}
		chosen = append(chosen, items[index])
	}
	return chosen, nil
}
