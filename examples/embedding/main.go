// Command embedding runs a broker inside a Go program. A worker in the same process
// answers a request that comes over TCP, as it could from any AMQP, MQTT or STOMP client.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

var requests = message.Destination{Name: "requests", Kind: message.Queue}

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	server, err := trivium.Start(trivium.Config{
		PersistenceEnabled: new(false),
		Acceptors:          []trivium.Acceptor{{URL: "tcp://127.0.0.1:0"}},
		Logger:             slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()

	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	answered := make(chan error, 1)
	go func() { answered <- answer(ctx, server.Connector()) }()
	if err := ask(ctx, connectors.TCP(server.URLs()[0], connectors.TCPOptions{})); err != nil {
		return err
	}
	return <-answered
}

func answer(ctx context.Context, connector connectors.Connector) error {
	connection, err := connector.Connect(ctx, connectors.ConnectOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	receiver, err := connection.OpenReceiver(ctx, requests, connectors.ReceiverOptions{})
	if err != nil {
		return err
	}
	request, err := receiver.Receive(ctx)
	if err != nil {
		return err
	}
	reply := message.Message{Body: []byte(strings.ToUpper(string(request.Body))), Text: true, Correlation: request.Correlation}
	if err := connection.Send(ctx, request.ReplyTo, reply); err != nil {
		return err
	}
	return request.Ack(ctx)
}

func ask(ctx context.Context, connector connectors.Connector) error {
	connection, err := connector.Connect(ctx, connectors.ConnectOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	replies, err := connection.CreateTemporaryQueue(ctx)
	if err != nil {
		return err
	}
	receiver, err := connection.OpenReceiver(ctx, replies, connectors.ReceiverOptions{})
	if err != nil {
		return err
	}
	err = connection.Send(ctx, requests, message.Message{Body: []byte("hello"), Text: true, ReplyTo: replies, Correlation: "greeting"})
	if err != nil {
		return err
	}
	reply, err := receiver.Receive(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("%s: %s\n", reply.Correlation, reply.Body)
	return reply.Ack(ctx)
}
