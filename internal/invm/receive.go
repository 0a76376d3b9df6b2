package invm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/clientcheck"
	"github.com/trivium-mq/trivium/internal/sealed"
	"github.com/trivium-mq/trivium/protocols/convert"
)

var errReceiverClosed = fmt.Errorf("the receiver is %w", connectors.ErrClosed)

type receiver struct {
	sealed.Mark
	connection *connection
	source     core.Source

	// The connection's mutex guards the rest.
	consumer *core.Consumer
	ready    signal
	ended    error
	// browsed says that a browser has passed the last message.
	browsed bool
}

func (c *connection) OpenReceiver(ctx context.Context, from message.Destination, options connectors.ReceiverOptions) (connectors.Receiver, error) {
	checked := clientcheck.ReceiverOptions(options)
	from, err := checked.Check(from, c.clientID)
	if err != nil {
		return nil, invalid(err)
	}
	opened := &receiver{connection: c, source: core.Source{
		From: from, Selector: options.Selector, Shared: options.Shared,
		Browse: options.Browse, ManualCredit: options.Browse, Window: checked.Window(),
	}}
	if options.Subscription != "" {
		opened.source.Subscription = convert.Subscription{
			ClientID: c.clientID, Name: options.Subscription, Durable: options.Durable, Global: c.clientID == "",
		}.Queue()
	}
	if options.Durable {
		opened.source.Lifetime = core.Durable
	}
	err = c.do(ctx, func() (err error) {
		if opened.consumer, err = c.client.NewConsumer(opened.source, opened); err == nil && options.Browse {
			opened.consumer.SetCredit(math.MaxUint32)
			opened.consumer.Drain()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	// In a cluster, a sync also waits until the other nodes know of the receiver.
	if options.Durable || c.broker.Cluster() != nil {
		if err := c.sync(ctx); err != nil {
			_ = opened.Close()
			return nil, err
		}
	}
	return opened, nil
}

func (r *receiver) Ready() {
	r.ready.broadcast()
}

func (r *receiver) Ended(err error) {
	if errors.Is(err, core.ErrForbidden) {
		r.end(publicError(err))
		return
	}
	r.end(fmt.Errorf("%w: %s", connectors.ErrNotFound, err.Error()))
}

func (r *receiver) end(reason error) {
	r.ended = reason
	r.releaseStreams()
	r.ready.broadcast()
}

func (r *receiver) releaseStreams() {
	r.connection.releaseStreams(func(held *stream) bool { return held.receiver == r })
}

func (r *receiver) Receive(ctx context.Context) (*connectors.Delivery, error) {
	var taken core.Delivery
	settler := &settler{receiver: r, settled: r.source.Browse}
	err := r.connection.until(ctx, &r.ready, func() (found bool, err error) {
		taken, settler.stream, found, err = r.take()
		return found, err
	})
	if err != nil {
		return nil, err
	}
	settler.ticket = taken.Ticket
	delivery := &connectors.Delivery{Attempts: int(taken.Attempts), Settler: settler}
	if settler.stream == nil {
		delivery.Message = taken.Envelope.Model()
		delivery.Body = bytes.Clone(delivery.Body)
	} else if delivery.Message, err = settler.stream.open(taken.Envelope); err != nil {
		_ = settler.Nack(context.WithoutCancel(ctx))
		return nil, fmt.Errorf("opening a large message: %w", err)
	}
	copyFields(&delivery.Message)
	return delivery, nil
}

func (r *receiver) take() (taken core.Delivery, content *stream, found bool, err error) {
	if r.ended != nil {
		return taken, nil, false, r.ended
	}
	if r.source.Browse {
		r.releaseStreams()
	}
	for !r.browsed {
		if taken, found = r.consumer.Next(); !found {
			if r.browsed = r.source.Browse && r.consumer.Drained(); r.browsed {
				r.ready.broadcast()
				break
			}
			return taken, nil, false, nil
		}
		if taken.Envelope.Large == nil {
			return taken, nil, true, nil
		}
		// A browser can be handed a large message that a consumer has since removed.
		if taken.Envelope.Large.Hold() {
			content = &stream{receiver: r, body: taken.Envelope.Large}
			r.connection.streams[content] = struct{}{}
			return taken, content, true, nil
		}
	}
	return taken, nil, false, io.EOF
}

func (r *receiver) Unsubscribe(ctx context.Context) error {
	err := r.connection.do(ctx, func() error {
		if r.ended != nil {
			return r.ended
		}
		r.close()
		if r.source.Lifetime != core.Durable {
			return nil
		}
		return r.connection.client.DeleteQueue(r.source.Subscription)
	})
	if err != nil {
		return err
	}
	return r.connection.sync(ctx)
}

func (r *receiver) Close() error {
	// Only a closed connection fails this, and that has closed its receivers.
	_ = r.connection.do(context.Background(), func() error {
		if r.ended == nil {
			r.close()
		}
		return nil
	})
	return nil
}

func (r *receiver) close() {
	r.end(errReceiverClosed)
	r.consumer.Close(false)
}

type settler struct {
	sealed.Mark
	receiver *receiver
	ticket   core.Ticket
	stream   *stream
	// settled is guarded by the connection's mutex.
	settled bool
}

func (s *settler) Ack(ctx context.Context) error     { return s.settleAs(ctx, core.Accept) }
func (s *settler) Release(ctx context.Context) error { return s.settleAs(ctx, core.Release) }
func (s *settler) Nack(ctx context.Context) error    { return s.settleAs(ctx, core.Fail) }

func (s *settler) Reject(ctx context.Context, reason string) error {
	return s.settle(ctx, func() { s.receiver.consumer.Reject(s.ticket, clientcheck.Reason(reason)) })
}

func (s *settler) settleAs(ctx context.Context, outcome core.Outcome) error {
	return s.settle(ctx, func() { s.receiver.consumer.Settle(s.ticket, outcome) })
}

func (s *settler) settle(ctx context.Context, apply func()) error {
	return s.receiver.connection.do(ctx, func() error {
		if s.settled {
			return nil
		}
		if s.receiver.ended != nil {
			return s.receiver.ended
		}
		s.settled = true
		if s.stream != nil {
			s.receiver.connection.releaseStream(s.stream)
		}
		apply()
		return nil
	})
}
