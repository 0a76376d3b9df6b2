package failover_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

var orders = message.Destination{Name: "orders", Kind: message.Queue}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shared gives each broker of one test its way to the same store.
type shared func() trivium.Config

type member struct {
	*trivium.Server
	t   *testing.T
	ctx context.Context

	mutex sync.Mutex
	log   bytes.Buffer
}

func (m *member) Write(line []byte) (int, error) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.log.Write(line)
}

func (m *member) logged() string {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	return m.log.String()
}

func start(t *testing.T, config trivium.Config, policy trivium.HAPolicy) *member {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	m := &member{t: t, ctx: ctx}
	config.Name, config.HAPolicy, config.Admin.Listen = "the-"+policy.Role, policy, "127.0.0.1:0"
	config.Logger = slog.New(slog.NewTextHandler(m, nil))
	var err error
	m.Server, err = trivium.Start(config)
	t.Cleanup(func() {
		if cancel(); m.Server != nil {
			_ = m.Stop()
		}
		if t.Failed() {
			t.Logf("the log of %s:\n%s", config.Name, m.logged())
		}
	})
	must(t, err)
	return m
}

func (m *member) get(path string) (status int, body string) {
	m.t.Helper()
	request, _ := http.NewRequestWithContext(m.ctx, http.MethodGet, m.AdminURL()+path, nil)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(m.t, err)
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(content)
}

func (m *member) awaitActive() {
	m.t.Helper()
	brokertest.Eventually(m.t, "the broker is ready", func() bool {
		if m.Standby() {
			return false
		}
		status, _ := m.get("/readyz")
		return status == http.StatusOK
	})
}

func (m *member) awaitStandby() {
	m.t.Helper()
	brokertest.Eventually(m.t, "the broker stands by", m.Standby)
}

// expectStandby gives the broker several turns at the lock, in which it must not take it.
func (m *member) expectStandby() {
	m.t.Helper()
	time.Sleep(700 * time.Millisecond)
	healthy, _ := m.get("/healthz")
	ready, _ := m.get("/readyz")
	_, err := m.Connector().Connect(m.ctx, connectors.ConnectOptions{})
	if !m.Standby() || healthy != http.StatusOK || ready != http.StatusServiceUnavailable || !errors.Is(err, connectors.ErrDisconnected) {
		m.t.Fatalf("a standby answers %d to /healthz, %d to /readyz, and %v to its own program", healthy, ready, err)
	}
}

func (m *member) connect() connectors.Connection {
	m.t.Helper()
	connection, err := m.Connector().Connect(m.ctx, connectors.ConnectOptions{})
	must(m.t, err)
	return connection
}

func order(body string) message.Message { return message.Message{Body: []byte(body), Durable: true} }

func (m *member) send(bodies ...string) {
	m.t.Helper()
	connection := m.connect()
	defer connection.Close()
	for _, body := range bodies {
		must(m.t, connection.Send(m.ctx, orders, order(body)))
	}
}

// expect browses the whole queue, up to a mark of its own.
func (m *member) expect(bodies ...string) {
	m.t.Helper()
	m.send("end")
	connection := m.connect()
	defer connection.Close()
	receiver, err := connection.OpenReceiver(m.ctx, orders, connectors.ReceiverOptions{Browse: true})
	must(m.t, err)
	for _, want := range append(bodies, "end") {
		delivery, err := receiver.Receive(m.ctx)
		must(m.t, err)
		if delivery.Stream != nil {
			delivery.Body, err = io.ReadAll(delivery.Stream)
			must(m.t, err)
		}
		if string(delivery.Body) != want {
			m.t.Fatalf("the queue has %.40q where %.40q should be", delivery.Body, want)
		}
	}
}

var (
	primary = trivium.HAPolicy{Role: "primary"}
	backup  = trivium.HAPolicy{Role: "backup"}
	leaving = trivium.HAPolicy{Role: "primary", FailoverOnShutdown: true}
)

// together runs tests that mostly wait. t.Parallel would run only as many as there are cores.
func together[Store any](t *testing.T, tests map[string]func(*testing.T, Store), newStore func(*testing.T) Store) {
	var running sync.WaitGroup
	for name, test := range tests {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(t, newStore(t)) }) })
	}
	running.Wait()
}

// policies hold for both forms.
var policies = map[string]func(*testing.T, shared){
	"a backup waits for the first primary, and for one that was stopped": testPause,
	"failover-on-shutdown, then failback, twice":                         testFailback,
	"without allow-failback the primary stands by":                       testNoFailback,
	"a standby keeps what it was told to reload":                         testReload,
	"all kinds of state are taken over, and back":                        testEverythingIsTakenOver,
}

func testPause(t *testing.T, store shared) {
	second := start(t, store(), trivium.HAPolicy{Role: "Slave"})
	second.expectStandby()
	first := start(t, store(), trivium.HAPolicy{Role: "master"})
	first.awaitActive()
	first.send("one")
	must(t, first.Stop())
	second.expectStandby()
	again := start(t, store(), primary)
	again.awaitActive()
	again.expect("one")
	must(t, second.Stop())
}

func testFailback(t *testing.T, store shared) {
	large := strings.Repeat("large ", 50_000)
	first := start(t, store(), leaving)
	second := start(t, store(), backup)
	want := []string{large}
	first.send(large)
	for round := range 2 {
		must(t, first.Stop())
		second.awaitActive()
		want = append(want, fmt.Sprint("round ", round))
		second.send(want[len(want)-1])
		before := second.connect()

		first = start(t, store(), leaving)
		first.awaitActive()
		if err := before.Send(second.ctx, orders, order("too late")); !errors.Is(err, connectors.ErrClosed) {
			t.Fatalf("after the failback, a connection to the backup got %v", err)
		}
	}
	second.expectStandby()
	first.expect(want...)
	must(t, second.Stop())
}

func testNoFailback(t *testing.T, store shared) {
	first := start(t, store(), leaving)
	second := start(t, store(), trivium.HAPolicy{Role: "backup", AllowFailback: new(false)})
	must(t, first.Stop())
	second.awaitActive()
	first = start(t, store(), primary)
	first.expectStandby()
	second.send("one")
	for _, asked := range []*member{first, second} {
		brokertest.Eventually(t, "each knows the other", func() bool {
			_, members := asked.get("/api/v1/cluster/members")
			return strings.Count(members, `"name"`) == 2 && strings.Count(members, `"nodeId"`) == 2 &&
				strings.Contains(members, `"role":"primary","state":"standby"`) && strings.Contains(members, `"role":"backup","state":"active"`)
		})
	}
	must(t, second.Stop())
	first.awaitActive()
	first.expect("one")
}

func testReload(t *testing.T, store shared) {
	first := start(t, store(), leaving)
	second := start(t, store(), backup)
	must(t, second.Reload(trivium.Config{AddressSettings: []trivium.AddressSetting{{Match: "#", AutoCreateQueues: new(false), AutoCreateAddresses: new(false)}}}))
	must(t, first.Stop())
	second.awaitActive()
	if err := second.connect().Send(second.ctx, orders, order("one")); !errors.Is(err, connectors.ErrNotFound) {
		t.Errorf("a send to a queue that must not be created got %v", err)
	}
}
