package trivium_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

func ExampleConfig() {
	server, err := trivium.Start(trivium.Config{
		PersistenceEnabled: new(false),
		GlobalMaxSize:      256 << 20,
		Logger:             slog.New(slog.DiscardHandler),
		Acceptors:          []trivium.Acceptor{{URL: "tcp://127.0.0.1:0", Protocols: []string{"mqtt"}}},
		Addresses:          []trivium.Address{{Name: "orders", Anycast: []trivium.Queue{{Name: "orders"}}}},
		AddressSettings: []trivium.AddressSetting{
			{Match: "orders", MaxDeliveryAttempts: new(3), RedeliveryDelay: new(time.Second)},
			{Match: "telemetry.#", MaxSizeBytes: new(trivium.Size(64 << 20)), AddressFullPolicy: trivium.Drop},
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = server.Stop() }()
	fmt.Println("ports:", len(server.URLs()))
	// Output: ports: 1
}

func ExampleServer_Connector() {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	server, err := trivium.Start(trivium.Config{PersistenceEnabled: new(false)})
	check(err)
	defer func() { _ = server.Stop() }()

	ctx := context.Background()
	connection, err := server.Connector().Connect(ctx, connectors.ConnectOptions{})
	check(err)
	defer connection.Close()

	orders := message.Destination{Name: "orders", Kind: message.Queue}
	check(connection.Send(ctx, orders, message.Message{Body: []byte("two teas"), Text: true}))

	receiver, err := connection.OpenReceiver(ctx, orders, connectors.ReceiverOptions{})
	check(err)
	delivery, err := receiver.Receive(ctx)
	check(err)
	fmt.Println(string(delivery.Body))
	check(delivery.Ack(ctx))
	// Output: two teas
}
