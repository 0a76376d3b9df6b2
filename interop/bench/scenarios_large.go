//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// checksum counts and sums what is written to it.
type checksum struct {
	hash.Hash32
	size int64
}

func newChecksum() *checksum {
	return &checksum{Hash32: crc32.New(crc32.MakeTable(crc32.Castagnoli))}
}

func (c *checksum) Write(data []byte) (int, error) {
	c.size += int64(len(data))
	return c.Hash32.Write(data)
}

func noise(size int64) io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{}), size)
}

func (s *stage) large(ctx context.Context) error {
	// With a thread each, the small messages do not wait for the large one's turn to end.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	if err := s.open(ctx, "", 0); err != nil {
		return err
	}
	huge, big := s.bench.scaled(2<<30), s.bench.scaled(200*mebibyte)
	for _, way := range []struct {
		from, to wire.Link
		size     int64
	}{
		{s.queue(wire.AMQP, "huge"), s.queue(wire.STOMP, "huge"), huge},
		{s.queue(wire.STOMP, "huge"), s.queue(wire.AMQP, "huge"), huge},
		{s.topic(wire.AMQP, "big"), s.topic(wire.MQTT, "big"), big},
		{s.topic(wire.MQTT, "big"), s.topic(wire.STOMP, "big"), big},
	} {
		what := fmt.Sprintf("%s MiB from %s to %s", figure(float64(way.size)/mebibyte), strings.ToUpper(string(way.from.Protocol)), strings.ToUpper(string(way.to.Protocol)))
		transfer := background(func() (time.Duration, error) { return pass(ctx, way.from, way.to, way.size) })
		small := flowing(s.queue(wire.AMQP, "small"), s.queue(wire.AMQP, "small"), 0)
		small.Rate, small.Duration = 1000, 250*time.Millisecond
		var passed int64
		var worst time.Duration
		for passed == 0 || !transfer.finished() {
			result, err := perf.Run(ctx, small)
			if err != nil {
				return fmt.Errorf("small messages beside %s: %w", what, err)
			}
			passed, worst = passed+result.Received, max(worst, result.Latency.Quantile(1))
		}
		elapsed, err := transfer.wait()
		if err != nil {
			return fmt.Errorf("%s: %w", what, err)
		}
		s.report(what, "%s, checksums equal, peak RSS %.0f MiB; %s small durable messages meanwhile, the slowest in %s", rounded(elapsed), s.peakResident(), figure(float64(passed)), rounded(worst))
	}
	return s.awaitBodies(ctx, false, "the acked messages' files to go")
}

// pass sends one message and compares it with what arrives.
func pass(ctx context.Context, from, to wire.Link, size int64) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*patience)
	defer cancel()
	consumer, err := wire.OpenConsumer(ctx, to)
	if err != nil {
		return 0, err
	}
	start, sent, received := time.Now(), newChecksum(), newChecksum()
	if err := send(ctx, from, io.TeeReader(noise(size), sent), size); err != nil {
		return 0, err
	}
	if err := consumer.Copy(received); err != nil {
		return 0, err
	}
	elapsed := time.Since(start)
	consumer.Ack()
	consumer.Close()
	if received.size != size || received.Sum32() != sent.Sum32() {
		return 0, fmt.Errorf("%d bytes with CRC %08x were sent, and %d with %08x arrived", size, sent.Sum32(), received.size, received.Sum32())
	}
	return elapsed, nil
}

// send sends one message, and cuts the connection if that fails.
func send(ctx context.Context, to wire.Link, body io.Reader, size int64) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	producer, err := wire.OpenProducer(ctx, to)
	if err != nil {
		return err
	}
	if err := producer.Stream(body, size); err != nil {
		return err
	}
	if _, err := producer.Await(1); err != nil {
		return err
	}
	producer.Close()
	return nil
}

// awaitBodies waits until the data directory holds a large body's file, or none.
func (s *stage) awaitBodies(ctx context.Context, present bool, what string) error {
	return eventually(ctx, patience, what, func() bool {
		found := false
		s.visitFiles(func(path string, _ fs.FileInfo) { found = found || filepath.Ext(path) == ".body" })
		return found == present
	})
}

