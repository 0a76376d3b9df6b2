package admin

import (
	"context"

	"github.com/trivium-mq/trivium/core"
)

// client is a connection to the core for one send or one lease. One goroutine at a time owns it.
type client struct {
	*core.Client
	wake chan struct{}
}

func (c *call) connect() (*client, error) {
	opened := &client{wake: make(chan struct{}, 1)}
	opened.Client = c.active.Core.Connect(core.ClientOptions{
		Protocol: "http", RemoteAddress: c.request.RemoteAddr,
		Wake: func() {
			select {
			case opened.wake <- struct{}{}:
			default:
			}
		},
	})
	if err := opened.Assume(c.identity); err != nil {
		opened.Close(false)
		return nil, err
	}
	return opened, nil
}

// reassume holds a client to the users and permissions as they are now, after a wait.
func (c *call) reassume(opened *client) error {
	identity, err := c.server.review(c.identity)
	if err != nil {
		return err
	}
	return opened.Assume(identity)
}

// runUntil runs the client until done says so, or ctx ends.
func (c *client) runUntil(ctx context.Context, done func() bool) error {
	for c.Run(); !done(); c.Run() {
		select {
		case <-c.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// sync returns once all that the client has done is on disk.
func (c *client) sync(ctx context.Context) (err error) {
	synced := false
	c.Sync(func(outcome error) { synced, err = true, outcome })
	if interruption := c.runUntil(ctx, func() bool { return synced }); interruption != nil {
		return interruption
	}
	return err
}
