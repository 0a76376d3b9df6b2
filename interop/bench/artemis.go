//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// artemisVersion is the Makefile's too, which unpacks it.
const artemisVersion = "2.40.0"

func (b *bench) installArtemis(ctx context.Context) (program string, err error) {
	target := "build/apache-artemis-" + artemisVersion + "/bin/artemis"
	program = filepath.Join(filepath.Dir(b.build), target)
	return program, b.ensure(ctx, program, nil, "make", target)
}

func configureArtemis(ctx context.Context, b *bench, s *setup, free []string) error {
	program, err := b.installArtemis(ctx)
	if err != nil {
		return err
	}
	// Creating an instance times the disk, and tunes the journal's batching to it.
	err = execute(ctx, nil, program, "create", "--silent", "--force", "--user", "bench", "--password", "bench", "--allow-anonymous",
		"--host", "127.0.0.1", "--default-port", port(free[0]), "--java-memory", "2G", "--no-web", "--no-hornetq-acceptor",
		"--no-amqp-acceptor", "--no-mqtt-acceptor", "--no-stomp-acceptor", s.directory)
	if err != nil {
		return err
	}
	created, err := os.ReadFile(filepath.Join(s.directory, "etc", "broker.xml"))
	if err != nil {
		return err
	}
	acceptor := "tcp://" + free[0] + "?"
	if !strings.Contains(string(created), acceptor) {
		return errors.New("the new broker.xml lacks the expected acceptor")
	}
	tuned := strings.Replace(string(created), acceptor, acceptor+"anycastPrefix=/queue/;multicastPrefix=/topic/;", 1)
	tuned = strings.Replace(tuned, "<acceptors>", "<security-enabled>false</security-enabled><acceptors>", 1)
	_, err = s.write("etc/broker.xml", tuned)
	s.version = artemisVersion
	s.command = []string{filepath.Join(s.directory, "bin", "artemis"), "run"}
	return err
}

var jmsReceived = regexp.MustCompile(`total received:\s*(\d+)`)

// measureJMS lets Artemis's own load tool, which uses Qpid JMS, send and receive.
// The client is the limit, so the figure is the broker's CPU for each message.
func (b *bench) measureJMS(ctx context.Context, r *row, on *trial) ([]sample, error) {
	program, err := b.installArtemis(ctx)
	if err != nil {
		return nil, err
	}
	load := func(duration time.Duration) (sample, error) {
		ctx, cancel := context.WithTimeout(ctx, duration+2*time.Minute)
		defer cancel()
		arguments := []string{
			program, "perf", "client", "--protocol", "AMQP", "--url", "tcp://" + on.addresses[wire.AMQP],
			"--message-size", "256", "--max-pending", "1000", "--duration", strconv.Itoa(max(int(duration.Seconds()), 1)),
		}
		if r.durable {
			arguments = append(arguments, "--persistent")
		}
		before := on.cpu()
		printed, err := output(ctx, nil, append(arguments, "queue://bench."+r.name)...)
		if err != nil {
			return sample{}, err
		}
		found := jmsReceived.FindStringSubmatch(printed)
		if found == nil || found[1] == "0" || !strings.Contains(printed, "success") {
			return sample{}, fmt.Errorf("the JMS client failed: %s", printed[max(0, len(printed)-500):])
		}
		received, _ := strconv.ParseFloat(found[1], 64)
		each := float64((on.cpu() - before).Microseconds()) / received
		return sample{value: each, cpuMicroseconds: each, resident: on.resident()}, nil
	}
	// One long run stands in for the repeats, since each would warm up a new JVM.
	if on.warmUp > 0 {
		if _, err := load(time.Duration(b.scaled(int64(on.warmUp)))); err != nil {
			return nil, err
		}
	}
	measured, err := load(2 * time.Duration(b.repeats) * b.duration)
	return []sample{measured}, err
}
