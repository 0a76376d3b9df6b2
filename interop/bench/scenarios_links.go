//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const (
	linkMessages = 1_000_000
	linkLogin    = "cluster-user: link\ncluster-password: only for this benchmark\n"
)

// links compares one broker with two that a bridge or a mirror joins. All brokers
// share one core, so the ratio is what a hop costs, with nothing gained from a second.
func (s *stage) links(ctx context.Context) (err error) {
	far := &stage{trial: trial{broker: trivium, bench: s.bench}}
	defer func() { err = errors.Join(err, far.clear()) }()
	if err := far.open(ctx, linkLogin, 0); err != nil {
		return err
	}
	const link = "static-connectors: [far], user: link, password: only for this benchmark"
	err = s.open(ctx, fmt.Sprintf(`connectors: [{name: far, url: 'tcp://%s'}]
bridges: [{name: hop, queue-name: bridged, %[2]s}]
mirrors: [{name: copy, address-filter: [mirrored], %[2]s}]`, far.endpoint(wire.AMQP).Address, link), 0)
	if err != nil {
		return err
	}
	rate := func(name string, end *stage, durable bool, count int64) (float64, error) {
		options := flowing(s.queue(wire.AMQP, name), end.queue(wire.AMQP, name), count)
		// A message is confirmed once, but has two brokers' syncs to pass before it is received.
		options.Send.Durable, options.Window, options.ConfirmWindow = durable, 4000, 1000
		result, err := perf.Run(ctx, options)
		return result.PerSecond(), err
	}
	if _, err := rate("bridged", far, true, 1); err != nil {
		return err
	}
	count := s.bench.scaled(linkMessages)
	for _, durable := range []bool{false, true} {
		what := map[bool]string{false: "non-durable", true: "durable"}[durable]
		alone, aloneErr := rate("alone", s, durable, count)
		bridged, err := rate("bridged", far, durable, count)
		if err := errors.Join(aloneErr, err); err != nil {
			return err
		}
		s.report("1 KiB, "+what+", over a bridge", "%.0f a second, %.2f of one broker's %.0f", bridged, bridged/alone, alone)
		if durable {
			mirrored, err := rate("mirrored", s, true, count)
			if err != nil {
				return err
			}
			s.report("1 KiB, durable, with a mirror", "%.0f a second, %.2f of one broker's", mirrored, mirrored/alone)
		}
	}

	rest := max(time.Duration(float64(10*time.Second)*s.bench.scale), time.Second)
	if err := sleep(ctx, 3*time.Second); err != nil {
		return err
	}
	before := s.cpu() + far.cpu()
	if err := sleep(ctx, rest); err != nil {
		return err
	}
	s.report("CPU of both brokers, linked and idle", "%.3f%% of a core", 100*float64(s.cpu()+far.cpu()-before)/float64(rest))
	return nil
}
