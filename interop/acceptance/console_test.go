//go:build interop

package acceptance

import (
	"flag"
	"fmt"
	"log/slog"
	"path/filepath"
	"testing"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

var screenshots = flag.String("screenshots", "", "leave pictures of the console in this folder")

func TestAnOperatorRepairsAQueueInTheConsole(t *testing.T) {
	folder, issuer := t.TempDir(), issuertest.Start(t)
	issuer.AddUser("carol", "at the issuer", "admin")
	const secret = "correct horse"
	alice := userfile.User{Name: "alice", Password: password.Cheap(secret), Roles: []string{"admin"}}
	check(t, userfile.Write(filepath.Join(folder, "users.json"), alice))
	config := trivium.Config{
		DataDirectory: folder, Admin: trivium.Admin{Listen: "127.0.0.1:0"}, Logger: slog.New(slog.DiscardHandler),
		Logins: trivium.Logins{OIDC: []trivium.OIDC{issuer.Settings()}},
	}
	for number := range 10_000 {
		name := fmt.Sprintf("devices.%05d", number)
		config.Addresses = append(config.Addresses, trivium.Address{Name: name, Anycast: []trivium.Queue{{Name: name, Durable: new(false)}}})
	}
	config.AddressSettings = []trivium.AddressSetting{{Match: "#", AutoDeleteQueues: new(false)}}
	server, err := trivium.Start(config)
	check(t, err)
	defer func() { check(t, server.Stop()) }()

	worker, err := server.Connector().Connect(within(t), connectors.ConnectOptions{ClientID: "order-worker"})
	check(t, err)
	orders := message.Destination{Name: "orders", Kind: message.Queue}
	receiver, err := worker.OpenReceiver(within(t), orders, connectors.ReceiverOptions{})
	check(t, err)
	bodies := []string{`<img src="x" onerror="document.title = 1"><b>bold</b>`}
	for number := range 59 {
		bodies = append(bodies, fmt.Sprintf(`{"order": %d, "total": "%d,50"}`, 7000+number, 10+number))
	}
	for _, body := range bodies {
		check(t, worker.Send(within(t), orders, message.Message{Body: []byte(body), Text: true, Durable: true}))
		delivery, err := receiver.Receive(within(t))
		check(t, err)
		check(t, delivery.Reject(within(t), "the total is not a number"))
	}

	// The worker has been mended.
	replayed := make(chan []string, 1)
	go func() {
		var got []string
		for len(got) < len(bodies) {
			delivery, err := receiver.Receive(t.Context())
			if err != nil || delivery.Ack(t.Context()) != nil {
				break
			}
			got = append(got, string(delivery.Body))
		}
		replayed <- got
	}()
	runProgram(t, "node", filepath.Join(root, "build/node/dist/console-journey.js"), server.AdminURL(), secret, *screenshots)
	if got := <-replayed; fmt.Sprint(got) != fmt.Sprint(bodies) {
		t.Errorf("the worker got %q", got)
	}
}
