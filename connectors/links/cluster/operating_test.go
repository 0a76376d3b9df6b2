package cluster_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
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
	brokertest.Eventually(t, "two expired messages", func() bool {
		seen, _ := nodes[0].Operator().Replay(t.Context(), core.Selection{Queue: "expired", Preview: true}, nil)
		return seen.Scanned == 2
	})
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
		n.AwaitCount("client.kept", 1)
	}
	subscribe(nodes[0], news, "")
	subscribe(nodes[1], news, "colour = 'red'")
	subscribe(nodes[0], topic("sport"), "colour = 'red'")
}

func TestNodeThatHasLostItsStoreIsNamedAsSuch(t *testing.T) {
	nodes := newMesh(t, 2)
	old := nodes[1].ID
	nodes[1].stop()
	nodes[1].Files = faulty.New()
	nodes[1].Start()
	nodes[0].AwaitLog("trivium cluster remove " + old)
	all, err := nodes[0].Operator().Links()
	must(t, err)
	if !slices.ContainsFunc(all, func(one report.Link) bool { return strings.HasSuffix(one.Problem, "trivium cluster remove "+old) }) {
		t.Errorf("the links are %+v", all)
	}
}
