//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const (
	mochiVersion = "2.7.9"
	natsVersion  = "2.14.8"
	// mostPorts is how many ports the most demanding broker listens on.
	mostPorts = 5
)

// broker is a program that can be measured.
type broker struct {
	name string
	// gateway says that it speaks AMQP and STOMP besides MQTT, and can sync
	// before it confirms.
	gateway bool
	// kept says that one process serves all rows, being slow to start and to warm up.
	kept   bool
	warmUp time.Duration
	// configure installs the broker if need be, and fills in its setup.
	configure func(ctx context.Context, b *bench, s *setup, free []string) error
	// destination, unless nil, stands in for perf.Destination.
	destination func(protocol wire.Protocol, name string, topic bool) string
}

func (b *broker) String() string { return b.name }

func (b *broker) spell(protocol wire.Protocol, name string, topic bool) string {
	if b.destination != nil {
		return b.destination(protocol, name, topic)
	}
	return perf.Destination(protocol, name, topic)
}

var (
	trivium    = &broker{name: "trivium", gateway: true, configure: configureTrivium}
	artemis    = &broker{name: "artemis", gateway: true, kept: true, warmUp: 5 * time.Second, configure: configureArtemis}
	allBrokers = []*broker{
		trivium,
		{name: "mosquitto", configure: configureMosquitto},
		{name: "mochi", configure: configureMochi},
		{name: "nats", configure: configureNATS},
		artemis,
		{name: "rabbitmq", gateway: true, kept: true, configure: configureRabbitMQ, destination: rabbitDestination},
	}
)

// entrant is a broker that is ready to start, or missing.
type entrant struct {
	*broker
	setup   *setup
	missing error
}

func (b *bench) prepare(ctx context.Context, brokers []*broker, rows []*row) (entrants []entrant) {
	for _, chosen := range brokers {
		if slices.ContainsFunc(rows, func(r *row) bool { return r.suits(chosen) }) {
			configured, err := b.configure(ctx, chosen)
			entrants = append(entrants, entrant{chosen, configured, err})
		}
	}
	if slices.ContainsFunc(rows, func(r *row) bool { return r.jms }) {
		if _, err := b.installArtemis(ctx); err != nil {
			log.Print("the JMS rows need the client that comes with Artemis: ", err)
		}
	}
	return entrants
}

func (b *bench) configure(ctx context.Context, chosen *broker) (*setup, error) {
	free, err := freeAddresses(ctx, mostPorts)
	if err != nil {
		return nil, err
	}
	configured := &setup{addresses: map[wire.Protocol]string{wire.MQTT: free[0]}}
	if chosen.gateway {
		configured.addresses[wire.AMQP], configured.addresses[wire.STOMP] = free[0], free[0]
	}
	if configured.directory, err = os.MkdirTemp(b.scratch, chosen.name); err != nil {
		return nil, err
	}
	return configured, chosen.configure(ctx, b, configured, free)
}

// ensure runs an installation unless the program that it makes is there.
func (b *bench) ensure(ctx context.Context, program string, environment []string, installation ...string) error {
	if _, err := os.Stat(program); err == nil {
		return nil
	}
	if !b.install {
		return errors.New("not installed")
	}
	log.Print("installing ", program)
	return execute(ctx, environment, installation...)
}

func (s *setup) write(name, content string) (path string, err error) {
	path = filepath.Join(s.directory, name)
	return path, os.WriteFile(path, []byte(content), 0o600)
}

func configureTrivium(_ context.Context, b *bench, s *setup, free []string) error {
	binary, err := filepath.Abs(b.binary)
	s.command = []string{binary, "run", "--data", s.data(), "--listen", "tcp://" + free[0], "--admin", "off"}
	return err
}

func configureMosquitto(ctx context.Context, _ *bench, s *setup, free []string) error {
	program, err := exec.LookPath("mosquitto")
	if err != nil {
		// Debian puts it where an ordinary user's PATH does not look.
		if program, err = exec.LookPath("/usr/sbin/mosquitto"); err != nil {
			return errors.New("not installed: apt-get install mosquitto")
		}
	}
	// Its help, which is the only place for its version, ends with a failure.
	help, _ := output(ctx, nil, program, "-h")
	s.version = regexp.MustCompile(`\d+\.\d+\.\d+`).FindString(help)
	common := fmt.Sprintf(`listener %s 127.0.0.1
allow_anonymous true
persistence false
log_type error
max_inflight_messages 1000
max_queued_messages 100000
`, port(free[0]))
	// Mosquitto writes each packet by itself, so Nagle's algorithm raises its rates
	// and its latency alike. Each row gets the setting that suits it.
	forRates, ratesErr := s.write("rates.conf", common)
	forLatency, latencyErr := s.write("latency.conf", common+"set_tcp_nodelay true\n")
	s.command, s.latencyCommand = []string{program, "-c", forRates}, []string{program, "-c", forLatency}
	return errors.Join(ratesErr, latencyErr)
}

func configureMochi(ctx context.Context, b *bench, s *setup, free []string) error {
	home := filepath.Join(b.build, "peers", "mochi-"+mochiVersion)
	s.version = mochiVersion
	s.command = []string{filepath.Join(home, "cmd"), "-tcp", free[0], "-ws", free[1], "-info", free[2]}
	s.environment = []string{"GOGC=400"}
	return b.ensure(ctx, s.command[0], []string{"GOBIN=" + home}, "go", "install", "github.com/mochi-mqtt/server/v2/cmd@v"+mochiVersion)
}

func configureNATS(ctx context.Context, b *bench, s *setup, free []string) error {
	file, err := s.write("nats.conf", fmt.Sprintf(`server_name: bench
listen: %q
jetstream { store_dir: %q }
mqtt { listen: %q, max_ack_pending: 10000, consumer_memory_storage: true }
`, free[1], s.data(), free[0]))
	if err != nil {
		return err
	}
	home := filepath.Join(b.build, "peers", "nats-"+natsVersion)
	s.version = natsVersion
	s.command = []string{filepath.Join(home, "nats-server"), "-c", file}
	s.environment = []string{"GOGC=400"}
	return b.ensure(ctx, s.command[0], []string{"GOBIN=" + home}, "go", "install", "github.com/nats-io/nats-server/v2@v"+natsVersion)
}
