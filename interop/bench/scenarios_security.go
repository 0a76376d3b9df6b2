//go:build linux

package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/eclipse/paho.golang/packets"

	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
	"github.com/trivium-mq/trivium/interop/drivers"
	"github.com/trivium-mq/trivium/interop/matrix"
)

const (
	fleetDevices = 5000
	fleetTarget  = 30 * time.Second
	// The back end logs in with these.
	backEndUser, backEndPassword = "back-end", "a password that a person chose"
)

// Anonymous clients, who may do nothing, are let in for the handshake that tells that the broker has started.
var securedConfiguration = `logins: {users-file: users.json, allow-anonymous: true}
security-settings:
  - {match: "devices.{user}.#", send: [devices], consume: [devices], createAddress: [devices], createNonDurableQueue: [devices], createDurableQueue: [devices]}
  - {match: "bench.#", send: [apps], consume: [apps], createAddress: [apps], createNonDurableQueue: [apps], createDurableQueue: [apps]}
` + otherMatches(100)

func otherMatches(count int) string {
	var text strings.Builder
	for index := range count {
		fmt.Fprintf(&text, "  - {match: 'team-%d.#', send: [team-%[1]d], consume: [team-%[1]d]}\n", index)
	}
	return text.String()
}

// openSecured starts a broker whose users come from CSV lines, by `trivium user import` with its defaults.
func (s *stage) openSecured(ctx context.Context, files map[string]string, users, configuration string) (err error) {
	if err := s.clear(); err != nil {
		return err
	}
	if s.configured, err = s.bench.configure(ctx, trivium); err != nil {
		return err
	}
	plain := s.configured.addresses[wire.MQTT]
	files["trivium.yaml"] = fmt.Sprintf("%s\nacceptors:\n  - url: tcp://%s\n%s", securedConfiguration, plain, configuration)
	files["users.csv"], files["password"] = users, backEndPassword
	for name, content := range files {
		if _, err := s.configured.write(name, content); err != nil {
			return err
		}
	}
	binary, path := s.configured.command[0], func(name string) string { return filepath.Join(s.configured.directory, name) }
	err = execute(ctx, nil, binary, "user", "add", backEndUser, "--role", "apps", "--password-file", path("password"), "--users-file", path("users.json"))
	if err == nil && users != "" {
		err = execute(ctx, nil, binary, "user", "import", path("users.csv"), "--users-file", path("users.json"))
	}
	if err != nil {
		return err
	}
	s.configured.command = []string{binary, "run", "--data", s.configured.data(), "--admin", "off", "--config", path("trivium.yaml")}
	return s.renew(ctx)
}

// fleet is devices that each have a password, and come back after a restart.
type fleet struct {
	address   string
	security  *tls.Config
	passwords []string
	retries   atomic.Int64
}

func (s *stage) devices(ctx context.Context) error {
	free, err := freeAddresses(ctx, 1)
	if err != nil {
		return err
	}
	authority := certificatetest.NewAuthority("bench")
	pair := authority.Issue("broker", certificatetest.WithRSA)
	devices := &fleet{address: free[0], security: authority.Client(nil)}
	var users strings.Builder
	for index := range s.bench.scaled(fleetDevices) {
		devices.passwords = append(devices.passwords, rand.Text())
		fmt.Fprintf(&users, "device-%d,%s,devices\n", index, devices.passwords[index])
	}
	files := map[string]string{"broker.pem": string(pair.CertificatePEM) + string(pair.KeyPEM)}
	acceptor := fmt.Sprintf("  - {url: 'tls://%s', certificate-file: broker.pem, key-file: broker.pem}\n", devices.address)
	if err := s.openSecured(ctx, files, users.String(), acceptor); err != nil {
		return err
	}
	client := matrix.Clients[slices.IndexFunc(matrix.Clients, func(client matrix.Client) bool { return client.Name == "qpid-jms" })]
	jms, err := drivers.Start(client.Command(".")...)
	if err != nil {
		return err
	}
	defer jms.Close()
	// The first round warms the JVM, and gives the restart a fleet to cut off.
	ctx, disconnect := context.WithCancel(ctx)
	defer disconnect()
	if _, err := s.besideJMS(ctx, jms, func() error { return devices.connect(ctx) }); err != nil {
		return err
	}

	devices.retries.Store(0)
	killed := time.Now()
	if err := s.restart(ctx); err != nil {
		return err
	}
	var took time.Duration
	trips, err := s.besideJMS(ctx, jms, func() error {
		defer func() { took = time.Since(killed) }()
		return devices.connect(ctx)
	})
	if err != nil {
		return err
	}
	s.report(figure(float64(len(devices.passwords)))+" MQTT devices over TLS (RSA 2048), each with its own password, subscribed again after kill -9",
		"%s, with %d retries; broker CPU %s, RSS %.0f MiB", took.Round(time.Millisecond), devices.retries.Load(), s.cpu().Round(time.Millisecond), s.resident())
	slices.Sort(trips)
	s.report("Qpid JMS round trips meanwhile, from the devices' core", "%d; median %s, longest %s", len(trips), rounded(trips[len(trips)/2]), rounded(trips[len(trips)-1]))
	if took > fleetTarget {
		return fmt.Errorf("the target is %s", fleetTarget)
	}
	return nil
}

