package main

import (
	"log/slog"
	"testing"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

// startBroker gives a test a broker of its own. It has no port and no files, so such tests can run in parallel.
func startBroker(t *testing.T) connectors.Connector {
	server, err := trivium.Start(trivium.Config{
		PersistenceEnabled: new(false),
		Logger:             slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
	check(t, err)
	t.Cleanup(func() { check(t, server.Stop()) })
	return server.Connector()
}

func TestAnswerShoutsBack(t *testing.T) {
	ctx, broker := t.Context(), startBroker(t)
	connection, err := broker.Connect(ctx, connectors.ConnectOptions{})
	check(t, err)
	defer connection.Close()
	replies := message.Destination{Name: "replies", Kind: message.Queue}
	check(t, connection.Send(ctx, requests, message.Message{Body: []byte("quiet"), ReplyTo: replies}))

	check(t, answer(ctx, broker))

	receiver, err := connection.OpenReceiver(ctx, replies, connectors.ReceiverOptions{})
	check(t, err)
	reply, err := receiver.Receive(ctx)
	check(t, err)
	if string(reply.Body) != "QUIET" {
		t.Errorf("the reply is %q", reply.Body)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
