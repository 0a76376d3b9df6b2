package mqtt

import (
	"context"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
)

// systemClient returns a client for the broker's own work.
func systemClient(broker *core.Broker, wake func()) *core.Client {
	client := broker.Connect(core.ClientOptions{Protocol: protocolName, Wake: wake})
	_ = client.Assume(access.System()) // Only a closed client or a user's limit refuses.
	return client
}

// errand is the broker's own work on a goroutine that may wait.
type errand struct {
	client *core.Client
	woken  chan struct{}
}

func (p *protocol) newErrand() *errand {
	work := &errand{woken: make(chan struct{}, 1)}
	work.client = systemClient(p.broker, func() {
		select {
		case work.woken <- struct{}{}:
		default:
		}
	})
	return work
}

func (work *errand) close() { work.client.Close(false) }

// until runs the client until done holds.
func (work *errand) until(ctx context.Context, done func() bool) error {
	for work.client.Run(); !done(); work.client.Run() {
		select {
		case <-work.woken:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// sync returns once all that the errand has done is on disk.
func (work *errand) sync(ctx context.Context) (failure error) {
	synced := false
	work.client.Sync(func(err error) { synced, failure = true, err })
	if err := work.until(ctx, func() bool { return synced }); err != nil {
		return err
	}
	return failure
}

// enter counts some work in p.background, unless the protocol is closing.
func (p *protocol) enter() bool {
	p.entering.Lock()
	defer p.entering.Unlock()
	if p.lifetime.Err() != nil {
		return false
	}
	p.background.Add(1)
	return true
}

func (p *protocol) spawn(job func()) (started bool) {
	if started = p.enter(); started {
		go func() {
			defer p.background.Done()
			job()
		}()
	}
	return started
}

// pause reports false if the protocol closes first.
func (p *protocol) pause(duration time.Duration) bool {
	select {
	case <-time.After(duration):
		return true
	case <-p.lifetime.Done():
		return false
	}
}