// besideJMS sends and receives one message after another for as long as work takes, and times each.
func (s *stage) besideJMS(ctx context.Context, jms *drivers.Driver, work func() error) (trips []time.Duration, err error) {
	connection, err := jms.Connect(ctx, drivers.Login{URL: "tcp://" + s.addresses[wire.AMQP], User: backEndUser, Password: backEndPassword})
	if err != nil {
		return nil, fmt.Errorf("the JMS client, which `make clients` builds: %w", err)
	}
	defer func() { err = errors.Join(err, connection.Close(ctx)) }()
	queue := drivers.Destination{Address: "bench.orders", Kind: drivers.Queue}
	if err := connection.Subscribe(ctx, drivers.Subscription{Destination: queue}); err != nil {
		return nil, err
	}
	working := background(func() (struct{}, error) { return struct{}{}, work() })
	for len(trips) == 0 || !working.finished() {
		sent := time.Now()
		if err := connection.Send(ctx, queue, drivers.Message{Body: []byte("order")}); err != nil {
			return nil, err
		}
		if _, err := connection.Receive(ctx); err != nil {
			return nil, err
		}
		trips = append(trips, time.Since(sent))
	}
	return trips, working.err
}

// connect has all devices dial within one second, and again a second after each failure. They stay until ctx ends.
func (f *fleet) connect(ctx context.Context) error {
	var devices sync.WaitGroup
	var failure atomic.Pointer[error]
	giveUp := time.Now().Add(4 * fleetTarget)
	for index := range f.passwords {
		devices.Go(func() {
			for wait := time.Second * time.Duration(index) / time.Duration(len(f.passwords)); sleep(ctx, wait) == nil; wait = time.Second {
				err := f.join(ctx, index)
				if err == nil {
					return
				}
				if f.retries.Add(1); time.Now().After(giveUp) {
					failure.Store(&err)
					return
				}
			}
		})
	}
	devices.Wait()
	if err := failure.Load(); err != nil {
		return fmt.Errorf("a device did not get in: %w", *err)
	}
	return ctx.Err()
}

func (f *fleet) join(ctx context.Context, index int) (err error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", f.address)
	if err != nil {
		return err
	}
	_ = raw.SetDeadline(time.Now().Add(fleetTarget))
	conn, name := tls.Client(raw, f.security), fmt.Sprint("device-", index)
	for _, request := range []io.WriterTo{
		&packets.Connect{
			ProtocolName: "MQTT", ProtocolVersion: 5, CleanStart: true, ClientID: name, Properties: &packets.Properties{},
			UsernameFlag: true, Username: name, PasswordFlag: true, Password: []byte(f.passwords[index]),
		},
		&packets.Subscribe{PacketID: 1, Properties: &packets.Properties{}, Subscriptions: []packets.SubOptions{{Topic: "devices/" + name + "/commands", QoS: 1}}},
	} {
		if err := exchange(conn, request); err != nil {
			_ = raw.Close()
			return err
		}
	}
	context.AfterFunc(ctx, func() { _ = raw.Close() })
	return nil
}

func exchange(conn net.Conn, request io.WriterTo) error {
	var whole bytes.Buffer
	_, _ = request.WriteTo(&whole)
	if _, err := whole.WriteTo(conn); err != nil {
		return err
	}
	packet, err := packets.ReadPacket(conn)
	if err != nil {
		return err
	}
	connack, _ := packet.Content.(*packets.Connack)
	suback, _ := packet.Content.(*packets.Suback)
	if (connack != nil && connack.ReasonCode == 0) || (suback != nil && slices.Equal(suback.Reasons, []byte{1})) {
		return nil
	}
	return fmt.Errorf("the broker answered %s", packet)
}

// permissions alternates between a broker without security and one with logins and 102 matches.
func (s *stage) permissions(ctx context.Context) error {
	for _, protocol := range []wire.Protocol{wire.MQTT, wire.AMQP, wire.STOMP} {
		var open, secured cell
		for range s.bench.repeats {
			if err := s.open(ctx, "", 0); err != nil {
				return err
			}
			if err := s.sampleRate(ctx, protocol, "", "", &open); err != nil {
				return err
			}
			if err := s.openSecured(ctx, map[string]string{}, "", ""); err != nil {
				return err
			}
			if err := s.sampleRate(ctx, protocol, backEndUser, backEndPassword, &secured); err != nil {
				return err
			}
		}
		cpu := func(s sample) float64 { return s.cpuMicroseconds }
		s.report(strings.ToUpper(string(protocol))+" with permission checks, against none", "**%.3f×** the rate (%s/s against %s/s), %.3f× the broker CPU for each message",
			secured.median(value)/open.median(value), figure(secured.median(value)), figure(open.median(value)), secured.median(cpu)/open.median(cpu))
	}
	return nil
}

func (s *stage) sampleRate(ctx context.Context, protocol wire.Protocol, user, password string, results *cell) error {
	options := (&row{name: "checked", send: protocol, receive: protocol}).options(&s.trial)
	options.Send.User, options.Send.Password, options.Receive.User, options.Receive.Password = user, password, user, password
	var measured sample
	// The first run warms up, and has the password hashed.
	for _, options.Duration = range []time.Duration{time.Duration(s.bench.scaled(int64(defaultWarmUp))), s.bench.duration} {
		before := s.cpu()
		result, err := perf.Run(ctx, options)
		if err != nil {
			return err
		}
		measured = sample{value: result.PerSecond(), cpuMicroseconds: float64((s.cpu() - before).Microseconds()) / float64(result.Messages())}
	}
	results.samples = append(results.samples, measured)
	return nil
}
