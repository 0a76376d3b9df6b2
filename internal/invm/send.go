package invm

import (
	"bytes"
	"context"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/clientcheck"
	"github.com/trivium-mq/trivium/protocols/convert"
)

// keptProducers bounds the idle producers of a connection, each of which keeps
// its address from being auto-deleted.
const keptProducers = 256

// producer sends to one destination, so that BLOCK there holds up no other.
type producer struct {
	core    *core.Producer
	nextTag uint64
	waiting map[uint64]chan error
	// abandoned counts unconfirmed sends whose callers gave up. New sends wait for
	// them, or a caller that retries under BLOCK would grow the held sends for ever.
	abandoned int
	confirmed signal
}

func (p *producer) Confirmed(tag uint64, err error) {
	if result, waiting := p.waiting[tag]; waiting {
		delete(p.waiting, tag)
		result <- err
		return
	}
	p.abandoned--
	p.confirmed.broadcast()
}

func (*producer) Unblocked() {}

func (c *connection) producerFor(to message.Destination) (*producer, error) {
	if known := c.producers[to]; known != nil {
		return known, nil
	}
	for destination, other := range c.producers {
		if len(c.producers) < keptProducers {
			break
		}
		if len(other.waiting)+other.abandoned == 0 {
			other.core.Close()
			delete(c.producers, destination)
		}
	}
	created := &producer{waiting: map[uint64]chan error{}}
	var err error
	if created.core, err = c.client.NewProducer(to, created); err != nil {
		return nil, err
	}
	c.producers[to] = created
	return created, nil
}

func (c *connection) Send(ctx context.Context, to message.Destination, outgoing message.Message) error {
	return c.send(ctx, to, &outgoing, nil)
}

func (c *connection) send(ctx context.Context, to message.Destination, outgoing *message.Message, within *transaction) error {
	if err := clientcheck.Message(to, outgoing); err != nil {
		return invalid(err)
	}
	upload, err := c.takeContent(ctx, outgoing)
	if err != nil {
		return err
	}
	copyFields(outgoing)
	outgoing.StreamBytes = 0
	send := core.Send{Upload: upload}
	if identifier, found := outgoing.Properties.Get(envelope.DuplicateIDProperty); found {
		send.DuplicateID = convert.PropertyText(identifier)
	}
	send.Envelope = envelope.FromModel(outgoing)

	var sender *producer
	result := make(chan error, 1)
	for staged := false; !staged; {
		var next <-chan struct{}
		err := c.do(ctx, func() (err error) {
			if within != nil {
				if within.ended {
					return errTransactionEnded
				}
				send.Transaction = within.core
			}
			if sender, err = c.producerFor(to); err != nil {
				return err
			}
			if sender.abandoned > 0 {
				next = sender.confirmed.next()
				return nil
			}
			sender.nextTag++
			send.Tag = sender.nextTag
			sender.waiting[send.Tag] = result
			sender.core.Send(send)
			staged = true
			return nil
		})
		if err != nil {
			c.abort(upload)
			return err
		}
		c.pause(ctx, next)
	}
	if err = c.result(ctx, result); err != nil {
		c.mutex.Lock()
		defer c.mutex.Unlock()
		if _, waiting := sender.waiting[send.Tag]; waiting {
			delete(sender.waiting, send.Tag)
			sender.abandoned++
		}
	}
	return err
}

// copyFields parts a message's fields from the memory that they share with
// another's. Integers take the sizes that they would have after a wire.
func copyFields(model *message.Message) {
	if model.Priority != nil {
		model.Priority = new(*model.Priority)
	}
	model.Properties = slices.Clone(model.Properties)
	for index := range model.Properties {
		property := &model.Properties[index]
		switch value := property.Value.(type) {
		case []byte:
			property.Value = bytes.Clone(value)
		case int:
			property.Value = int64(value)
		case uint:
			property.Value = uint64(value)
		}
	}
}
