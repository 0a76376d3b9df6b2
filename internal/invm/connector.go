// Package invm is the connector for a broker in the same process: no socket and
// no encoding. It is a part of the broker and not for import.
//
// Each connection guards its core.Client with one mutex. Callers run the client
// themselves, and one goroutine runs it when the core asks. Nothing waits with
// the mutex held.
package invm

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/clientcheck"
	"github.com/trivium-mq/trivium/internal/sealed"
)

var errStopped = fmt.Errorf("%w: the broker has stopped", connectors.ErrClosed)

// Connector opens connections to one broker's core.
type Connector struct {
	sealed.Mark
	broker *core.Broker

	mutex       sync.Mutex
	connections map[*connection]struct{} // nil once closed
	pumps       sync.WaitGroup
}

// New returns a connector, which must be closed before the broker is.
func New(broker *core.Broker) *Connector {
	return &Connector{broker: broker, connections: map[*connection]struct{}{}}
}

// Connect opens a connection. The embedding program is trusted, unless it gives credentials.
func (connector *Connector) Connect(ctx context.Context, options connectors.ConnectOptions) (connectors.Connection, error) {
	opened, err := connector.open(options.ClientID)
	if err != nil {
		return nil, err
	}
	if err := opened.logIn(ctx, options); err != nil {
		_ = opened.Close()
		return nil, err
	}
	return opened, nil
}

func (c *connection) logIn(ctx context.Context, options connectors.ConnectOptions) error {
	if options.User == "" && options.Password == "" && options.Token == nil {
		return c.do(ctx, func() error { return c.client.Assume(access.System()) })
	}
	credentials := access.Credentials{User: options.User, Password: options.Password}
	if options.Token != nil {
		var err error
		if credentials.Password, err = options.Token(ctx); err != nil {
			return fmt.Errorf("getting a token: %w", err)
		}
	}
	return c.await(ctx, func(done func(error)) error {
		c.client.Login(credentials, done)
		return nil
	})
}

func (connector *Connector) open(clientID string) (*connection, error) {
	connector.mutex.Lock()
	defer connector.mutex.Unlock()
	if connector.connections == nil {
		return nil, errStopped
	}
	opened := newConnection(connector.broker, clientID)
	connector.connections[opened] = struct{}{}
	connector.pumps.Go(func() {
		opened.pump()
		connector.mutex.Lock()
		defer connector.mutex.Unlock()
		delete(connector.connections, opened)
	})
	return opened, nil
}

// Close ends every connection and refuses new ones.
func (connector *Connector) Close() {
	connector.mutex.Lock()
	open := slices.Collect(maps.Keys(connector.connections))
	connector.connections = nil
	connector.mutex.Unlock()
	for _, connection := range open {
		connection.end(errStopped, false)
	}
	connector.pumps.Wait()
}

var publicErrors = []struct{ core, public error }{
	{core.ErrNotFound, connectors.ErrNotFound},
	{core.ErrInvalid, connectors.ErrInvalid},
	{core.ErrInvalidSelector, connectors.ErrInvalid},
	{core.ErrWrongType, connectors.ErrInvalid},
	{core.ErrInUse, connectors.ErrInUse},
	{core.ErrFull, connectors.ErrFull},
	{core.ErrLimit, connectors.ErrFull},
	{core.ErrTooLarge, connectors.ErrTooLarge},
	{core.ErrForbidden, connectors.ErrForbidden},
	{access.ErrRefused, connectors.ErrForbidden},
	{access.ErrBusy, connectors.ErrFull},
	{core.ErrStopped, connectors.ErrClosed},
}

func publicError(err error) error {
	if err == nil {
		return nil
	}
	for _, pair := range publicErrors {
		if errors.Is(err, pair.core) {
			return clientcheck.Refusal(err.Error(), pair.public)
		}
	}
	return err
}

func invalid(err error) error {
	return fmt.Errorf("%w: %w", connectors.ErrInvalid, err)
}
