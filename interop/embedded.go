package main

import (
	"errors"
	"log/slog"
	"os"
	"strings"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/interop/matrix"
)

// embedded is a Trivium with default settings in this process, where the in-VM
// connector can reach it. One port serves every protocol, and WebSocket too.
type embedded struct {
	directory string
	url       string
	server    *trivium.Server
}

func startEmbedded() (*embedded, error) {
	directory, err := os.MkdirTemp("", "trivium-interop-")
	if err != nil {
		return nil, err
	}
	broker := &embedded{directory: directory, url: "tcp://127.0.0.1:0"}
	if err := broker.start(); err != nil {
		return nil, errors.Join(err, os.RemoveAll(directory))
	}
	return broker, nil
}

func (broker *embedded) start() error {
	server, err := trivium.Start(trivium.Config{
		DataDirectory: broker.directory,
		Acceptors:     []trivium.Acceptor{{URL: broker.url}},
		Logger:        slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	})
	if err == nil {
		broker.server, broker.url = server, server.URLs()[0]
	}
	return err
}

func (broker *embedded) restart() error {
	if err := broker.server.Stop(); err != nil {
		return err
	}
	return broker.start()
}

func (broker *embedded) stop() error {
	return errors.Join(broker.server.Stop(), os.RemoveAll(broker.directory))
}

func (broker *embedded) forMatrix() matrix.Broker {
	webSocket := strings.Replace(broker.url, "tcp", "ws", 1)
	return matrix.Broker{
		Name: "Trivium",
		URLs: map[matrix.Endpoint]string{
			matrix.AMQP: broker.url, matrix.MQTT: broker.url, matrix.STOMP: broker.url,
			matrix.MQTTWebSocket: webSocket, matrix.STOMPWebSocket: webSocket,
		},
		Restart:   broker.restart,
		Connector: func() connectors.Connector { return broker.server.Connector() },
	}
}
