package perf

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// burstBytes bounds what a producer sends between two looks at the clock.
const burstBytes = 1 << 20

type producer struct {
	run   *run
	index int
	link  wire.Producer
	// received fires when a consumer has counted more of this producer's messages.
	received chan struct{}

	head            [stampBytes]byte
	sent, confirmed int64
	fingerprints    uint64
}

func (p *producer) produce(ctx context.Context) error {
	r := p.run
	share := int64(math.MaxInt64)
	if r.Count > 0 {
		share = (r.Count + int64(r.Producers-1-p.index)) / int64(r.Producers)
	}
	var pace *alarm
	if r.Rate > 0 {
		var err error
		if pace, err = newAlarm(); err != nil {
			return err
		}
		defer pace.close()
	}
	for p.sent < share {
		room, err := p.awaitRoom(ctx)
		if err != nil {
			return err
		}
		elapsed := time.Since(r.start)
		if r.Duration > 0 && max(elapsed, p.intended()) >= r.Duration {
			break
		}
		if early := p.intended() - elapsed; early > 0 {
			if err := pace.sleep(ctx, early); err != nil {
				return err
			}
			elapsed = time.Since(r.start)
		}
		if err := p.burst(min(room, share-p.sent, int64(burstBytes/r.BodyBytes+1)), elapsed); err != nil {
			return err
		}
	}
	return p.awaitConfirmations(p.sent)
}

// intended is when the next message is due. The producers take turns.
func (p *producer) intended() time.Duration {
	if p.run.Rate == 0 {
		return 0
	}
	turn := float64(p.sent)*float64(p.run.Producers) + float64(p.index)
	return time.Duration(min(turn/p.run.Rate, 1e9) * float64(time.Second))
}

func (p *producer) burst(count int64, elapsed time.Duration) error {
	before := p.sent
	for p.sent < before+count && p.intended() <= elapsed {
		next := stamp{producer: uint32(p.index), sequence: p.sent, intended: p.intended()}
		next.put(&p.head)
		if err := p.link.Send(p.head[:], p.run.bodies.rest(next)); err != nil {
			return err
		}
		p.fingerprints += next.fingerprint()
		p.sent++
	}
	p.run.Progress.Sent.Add(p.sent - before)
	return p.link.Flush()
}

// awaitRoom returns how many messages both windows allow, once that is at least one.
func (p *producer) awaitRoom(ctx context.Context) (int64, error) {
	r := p.run
	window := int64(r.Window)
	room := int64(min(cmp.Or(r.ConfirmWindow, r.Window), r.Window))
	if !r.Send.Unacked {
		if err := p.awaitConfirmations(p.sent - room + 1); err != nil {
			return 0, err
		}
		room -= p.sent - p.confirmed
	}
	for r.Consumers > 0 {
		if free := window - (p.sent - p.delivered()); free > 0 {
			return min(room, free), nil
		}
		select {
		case <-p.received:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
	return room, nil
}

func (p *producer) awaitConfirmations(count int64) error {
	for !p.run.Send.Unacked && p.confirmed < count {
		confirmed, err := p.link.Await(p.confirmed + 1)
		p.run.Progress.Confirmed.Add(confirmed - p.confirmed)
		if p.confirmed = confirmed; err != nil {
			return err
		}
	}
	return nil
}

// delivered is how many of this producer's messages have reached all who should get them.
func (p *producer) delivered() int64 {
	total, slowest := int64(0), int64(math.MaxInt64)
	for _, consumer := range p.run.consumers {
		count := consumer.from[p.index].published.Load()
		total, slowest = total+count, min(slowest, count)
	}
	if p.run.FanOut {
		return slowest
	}
	return total
}
