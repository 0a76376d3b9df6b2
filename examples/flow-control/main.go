// Command flow-control sends five messages to an address that has room for three, under each policy.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

var settings = []trivium.AddressSetting{
	{Match: "#", MaxSizeMessages: new(3)},
	{Match: "page", AddressFullPolicy: trivium.Page},
	// Without a timeout, Send would wait until a consumer makes room.
	{Match: "block", AddressFullPolicy: trivium.Block, BlockTimeout: new(100 * time.Millisecond)},
	{Match: "drop", AddressFullPolicy: trivium.Drop},
	{Match: "fail", AddressFullPolicy: trivium.Fail},
}

func main() {
	ctx := context.Background()
	data, err := os.MkdirTemp("", "trivium")
	check(err)
	defer os.RemoveAll(data)
	server, err := trivium.Start(trivium.Config{DataDirectory: data, AddressSettings: settings, Logger: slog.New(slog.DiscardHandler)})
	check(err)
	defer func() { check(server.Stop()) }()
	connection, err := server.Connector().Connect(ctx, connectors.ConnectOptions{})
	check(err)
	defer connection.Close()

	for _, name := range []string{"page", "block", "drop", "fail"} {
		queue := message.Destination{Name: name, Kind: message.Queue}
		var refused []int
		for number := 1; number <= 5; number++ {
			err := connection.Send(ctx, queue, message.Message{Body: []byte(strconv.Itoa(number))})
			if errors.Is(err, connectors.ErrFull) {
				refused = append(refused, number)
			} else {
				check(err)
			}
		}
		fmt.Printf("%s: kept %v, refused %v\n", name, browse(ctx, connection, queue), refused)
	}
}

func browse(ctx context.Context, connection connectors.Connection, queue message.Destination) (bodies []string) {
	browser, err := connection.OpenReceiver(ctx, queue, connectors.ReceiverOptions{Browse: true})
	check(err)
	for {
		delivery, err := browser.Receive(ctx)
		if errors.Is(err, io.EOF) {
			return bodies
		}
		check(err)
		bodies = append(bodies, string(delivery.Body))
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
