package connectors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/sealed"
)

// tcpConnection outlives the wires that carry it.
type tcpConnection struct {
	sealed.Mark
	broker      *url.URL
	options     TCPOptions
	identity    ConnectOptions
	containerID string
	// lifetime ends with the connection, and its cause says why.
	lifetime context.Context
	cancel   context.CancelCauseFunc
	stopped  chan struct{}

	mutex sync.Mutex
	wire  *wire
	// replaced is closed when wire changes.
	replaced  chan struct{}
	receivers map[*tcpReceiver]struct{}
	// lastFailure is why the latest attempt to reconnect failed.
	lastFailure error
}

// wire is one AMQP connection.
type wire struct {
	socket net.Conn
	conn   *amqp.Conn
	// session carries the senders. Each receiver has one of its own.
	session *amqp.Session

	mutex   sync.Mutex
	senders map[message.Destination]*sender
}

func (w *wire) alive() bool {
	select {
	case <-w.conn.Done():
		return false
	default:
		return true
	}
}

func (w *wire) drop() {
	_ = w.socket.Close()
	_ = w.conn.Close()
}

// check gives up a wire on which a session has failed, and translates the error.
func (w *wire) check(err error) error {
	if broken(err) {
		w.drop()
	}
	return fromAMQP(err)
}

func newTCPConnection(broker *url.URL, options TCPOptions, identity ConnectOptions) *tcpConnection {
	connection := &tcpConnection{
		broker: broker, options: options, identity: identity,
		containerID: cmp.Or(identity.ClientID, uuid.NewString()),
		stopped:     make(chan struct{}),
		replaced:    make(chan struct{}),
		receivers:   map[*tcpReceiver]struct{}{},
	}
	connection.lifetime, connection.cancel = context.WithCancelCause(context.Background())
	return connection
}

// supervise replaces each wire that breaks, and takes down the last.
func (c *tcpConnection) supervise(current *wire) {
	defer close(c.stopped)
	delay := firstReconnectDelay
	for {
		since := time.Now()
		select {
		case <-current.conn.Done():
		case <-c.lifetime.Done():
			c.hangUp(current)
			return
		}
		// A broker that accepts and then drops each connection earns a back-off too.
		if time.Since(since) > time.Second {
			delay = firstReconnectDelay
		}
		if current = c.reconnect(&delay, current.conn.Err()); current == nil {
			return
		}
		// Before anything can be sent, so that a subscriber misses none of this
		// connection's own messages. A refusal is met again, and reported, by Receive.
		restoring, cancel := context.WithTimeout(c.lifetime, handshakeTimeout)
		for _, receiver := range c.openReceivers() {
			_, _ = receiver.attach(restoring, current)
		}
		cancel()
		c.mutex.Lock()
		close(c.replaced)
		c.wire, c.replaced, c.lastFailure = current, make(chan struct{}), nil
		c.mutex.Unlock()
	}
}

func (c *tcpConnection) reconnect(delay *time.Duration, lost error) *wire {
	limit := cmp.Or(c.options.MaxReconnectDelay, defaultMaxReconnectDelay)
	for {
		*delay = min(*delay, limit)
		// The jitter spreads out the clients of a broker that has restarted.
		select {
		case <-time.After(*delay - rand.N(*delay/2+1)):
		case <-c.lifetime.Done():
			return nil
		}
		*delay *= 2
		opened, err := c.dial(c.lifetime)
		if err == nil {
			return opened
		}
		if errors.Is(err, ErrForbidden) {
			// A refused login gives no reason, but the end of the last one did.
			if ended, told := errors.AsType[*amqp.Error](lost); told && ended.Condition == amqp.ErrCondUnauthorizedAccess {
				err = fromAMQP(ended)
			}
			c.cancel(fmt.Errorf("%w: %w", ErrClosed, err))
		}
		c.mutex.Lock()
		c.lastFailure = err
		c.mutex.Unlock()
	}
}

// hangUp ends each session and awaits the answers, because go-amqp closes the
// socket without waiting, which could cost the last acks.
func (c *tcpConnection) hangUp(last *wire) {
	defer time.AfterFunc(closeTimeout, func() { _ = last.socket.Close() }).Stop()
	var sessions sync.WaitGroup
	for _, receiver := range c.openReceivers() {
		sessions.Go(func() { _ = receiver.Close() })
	}
	_ = last.session.Close(context.Background())
	sessions.Wait()
	_ = last.conn.Close()
}

func (c *tcpConnection) openReceivers() []*tcpReceiver {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Collect(maps.Keys(c.receivers))
}

// liveWire waits until the connection is up.
func (c *tcpConnection) liveWire(ctx context.Context) (*wire, error) {
	for {
		c.mutex.Lock()
		current, replaced, lastFailure := c.wire, c.replaced, c.lastFailure
		c.mutex.Unlock()
		switch {
		case c.lifetime.Err() != nil:
			return nil, context.Cause(c.lifetime)
		case ctx.Err() != nil && lastFailure != nil:
			return nil, fmt.Errorf("%w while reconnecting: %s", ctx.Err(), lastFailure.Error())
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case current.alive():
			return current, nil
		}
		select {
		case <-replaced:
		case <-c.lifetime.Done():
		case <-ctx.Done():
		}
	}
}

// explain blames Close for the failures that it causes.
func (c *tcpConnection) explain(err error) error {
	if err != nil && c.lifetime.Err() != nil {
		return context.Cause(c.lifetime)
	}
	return err
}

// detached runs work that uses go-amqp to its end, and waits for it as long as
// ctx allows. go-amqp must not see a caller's context: it would take the deadline
// for the socket's, and stop halfway through a message of several frames.
// undo, unless nil, gets a result that came too late.
func detached[Result any](ctx context.Context, work func() (Result, error), undo func(Result)) (Result, error) {
	type outcome struct {
		result Result
		err    error
	}
	finished := make(chan outcome)
	go func() {
		result, err := work()
		select {
		case finished <- outcome{result, err}:
		case <-ctx.Done():
			if err == nil && undo != nil {
				undo(result)
			}
		}
	}()
	select {
	case done := <-finished:
		return done.result, done.err
	case <-ctx.Done():
		var none Result
		return none, ctx.Err()
	}
}

func (c *tcpConnection) CreateTemporaryQueue(ctx context.Context) (message.Destination, error) {
	current, err := c.liveWire(ctx)
	if err != nil {
		return message.Destination{}, err
	}
	// As in JMS, the queue belongs to a link that carries no message.
	owner, err := detached(ctx, func() (*amqp.Sender, error) {
		return current.session.NewSender(context.Background(), "", &amqp.SenderOptions{
			DynamicAddress:     true,
			TargetCapabilities: capabilities(message.TemporaryQueue),
			TargetExpiryPolicy: amqp.ExpiryPolicyLinkDetach,
		})
	}, func(late *amqp.Sender) { _ = late.Close(context.Background()) })
	if err != nil {
		return message.Destination{}, c.explain(current.check(err))
	}
	return message.Destination{Name: owner.Address(), Kind: message.TemporaryQueue}, nil
}

func (*tcpConnection) Begin(context.Context) (Transaction, error) {
	return nil, fmt.Errorf("%w: the TCP connector has no transactions", errors.ErrUnsupported)
}

func (c *tcpConnection) Close() error {
	c.cancel(fmt.Errorf("the connection is %w", ErrClosed))
	<-c.stopped
	return nil
}
