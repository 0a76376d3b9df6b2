//go:build linux

package main

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// idleRounds alternate with and without the idle subscription, as the machine's speed drifts.
const idleRounds = 7

func (s *stage) idleSubscription(ctx context.Context) error {
	if err := s.open(ctx, s.smallMemory(), 0); err != nil {
		return err
	}
	subscriptions := map[string]wire.Link{}
	for name, topic := range map[string]string{"alone": "plain", "busy": "news", "everything": "news", "sparse": "rare", "prompt": "seldom"} {
		link, err := s.subscribe(ctx, topic, name)
		if err != nil {
			return err
		}
		subscriptions[name] = link
	}
	count := s.bench.scaled(1_000_000 / idleRounds)
	alone := flowing(s.topic(wire.STOMP, "plain"), subscriptions["alone"], count)
	warm, err := perf.Run(ctx, alone)
	if err != nil {
		return err
	}
	emptyMebibytes, held := s.settledDisk(ctx), int64(0)
	s.report("A busy durable subscription alone, and the disk that the empty broker keeps", "%s/s, %.0f MiB", figure(warm.PerSecond()), emptyMebibytes)

	// These few messages lie scattered among the busy one's, all over the log.
	kept, consumed := filling(s.topic(wire.STOMP, "rare"), count/10+1), flowing(s.topic(wire.STOMP, "seldom"), subscriptions["prompt"], count/10+1)
	kept.Rate, consumed.Rate = warm.PerSecond()/10, warm.PerSecond()/10
	cases := []struct {
		what, idle    string
		count         int64
		without, with []perf.Options
	}{
		{"Beside a further tenth that stays in an idle one, against that tenth consumed", "sparse", kept.Count, []perf.Options{alone, consumed}, []perf.Options{alone, kept}},
		{"Beside an idle one that gets every message", "everything", count, []perf.Options{alone}, []perf.Options{flowing(s.topic(wire.STOMP, "news"), subscriptions["busy"], count)}},
	}
	for _, one := range cases {
		percents, err := alternate(ctx, one.without, one.with)
		if err != nil {
			return err
		}
		held += idleRounds * one.count
		own, disk := float64(held)*kibibyte/mebibyte, s.settledDisk(ctx)
		s.report(one.what, "the busy one at %.0f%% of its rate (%.0f to %.0f); %.0f MiB of disk for bodies of %.0f MiB: %.2f times them beyond the empty broker's",
			percents[idleRounds/2], percents[0], percents[idleRounds-1], disk, own, (disk-emptyMebibytes)/own)
	}
	for _, one := range cases {
		for range idleRounds {
			if _, err := perf.Run(ctx, draining(subscriptions[one.idle], one.count)); err != nil {
				return err
			}
		}
	}
	return nil
}

// alternate returns, sorted, each round's rate of the second loads as a percentage of the first.
func alternate(ctx context.Context, first, second []perf.Options) (percents []float64, err error) {
	for range idleRounds {
		var rates [2]float64
		for index, loads := range [][]perf.Options{first, second} {
			if rates[index], err = rateBeside(ctx, loads[0], loads[1:]); err != nil {
				return nil, err
			}
		}
		percents = append(percents, 100*rates[1]/rates[0])
	}
	slices.Sort(percents)
	return percents, nil
}

func rateBeside(ctx context.Context, measured perf.Options, others []perf.Options) (float64, error) {
	var jobs []*job[perf.Result]
	for _, other := range others {
		jobs = append(jobs, runInBackground(ctx, other))
	}
	result, err := perf.Run(ctx, measured)
	for _, other := range jobs {
		_, otherErr := other.wait()
		err = errors.Join(err, otherErr)
	}
	return result.PerSecond(), err
}

// settledDisk waits until compaction has left the data directory's size alone for a while.
func (s *stage) settledDisk(ctx context.Context) float64 {
	size, since := s.diskMebibytes(), time.Now()
	for time.Since(since) < 3*s.bench.duration && sleep(ctx, 100*time.Millisecond) == nil {
		if now := s.diskMebibytes(); now != size {
			size, since = now, time.Now()
		}
	}
	return size
}
