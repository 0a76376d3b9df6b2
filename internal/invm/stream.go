package invm

import (
	"bufio"
	"fmt"
	"io"
	"sync"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/store"
)

var errStreamClosed = fmt.Errorf("the stream is %w: its delivery was settled or its receiver closed", connectors.ErrClosed)

// stream is the content of a received large message, with a hold on its body.
type stream struct {
	receiver *receiver

	// mutex keeps the hold for as long as a read lasts. It is taken after the
	// connection's, never before.
	mutex   sync.Mutex
	body    store.Body // nil once released
	content io.Reader
}

func (s *stream) open(large *envelope.Envelope) (message.Message, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.body == nil {
		return message.Message{}, errStreamClosed
	}
	model, err := large.OpenModel()
	// Without a buffer, each small read would go to the disk.
	s.content, model.Stream = bufio.NewReader(model.Stream), s
	return model, err
}

func (s *stream) Read(into []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.body == nil {
		return 0, errStreamClosed
	}
	return s.content.Read(into)
}

func (c *connection) releaseStream(held *stream) {
	delete(c.streams, held)
	held.mutex.Lock()
	defer held.mutex.Unlock()
	if held.body != nil {
		held.body.Release()
		held.body = nil
	}
}

func (c *connection) releaseStreams(chosen func(*stream) bool) {
	for held := range c.streams {
		if chosen(held) {
			c.releaseStream(held)
		}
	}
}
