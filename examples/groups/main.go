// Command groups shares a queue between two workers, and keeps each customer's events in order.
package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

var (
	orders    = message.Destination{Name: "orders", Kind: message.Queue}
	customers = []string{"north", "south", "west"}
	events    = []string{"placed", "paid", "shipped"}
)

// A share is what one worker gets of one group.
type share struct {
	worker int
	group  string
}

type report struct {
	share
	event string
}

func main() {
	ctx := context.Background()
	server, err := trivium.Start(trivium.Config{PersistenceEnabled: new(false), Logger: slog.New(slog.DiscardHandler)})
	check(err)
	defer func() { check(server.Stop()) }()
	connection, err := server.Connector().Connect(ctx, connectors.ConnectOptions{})
	check(err)
	defer connection.Close()

	reports := make(chan report)
	for worker := range 2 {
		receiver, err := connection.OpenReceiver(ctx, orders, connectors.ReceiverOptions{})
		check(err)
		go work(ctx, worker, receiver, reports)
	}

	for _, event := range events {
		for _, customer := range customers {
			// Without Group, a customer's events would be spread over both workers.
			check(connection.Send(ctx, orders, message.Message{Body: []byte(event), Group: customer}))
		}
	}

	shares := map[share][]string{}
	for range len(events) * len(customers) {
		done := <-reports
		shares[done.share] = append(shares[done.share], done.event)
	}
	for share, handled := range shares {
		fmt.Println(share.group, "went to one worker as", handled)
	}
}

// work ends when the connection closes.
func work(ctx context.Context, worker int, receiver connectors.Receiver, reports chan<- report) {
	for {
		delivery, err := receiver.Receive(ctx)
		if err != nil {
			return
		}
		done := report{share{worker, delivery.Group}, string(delivery.Body)}
		check(delivery.Ack(ctx))
		reports <- done
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
