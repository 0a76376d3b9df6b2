package cli

import (
	"testing"

	"github.com/trivium-mq/trivium"
)

func TestMessagesReachQueuesWhoseNamesTouchTheSeparator(t *testing.T) {
	_, broker := startBroker(t, trivium.Config{})
	for _, address := range []string{"a:", ":", `a\:`, `a\\`} {
		queue := "of " + address
		broker.run("queue", "create", queue, "--address", address, "--multicast")
		broker.run("send", "source", "for "+address)
		broker.run("queue", "move", "source", queue)
		if got := broker.run("receive", queue, "--wait", "1m"); got != "for "+address {
			t.Errorf("%q gave %q", queue, got)
		}
	}
	broker.expect(exitFailure, "ends in a backslash", "send", `a\`, "text")
	broker.expect(exitFailure, "ends in a backslash", "queue", "create", `q\`, "--address", "a")
	broker.expect(exitFailure, "begins with a colon", "queue", "create", ":q", "--address", "a")
}
