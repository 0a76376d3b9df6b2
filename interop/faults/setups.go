//go:build linux

package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/internal/postgrestest"
	"github.com/trivium-mq/trivium/interop/faults/history"
)

// setup is a way to join brokers, with the faults that can befall it.
type setup struct {
	name    string
	brokers []string
	// arrange writes the configurations, and says where clients connect.
	arrange func(*trial) error
	rules   history.Rules
	faults  []fault
	// count is the number of faults in a full run.
	count int
}

var setups = []setup{
	{"cluster", []string{"east", "west", "north"}, arrangeCluster, history.Rules{}, linkFaults, 56},
	{"bridge", []string{"source", "target"}, arrangeBridge, history.Rules{OneCopy: true}, linkFaults, 80},
	{"directory", []string{"primary", "backup"}, arrangeDirectory, history.Rules{Pair: true, OneCopy: true}, directoryFaults, 133},
	{"postgres", []string{"primary", "backup"}, arrangePostgres, history.Rules{Pair: true, OneCopy: true}, postgresFaults, 72},
}

// common has no message dead-lettered, however often its consumers vanish.
const common = `name: %s
acceptors: [{url: 'tcp://%s'}]
address-settings: [{match: '#', max-delivery-attempts: -1}]
addresses:
  - {name: plain, anycast: [{name: plain}]}
  - {name: grouped, anycast: [{name: grouped}]}
  - {name: input, anycast: [{name: input}]}
  - {name: left, anycast: [{name: left}]}
  - {name: right, anycast: [{name: right}]}
`

const shortestLease, longestLease = 1500 * time.Millisecond, 10 * time.Second

// quickRetry lets a pause or a silence outlast a link within a second or so.
const quickRetry = "retry-interval: 50ms, max-retry-interval: 200ms, connection-ttl: 1s"

// configure takes more addresses first, if any, and then other settings.
func (b *broker) configure(format string, arguments ...any) error {
	return os.WriteFile(b.file(".yaml"), fmt.Appendf(fmt.Appendf(nil, common, b.name, b.address), format+"\n", arguments...), 0o600)
}

// relayLinks puts a relay before each broker, and returns them as the setting connectors.
func (t *trial) relayLinks() (setting string, err error) {
	var connectors []string
	for _, b := range t.brokers {
		if b.relay, err = postgrestest.NewRelay(b.address); err != nil {
			return "", err
		}
		connectors = append(connectors, fmt.Sprintf("{name: %s, url: 'tcp://%s'}", b.name, b.relay.Address()))
	}
	return "connectors: [" + strings.Join(connectors, ", ") + "]", nil
}

func arrangeCluster(t *trial) error {
	connectors, err := t.relayLinks()
	for _, b := range t.brokers {
		err = cmp.Or(err, b.configure(`data-directory: %s
%s
cluster-connections: [{name: main, connector-ref: %[1]s, static-connectors: [east, west, north], use-duplicate-detection: %[3]t, %[4]s}]`,
			b.name, connectors, !t.sabotage, quickRetry))
	}
	return err
}

// arrangeBridge has the source push three queues, and the target pull the fourth.
func arrangeBridge(t *trial) error {
	t.entries, t.exits = t.brokers[:1], t.brokers[1:]
	connectors, err := t.relayLinks()
	link := fmt.Sprintf("use-duplicate-detection: %t, %s", !t.sabotage, quickRetry)
	return cmp.Or(err, t.brokers[0].configure(`  - {name: news, multicast: [{name: outgoing}]}
data-directory: source
%s
bridges:
  - {name: plain, queue-name: plain, static-connectors: [target], %[2]s}
  - {name: grouped, queue-name: grouped, static-connectors: [target], %[2]s}
  - {name: news, queue-name: outgoing, forwarding-address: news, routing-type: MULTICAST, static-connectors: [target], %[2]s}`, connectors, link),
		t.brokers[1].configure(`data-directory: target
%s
bridges: [{name: input, inbound: true, queue-name: input, static-connectors: [source], %s}]`, connectors, link))
}

func arrangeDirectory(t *trial) (err error) {
	for _, b := range t.brokers {
		store, policy := b.share()
		err = cmp.Or(err, b.configure("data-directory: %s\n%s", store, policy))
	}
	return err
}

func arrangePostgres(t *trial) (err error) {
	// Only processes die here, so the database needs no sync, and a busy disk cannot cost a lease.
	began := time.Now()
	if t.database, err = postgrestest.New("", "fsync=off"); err != nil {
		return err
	}
	// A short lease keeps the run short, but on a starved machine nobody could hold it.
	// The time that the database took to make tells how slow this one is.
	t.lease = cmp.Or(t.lease, min(max(time.Since(began)/5, shortestLease), longestLease).Round(100*time.Millisecond))
	for _, b := range t.brokers {
		if b.relay, err = t.database.NewRelay(); err != nil {
			return err
		}
		store, policy := b.share()
		if err := b.configure("data-directory: %s\ndatabase-store: {url: %q, schema: %s, lock-expiration: %s}\n%s",
			b.name, b.relay.URL(), store, t.lease, policy); err != nil {
			return err
		}
	}
	return nil
}

// share names the store of one of a pair. Sabotage gives each its own, so that both serve.
func (b *broker) share() (store, policy string) {
	switch {
	case b.trial.sabotage:
		return "only_" + b.name, "ha-policy: {role: primary}"
	case b.name == "primary":
		return "shared", "ha-policy: {role: primary, failover-on-shutdown: true}"
	}
	return "shared", "ha-policy: {role: backup}"
}
