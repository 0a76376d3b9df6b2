package connectors

import (
	"context"
	"errors"
	"fmt"

	"github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/clientcheck"
)

// keptSenders bounds a connection's idle links, each of which costs a goroutine
// and keeps its address from being auto-deleted.
const keptSenders = 64

// sender is the link to one destination, so that BLOCK there holds up no other.
type sender struct {
	// users is guarded by the wire's mutex.
	users int
	// turn is held while a message is written, and guards link. A send whose
	// caller gave up keeps it, so that no more pile up behind a lack of credit.
	turn chan struct{}
	link *amqp.Sender
}

func (w *wire) useSender(to message.Destination) *sender {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	used := w.senders[to]
	if used == nil {
		for destination, other := range w.senders {
			if len(w.senders) < keptSenders {
				break
			}
			if other.users == 0 {
				delete(w.senders, destination)
				go other.close()
			}
		}
		used = &sender{turn: make(chan struct{}, 1)}
		w.senders[to] = used
	}
	used.users++
	return used
}

func (w *wire) leaveSender(used *sender) {
	w.mutex.Lock()
	defer w.mutex.Unlock()
	used.users--
}

func (s *sender) close() {
	s.turn <- struct{}{}
	if s.link != nil {
		_ = s.link.Close(context.Background())
	}
}

func (c *tcpConnection) Send(ctx context.Context, to message.Destination, outgoing message.Message) error {
	if err := clientcheck.Message(to, &outgoing); err != nil {
		return invalid(err)
	}
	encoded, err := toAMQP(to, &outgoing)
	if err != nil {
		return err
	}
	current, err := c.liveWire(ctx)
	if err != nil {
		return err
	}
	return c.explain(current.check(current.send(ctx, to, encoded)))
}

func (w *wire) send(ctx context.Context, to message.Destination, encoded *amqp.Message) error {
	used := w.useSender(to)
	defer w.leaveSender(used)
	select {
	case used.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	receipt, err := detached(ctx, func() (amqp.SendReceipt, error) {
		defer func() { <-used.turn }()
		return used.write(w.session, to, encoded)
	}, nil)
	if err != nil {
		return err
	}
	state, err := receipt.Wait(ctx)
	switch outcome := state.(type) {
	case nil:
		if err != nil {
			return err
		}
	case *amqp.StateAccepted:
		return nil
	case *amqp.StateRejected:
		if outcome.Error != nil {
			return outcome.Error
		}
	}
	return fmt.Errorf("%w: the broker did not accept the message and gave no reason", ErrInvalid)
}

// write attaches the link if need be, and again if the broker has detached it
// since the last message.
func (s *sender) write(session *amqp.Session, to message.Destination, encoded *amqp.Message) (receipt amqp.SendReceipt, err error) {
	if s.link != nil {
		receipt, err = s.link.SendWithReceipt(context.Background(), encoded, nil)
		if _, detached := errors.AsType[*amqp.LinkError](err); !detached {
			return receipt, err
		}
	}
	s.link, err = session.NewSender(context.Background(), to.Name, &amqp.SenderOptions{TargetCapabilities: capabilities(to.Kind)})
	if err != nil {
		return receipt, err
	}
	return s.link.SendWithReceipt(context.Background(), encoded, nil)
}
