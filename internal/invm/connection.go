package invm

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/sealed"
)

type connection struct {
	sealed.Mark
	broker   *core.Broker
	clientID string
	wake     chan struct{}
	done     chan struct{}

	mutex  sync.Mutex
	client *core.Client
	// ended is set once, before done is closed.
	ended     error
	producers map[message.Destination]*producer
	streams   map[*stream]struct{}
	// ran follows each run that the core asked for.
	ran signal
}

func newConnection(broker *core.Broker, clientID string) *connection {
	opened := &connection{
		broker:    broker,
		clientID:  clientID,
		wake:      make(chan struct{}, 1),
		done:      make(chan struct{}),
		producers: map[message.Destination]*producer{},
		streams:   map[*stream]struct{}{},
	}
	options := core.ClientOptions{Protocol: "in-vm", RemoteAddress: "in-vm"}
	options.Wake = func() {
		select {
		case opened.wake <- struct{}{}:
		default:
		}
	}
	options.Kill = func(reason error) {
		go opened.end(fmt.Errorf("%w by the broker: %w", connectors.ErrClosed, publicError(reason)),
			!errors.Is(reason, core.ErrLoginEnded) && !errors.Is(reason, core.ErrEvicted) && !errors.Is(reason, core.ErrStopped))
	}
	opened.client = broker.Connect(options)
	opened.client.Identify(clientID)
	return opened
}

func (c *connection) pump() {
	for {
		select {
		case <-c.done:
			return
		case <-c.wake:
		}
		c.mutex.Lock()
		if c.ended == nil {
			c.client.Run()
			c.ran.broadcast()
		}
		c.mutex.Unlock()
	}
}

// do runs a step on the client of an open connection, and then the client.
func (c *connection) do(ctx context.Context, step func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.ended != nil {
		return c.ended
	}
	err := step()
	c.client.Run()
	return publicError(err)
}

// until repeats a step, each time that changed fires, until it reports done.
func (c *connection) until(ctx context.Context, changed *signal, step func() (done bool, err error)) error {
	for {
		var next <-chan struct{}
		err := c.do(ctx, func() error {
			done, err := step()
			if !done {
				next = changed.next()
			}
			return err
		})
		if err != nil || next == nil {
			return err
		}
		c.pause(ctx, next)
	}
}

// pause waits for next, unless it is nil. The do that follows reports an interruption.
func (c *connection) pause(ctx context.Context, next <-chan struct{}) {
	if next == nil {
		return
	}
	select {
	case <-next:
	case <-c.done:
	case <-ctx.Done():
	}
}

// await starts work that the core finishes later, and waits for its result.
func (c *connection) await(ctx context.Context, start func(done func(error)) error) error {
	result := make(chan error, 1)
	if err := c.do(ctx, func() error { return start(func(err error) { result <- err }) }); err != nil {
		return err
	}
	return c.result(ctx, result)
}

func (c *connection) result(ctx context.Context, result <-chan error) error {
	var interruption error
	select {
	case err := <-result:
		return publicError(err)
	case <-c.done:
		interruption = c.ended
	case <-ctx.Done():
		interruption = ctx.Err()
	}
	select {
	case err := <-result:
		return publicError(err)
	default:
		return interruption
	}
}

func (c *connection) sync(ctx context.Context) error {
	return c.await(ctx, func(done func(error)) error {
		c.client.Sync(done)
		return nil
	})
}

func (c *connection) CreateTemporaryQueue(ctx context.Context) (queue message.Destination, err error) {
	err = c.do(ctx, func() error {
		name, err := c.client.CreateTemporary(message.TemporaryQueue)
		if err == nil {
			queue = message.Destination{Name: name, Kind: message.TemporaryQueue}
		}
		return err
	})
	if err == nil && c.broker.Cluster() != nil {
		err = c.sync(ctx)
	}
	return queue, err
}

func (c *connection) Close() error {
	c.end(fmt.Errorf("the connection is %w", connectors.ErrClosed), false)
	return nil
}

func (c *connection) end(reason error, lost bool) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.ended != nil {
		return
	}
	c.ended = reason
	c.releaseStreams(func(*stream) bool { return true })
	c.client.Close(lost)
	close(c.done)
}

// signal wakes all who wait for a change. The connection's mutex guards it.
type signal struct {
	waiting chan struct{}
}

func (s *signal) next() <-chan struct{} {
	if s.waiting == nil {
		s.waiting = make(chan struct{})
	}
	return s.waiting
}

func (s *signal) broadcast() {
	if s.waiting != nil {
		close(s.waiting)
		s.waiting = nil
	}
}
