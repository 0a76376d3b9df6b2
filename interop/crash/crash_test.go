package crash

import (
	"bytes"
	"context"
	"flag"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
	"github.com/trivium-mq/trivium/interop/process"
)

var (
	seed  = flag.Uint64("seed", 1, "chooses the points at which the broker is killed")
	kills = flag.Int("kills", 8, "how often the broker is killed")
)

// patience is generous, for a busy machine. Only a failing test uses it up.
const patience = 2 * time.Minute

const configuration = `addresses:
  - name: work
    anycast:
      - name: work
`

// life is the broker from one start to the next kill.
type life struct {
	*testing.T
	ctx     context.Context
	address string
	first   bool
}

func (l life) endpoint(protocol wire.Protocol, clientID string) wire.Endpoint {
	return wire.Endpoint{Protocol: protocol, Address: l.address, ClientID: clientID}
}

func (l life) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

// A client works until its connection breaks, and calls step for each thing that the
// broker confirms. It keeps its own account of them from one life to the next.
type client func(l life, step func()) error

func TestKillUnderDurableLoad(t *testing.T) {
	t.Logf("seed %d", *seed)
	random := rand.New(rand.NewPCG(*seed, 0))
	directory := t.TempDir()
	binary := filepath.Join(directory, "trivium")
	dependOnSources(t)
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-o", binary, "github.com/trivium-mq/trivium/cmd/trivium").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	if err := os.WriteFile(filepath.Join(directory, "trivium.yaml"), []byte(configuration), 0o600); err != nil {
		t.Fatal(err)
	}

	queue, chain, fleet, pair := newWorkQueue(), new(transactionChain), new(retainedFleet), newExactlyOnce()
	clients := map[string]client{
		"AMQP producer": queue.producer(0), "MQTT producer": queue.producer(1), "STOMP producer": queue.producer(2), "consumer": queue.consume,
		"transactions": chain.advance, "retained publisher": fleet.publish, "QoS 2 publisher": pair.publish, "QoS 2 subscriber": pair.subscribe,
	}
	for round := range *kills {
		l, kill := start(t, binary)
		if l.first = round == 0; l.first {
			chain.prepare(l)
			fleet.prepare(l)
			pair.prepare(l)
		}
		loadAndKill(l, clients, 1+random.Int64N(150), kill)
		if t.Failed() {
			return
		}
	}

	l, _ := start(t, binary)
	for name, check := range map[string]func(life){"queue": queue.check, "transactions": chain.check, "sessions and retained": fleet.check, "QoS 2": pair.check} {
		t.Run(name, func(t *testing.T) { check(life{T: t, ctx: l.ctx, address: l.address}) })
	}
}

// dependOnSources opens the broker's folders, because go test would otherwise repeat a
// cached pass after they changed: it does not see what a child process reads.
func dependOnSources(t *testing.T) {
	t.Helper()
	for _, folder := range []string{"acceptors", "cmd", "core", "internal", "protocols"} {
		if err := filepath.WalkDir(filepath.Join("..", "..", folder), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			t.Fatal(err)
		}
	}
}

// loadAndKill kills the broker at the moment when the last client has made its steps.
func loadAndKill(l life, clients map[string]client, steps int64, kill func()) {
	var behind atomic.Int64
	behind.Store(int64(len(clients)))
	var killed atomic.Bool
	var working sync.WaitGroup
	for name, work := range clients {
		working.Go(func() {
			made := int64(0)
			err := work(l, func() {
				if made++; made == steps && behind.Add(-1) == 0 && !killed.Swap(true) {
					kill()
				}
			})
			if !killed.Swap(true) {
				l.Errorf("the %s stopped before the kill, after %d steps of %d: %v", name, made, steps, err)
				kill()
			} else if l.ctx.Err() != nil && made < steps {
				l.Errorf("the %s had made %d steps of %d", name, made, steps)
			}
		})
	}
	working.Wait()
}

func start(t *testing.T, binary string) (l life, kill func()) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	l = life{T: t, ctx: ctx}
	broker, err := process.Start(filepath.Dir(binary), binary, "run", "--config", "trivium.yaml", "--data", "data", "--listen", "tcp://127.0.0.1:0", "--admin", "off")
	l.must(err)
	t.Cleanup(func() {
		if broker.Kill(); t.Failed() {
			t.Log("the broker's log:\n", broker.Log())
		}
	})
	l.must(broker.AwaitLine(process.Ready))
	l.address = strings.TrimPrefix(broker.URLs()["tcp"], "tcp://")
	return l, broker.Kill
}

// contents returns the bodies in a queue, up to a last one that it sends itself.
func (l life) contents(queue string) (bodies [][]byte) {
	l.Helper()
	const last = "the end"
	link := wire.Link{Endpoint: l.endpoint(wire.AMQP, ""), Destination: queue, Durable: true, Window: 1000}
	l.sendOne(link, last)
	consumer, err := wire.OpenConsumer(l.ctx, link)
	l.must(err)
	defer consumer.Close()
	for {
		body, err := consumer.Next()
		l.must(err)
		consumer.Ack()
		if string(body) == last {
			return bodies
		}
		bodies = append(bodies, bytes.Clone(body))
	}
}

func (l life) sendOne(link wire.Link, body string) {
	l.Helper()
	producer, err := wire.OpenProducer(l.ctx, link)
	l.must(err)
	defer producer.Close()
	l.must(producer.Send([]byte(body), nil))
	_, err = producer.Await(1)
	l.must(err)
}
