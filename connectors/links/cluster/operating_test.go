package cluster_test

import (
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

func (n *node) awaitExplanation(name, part string) {
	n.T.Helper()
	brokertest.Eventually(n.T, "why to say "+part, func() bool {
		why, _ := n.Operator().Why(name)
		said := why.Summary
		for _, cause := range why.Causes {
			said += cause.Text
		}
		return strings.Contains(said, part)
	})
}

func TestWhyKnowsOfQueuesOnOtherNodes(t *testing.T) {
	nodes := newMesh(t, 2)
	must(t, nodes[1].OpenOn(nodes[1].Connect("client"), news, connectors.ReceiverOptions{Subscription: "kept", Durable: true}).Close())
	nodes[0].awaitKnown(news.Name)
	nodes[0].awaitExplanation(news.Name, "has no queue on this node")
	nodes[1].stop()
	nodes[0].SendBodies(news, "waits")
	nodes[0].awaitExplanation(news.Name, "passes nothing")
}

func TestReloadStartsRedistribution(t *testing.T) {
	nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: "#", RedistributionDelay: new(-time.Millisecond)}))
	nodes[0].SendBodies(jobs, "kept")
	far := nodes[1].Consume(jobs)
	nodes[0].awaitExplanation(jobs.Name, "redistribution-delay is -1")
	nodes[0].Config.AddressSettings = nil
	must(t, nodes[0].Running.Reload(nodes[0].Config))
	far.Expect("kept")
}

func TestReplayOfWhatExpiredBetweenNodes(t *testing.T) {
	nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: "#", ExpiryAddress: new("expired")}))
	far := nodes[1].Consume(jobs)
	nodes[1].Consume(news)
	nodes[0].awaitKnown(jobs.Name)
	nodes[0].awaitKnown(news.Name)
	late := durable("late")
	late.Expires = time.Now().Add(-time.Hour)
	for _, to := range []message.Destination{news, jobs} {
		nodes[0].Send(to, late)
	}
	nodes[0].AwaitCount("expired", 2)
	done, err := nodes[0].Operator().Replay(t.Context(), core.Selection{Queue: "expired"}, nil)
	must(t, err)
	if done.Matched != 1 || done.Skipped != 1 {
		t.Errorf("the replay did %+v", done)
	}
	far.Expect("late")
}

func TestChangedDurableSubscriptionEndsOnOtherNodes(t *testing.T) {
	nodes := newMesh(t, 2)
	subscribe := func(n *node, from message.Destination, selector string) {
		options := connectors.ReceiverOptions{Subscription: "kept", Durable: true, Selector: selector}
		client := n.Connect("client")
		listener := n.OpenOn(client, from, options)
		for _, other := range nodes {
			if other != n {
				other.AwaitCount("client.kept", -1)
			}
		}
		n.Send(from, coloured("red", "for "+from.Name+selector))
		listener.Expect("for " + from.Name + selector)
		must(t, listener.Close())
		must(t, client.Close())
		n.Send(from, coloured("red", "stale"))
	}
	subscribe(nodes[0], news, "")
	subscribe(nodes[1], news, "colour = 'red'")
	subscribe(nodes[0], topic("sport"), "colour = 'red'")
}
