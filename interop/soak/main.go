// Command soak keeps a broker busy with mixed work for a long time, and fails unless
// every message is accounted for and the broker's resources level off.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"time"
)

const samples = 120

func main() {
	binary := flag.String("binary", "build/trivium", "the broker to run")
	duration := flag.Duration("duration", 20*time.Minute, "how long the work goes on")
	flag.Parse()
	if err := run(*binary, *duration); err != nil {
		log.Fatal(err)
	}
}

func run(binary string, duration time.Duration) (err error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	served, err := startBroker(binary)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, served.stop()) }()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	end, tallies := time.Now().Add(duration), make([]tally, len(workloads))
	var working sync.WaitGroup
	for index, work := range workloads {
		working.Go(func() {
			if err := work.repeat(ctx, served, end, &tallies[index]); err != nil {
				fail(fmt.Errorf("%s: %w", work.name, err))
			}
		})
	}
	var history []usage
	for tick := time.Tick(duration / samples); ctx.Err() == nil && time.Now().Before(end); <-tick {
		used, err := served.usage(ctx)
		if err != nil {
			fail(err)
		}
		history = append(history, used)
	}
	working.Wait()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}

	fmt.Print("| Work | Rounds | Messages |\n|---|--:|--:|\n")
	var received int64
	for index, done := range tallies {
		fmt.Printf("| %s | %d | %d |\n", workloads[index].name, done.rounds, done.messages)
		received += done.messages
	}
	return errors.Join(judgeLevels(os.Stdout, history), served.account(ctx, received))
}
