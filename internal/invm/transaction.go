package invm

import (
	"context"
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/sealed"
)

var errTransactionEnded = fmt.Errorf("the transaction is %w", connectors.ErrClosed)

type transaction struct {
	sealed.Mark
	connection *connection

	// The connection's mutex guards the rest.
	core  *core.Transaction
	ended bool
	// streams of acked deliveries last until the end, so that they can be sent on.
	streams []*stream
}

func (c *connection) Begin(ctx context.Context) (connectors.Transaction, error) {
	begun := &transaction{connection: c}
	err := c.do(ctx, func() (err error) {
		begun.core, err = c.client.Begin()
		return err
	})
	if err != nil {
		return nil, err
	}
	return begun, nil
}

func (t *transaction) Send(ctx context.Context, to message.Destination, outgoing message.Message) error {
	return t.connection.send(ctx, to, &outgoing, t)
}

func (t *transaction) Ack(ctx context.Context, delivery *connectors.Delivery) error {
	acked, ours := delivery.Settler.(*settler)
	if !ours || acked.receiver.connection != t.connection {
		return invalid(errors.New("the delivery came on another connection"))
	}
	return t.connection.do(ctx, func() error {
		switch {
		case t.ended:
			return errTransactionEnded
		case acked.settled:
			return invalid(errors.New("the delivery is settled already"))
		case acked.receiver.ended != nil:
			return acked.receiver.ended
		}
		acked.settled = true
		if acked.stream != nil {
			t.streams = append(t.streams, acked.stream)
		}
		t.core.Settle(acked.receiver.consumer, acked.ticket, core.Accept)
		return nil
	})
}

func (t *transaction) Commit(ctx context.Context) error {
	return t.connection.await(ctx, func(done func(error)) error {
		if t.ended {
			return errTransactionEnded
		}
		t.end()
		t.core.Commit(done)
		return nil
	})
}

func (t *transaction) Rollback() error {
	// Only a closed connection fails this, and that has rolled back.
	_ = t.connection.do(context.Background(), func() error {
		if !t.ended {
			t.end()
			t.core.Rollback()
		}
		return nil
	})
	return nil
}

func (t *transaction) end() {
	t.ended = true
	for _, held := range t.streams {
		t.connection.releaseStream(held)
	}
	t.streams = nil
}
