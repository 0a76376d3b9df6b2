//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const startTimeout = 3 * time.Minute

// setup is all that it takes to start a broker.
type setup struct {
	version     string
	directory   string
	command     []string
	environment []string
	// latencyCommand, unless nil, stands in for command on the latency row.
	latencyCommand []string
	// helper is a command that must run beside the broker.
	helper []string
	// addresses are by protocol.
	addresses map[wire.Protocol]string
	// descriptors limits the open files. Zero means as many as the system allows.
	descriptors uint64
	// besideGenerator puts the broker on the generator's core.
	besideGenerator bool
}

func (s *setup) data() string {
	return filepath.Join(s.directory, "data")
}

func (s *setup) endpoint(protocol wire.Protocol) wire.Endpoint {
	return wire.Endpoint{Protocol: protocol, Address: s.addresses[protocol]}
}

// process is a running broker. Each command execs its broker, so the id is the broker's own.
type process struct {
	*setup
	main, beside *child
	// startup is the time from its start to its first handshake.
	startup time.Duration
}

type child struct {
	id     int
	exited chan struct{}
}

func (s *setup) spawn(arguments []string) (*child, error) {
	output, err := os.OpenFile(filepath.Join(s.directory, "output.log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = output.Close() }()
	command := exec.CommandContext(context.Background(), arguments[0], arguments[1:]...)
	command.Dir, command.Env = s.directory, append(os.Environ(), s.environment...)
	command.Stdout, command.Stderr = output, output
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := command.Start(); err != nil {
		return nil, err
	}
	spawned := &child{id: command.Process.Pid, exited: make(chan struct{})}
	go func() {
		_ = command.Wait()
		close(spawned.exited)
	}()
	return spawned, nil
}

func (c *child) kill() {
	if c == nil {
		return
	}
	select {
	case <-c.exited:
	default:
		_ = syscall.Kill(-c.id, syscall.SIGKILL)
		<-c.exited
	}
}

// startEmpty starts a broker without its earlier data.
func (b *bench) startEmpty(ctx context.Context, s *setup) (*process, error) {
	if err := os.RemoveAll(s.data()); err != nil {
		return nil, err
	}
	return b.start(ctx, s)
}

// start returns once the broker has completed an MQTT handshake, which all of them speak.
func (b *bench) start(ctx context.Context, s *setup) (started *process, err error) {
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_NOFILE, &limit); err != nil {
		return nil, err
	}
	if s.descriptors > 0 {
		limit.Max = s.descriptors
	}
	started = &process{setup: s}
	if s.helper != nil {
		if started.beside, err = s.spawn(s.helper); err != nil {
			return nil, err
		}
	}
	core := b.brokerCore
	if s.besideGenerator {
		core = b.generatorCore
	}
	// Some brokers size their tables by the limit, so it is kept modest.
	confine := []string{"prlimit", "--nofile=" + strconv.FormatUint(min(limit.Max, 1<<15), 10), "taskset", "--cpu-list", strconv.Itoa(core)}
	begun := time.Now()
	if started.main, err = s.spawn(append(confine, s.command...)); err == nil {
		err = started.awaitHandshake(ctx, begun)
	}
	if err != nil {
		started.kill()
		return nil, fmt.Errorf("%w; its output ends with %q", err, s.lastOutput())
	}
	return started, nil
}

func (p *process) awaitHandshake(ctx context.Context, begun time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	for {
		err := p.shakeHands(ctx, begun)
		if err == nil {
			return p.awaitPorts(ctx)
		}
		select {
		case <-p.main.exited:
			return errors.New("the broker exited")
		case <-ctx.Done():
			return fmt.Errorf("the broker did not start: %w", err)
		default:
			// The runtime's timers are too coarse for a start of a few milliseconds.
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(p.startup/100))), nil)
		}
	}
}

// shakeHands gives up soon, because RabbitMQ takes seconds to refuse a client that is too early.
func (p *process) shakeHands(ctx context.Context, begun time.Time) error {
	ctx, cancel := context.WithTimeout(ctx, max(p.startup/20, 250*time.Millisecond))
	defer cancel()
	client, err := wire.DialMQTT(ctx, p.endpoint(wire.MQTT), true)
	p.startup = time.Since(begun)
	if err == nil {
		client.Close()
	}
	return err
}

func (p *process) awaitPorts(ctx context.Context) error {
	for protocol, address := range p.addresses {
		if address == p.addresses[wire.MQTT] {
			continue
		}
		err := eventually(ctx, startTimeout, string(protocol)+" to be served", func() bool {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			return err == nil && conn.Close() == nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *setup) lastOutput() string {
	output, _ := os.ReadFile(filepath.Join(s.directory, "output.log"))
	return string(bytes.TrimSpace(output[max(0, len(output)-1500):]))
}

// kill is kill -9.
func (p *process) kill() {
	if p != nil {
		p.main.kill()
		p.beside.kill()
	}
}

// cpu is the processor time of all the broker's threads so far.
func (p *process) cpu() time.Duration {
	// This is how Linux numbers another process's CPU clock; see clock_getcpuclockid(3).
	clock := int32(^p.main.id<<3 | 2)
	var used unix.Timespec
	_ = unix.ClockGettime(clock, &used)
	return time.Duration(used.Nano())
}

// resident and peakResident are in MiB.
func (p *process) resident() float64     { return p.memory("VmRSS") }
func (p *process) peakResident() float64 { return p.memory("VmHWM") }

func (p *process) memory(field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.main.id))
	found := regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)
	if found == nil {
		return math.NaN()
	}
	kibibytes, _ := strconv.ParseFloat(string(found[1]), 64)
	return kibibytes / kibibyte
}

// execute runs a command to its end.
func execute(ctx context.Context, environment []string, arguments ...string) error {
	_, err := output(ctx, environment, arguments...)
	return err
}

func output(ctx context.Context, environment []string, arguments ...string) (string, error) {
	command := exec.CommandContext(ctx, arguments[0], arguments[1:]...)
	command.Env = append(os.Environ(), environment...)
	command.WaitDelay = time.Second
	printed, err := command.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", filepath.Base(arguments[0]), err, strings.TrimSpace(string(printed[max(0, len(printed)-1000):])))
	}
	return string(printed), err
}

// freeAddresses returns distinct loopback addresses that nothing listens on. They lie
// below Linux's ephemeral ports, so that no client takes one while its broker is down.
func freeAddresses(ctx context.Context, count int) (addresses []string, err error) {
	for attempt := 0; len(addresses) < count; attempt++ {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:"+strconv.Itoa(10_000+rand.N(20_000)))
		if err == nil {
			defer func() { _ = listener.Close() }()
			addresses = append(addresses, listener.Addr().String())
		} else if attempt > 100 {
			return nil, err
		}
	}
	return addresses, nil
}

func port(address string) string {
	_, number, _ := net.SplitHostPort(address)
	return number
}

func eventually(ctx context.Context, timeout time.Duration, what string, condition func() bool) error {
	deadline := time.Now().Add(timeout)
	for !condition() {
		if time.Now().After(deadline) {
			return fmt.Errorf("waited %s in vain for %s", timeout, what)
		}
		if err := sleep(ctx, 2*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}

func sleep(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
