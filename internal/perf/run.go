package perf

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// connectTimeout bounds the handshake of each client.
const connectTimeout = 30 * time.Second

type run struct {
	Options
	bodies    bodies
	start     time.Time
	producers []*producer
	consumers []*consumer
	// received fires when a consumer has counted more messages.
	received chan struct{}
	// fail ends the run and cuts every connection.
	fail context.CancelCauseFunc
}

// LossError says that a message was lost, repeated, changed or out of order.
type LossError struct{ error }

func lossf(format string, arguments ...any) error { return LossError{fmt.Errorf(format, arguments...)} }

// Run makes one run.
func Run(ctx context.Context, options Options) (Result, error) {
	if err := options.Check(); err != nil {
		return Result{}, err
	}
	options.Progress = cmp.Or(options.Progress, new(Progress))
	options.Receive.Window = cmp.Or(options.Receive.Window, min(options.Window*max(options.Producers, 1), maxWindow))
	r := &run{Options: options, bodies: newBodies(options.BodyBytes), received: make(chan struct{}, 1)}
	ctx, r.fail = context.WithCancelCause(ctx)
	defer r.fail(nil)
	if err := r.connect(ctx); err != nil {
		return Result{}, cmp.Or(context.Cause(ctx), err)
	}

	r.start = time.Now()
	var sending, receiving sync.WaitGroup
	for _, consumer := range r.consumers {
		receiving.Go(func() { r.failOn(consumer.consume()) })
	}
	for _, producer := range r.producers {
		sending.Go(func() { r.failOn(producer.produce(ctx)) })
	}
	sent := make(chan struct{})
	go func() {
		sending.Wait()
		close(sent)
	}()
	r.failOn(r.supervise(ctx, sent))
	result := Result{Elapsed: time.Since(r.start)}
	for _, consumer := range r.consumers {
		consumer.link.Interrupt()
	}
	<-sent
	receiving.Wait()
	err := context.Cause(ctx)
	r.disconnect()
	return r.summarize(result, err)
}

func (r *run) failOn(err error) {
	if err != nil && !errors.Is(err, wire.ErrInterrupted) {
		r.fail(err)
	}
}

func (r *run) connect(ctx context.Context) error {
	watchdog := time.AfterFunc(connectTimeout, func() { r.fail(errors.New("the broker did not finish a handshake in time")) })
	defer watchdog.Stop()
	for range r.Consumers {
		link, err := wire.OpenConsumer(ctx, r.Receive)
		if err != nil {
			return fmt.Errorf("connecting a consumer: %w", err)
		}
		r.consumers = append(r.consumers, newConsumer(r, link))
		watchdog.Reset(connectTimeout)
	}
	for index := range r.Producers {
		link, err := wire.OpenProducer(ctx, r.Send)
		if err != nil {
			return fmt.Errorf("connecting a producer: %w", err)
		}
		r.producers = append(r.producers, &producer{run: r, index: index, link: link, received: make(chan struct{}, 1)})
		watchdog.Reset(connectTimeout)
	}
	return nil
}

func (r *run) disconnect() {
	time.Sleep(r.Linger)
	var leaving sync.WaitGroup
	for _, consumer := range r.consumers {
		leaving.Go(consumer.link.Close)
	}
	for _, producer := range r.producers {
		leaving.Go(producer.link.Close)
	}
	leaving.Wait()
}

// copies is the number of deliveries that a message makes.
func (r *run) copies() int64 {
	if r.FanOut {
		return int64(r.Consumers)
	}
	return int64(min(r.Consumers, 1))
}

func (r *run) due() int64 {
	if r.Producers == 0 {
		return r.Count * r.copies()
	}
	return r.Progress.Sent.Load() * r.copies()
}

// supervise returns once the producers have finished and all is received, or the
// run has stalled.
func (r *run) supervise(ctx context.Context, sent <-chan struct{}) error {
	timeout := cmp.Or(r.StallTimeout, defaultStallTimeout)
	if r.Rate > 0 {
		timeout += time.Duration(min(float64(r.Producers)/r.Rate, 1e6) * float64(time.Second))
	}
	checks := time.Tick(timeout / 4)
	var received <-chan struct{}
	before, moved := int64(0), time.Now()
	for sent != nil || r.Progress.Received.Load() < r.due() {
		select {
		case <-sent:
			sent, received = nil, r.received
		case <-received:
		case <-ctx.Done():
			return ctx.Err()
		case <-checks:
			counts := r.Progress
			if now := counts.Sent.Load() + counts.Confirmed.Load() + counts.Received.Load(); now != before {
				before, moved = now, time.Now()
			} else if time.Since(moved) >= timeout {
				return lossf("lost or stalled: nothing moved for %s, with %d sent, %d confirmed and %d of %d received",
					timeout, counts.Sent.Load(), counts.Confirmed.Load(), counts.Received.Load(), r.due())
			}
		}
	}
	return nil
}

func (r *run) summarize(result Result, err error) (Result, error) {
	result.Sent, result.Received = r.Progress.Sent.Load(), r.Progress.Received.Load()
	var balance uint64
	for _, producer := range r.producers {
		balance += producer.fingerprints * uint64(r.copies())
	}
	for _, consumer := range r.consumers {
		balance -= consumer.fingerprints
		if consumer.latency != nil {
			result.Latency = cmp.Or(result.Latency, new(Histogram))
			result.Latency.merge(consumer.latency)
		}
	}
	if err == nil && r.Producers > 0 && balance != 0 {
		err = lossf("some messages were repeated or lost: %d deliveries of %d arrived, and they are not the ones sent", result.Received, r.due())
	}
	return result, err
}

func notify(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}
