package connectors_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/invm"
	"github.com/trivium-mq/trivium/protocols/amqp"
)

// patience is generous, for a busy machine. Only a failing test uses it up.
const patience = time.Minute

var (
	jobs = message.Destination{Name: "jobs", Kind: message.Queue}
	news = message.Destination{Name: "news", Kind: message.Topic}
)

// harness is a broker with both connectors. Its helpers use the one under test.
type harness struct {
	*testing.T
	ctx                   context.Context
	broker                *brokertest.Broker
	inVM                  *invm.Connector
	tcp, connector, other connectors.Connector
}

func start(t *testing.T, config settings.Config, overTCP bool) *harness {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	h := &harness{T: t, ctx: ctx, broker: brokertest.Start(t, config, brokertest.Protocol{New: amqp.New, Codec: amqp.Codec})}
	h.inVM = invm.New(h.broker.Core)
	t.Cleanup(h.inVM.Close)
	h.tcp = connectors.TCP("tcp://"+h.broker.Address, connectors.TCPOptions{MaxReconnectDelay: 50 * time.Millisecond})
	h.connector, h.other = h.inVM, h.tcp
	if overTCP {
		h.connector, h.other = h.tcp, h.inVM
	}
	return h
}

// onBoth runs a test on each connector.
func onBoth(t *testing.T, config settings.Config, test func(h *harness)) {
	t.Helper()
	t.Run("in-VM", func(t *testing.T) { test(start(t, config, false)) })
	t.Run("TCP", func(t *testing.T) { test(start(t, config, true)) })
}

func (h *harness) must(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *harness) refused(err, want error) {
	h.Helper()
	if !errors.Is(err, want) {
		h.Fatalf("got error %v, want %v", err, want)
	}
}

func (h *harness) connectThrough(connector connectors.Connector, clientID string) connectors.Connection {
	h.Helper()
	connection, err := connector.Connect(h.ctx, connectors.ConnectOptions{ClientID: clientID})
	h.must(err)
	h.Cleanup(func() { _ = connection.Close() })
	return connection
}

func (h *harness) connect() connectors.Connection {
	h.Helper()
	return h.connectThrough(h.connector, "")
}

func (h *harness) open(connection connectors.Connection, from message.Destination, options connectors.ReceiverOptions) connectors.Receiver {
	h.Helper()
	receiver, err := connection.OpenReceiver(h.ctx, from, options)
	h.must(err)
	return receiver
}

func (h *harness) consume(connection connectors.Connection, from message.Destination) connectors.Receiver {
	h.Helper()
	return h.open(connection, from, connectors.ReceiverOptions{})
}

func (h *harness) send(connection connectors.Connection, to message.Destination, bodies ...string) {
	h.Helper()
	for _, body := range bodies {
		h.must(connection.Send(h.ctx, to, message.Message{Body: []byte(body), Durable: true}))
	}
}

func (h *harness) receive(receiver connectors.Receiver) *connectors.Delivery {
	h.Helper()
	delivery, err := receiver.Receive(h.ctx)
	h.must(err)
	return delivery
}

// expect receives one message and leaves it unsettled.
func (h *harness) expect(receiver connectors.Receiver, body string) *connectors.Delivery {
	h.Helper()
	delivery := h.receive(receiver)
	if string(delivery.Body) != body {
		h.Fatalf("received %q, want %q", delivery.Body, body)
	}
	return delivery
}

// take receives and acks.
func (h *harness) take(receiver connectors.Receiver, bodies ...string) {
	h.Helper()
	for _, body := range bodies {
		h.must(h.expect(receiver, body).Ack(h.ctx))
	}
}

// briefly is for calls that must still be waiting when it ends.
func (h *harness) briefly() context.Context {
	ctx, cancel := context.WithTimeout(h.ctx, 50*time.Millisecond)
	h.Cleanup(cancel)
	return ctx
}

func inBackground(work func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	return result
}
