//go:build interop

package acceptance

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/freeport"
)

// startArtemis runs a new instance whose one user is ada, and returns its program and its URL.
func startArtemis(t *testing.T) (program, url string) {
	t.Helper()
	address, instance := freeport.Address(t), filepath.Join(t.TempDir(), "instance")
	t.Setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1")
	runProgram(t, filepath.Join(artemisHome(t), "bin/artemis"), "create", instance, "--silent", "--no-autotune", "--nio", "--no-web",
		"--user", "ada", "--password", "lovelace", "--require-login", "--host", "127.0.0.1", "--default-port", strings.TrimPrefix(address, "127.0.0.1:"),
		"--java-memory", "512M", "--no-amqp-acceptor", "--no-hornetq-acceptor", "--no-mqtt-acceptor", "--no-stomp-acceptor")
	// A disk that is 90% used must not block it.
	name := filepath.Join(instance, "etc/broker.xml")
	generated, err := os.ReadFile(name)
	check(t, err)
	check(t, os.WriteFile(name, bytes.Replace(generated, []byte("<max-disk-usage>90<"), []byte("<max-disk-usage>100<"), 1), 0o600))

	program = filepath.Join(instance, "bin/artemis")
	// AMQ221007 is "Server is now active".
	launch(t, instance, program, "run").awaitLog(t, "AMQ221007")
	return program, "tcp://" + address
}

func connectOverTCP(t *testing.T, url string, options connectors.ConnectOptions) connectors.Connection {
	t.Helper()
	connection, err := connectors.TCP(url, connectors.TCPOptions{}).Connect(within(t), options)
	check(t, err)
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func TestBridgesDrainArtemisAndSendToIt(t *testing.T) {
	program, url := startArtemis(t)
	artemis := connectOverTCP(t, url, connectors.ConnectOptions{User: "ada", Password: "lovelace"})
	queue := func(name string) message.Destination { return message.Destination{Name: name, Kind: message.Queue} }
	large := bytes.Repeat([]byte("0123456789abcdef"), 200_000)
	fill := func(broker connectors.Connection, name string, count int) {
		for number := range count {
			one := message.Message{Body: []byte(strconv.Itoa(number)), Text: true, Durable: true, Subject: "s", Properties: message.Properties{{Name: "n", Value: int32(number)}}}
			if number == 7 {
				one.Body, one.Text = large, false
			}
			check(t, broker.Send(within(t), queue(name), one))
		}
	}
	// take wants the numbers in order. They come at least once.
	take := func(broker connectors.Connection, name string, from, to int) {
		t.Helper()
		receiver, err := broker.OpenReceiver(within(t), queue(name), connectors.ReceiverOptions{Prefetch: 5})
		check(t, err)
		defer receiver.Close()
		for next := from; next < to; {
			delivery, err := receiver.Receive(within(t))
			check(t, err)
			value, _ := delivery.Properties.Get("n")
			number, _ := value.(int32)
			wanted := []byte(fmt.Sprint(number))
			if number == 7 {
				wanted = large
			}
			if int(number) > next || int(number) < from || !bytes.Equal(delivery.Body, wanted) || !delivery.Durable || delivery.Subject != "s" {
				t.Fatalf("%s has message %d with %d bytes in the place of %d", name, number, len(delivery.Body), next)
			}
			next = max(next, int(number)+1)
			check(t, delivery.Ack(within(t)))
		}
	}
	fill(artemis, "orders", 60)
	fill(artemis, "tight", 40)
	// Most of what users have queued came by Artemis's own protocol.
	runProgram(t, program, "producer", "--url", url, "--user", "ada", "--password", "lovelace",
		"--destination", "queue://core", "--message-count", "3", "--text-size", "300000")

	login := "static-connectors: [artemis], user: ada, password: lovelace, connection-ttl: 1m"
	started := startBroker(t, fmt.Sprintf(`
connectors: [{name: artemis, url: '%s'}]
address-settings: [{match: tight, address-full-policy: FAIL, max-size-messages: 5}]
bridges:
  - {name: orders, inbound: true, queue-name: orders, filter: n < 50, forwarding-address: drained, %[2]s}
  - {name: tight, inbound: true, queue-name: tight, %[2]s}
  - {name: core, inbound: true, queue-name: core, %[2]s}
  - {name: replies, queue-name: replies, forwarding-address: answers, %[2]s}
  - {name: stranger, queue-name: never, static-connectors: [artemis], user: ada, password: wrong, connection-ttl: 1m}
`, url, login))
	trivium := connectOverTCP(t, started.urls["tcp"], connectors.ConnectOptions{})
	take(trivium, "drained", 0, 50)
	take(artemis, "orders", 50, 60)
	take(trivium, "tight", 0, 40)

	receiver, err := trivium.OpenReceiver(within(t), queue("core"), connectors.ReceiverOptions{})
	check(t, err)
	for range 3 {
		delivery, err := receiver.Receive(within(t))
		if check(t, err); !delivery.Text || len(delivery.Body) < 300_000 {
			t.Errorf("a Core text message came with %d bytes, and as text: %t", len(delivery.Body), delivery.Text)
		}
	}

	fill(trivium, "replies", 40)
	take(artemis, "answers", 0, 40)
	started.awaitLog(t, "name=stranger", "refused the login")
}
