package invm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/clientcheck"
	"github.com/trivium-mq/trivium/protocols/convert"
)

const chunkBytes = 128 << 10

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
	var check convert.TextCheck
	var total int64
	for {
		count, readErr := content.Read(buffer)
		if readErr != nil && !errors.Is(readErr, io.EOF) {
			return fmt.Errorf("reading the message's stream: %w", readErr)
		}
		if total += int64(count); total > limit {
			return fmt.Errorf("%w: the content is past max-message-size, %d bytes", connectors.ErrTooLarge, limit)
		}
		err := c.until(ctx, &c.ran, func() (bool, error) {
			if c.client.DiskBehind() {
				return false, nil
			}
			upload.Write(buffer[:count])
			return true, nil
		})
		if err != nil {
			return err
		}
		if text {
			check.Add(buffer[:count])
		}
		if readErr != nil {
			return markText(outgoing, text && check.Valid())
		}
	}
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
