// Package matrix runs every scenario between every two clients against a broker,
// and reports the result. It is a part of the broker and not for import.
package matrix

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/interop/drivers"
)

const (
	// parallelCells hides the time that cells spend waiting for syncs and timers.
	parallelCells = 16
	// startTimeout allows for a JVM that starts on a busy machine.
	startTimeout = 2 * time.Minute
)

// Broker is the broker under test.
type Broker struct {
	Name string
	URLs map[Endpoint]string
	// Restart stops the broker and returns once it serves again at the same URLs.
	// Without it, the scenario that needs it is skipped.
	Restart func() error
	// Connector is set for a broker in this process.
	Connector func() connectors.Connector
}

// Options say what to run.
type Options struct {
	Broker Broker
	// Root is the repository, where the drivers are.
	Root string
	// Senders, Receivers and Scenarios are names. None means all, less the clients that the broker has no URL for.
	Senders, Receivers, Scenarios []string
	// Timeout bounds each step of a scenario.
	Timeout time.Duration
	// MQTTQueuePrefix makes an MQTT subscription a consumer of a queue.
	MQTTQueuePrefix string

	AuthorityFile  string
	User, Password string
}

// Status is how a cell ended.
type Status string

// The statuses.
const (
	Passed        Status = "passed"
	Failed        Status = "failed"
	Inexpressible Status = "inexpressible"
	Skipped       Status = "skipped"
)

// Result is the outcome of one cell.
type Result struct {
	Scenario, Sender, Receiver string

	Status Status
	// Reason explains any status but Passed.
	Reason   string
	Duration time.Duration
}

// Run runs the matrix. An error means that it could not: a failed cell is in the report.
func Run(options Options) (*Report, error) {
	start := time.Now()
	scenarios, err := choose("scenario", Scenarios, options.Scenarios, func(scenario Scenario) string { return scenario.Name })
	if err != nil {
		return nil, err
	}
	parties := map[string]*party{}
	defer func() {
		for _, party := range parties {
			party.driver.Close()
		}
	}()
	report := &Report{Broker: options.Broker.Name, Scenarios: scenarios}
	if report.Senders, err = options.startClients(options.Senders, parties); err != nil {
		return nil, err
	}
	if report.Receivers, err = options.startClients(options.Receivers, parties); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for _, party := range parties {
		if err := party.driver.Ping(ctx); err != nil {
			return nil, fmt.Errorf("client %s does not run (`make clients` installs it): %w", party.Name, err)
		}
	}

	first, second := options.plan(report, parties)
	runAll(first)
	if len(second) > 0 {
		if err := options.Broker.Restart(); err != nil {
			return nil, fmt.Errorf("restart the broker: %w", err)
		}
		runAll(second)
	}
	report.Duration = time.Since(start)
	return report, nil
}

// startClients starts the drivers that are not among the parties yet, and returns the chosen clients' names.
func (options *Options) startClients(wanted []string, parties map[string]*party) (names []string, err error) {
	clients, err := choose("client", Clients, wanted, func(client Client) string { return client.Name })
	if err != nil {
		return nil, err
	}
	for _, client := range clients {
		if options.Broker.URLs[client.Endpoint] == "" && (client.Endpoint != inVM || options.Broker.Connector == nil) {
			if len(wanted) == 0 {
				continue
			}
			return nil, fmt.Errorf("client %s needs an endpoint that this broker was not given: %s", client.Name, client.Endpoint)
		}
		names = append(names, client.Name)
		if parties[client.Name] != nil {
			continue
		}
		var driver *drivers.Driver
		if client.Command == nil {
			driver = client.inProcess(options.Broker)
		} else if driver, err = drivers.Start(client.Command(options.Root)...); err != nil {
			return nil, fmt.Errorf("client %s does not start (`make clients` installs it): %w", client.Name, err)
		}
		parties[client.Name] = &party{Client: client, driver: driver}
	}
	return names, nil
}

func choose[Item any](what string, all []Item, wanted []string, nameOf func(Item) string) (chosen []Item, err error) {
	var known []string
	for _, item := range all {
		known = append(known, nameOf(item))
		if len(wanted) == 0 || slices.Contains(wanted, nameOf(item)) {
			chosen = append(chosen, item)
		}
	}
	for _, name := range wanted {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("no %s is named %q; there are %s", what, name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

// plan adds every cell to the report, and returns the work before and after the one restart.
func (options *Options) plan(report *Report, parties map[string]*party) (first, second []func()) {
	run := "interop" + strings.ToLower(rand.Text()[:6])
	for _, scenario := range report.Scenarios {
		for _, sender := range report.Senders {
			for _, receiver := range report.Receivers {
				result := &Result{Scenario: scenario.Name, Sender: sender, Receiver: receiver, Status: Passed}
				report.Results = append(report.Results, result)
				cell := &cell{
					Result: result, options: options, sender: parties[sender], receiver: parties[receiver],
					prefix: fmt.Sprint(run, "-", len(report.Results)), open: map[*connection]bool{},
				}
				if result.Reason = scenario.inexpressible(cell.sender.Client, cell.receiver.Client); result.Reason != "" {
					result.Status = Inexpressible
					continue
				}
				if scenario.afterRestart != nil {
					if options.Broker.Restart == nil {
						result.Status, result.Reason = Skipped, "no command was given to restart the broker"
						continue
					}
					second = append(second, func() {
						if result.Status == Passed {
							cell.perform(scenario.afterRestart)
						}
					})
				}
				first = append(first, func() { cell.perform(scenario.run) })
			}
		}
	}
	return first, second
}

func runAll(tasks []func()) {
	var running sync.WaitGroup
	slots := make(chan struct{}, parallelCells)
	for _, task := range tasks {
		slots <- struct{}{}
		running.Go(func() {
			task()
			<-slots
		})
	}
	running.Wait()
}
