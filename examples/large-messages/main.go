// Command large-messages passes a message of 32 MiB through a broker that may use 4 MiB for messages.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

const mebibyte = 1 << 20

var scans = message.Destination{Name: "scans", Kind: message.Queue}

func main() {
	ctx := context.Background()
	data, err := os.MkdirTemp("", "trivium")
	check(err)
	defer os.RemoveAll(data)
	server, err := trivium.Start(trivium.Config{DataDirectory: data, GlobalMaxSize: 4 * mebibyte, Logger: slog.New(slog.DiscardHandler)})
	check(err)
	defer func() { check(server.Stop()) }()
	connection, err := server.Connector().Connect(ctx, connectors.ConnectOptions{})
	check(err)
	defer connection.Close()

	// Any io.Reader will do, such as a file. It goes to the broker's disk as it is read.
	sent := sha256.New()
	scan := io.TeeReader(io.LimitReader(rand.Reader, 32*mebibyte), sent)
	check(connection.Send(ctx, scans, message.Message{Stream: scan, Durable: true}))

	receiver, err := connection.OpenReceiver(ctx, scans, connectors.ReceiverOptions{})
	check(err)
	delivery, err := receiver.Receive(ctx)
	check(err)
	// Read it before the ack, which deletes it. A small message would be in delivery.Body.
	received := sha256.New()
	size, err := io.Copy(received, delivery.Stream)
	check(err)
	check(delivery.Ack(ctx))

	fmt.Printf("received %d MiB, unchanged: %t\n", size/mebibyte, bytes.Equal(sent.Sum(nil), received.Sum(nil)))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
