package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/transform"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/convert"
)

const (
	defaultSendWait = 30 * time.Second
	maxWait         = 5 * time.Minute
	uploadStepBytes = 128 << 10
)

// confirmation hears what became of one send.
type confirmation struct {
	confirmed bool
	err       error
}

func (c *confirmation) Confirmed(_ uint64, err error) { c.confirmed, c.err = true, err }
func (*confirmation) Unblocked()                      {}

func send(c *call) error {
	if c.fromConsole {
		c.action = "send"
	}
	model, fieldsErr := readFields(c.request.Header, time.Now())
	kind, kindErr := parseKind("routingType", c.query.Get("routingType"))
	wait, waitErr := c.duration("wait", defaultSendWait, maxWait)
	if err := cmp.Or(fieldsErr, kindErr, waitErr, c.checkSize(c.request.ContentLength)); err != nil {
		return err
	}
	if c.name() == "" {
		return invalid("the address has no name")
	}
	sender, err := c.connect()
	if err != nil {
		return err
	}
	// This aborts an upload that was not sent, too.
	defer sender.Close(false)
	var outcome confirmation
	producer, err := sender.NewProducer(message.Destination{Name: c.name(), Kind: kind}, &outcome)
	if err != nil {
		return err
	}
	outgoing, err := c.takeMessage(sender, model, func() error { return c.awaitRoom(sender, producer, wait) })
	if err != nil {
		return err
	}
	// A body takes as long as its sender likes.
	if err := c.reassume(sender); err != nil {
		return err
	}
	producer.Send(outgoing)
	ctx, cancel := context.WithTimeout(c.ctx, maxWait)
	defer cancel()
	if sender.runUntil(ctx, func() bool { return outcome.confirmed }) != nil {
		return fmt.Errorf("%w: the message was not confirmed in time, and may still arrive", errUnavailable)
	}
	return outcome.err
}

// awaitRoom comes before the send, since a message that the core holds back goes
// in later even if its sender was told that it failed.
func (c *call) awaitRoom(sender *client, producer *core.Producer, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	err := sender.runUntil(ctx, func() bool { return !producer.Blocked() })
	if errors.Is(err, context.DeadlineExceeded) {
		state := "the address stayed full"
		if c.active.Core.DiskFull() {
			state = "the broker's store took no messages"
		}
		return fmt.Errorf("%w: %s for %s, and the message was not sent; trivium why gives the cause", core.ErrFull, state, wait)
	}
	return err
}

func (c *call) checkSize(bytes int64) error {
	if limit := int64(c.server.config.MaxMessageSize); limit >= 0 && bytes > limit {
		return fmt.Errorf("%w: the body is over max-message-size, which is %d bytes", core.ErrTooLarge, limit)
	}
	return nil
}

// takeMessage reads the body: a small one into memory, a large one to the store.
func (c *call) takeMessage(sender *client, model *message.Message, awaitRoom func() error) (outgoing core.Send, err error) {
	body := &patientBody{body: c.request.Body, response: c.response, ended: c.request.ContentLength == 0}
	threshold := int64(c.server.config.MinLargeMessageSize)
	start, err := io.ReadAll(io.LimitReader(body, threshold+1))
	if err != nil {
		return outgoing, invalid("cannot read the body: %v", err)
	}
	if err := c.checkSize(int64(len(start))); err != nil {
		return outgoing, err
	}
	if err := awaitRoom(); err != nil {
		return outgoing, err
	}
	if int64(len(start)) <= threshold {
		// ReadAll leaves spare capacity, which the queue would keep without counting it.
		model.Body, model.Text = bytes.Clone(start), convert.Textual(model.ContentType) && utf8.Valid(start)
	} else {
		outgoing.Upload = sender.NewUpload()
		if model.Text, err = c.upload(sender, outgoing.Upload, io.MultiReader(bytes.NewReader(start), body), convert.Textual(model.ContentType)); err != nil {
			return outgoing, err
		}
	}
	if identifier, found := model.Properties.Get(envelope.DuplicateIDProperty); found {
		outgoing.DuplicateID = convert.PropertyText(identifier)
	}
	outgoing.Envelope = envelope.FromModel(model)
	return outgoing, nil
}

// upload reports whether content that claims to be text is so.
func (c *call) upload(sender *client, upload *core.Upload, content io.Reader, text bool) (bool, error) {
	validator := transform.NewWriter(io.Discard, encoding.UTF8Validator)
	buffer := make([]byte, uploadStepBytes)
	for {
		count, readErr := content.Read(buffer)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return false, invalid("cannot read the body: %v", readErr)
		}
		if err := c.checkSize(upload.Size() + int64(count)); err != nil {
			return false, err
		}
		if err := sender.runUntil(c.ctx, func() bool { return !sender.DiskBehind() }); err != nil {
			return false, err
		}
		upload.Write(buffer[:count])
		if text {
			_, err := validator.Write(buffer[:count])
			text = err == nil
		}
		if readErr != nil {
			return text && validator.Close() == nil, nil
		}
	}
}
