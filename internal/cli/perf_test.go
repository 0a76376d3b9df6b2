package cli

import (
	"strings"
	"testing"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/internal/freeport"
)

func TestPerf(t *testing.T) {
	server, admin := startBroker(t, trivium.Config{})
	addresses := strings.NewReplacer("BROKER", strings.TrimPrefix(server.URLs()[0], "tcp://"), "NOBODY", freeport.Address(t))
	expect := func(status int, pattern, arguments string) {
		t.Helper()
		shell{t: t}.expect(status, pattern, strings.Fields("perf "+addresses.Replace(arguments))...)
	}
	expect(0, "sent 200 and received 200 ", "amqp://BROKER --count 200 --producers 3 --consumers 3 --durable")
	expect(0, "sent 20 and received 40 ", "amqp://BROKER --count 20 --consumers 2 --multicast")
	expect(0, "latency: p50 ", "mqtt://user:password@BROKER --receive-url stomp://BROKER --rate 1000 --count 20")
	expect(0, "messages/s", "stomp://BROKER --duration 50ms")

	for _, name := range []string{"kept", "robbed"} {
		expect(0, "sent 50 and received 0 ", "stomp://BROKER --consumers 0 --count 50 --destination "+name)
	}
	expect(0, "sent 0 and received 50 ", "amqp://BROKER --producers 0 --count 50 --destination kept")
	admin.run("queue", "purge", "robbed", "--limit", "1")
	expect(exitFindings, "message 1 of producer 0 arrived in place of 0", "amqp://BROKER --producers 0 --count 50 --destination robbed")

	expect(exitFailure, "detached", "amqp://BROKER --send-to a.#")
	expect(exitUnreachable, "refused", "amqp://NOBODY")
	for arguments, want := range map[string]string{
		"": "URL is missing", "tcp://BROKER": "a URL must be", "amqp://BROKER --size 3": "the size is 3", "amqp://BROKER --window 0": "the window",
		"amqp://BROKER --rate NaN": "the rate", "amqp://BROKER --producers 0": "needs a count", "amqp://BROKER --consumers 20000": "at most 10000",
	} {
		expect(exitUsage, want, arguments)
	}
}
