//go:build interop

package failover_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/postgrestest"
)

var schemas atomic.Int32

// database is one schema. Its lease outlasts any stall, unless a test shortens it.
type database struct {
	*postgrestest.Server
	schema string
}

func (d database) through(t *testing.T, url string) trivium.Config {
	return trivium.Config{DataDirectory: t.TempDir(), DatabaseStore: trivium.DatabaseStore{
		URL: url + "&connect_timeout=120", Schema: d.schema, LockExpiration: 10 * time.Minute, LockRenewPeriod: 100 * time.Millisecond,
	}}
}

func (d database) relayed(t *testing.T) (trivium.Config, *postgrestest.Relay) {
	relay, err := d.NewRelay()
	must(t, err)
	t.Cleanup(relay.Close)
	return d.through(t, relay.URL()), relay
}

func TestOnADatabase(t *testing.T) {
	t.Parallel()
	server := postgrestest.Start(t, postgrestest.Unhurried...)
	tests := map[string]func(*testing.T, database){
		"producers wait and the analyzer does not fire while it is away": testDatabaseAway,
		"a primary that is cut off steps down, and comes back":           testCutOff,
		"a broker alone stops when another has taken the lease":          testLeaseTaken,
		"a broker alone is refused beside another":                       testSecondBroker,
		"a broker stops although it is away":                             testStopWhileAway,
	}
	for name, test := range policies {
		tests[name] = func(t *testing.T, d database) { test(t, func() trivium.Config { return d.through(t, d.URL()) }) }
	}
	together(t, tests, func(*testing.T) database { return database{server, fmt.Sprint("pair", schemas.Add(1))} })
}

func sendLater(m *member, body string) <-chan error {
	connection, answer := m.connect(), make(chan error, 1)
	go func() { answer <- connection.Send(m.ctx, orders, order(body)) }()
	return answer
}

func testDatabaseAway(t *testing.T, d database) {
	config, relay := d.relayed(t)
	const timeout = 4 * time.Second
	config.CriticalAnalyzerTimeout, config.CriticalAnalyzerCheckPeriod, config.CriticalAnalyzerPolicy = timeout, 50*time.Millisecond, "SHUTDOWN"
	config.DatabaseStore.LockExpiration = time.Second
	alone := start(t, config, trivium.HAPolicy{})
	alone.send("one")
	relay.Cut()
	answer := sendLater(alone, "two")
	time.Sleep(timeout + time.Second)
	if status, _ := alone.get("/healthz"); status != http.StatusOK || len(answer) > 0 {
		t.Fatalf("without the database, /healthz is %d and %d sends were answered", status, len(answer))
	}
	brokertest.Eventually(t, "why names the database", func() bool {
		_, why := alone.get("/api/v1/queues/orders/why")
		return strings.Contains(why, `"database-away"`)
	})
	relay.Mend()
	must(t, <-answer)
	alone.expect("one", "two")
	must(t, alone.Stop())
}

// A stall of the machine may end a short lease at any moment. So all that needs a
// primary to stay active is done with a long one, before and after.
func testCutOff(t *testing.T, d database) {
	before := start(t, d.through(t, d.URL()), primary)
	before.send("one")
	must(t, before.Stop())

	config, relay := d.relayed(t)
	config.DatabaseStore.LockExpiration = 3 * time.Second
	first := start(t, config, primary)
	var connection connectors.Connection
	brokertest.Eventually(t, "the primary serves", func() bool {
		var err error
		connection, err = first.Connector().Connect(first.ctx, connectors.ConnectOptions{})
		return err == nil
	})
	relay.Silence()
	second := start(t, d.through(t, d.URL()), backup)
	if connection.Send(first.ctx, orders, order("never confirmed")) == nil {
		t.Fatal("the primary confirmed a message while it was cut off")
	}
	second.awaitActive()
	first.awaitStandby()
	second.send("two")
	relay.Mend()
	first.awaitActive()
	must(t, errors.Join(second.Stop(), first.Stop()))

	after := start(t, d.through(t, d.URL()), primary)
	after.awaitActive()
	after.expect("one", "two")
}

func testLeaseTaken(t *testing.T, d database) {
	config, relay := d.relayed(t)
	former := start(t, config, trivium.HAPolicy{})
	former.send("one")
	relay.Cut()
	answer := sendLater(former, "never confirmed")
	// The new epoch keeps a renewal that is still on its way from undoing this.
	must(t, d.Exec("UPDATE "+d.schema+".lease SET epoch = epoch + 1, expires = now()"))
	next := start(t, d.through(t, d.URL()), trivium.HAPolicy{})
	relay.Mend()
	<-former.Done()
	if err := former.Err(); <-answer == nil || err == nil || !strings.Contains(err.Error(), "taken the lease") {
		t.Errorf("the former holder confirmed a message, or stopped with %v", err)
	}
	next.expect("one")
}

func testSecondBroker(t *testing.T, d database) {
	start(t, d.through(t, d.URL()), trivium.HAPolicy{})
	if _, err := trivium.Start(d.through(t, d.URL())); err == nil || !strings.Contains(err.Error(), "another broker is using schema "+d.schema) {
		t.Errorf("starting got %v", err)
	}
}

func testStopWhileAway(t *testing.T, d database) {
	config, relay := d.relayed(t)
	alone := start(t, config, trivium.HAPolicy{})
	alone.send("one")
	relay.Cut()
	answer := sendLater(alone, "never confirmed")
	brokertest.Eventually(t, "the log says why", func() bool { return strings.Contains(alone.logged(), "the database is away") })
	if err := alone.Stop(); err == nil || !strings.Contains(err.Error(), "while the database was away") {
		t.Errorf("stopping got %v", err)
	}
	if <-answer == nil {
		t.Error("a message was confirmed without the database")
	}
}
