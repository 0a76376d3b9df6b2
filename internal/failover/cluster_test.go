package failover_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/freeport"
)

func TestAPairIsOneNodeOfACluster(t *testing.T) {
	t.Parallel()
	urls := []string{"tcp://" + freeport.Address(t), "tcp://" + freeport.Address(t), "tcp://" + freeport.Address(t)}
	node := func(config trivium.Config, own, seed string) trivium.Config {
		config.Acceptors = []trivium.Acceptor{{URL: own}}
		config.Connectors = []trivium.Connector{{Name: "own", URL: own}, {Name: "seed", URL: seed}}
		config.ClusterConnections = []trivium.ClusterConnection{{Name: "test", ConnectorRef: "own", StaticConnectors: []string{"seed"}}}
		retry := &config.ClusterConnections[0].Retry
		retry.RetryInterval, retry.MaxRetryInterval, retry.ConnectionTTL = 20*time.Millisecond, 20*time.Millisecond, time.Minute
		return config
	}
	store := sharedDirectory(t)
	first := start(t, node(store(), urls[0], urls[2]), leaving)
	second := start(t, node(store(), urls[1], urls[2]), backup)
	// The other node is given the primary alone.
	other := start(t, node(sharedDirectory(t)(), urls[2], urls[0]), trivium.HAPolicy{})

	// forward sends on the other node to a consumer on the pair, and returns the node ids that the other knows.
	forward := func(active *member, body string) []string {
		t.Helper()
		active.awaitActive()
		connection := active.connect()
		defer connection.Close()
		receiver, err := connection.OpenReceiver(active.ctx, orders, connectors.ReceiverOptions{})
		must(t, err)
		other.send(body)
		delivery, err := receiver.Receive(active.ctx)
		must(t, err)
		if must(t, delivery.Ack(active.ctx)); string(delivery.Body) != body {
			t.Fatalf("received %q, want %q", delivery.Body, body)
		}
		var members string
		brokertest.Eventually(t, "the other node has two active members", func() bool {
			_, members = other.get("/api/v1/cluster/members")
			return strings.Count(members, `"state":"active"`) == 2
		})
		return slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`"nodeId":"[^"]+"`).FindAllString(members, -1))))
	}
	before := forward(first, "to the primary")
	must(t, first.Stop())
	after := forward(second, "to the backup")
	back := forward(start(t, node(store(), urls[0], urls[2]), leaving), "to the primary again")
	if len(before) != 2 || !slices.Equal(before, after) || !slices.Equal(before, back) {
		t.Errorf("the nodes were %v, then %v, then %v", before, after, back)
	}
}
