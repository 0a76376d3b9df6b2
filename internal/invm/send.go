package invm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/clientcheck"
	"github.com/trivium-mq/trivium/protocols/convert"
)

const (
	// keptProducers bounds the idle producers of a connection, each of which keeps
	// its address from being auto-deleted.
	keptProducers = 256
	chunkBytes    = 128 << 10
)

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

// takeContent leaves the message with its own copy of a small content, and
// writes a large one to an upload.
func (c *connection) takeContent(ctx context.Context, outgoing *message.Message) (*core.Upload, error) {
	threshold := int64(c.broker.Config().MinLargeMessageSize)
	if outgoing.Stream != nil {
		start, err := io.ReadAll(io.LimitReader(outgoing.Stream, threshold+1))
		if err != nil {
			return nil, fmt.Errorf("reading the message's stream: %w", err)
		}
		if int64(len(start)) > threshold {
			return c.upload(ctx, outgoing, io.MultiReader(bytes.NewReader(start), outgoing.Stream))
		}
		outgoing.Body = start
	}
	if int64(len(outgoing.Body)) > threshold {
		return c.upload(ctx, outgoing, bytes.NewReader(outgoing.Body))
	}
	outgoing.Body = bytes.Clone(outgoing.Body)
	return nil, markText(outgoing, claimsText(outgoing) && utf8.Valid(outgoing.Body))
}

func claimsText(outgoing *message.Message) bool {
	return outgoing.Text || convert.Textual(outgoing.ContentType)
}

func markText(outgoing *message.Message, text bool) error {
	if outgoing.Text && !text {
		return invalid(clientcheck.ErrNotText)
	}
	outgoing.Text = text
	return nil
}

func (c *connection) upload(ctx context.Context, outgoing *message.Message, content io.Reader) (*core.Upload, error) {
	var upload *core.Upload
	err := c.do(ctx, func() error {
		upload = c.client.NewUpload()
		return nil
	})
	if err == nil {
		err = c.fill(ctx, upload, outgoing, content)
	}
	if err != nil {
		c.abort(upload)
		return nil, err
	}
	outgoing.Body = nil
	return upload, nil
}

func (c *connection) fill(ctx context.Context, upload *core.Upload, outgoing *message.Message, content io.Reader) error {
	limit := int64(c.broker.Config().MaxMessageSize)
	text := claimsText(outgoing)
	buffer := make([]byte, chunkBytes)
	// A character that a read cuts in two waits at the buffer's start for its rest.
	var carried int
	var total int64
	for {
		count, readErr := content.Read(buffer[carried:])
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return fmt.Errorf("reading the message's stream: %w", readErr)
		}
		if total += int64(count); limit >= 0 && total > limit {
			return fmt.Errorf("%w: the content is past max-message-size, %d bytes", connectors.ErrTooLarge, limit)
		}
		filled := buffer[:carried+count]
		err := c.until(ctx, &c.ran, func() (bool, error) {
			if c.client.DiskBehind() {
				return false, nil
			}
			upload.Write(filled[carried:])
			return true, nil
		})
		if err != nil {
			return err
		}
		whole := wholeCharacters(filled)
		text = text && utf8.Valid(filled[:whole])
		carried = copy(buffer, filled[whole:])
		if readErr != nil {
			return markText(outgoing, text && carried == 0)
		}
	}
}

// wholeCharacters is the length of data without an unfinished last character.
func wholeCharacters(data []byte) int {
	for start := len(data) - 1; start >= max(0, len(data)-utf8.UTFMax+1); start-- {
		if !utf8.RuneStart(data[start]) {
			continue
		}
		if !utf8.FullRune(data[start:]) {
			return start
		}
		break
	}
	return len(data)
}

func (c *connection) abort(upload *core.Upload) {
	if upload == nil {
		return
	}
	// Closing the connection has aborted it, if this fails.
	_ = c.do(context.Background(), func() error {
		upload.Abort()
		return nil
	})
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
