// Package matrix runs every scenario between every two clients against a broker,
// and reports the result. It is a part of the broker and not for import.
package matrix

import (
	"cmp"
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
	// Far, unless nil, is another node of the same cluster, where the receivers connect.
	Far *Broker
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
	started := map[driverKey]*drivers.Driver{}
	defer func() {
		for _, driver := range started {
			driver.Close()
		}
	}()
	report := &Report{Broker: options.Broker.Name, Scenarios: scenarios}
	senders, err := options.startClients(options.Senders, &options.Broker, started)
	if err != nil {
		return nil, err
	}
	receivers, err := options.startClients(options.Receivers, cmp.Or(options.Broker.Far, &options.Broker), started)
	if err != nil {
		return nil, err
	}
	report.Senders, report.Receivers = namesOf(senders), namesOf(receivers)
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	for key, driver := range started {
		if err := driver.Ping(ctx); err != nil {
			return nil, fmt.Errorf("client %s does not run (`make clients` installs it): %w", key.client, err)
		}
	}

	first, second := options.plan(report, senders, receivers)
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

// driverKey has a broker only for a driver in this process, which may be bound to one.
type driverKey struct {
	client string
	broker *Broker
}

func namesOf(parties []*party) (names []string) {
	for _, party := range parties {
		names = append(names, party.Name)
	}
	return names
}

// startClients returns the chosen clients of a broker, and starts the drivers that have not been started.
func (options *Options) startClients(wanted []string, broker *Broker, started map[driverKey]*drivers.Driver) (parties []*party, err error) {
	clients, err := choose("client", Clients, wanted, func(client Client) string { return client.Name })
	if err != nil {
		return nil, err
	}
	for _, client := range clients {
		if broker.URLs[client.Endpoint] == "" && (client.Endpoint != inVM || broker.Connector == nil) {
			if len(wanted) == 0 {
				continue
			}
			return nil, fmt.Errorf("client %s needs an endpoint that this broker was not given: %s", client.Name, client.Endpoint)
		}
		key := driverKey{client: client.Name}
		if client.Command == nil {
			key.broker = broker
		}
		driver := started[key]
		if driver == nil && client.Command == nil {
			driver = client.inProcess(*broker)
		} else if driver == nil {
			if driver, err = drivers.Start(client.Command(options.Root)...); err != nil {
				return nil, fmt.Errorf("client %s does not start (`make clients` installs it): %w", client.Name, err)
			}
		}
		started[key] = driver
		parties = append(parties, &party{Client: client, driver: driver, broker: broker})
	}
	return parties, nil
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
func (options *Options) plan(report *Report, senders, receivers []*party) (first, second []func()) {
	run := "interop" + strings.ToLower(rand.Text()[:6])
	for _, scenario := range report.Scenarios {
		for _, sender := range senders {
			for _, receiver := range receivers {
				result := &Result{Scenario: scenario.Name, Sender: sender.Name, Receiver: receiver.Name, Status: Passed}
				report.Results = append(report.Results, result)
				cell := &cell{
					Result: result, options: options, sender: sender, receiver: receiver,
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
