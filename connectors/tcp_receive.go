package connectors

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/clientcheck"
	"github.com/trivium-mq/trivium/internal/sealed"
)

// detachAtEnd asks the broker to detach a browser after the last message. The
// standard way is a drain, but go-amqp's takes away the credit.
const detachAtEnd = "trivium:detach-at-end"

// sharedLinks numbers the links to shared subscriptions, whose names must differ
// within one container.
var sharedLinks atomic.Uint64

type tcpReceiver struct {
	sealed.Mark
	connection *tcpConnection
	from       message.Destination
	options    ReceiverOptions
	lifetime   context.Context
	cancel     context.CancelCauseFunc

	// turn is held while the receiver attaches or closes.
	turn     chan struct{}
	attached atomic.Pointer[attachment]
}

// attachment is a receiver's link on one wire. It has a session to itself because
// go-amqp can only detach a link for good, which deletes a durable subscription;
// ending the session leaves that in place.
type attachment struct {
	wire    *wire
	session *amqp.Session
	link    *amqp.Receiver
}

func (c *tcpConnection) OpenReceiver(ctx context.Context, from message.Destination, options ReceiverOptions) (Receiver, error) {
	from, err := clientcheck.ReceiverOptions(options).Check(from, c.identity.ClientID)
	if err != nil {
		return nil, invalid(err)
	}
	opened := &tcpReceiver{connection: c, from: from, options: options, turn: make(chan struct{}, 1)}
	opened.lifetime, opened.cancel = context.WithCancelCause(c.lifetime)
	c.mutex.Lock()
	c.receivers[opened] = struct{}{}
	c.mutex.Unlock()
	if _, err := opened.liveLink(ctx); err != nil {
		opened.cancel(err)
		go opened.finish()
		return nil, err
	}
	return opened, nil
}

// liveLink waits until the receiver is attached to a connection that is up.
func (r *tcpReceiver) liveLink(ctx context.Context) (*attachment, error) {
	if current := r.attached.Load(); current != nil && current.wire.alive() && r.lifetime.Err() == nil {
		return current, ctx.Err()
	}
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.lifetime, cancel)()
	for {
		current, err := r.connection.liveWire(waiting)
		var attached *attachment
		if err == nil {
			attached, err = r.attach(waiting, current)
		}
		if r.lifetime.Err() != nil {
			return nil, context.Cause(r.lifetime)
		}
		if !errors.Is(err, ErrDisconnected) || current.alive() {
			return attached, err
		}
	}
}

func (r *tcpReceiver) attach(ctx context.Context, to *wire) (*attachment, error) {
	select {
	case r.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	return detached(ctx, func() (*attachment, error) {
		defer func() { <-r.turn }()
		previous := r.attached.Load()
		if previous != nil && previous.wire != to && r.options.Browse {
			r.cancel(fmt.Errorf("the browser is %w: it was %w and would have to start over", ErrClosed, ErrDisconnected))
		}
		if r.lifetime.Err() != nil {
			return nil, context.Cause(r.lifetime)
		}
		if previous != nil && previous.wire.alive() {
			return previous, nil
		}
		session, err := to.conn.NewSession(context.Background(), nil)
		if err != nil {
			return nil, to.check(err)
		}
		link, err := session.NewReceiver(context.Background(), r.from.Name, r.linkOptions())
		if err != nil {
			_ = session.Close(context.Background())
			return nil, to.check(err)
		}
		attached := &attachment{wire: to, session: session, link: link}
		r.attached.Store(attached)
		return attached, nil
	}, nil)
}

// linkOptions follow the conventions of JMS over AMQP.
func (r *tcpReceiver) linkOptions() *amqp.ReceiverOptions {
	link := &amqp.ReceiverOptions{
		Name:               r.options.Subscription,
		Credit:             int32(clientcheck.ReceiverOptions(r.options).Window()),
		SourceCapabilities: capabilities(r.from.Kind),
		SourceExpiryPolicy: amqp.ExpiryPolicyLinkDetach,
	}
	if r.options.Selector != "" {
		link.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter(r.options.Selector)}
	}
	if r.options.Browse {
		link.SourceDistributionMode = amqp.SourceDistributionModeCopy
		link.RequestedSenderSettleMode = new(amqp.SenderSettleModeSettled)
		link.Properties = map[string]any{detachAtEnd: true}
	}
	if r.options.Durable {
		link.SourceDurability, link.SourceExpiryPolicy = amqp.DurabilityUnsettledState, amqp.ExpiryPolicyNever
		// go-amqp would drop the error of a refused Unsubscribe.
		link.Properties = map[string]any{"trivium:end-if-refused": true}
	}
	if r.options.Shared {
		link.SourceCapabilities = append(link.SourceCapabilities, "shared")
		var marks []string
		if r.connection.identity.ClientID == "" {
			link.SourceCapabilities = append(link.SourceCapabilities, "global")
			marks = append(marks, "global")
		}
		if !r.options.Durable {
			marks = append(marks, "volatile")
		}
		link.Name += "|" + strings.Join(marks, "-") + strconv.FormatUint(sharedLinks.Add(1), 10)
	}
	return link
}