const orphanBytes = 8 * mebibyte

// pause is a reader that runs a function when it is reached, and then fails.
type pause func() error

var errCut = errors.New("cut off on purpose")

func (p pause) Read([]byte) (int, error) {
	return 0, cmp.Or(p(), errCut)
}

func (s *stage) orphans(ctx context.Context) error {
	if err := s.open(ctx, "message-expiry-scan-period: 200ms", 0); err != nil {
		return err
	}
	appeared := func() error { return s.awaitBodies(ctx, true, "the body's file to appear") }
	halfway := func(to wire.Link, then pause) error {
		if err := send(ctx, to, io.MultiReader(noise(orphanBytes/2), then), orphanBytes); !errors.Is(err, errCut) {
			return cmp.Or(err, errors.New("half a message was confirmed"))
		}
		return nil
	}
	for _, next := range []struct {
		what string
		act  func() error
	}{
		{"an AMQP upload cut off", func() error { return halfway(s.queue(wire.AMQP, "orphans"), appeared) }},
		{"an MQTT upload cut off", func() error { return halfway(s.queue(wire.MQTT, "orphans"), appeared) }},
		{"a STOMP upload cut off", func() error { return halfway(s.queue(wire.STOMP, "orphans"), appeared) }},
		{"a rollback", func() error { return s.rollBackLarge(ctx, appeared) }},
		{"an expiry", func() error {
			expires := "expires:" + strconv.FormatInt(time.Now().Add(2*time.Second).UnixMilli(), 10)
			return errors.Join(send(ctx, s.queue(wire.STOMP, "orphans", expires), noise(orphanBytes), orphanBytes), appeared())
		}},
		{"`kill -9` during an upload", func() error {
			return halfway(s.queue(wire.AMQP, "orphans"), func() error { return errors.Join(appeared(), s.restart(ctx)) })
		}},
	} {
		if err := next.act(); err != nil {
			return fmt.Errorf("%s: %w", next.what, err)
		}
		start := time.Now()
		if err := s.awaitBodies(ctx, false, "the file to go after "+next.what); err != nil {
			return err
		}
		s.report("The body's file after "+next.what, "gone in %s", rounded(time.Since(start)))
	}
	return nil
}

func (s *stage) rollBackLarge(ctx context.Context, appeared func() error) error {
	client, err := wire.DialSTOMP(ctx, s.endpoint(wire.STOMP))
	if err != nil {
		return err
	}
	// The connection stays until the scenario ends, so that it is the ABORT that removes the file.
	client.Stage("BEGIN", nil, "transaction:t")
	client.Stage("SEND", make([]byte, orphanBytes), "destination:/queue/orphans", "persistent:true", "transaction:t", "receipt:sent")
	if err := errors.Join(client.Expect("RECEIPT"), appeared()); err != nil {
		return err
	}
	client.Stage("ABORT", nil, "transaction:t", "receipt:aborted")
	return client.Expect("RECEIPT")
}

func (s *stage) manyLarge(ctx context.Context) error {
	const descriptors = 256
	if err := s.open(ctx, "", descriptors); err != nil {
		return err
	}
	count := max(s.bench.scaled(5000), 2*descriptors)
	sending, receiving := filling(s.queue(wire.AMQP, "files"), count), draining(s.queue(wire.STOMP, "files"), count)
	sending.BodyBytes, receiving.BodyBytes = 128*kibibyte, 128*kibibyte
	fill, err := perf.Run(ctx, sending)
	if err != nil {
		return err
	}
	if err := s.restart(ctx); err != nil {
		return err
	}
	drain, err := perf.Run(ctx, receiving)
	if err != nil {
		return err
	}
	s.report(fmt.Sprintf("%s messages of 128 KiB under %d descriptors, with `kill -9` between", figure(float64(count)), descriptors),
		"queued at %s/s, drained at %s/s", figure(fill.PerSecond()), figure(drain.PerSecond()))
	return s.awaitBodies(ctx, false, "the acked messages' files to go")
}
