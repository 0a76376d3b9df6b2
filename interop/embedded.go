package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/freeport"
	"github.com/trivium-mq/trivium/interop/matrix"
)

const linkTimeout = time.Minute

// embedded is a Trivium with default settings in this process, where the in-VM
// connector can reach it, or a cluster of two. One port serves every protocol, and
// WebSocket too.
type embedded struct {
	directory string
	password  string
	nodes     []*node
}

type node struct {
	url     string
	release func()
	server  *trivium.Server
}

func startEmbedded(clustered bool) (*embedded, error) {
	directory, err := os.MkdirTemp("", "trivium-interop-")
	if err != nil {
		return nil, err
	}
	broker := &embedded{directory: directory, password: rand.Text()}
	if err = broker.addNode(); err == nil && clustered {
		err = broker.addNode()
	}
	if err == nil {
		err = broker.start()
	}
	if err != nil {
		return nil, errors.Join(err, broker.stop())
	}
	return broker, nil
}

// addNode reserves a port, which must stay the node's through a restart.
func (broker *embedded) addNode() error {
	address, release, err := freeport.Reserve()
	if err == nil {
		broker.nodes = append(broker.nodes, &node{url: "tcp://" + address, release: release})
	}
	return err
}

func (broker *embedded) start() error {
	for index, one := range broker.nodes {
		config := trivium.Config{
			DataDirectory: filepath.Join(broker.directory, fmt.Sprint("node", index)),
			Acceptors:     []trivium.Acceptor{{URL: one.url}},
			Logger:        slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
		}
		if len(broker.nodes) > 1 {
			config.Connectors = []trivium.Connector{{Name: "own", URL: one.url}, {Name: "other", URL: broker.nodes[1-index].url}}
			cluster := trivium.ClusterConnection{Name: "matrix", ConnectorRef: "own", StaticConnectors: []string{"other"}}
			cluster.RetryInterval = 50 * time.Millisecond
			config.ClusterUser, config.ClusterPassword = "cluster", trivium.Secret{Value: broker.password}
			config.ClusterConnections = []trivium.ClusterConnection{cluster}
		}
		server, err := trivium.Start(config)
		if err != nil {
			return err
		}
		one.server = server
	}
	if len(broker.nodes) == 1 {
		return nil
	}
	return errors.Join(awaitLink(broker.nodes[0], broker.nodes[1]), awaitLink(broker.nodes[1], broker.nodes[0]))
}

// awaitLink returns once a message has passed from one node to another. As it has a group
// and is for a shared subscription, the nodes have then agreed on their member list too.
func awaitLink(from, to *node) error {
	ctx, cancel := context.WithTimeout(context.Background(), linkTimeout)
	defer cancel()
	sender, err := from.server.Connector().Connect(ctx, connectors.ConnectOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = sender.Close() }()
	listener, err := to.server.Connector().Connect(ctx, connectors.ConnectOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	probes := message.Destination{Name: "probe-" + rand.Text(), Kind: message.Topic}
	receiver, err := listener.OpenReceiver(ctx, probes, connectors.ReceiverOptions{Subscription: probes.Name, Shared: true})
	for err == nil {
		if err = sender.Send(ctx, probes, message.Message{Group: "probe"}); err != nil {
			break
		}
		brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		_, missed := receiver.Receive(brief)
		cancel()
		if missed == nil {
			return nil
		}
	}
	return fmt.Errorf("the nodes have not joined: %w", err)
}

func (broker *embedded) halt() (err error) {
	for _, one := range broker.nodes {
		if one.server != nil {
			err = errors.Join(err, one.server.Stop())
		}
	}
	return err
}

func (broker *embedded) restart() error {
	if err := broker.halt(); err != nil {
		return err
	}
	return broker.start()
}

func (broker *embedded) stop() error {
	for _, one := range broker.nodes {
		one.release()
	}
	return errors.Join(broker.halt(), os.RemoveAll(broker.directory))
}

func (broker *embedded) forMatrix() matrix.Broker {
	described := broker.nodes[0].forMatrix()
	described.Name, described.Restart = "Trivium", broker.restart
	if len(broker.nodes) > 1 {
		described.Name, described.Far = "Trivium, from one node to another", new(broker.nodes[1].forMatrix())
	}
	return described
}

func (one *node) forMatrix() matrix.Broker {
	webSocket := strings.Replace(one.url, "tcp", "ws", 1)
	return matrix.Broker{
		URLs: map[matrix.Endpoint]string{
			matrix.AMQP: one.url, matrix.MQTT: one.url, matrix.STOMP: one.url,
			matrix.MQTTWebSocket: webSocket, matrix.STOMPWebSocket: webSocket,
		},
		Connector: func() connectors.Connector { return one.server.Connector() },
	}
}
