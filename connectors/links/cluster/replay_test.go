package cluster_test

import (
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func TestReplayGivesNoQueueATopicsCopyThatExpiredBetweenNodes(t *testing.T) {
	for name, subscribed := range map[string]string{"both kinds": "work.jobs", "wildcard": "work.#"} {
		t.Run(name, func(t *testing.T) {
			nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: "#", ExpiryAddress: new("expired")}))
			must(t, nodes[0].Operator().CreateQueue(core.NewQueue{Name: "work.jobs", Address: "work.jobs", RoutingType: settings.Anycast, Durable: true}))
			must(t, nodes[1].Operator().CreateQueue(core.NewQueue{Name: "audit", Address: subscribed, RoutingType: settings.Multicast, Durable: true}))
			nodes[0].awaitKnown("audit")
			late := durable("late")
			late.Expires = time.Now().Add(-time.Hour)
			nodes[0].Send(topic("work.jobs"), late)
			brokertest.Eventually(t, "the expired message", func() bool {
				seen, _ := nodes[0].Operator().Replay(t.Context(), core.Selection{Queue: "expired", Preview: true}, nil)
				return seen.Scanned == 1
			})
			done, err := nodes[0].Operator().Replay(t.Context(), core.Selection{Queue: "expired"}, nil)
			must(t, err)
			if done.Matched != 0 || done.Skipped != 1 {
				t.Errorf("the replay did %+v", done)
			}
		})
	}
}
