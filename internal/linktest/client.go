package linktest

import (
	"fmt"
	"io"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

// Queue is an anycast destination.
func Queue(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Queue}
}

// Topic is a multicast destination.
func Topic(name string) message.Destination {
	return message.Destination{Name: name, Kind: message.Topic}
}

// Durable returns a message.
func Durable(body string) message.Message { return message.Message{Body: []byte(body), Durable: true} }

// Numbered returns bodies that are sorted.
func Numbered(prefix string, from, to int) (bodies []string) {
	for number := from; number < to; number++ {
		bodies = append(bodies, fmt.Sprintf("%s%05d", prefix, number))
	}
	return bodies
}

// Bodies are those of some messages.
func Bodies(messages []message.Message) (bodies []string) {
	for _, one := range messages {
		bodies = append(bodies, string(one.Body))
	}
	return bodies
}

// Same ends the test unless two lists are.
func Same(t testing.TB, got, wanted []string) {
	t.Helper()
	if !slices.Equal(got, wanted) {
		t.Fatalf("got %.20q, not %.20q", got[:min(len(got), 60)], wanted[:min(len(wanted), 60)])
	}
}

// Connect returns a further in-VM client.
func (s *Site) Connect(clientID string) connectors.Connection {
	s.T.Helper()
	client, err := s.connector.Connect(s.Context(), connectors.ConnectOptions{ClientID: clientID})
	Must(s.T, err)
	return client
}

// Send is one transaction.
func (s *Site) Send(to message.Destination, messages ...message.Message) {
	s.T.Helper()
	ctx := s.Context()
	transaction, err := s.Client.Begin(ctx)
	Must(s.T, err)
	for _, one := range messages {
		Must(s.T, transaction.Send(ctx, to, one))
	}
	Must(s.T, transaction.Commit(ctx))
}

// SendBodies sends durable messages.
func (s *Site) SendBodies(to message.Destination, bodies ...string) {
	s.T.Helper()
	messages := make([]message.Message, len(bodies))
	for index, body := range bodies {
		messages[index] = Durable(body)
	}
	s.Send(to, messages...)
}

// Consumer is a receiver whose failures end the test.
type Consumer struct {
	connectors.Receiver
	site   *Site
	client connectors.Connection
}

// Consume is Open without options.
func (s *Site) Consume(from message.Destination) *Consumer {
	s.T.Helper()
	return s.Open(from, connectors.ReceiverOptions{})
}

// Open is OpenOn the site's own client.
func (s *Site) Open(from message.Destination, options connectors.ReceiverOptions) *Consumer {
	s.T.Helper()
	return s.OpenOn(s.Client, from, options)
}

// OpenOn starts a consumer.
func (s *Site) OpenOn(client connectors.Connection, from message.Destination, options connectors.ReceiverOptions) *Consumer {
	s.T.Helper()
	receiver, err := client.OpenReceiver(s.Context(), from, options)
	Must(s.T, err)
	return &Consumer{receiver, s, client}
}

// Next returns a delivery with its whole body.
func (c *Consumer) Next() *connectors.Delivery {
	c.site.T.Helper()
	delivery, err := c.Receive(c.site.Context())
	Must(c.site.T, err)
	if delivery.Stream != nil {
		delivery.Body, err = io.ReadAll(delivery.Stream)
		Must(c.site.T, err)
	}
	return delivery
}

// Messages returns some, with their acks safe.
func (c *Consumer) Messages(count int) (received []message.Message) {
	t, ctx := c.site.T, c.site.Context()
	t.Helper()
	transaction, err := c.client.Begin(ctx)
	Must(t, err)
	for range count {
		delivery := c.Next()
		received = append(received, delivery.Message)
		Must(t, transaction.Ack(ctx, delivery))
	}
	Must(t, transaction.Commit(ctx))
	return received
}

// Take returns the bodies of Messages.
func (c *Consumer) Take(count int) []string {
	c.site.T.Helper()
	return Bodies(c.Messages(count))
}

// Expect takes these bodies in this order.
func (c *Consumer) Expect(wanted ...string) {
	c.site.T.Helper()
	Same(c.site.T, c.Take(len(wanted)), wanted)
}