func (r *tcpReceiver) Receive(ctx context.Context) (*Delivery, error) {
	for {
		attached, err := r.liveLink(ctx)
		if err != nil {
			return nil, err
		}
		received, err := attached.link.Receive(ctx, nil)
		detach, wasDetached := errors.AsType[*amqp.LinkError](err)
		switch {
		case r.lifetime.Err() != nil:
			return nil, context.Cause(r.lifetime)
		case err == nil:
			delivery := &Delivery{Message: fromAMQPMessage(received, r.from), Settler: &tcpSettler{receiver: r, attached: attached, received: received}}
			if received.Header != nil {
				delivery.Attempts = int(received.Header.DeliveryCount)
			}
			return delivery, nil
		case broken(err):
			attached.wire.drop()
		case wasDetached && detach.RemoteErr == nil && r.options.Browse && detach.Error() == new(amqp.LinkError).Error():
			return nil, io.EOF
		default:
			return nil, fromAMQP(err)
		}
	}
}

func (r *tcpReceiver) Unsubscribe(ctx context.Context) error {
	attached, err := r.liveLink(ctx)
	if err != nil {
		return err
	}
	r.cancel(fmt.Errorf("the receiver is %w", ErrClosed))
	_, err = detached(ctx, func() (struct{}, error) {
		defer r.finish()
		return struct{}{}, attached.link.Close(context.Background())
	}, nil)
	if ended, is := errors.AsType[*amqp.SessionError](err); is && ended.RemoteErr != nil {
		err = ended.RemoteErr
	}
	return fromAMQP(err)
}

func (r *tcpReceiver) Close() error {
	r.cancel(fmt.Errorf("the receiver is %w", ErrClosed))
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	// A broker that does not answer takes the messages back when the wire breaks.
	_, _ = detached(ctx, func() (struct{}, error) {
		r.finish()
		return struct{}{}, nil
	}, nil)
	return nil
}

// finish ends the session of a receiver whose lifetime is over.
func (r *tcpReceiver) finish() {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	if attached := r.attached.Load(); attached != nil {
		_ = attached.session.Close(context.Background())
	}
	r.connection.mutex.Lock()
	defer r.connection.mutex.Unlock()
	delete(r.connection.receivers, r)
}

type tcpSettler struct {
	sealed.Mark
	receiver *tcpReceiver
	attached *attachment
	received *amqp.Message
	settled  atomic.Bool
}

func (s *tcpSettler) Ack(ctx context.Context) error {
	return s.settle(ctx, s.attached.link.AcceptMessage)
}

func (s *tcpSettler) Release(ctx context.Context) error {
	return s.settle(ctx, s.attached.link.ReleaseMessage)
}

func (s *tcpSettler) Nack(ctx context.Context) error {
	return s.settle(ctx, func(ctx context.Context, received *amqp.Message) error {
		return s.attached.link.ModifyMessage(ctx, received, &amqp.ModifyMessageOptions{DeliveryFailed: true})
	})
}

func (s *tcpSettler) Reject(ctx context.Context, reason string) error {
	return s.settle(ctx, func(ctx context.Context, received *amqp.Message) error {
		return s.attached.link.RejectMessage(ctx, received, &amqp.Error{Condition: "trivium:rejected", Description: clientcheck.Reason(reason)})
	})
}

func (s *tcpSettler) settle(ctx context.Context, apply func(context.Context, *amqp.Message) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.receiver.options.Browse || s.settled.Swap(true) {
		return nil
	}
	if s.receiver.lifetime.Err() != nil {
		return context.Cause(s.receiver.lifetime)
	}
	_, err := detached(ctx, func() (struct{}, error) { return struct{}{}, apply(context.Background(), s.received) }, nil)
	if err != nil && s.receiver.lifetime.Err() != nil {
		return context.Cause(s.receiver.lifetime)
	}
	return fromAMQP(err)
}
