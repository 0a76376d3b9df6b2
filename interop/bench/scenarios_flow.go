//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const blockingConfiguration = `addresses:
  - name: narrow
    anycast:
      - name: narrow
address-settings:
  - match: narrow
    max-size-bytes: 4MiB
    address-full-policy: BLOCK`

func (s *stage) block(ctx context.Context) error {
	for _, protocol := range []wire.Protocol{wire.AMQP, wire.MQTT, wire.STOMP} {
		if err := s.blockProducer(ctx, protocol); err != nil {
			return fmt.Errorf("%s: %w", protocol, err)
		}
	}
	return nil
}

func (s *stage) blockProducer(ctx context.Context, protocol wire.Protocol) error {
	if err := s.open(ctx, blockingConfiguration, 0); err != nil {
		return err
	}
	// The window is more than the broker's read-ahead and the kernel's buffers hold.
	firehose := filling(s.queue(protocol, "narrow"), max(s.bench.scaled(200_000), 30_000))
	firehose.Window, firehose.Progress = 10_000, new(perf.Progress)
	progress := func() int64 { return firehose.Progress.Sent.Load() + firehose.Progress.Confirmed.Load() }
	producer := runInBackground(ctx, firehose)
	stuckAt, since := int64(0), time.Now()
	err := eventually(ctx, patience, "the producer to block", func() bool {
		if now := progress(); now != stuckAt {
			stuckAt, since = now, time.Now()
		}
		return producer.finished() || stuckAt > 0 && time.Since(since) > time.Second
	})
	if err != nil {
		return err
	}
	blocked := s.resident()
	if err := sleep(ctx, s.bench.duration); err != nil {
		return err
	}
	later := s.resident()
	bystanders := flowing(s.queue(protocol, "wide"), s.queue(protocol, "wide"), 0)
	bystanders.Duration, bystanders.Send.Durable, bystanders.Receive.Durable = s.bench.duration, false, false
	others, err := perf.Run(ctx, bystanders)
	if err != nil {
		return err
	}
	if producer.finished() && producer.err != nil {
		return producer.err
	}
	if producer.finished() || progress() != stuckAt {
		return errors.New("the producer did not stay blocked")
	}

	relieved := time.Now()
	consumer := runInBackground(ctx, draining(s.queue(wire.AMQP, "narrow"), firehose.Count))
	if err := eventually(ctx, patience, "the producer to resume", func() bool { return progress() != stuckAt }); err != nil {
		return err
	}
	resumed := time.Since(relieved)
	_, producerErr := producer.wait()
	if _, err := consumer.wait(); err != nil || producerErr != nil {
		return errors.Join(producerErr, err)
	}
	s.report(strings.ToUpper(string(protocol))+" producer against BLOCK at 4 MiB", "RSS %.0f MiB when blocked and %.0f MiB %s later; others flow at %s/s; it resumes %s after a consumer starts; all %s arrive",
		blocked, later, s.bench.duration, figure(others.PerSecond()), rounded(resumed), figure(float64(firehose.Count)))
	return nil
}

func (s *stage) groups(ctx context.Context) error {
	if err := s.open(ctx, "", 0); err != nil {
		return err
	}
	count, queue := s.bench.scaled(100_000), s.queue(wire.AMQP, "work")
	if _, err := perf.Run(ctx, filling(s.queue(wire.STOMP, "work", "JMSXGroupID:A"), count)); err != nil {
		return err
	}
	// A's owner has credit for one message, and never acks it.
	owner, err := wire.OpenConsumer(ctx, queue)
	if err != nil {
		return err
	}
	if _, err := owner.Next(); err != nil {
		return err
	}
	for _, behind := range []struct {
		what    string
		headers []string
	}{{"Group B", []string{"JMSXGroupID:B"}}, {"Ungrouped", nil}} {
		// Their size differs, so that none of A's passes for one of them.
		options := flowing(s.queue(wire.STOMP, "work", behind.headers...), queue, 1000)
		options.BodyBytes = 256
		start := time.Now()
		if _, err := perf.Run(ctx, options); err != nil {
			return err
		}
		s.report(behind.what+": 1,000 messages past "+figure(float64(count))+" of stalled group A", "%s, connecting included", rounded(time.Since(start)))
	}

	hungry, err := wire.OpenConsumer(ctx, queue)
	if err != nil {
		return err
	}
	if err := sleep(ctx, s.bench.duration); err != nil {
		return err
	}
	before := s.cpu()
	if err := sleep(ctx, s.bench.duration); err != nil {
		return err
	}
	s.report("Broker CPU with A waiting and another consumer idle", "%.2f%% of a core", 100*float64(s.cpu()-before)/float64(s.bench.duration))
	hungry.Close()
	owner.Close()
	_, err = perf.Run(ctx, draining(queue, count))
	return err
}
