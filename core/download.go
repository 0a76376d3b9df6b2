package core

import (
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/envelope"
)

const (
	downloadChunkBytes = 128 << 10
	downloadReadAhead  = 2
)

// Download reads a large message, in one protocol's form, a little ahead of the
// connection that writes it.
type Download struct {
	client *Client
	chunks chan downloadChunk
	stop   chan struct{}

	// opened publishes the three fields after it.
	opened    atomic.Bool
	head      []byte
	bodyBytes int64
	openErr   error

	current downloadChunk
	closed  bool
}

type downloadChunk struct {
	buffer *[downloadChunkBytes]byte
	length int
	err    error
}

var downloadBufferPool = sync.Pool{New: func() any { return new([downloadChunkBytes]byte) }}

// Download starts reading a delivery whose Envelope.Large is set.
func (c *Client) Download(large *envelope.Envelope, codec envelope.Codec) *Download {
	d := &Download{client: c, chunks: make(chan downloadChunk, downloadReadAhead), stop: make(chan struct{})}
	switch {
	case c.closed || !large.Large.Hold():
		d.fail(fmt.Errorf("%w: the message has left its queue", ErrNotFound))
	case c.broker.spawn(func() { d.read(large, codec) }):
		c.own(d)
	default:
		large.Large.Release()
		d.fail(ErrStopped)
	}
	return d
}

func (d *Download) fail(err error) {
	d.openErr = err
	d.chunks <- downloadChunk{err: err}
	d.opened.Store(true)
	d.client.mailbox.signal()
}

func (d *Download) read(large *envelope.Envelope, codec envelope.Codec) {
	defer large.Large.Release()
	b := d.client.broker
	head, body, bodyBytes, err := large.OpenAs(codec)
	if err != nil {
		d.fail(b.storeError(err))
		return
	}
	d.head, d.bodyBytes = head, bodyBytes
	d.opened.Store(true)
	for left := bodyBytes; err == nil; {
		chunk := downloadChunk{length: int(min(left, downloadChunkBytes)), err: io.EOF}
		if left > 0 {
			chunk.buffer, _ = downloadBufferPool.Get().(*[downloadChunkBytes]byte)
			_, readErr := io.ReadFull(body, chunk.buffer[:chunk.length])
			chunk.err = b.storeError(readErr)
			left -= int64(chunk.length)
		}
		select {
		case d.chunks <- chunk:
			err = chunk.err
			d.client.mailbox.signal()
		case <-d.stop:
			return
		case <-b.stopping:
			return
		}
	}
}

// Head returns the head and the length of the body, once they are ready. Wake is
// called when they become so.
func (d *Download) Head() (head []byte, bodyBytes int64, ready bool, err error) {
	if !d.opened.Load() {
		return nil, 0, false, nil
	}
	return d.head, d.bodyBytes, true, d.openErr
}

// Next returns the next part of the body, valid until the next call, and io.EOF
// after the last. It returns neither while the disk is behind; Wake then follows.
func (d *Download) Next() (chunk []byte, err error) {
	if d.current.err != nil {
		return nil, d.current.err
	}
	if d.current.buffer != nil {
		downloadBufferPool.Put(d.current.buffer)
	}
	select {
	case d.current = <-d.chunks:
	default:
		d.current = downloadChunk{}
	}
	if d.current.buffer == nil || d.current.err != nil {
		return nil, d.current.err
	}
	return d.current.buffer[:d.current.length], nil
}

// Close stops the reading.
func (d *Download) Close() {
	if !d.closed {
		d.closed = true
		close(d.stop)
		delete(d.client.belongings, d)
	}
}

func (d *Download) abandon() {
	d.Close()
}
