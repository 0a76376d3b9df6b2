//go:build linux

package main

import (
	"context"
	"fmt"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// smallMemory shrinks with the scale, so that a quick try pages too.
func (s *stage) smallMemory() string {
	return fmt.Sprintf("global-max-size: %d", max(s.bench.scaled(64*mebibyte), 4*mebibyte))
}

func (s *stage) fillAndDrain(ctx context.Context, count int64) (fill, drain perf.Result, err error) {
	queue := s.queue(wire.AMQP, "unpaged")
	if fill, err = perf.Run(ctx, filling(queue, count)); err == nil {
		drain, err = perf.Run(ctx, draining(queue, count))
	}
	return fill, drain, err
}

func (s *stage) paging(ctx context.Context) error {
	if err := s.open(ctx, "global-max-size: 2GiB", 0); err != nil {
		return err
	}
	unpagedCount, count := s.bench.scaled(500_000), s.bench.scaled(5_000_000)
	unpagedFlow, err := perf.Run(ctx, flowing(s.queue(wire.AMQP, "unpaged"), s.queue(wire.AMQP, "unpaged"), unpagedCount))
	if err != nil {
		return err
	}
	unpagedFill, unpagedDrain, err := s.fillAndDrain(ctx, unpagedCount)
	if err != nil {
		return err
	}
	s.report("Unpaged durable 1 KiB: flowing through, filling, draining", "%s/s, %s/s, %s/s",
		figure(unpagedFlow.PerSecond()), figure(unpagedFill.PerSecond()), figure(unpagedDrain.PerSecond()))
	reportRate := func(what string, paged, unpaged perf.Result, ofWhat string) {
		s.report(what, "%s/s: %.0f%% of the rate flowing through, %.0f%% of unpaged %s", figure(paged.PerSecond()),
			100*paged.PerSecond()/unpagedFlow.PerSecond(), 100*paged.PerSecond()/unpaged.PerSecond(), ofWhat)
	}

	if err := s.open(ctx, s.smallMemory(), 0); err != nil {
		return err
	}
	queue := s.queue(wire.AMQP, "backlog")
	options := filling(queue, count)
	options.Progress = new(perf.Progress)
	filler := runInBackground(ctx, options)
	if err := eventually(ctx, scenarioTimeout, "a tenth of the backlog", func() bool { return filler.finished() || options.Progress.Confirmed.Load() >= count/10 }); err != nil {
		return err
	}
	earlyPeak := s.peakResident()
	fill, err := filler.wait()
	if err != nil {
		return err
	}
	reportRate("Filling a paged queue with "+figure(float64(count)), fill, unpagedFill, "filling")
	s.report("Peak RSS by a tenth of the backlog, and by all of it", "%.0f MiB, %.0f MiB (%+.0f%%)", earlyPeak, s.peakResident(), 100*(s.peakResident()/earlyPeak-1))

	if err := s.restart(ctx); err != nil {
		return err
	}
	serving := time.Now()
	first, err := wire.OpenConsumer(ctx, queue)
	if err != nil {
		return err
	}
	_, err = first.Next()
	delivered := s.startup + time.Since(serving)
	first.Close()
	if err != nil {
		return err
	}
	s.report("Start after `kill -9` to the first handshake, and to the first message", "%s, %s", rounded(s.startup), rounded(delivered))
	drain, err := perf.Run(ctx, draining(queue, count))
	if err != nil {
		return err
	}
	reportRate("Draining it in order", drain, unpagedDrain, "draining")
	s.report("Peak RSS while draining", "%.0f MiB", s.peakResident())
	return nil
}

func (s *stage) selector(ctx context.Context) error {
	if err := s.open(ctx, s.smallMemory(), 0); err != nil {
		return err
	}
	count := s.bench.scaled(1_000_000)
	// The red message has a size of its own, so that no blue one passes for it.
	sendRed, receiveRed := filling(s.queue(wire.STOMP, "colours", "colour:red"), 1), draining(s.queue(wire.STOMP, "colours", "selector:colour = 'red'"), 1)
	sendRed.BodyBytes, receiveRed.BodyBytes = 100, 100
	for _, options := range []perf.Options{filling(s.queue(wire.STOMP, "colours", "colour:blue"), count), sendRed} {
		if _, err := perf.Run(ctx, options); err != nil {
			return err
		}
	}
	start := time.Now()
	if _, err := perf.Run(ctx, receiveRed); err != nil {
		return err
	}
	s.report("One red message from behind "+figure(float64(count))+" paged blue ones", "%s, peak RSS %.0f MiB", rounded(time.Since(start)), s.peakResident())
	_, err := perf.Run(ctx, draining(s.queue(wire.AMQP, "colours"), count))
	return err
}

// subscribe makes a durable subscription, and returns the link that reads it.
func (s *stage) subscribe(ctx context.Context, topic, name string) (wire.Link, error) {
	link := s.topic(wire.STOMP, topic, "durable-subscription-name:"+name)
	link.ClientID = name
	consumer, err := wire.OpenConsumer(ctx, link)
	if err == nil {
		consumer.Close()
	}
	return link, err
}
