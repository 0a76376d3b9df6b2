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
	"github.com/trivium-mq/trivium/internal/configfile"
	"github.com/trivium-mq/trivium/internal/freeport"
	"github.com/trivium-mq/trivium/interop/matrix"
	"github.com/trivium-mq/trivium/interop/process"
)

const linkTimeout = time.Minute

// ownBroker is a Trivium with default settings, or a cluster of two. One port serves
// every protocol, and WebSocket too.
type ownBroker struct {
	// Without a binary the nodes run in this process, where the in-VM connector can reach them.
	binary    string
	directory string
	password  string
	nodes     []*node
}

type node struct {
	url     string
	release func()
	server  *trivium.Server
	process *process.Process
}

func startOwnBroker(binary string, clustered bool) (*ownBroker, error) {
	directory, err := os.MkdirTemp("", "trivium-interop-")
	if err != nil {
		return nil, err
	}
	broker := &ownBroker{binary: binary, directory: directory, password: rand.Text()}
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
func (broker *ownBroker) addNode() error {
	address, release, err := freeport.Reserve()
	if err == nil {
		broker.nodes = append(broker.nodes, &node{url: "tcp://" + address, release: release})
	}
	return err
}

const (
	nodeSettings    = "data-directory: %q\nacceptors: [{url: %q}]\n"
	clusterSettings = `connectors: [{name: own, url: %q}, {name: other, url: %q}]
cluster-user: cluster
cluster-password: %q
cluster-connections: [{name: matrix, connector-ref: own, static-connectors: [other], retry-interval: 50ms}]
`
)

func (broker *ownBroker) start() error {
	for index, one := range broker.nodes {
		data := filepath.Join(broker.directory, fmt.Sprint("node", index))
		file, settings := data+".yaml", fmt.Sprintf(nodeSettings, data, one.url)
		if len(broker.nodes) > 1 {
			settings += fmt.Sprintf(clusterSettings, one.url, broker.nodes[1-index].url, broker.password)
		}
		if err := os.WriteFile(file, []byte(settings), 0o600); err != nil {
			return err
		}
		if err := one.start(broker.binary, file); err != nil {
			return err
		}
	}
	if len(broker.nodes) == 1 {
		return nil
	}
	return errors.Join(awaitLink(broker.nodes[0], broker.nodes[1]), awaitLink(broker.nodes[1], broker.nodes[0]))
}

func (one *node) start(binary, file string) (err error) {
	if binary != "" {
		if one.process, err = process.Start(filepath.Dir(file), binary, "run", "--config", file, "--admin", "off"); err != nil {
			return err
		}
		if err := one.process.AwaitLine(process.Ready); err != nil {
			return fmt.Errorf("%w:\n%s", err, one.process.Log())
		}
		return nil
	}
	read, err := configfile.Read(file)
	if err != nil {
		return err
	}
	read.Config.Logger = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	one.server, err = trivium.Start(read.Config)
	return err
}

// awaitLink returns once a message has passed from one node to another. As it has a group
// and is for a shared subscription, the nodes have then agreed on their member list too.
func awaitLink(from, to *node) error {
	ctx, cancel := context.WithTimeout(context.Background(), linkTimeout)
	defer cancel()
	sender, err := connectors.TCP(from.url, connectors.TCPOptions{}).Connect(ctx, connectors.ConnectOptions{})
	if err != nil {
		return err
	}
	defer func() { _ = sender.Close() }()
	listener, err := connectors.TCP(to.url, connectors.TCPOptions{}).Connect(ctx, connectors.ConnectOptions{})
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

func (broker *ownBroker) halt() (err error) {
	for _, one := range broker.nodes {
		if one.server != nil {
			err = errors.Join(err, one.server.Stop())
		}
		if one.process != nil {
			err = errors.Join(err, one.process.Stop())
		}
	}
	return err
}

func (broker *ownBroker) restart() error {
	if err := broker.halt(); err != nil {
		return err
	}
	return broker.start()
}

func (broker *ownBroker) stop() error {
	for _, one := range broker.nodes {
		one.release()
	}
	return errors.Join(broker.halt(), os.RemoveAll(broker.directory))
}

func (broker *ownBroker) forMatrix() matrix.Broker {
	described := broker.nodes[0].forMatrix()
	described.Name, described.Restart = "Trivium", broker.restart
	if len(broker.nodes) > 1 {
		described.Name, described.Far = "Trivium, from one node to another", new(broker.nodes[1].forMatrix())
	}
	return described
}

func (one *node) forMatrix() matrix.Broker {
	webSocket := strings.Replace(one.url, "tcp", "ws", 1)
	described := matrix.Broker{
		URLs: map[matrix.Endpoint]string{
			matrix.AMQP: one.url, matrix.MQTT: one.url, matrix.STOMP: one.url,
			matrix.MQTTWebSocket: webSocket, matrix.STOMPWebSocket: webSocket,
		},
	}
	if one.server != nil {
		described.Connector = func() connectors.Connector { return one.server.Connector() }
	}
	return described
}
