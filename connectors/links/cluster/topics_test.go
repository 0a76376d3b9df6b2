package cluster_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
)

var news = topic("news.eu")

func (n *node) subscriptions() (names []string) {
	for _, q := range slices.DeleteFunc(n.Operator().Queues(), func(q report.Queue) bool { return q.Address != news.Name }) {
		names = append(names, q.Name)
	}
	return names
}

func TestTopicMessageCrossesEachLinkOnce(t *testing.T) {
	nodes := newMesh(t, 3)
	var listeners []*linktest.Consumer
	for _, n := range nodes {
		for _, name := range []string{news.Name, news.Name, "news.*", "news.#"} {
			listeners = append(listeners, n.Consume(topic(name)))
		}
	}
	listeners = append(listeners, nodes[1].Open(news, connectors.ReceiverOptions{Subscription: "shared", Shared: true}))
	bodies := numbered("m", 0, 10)
	nodes[0].SendBodies(news, bodies...)
	nodes[0].SendBodies(news, "last")
	for _, listener := range listeners {
		listener.Expect(append(bodies, "last")...)
	}
	for _, other := range nodes[1:] {
		brokertest.Eventually(t, "the confirmations", func() bool { return nodes[0].linkTo(other).Forwarded >= 11 })
		if there, back := nodes[0].linkTo(other).Forwarded, other.linkTo(nodes[0]).Forwarded; there != 11 || back != 0 {
			t.Errorf("%d messages went to %s, and %d came back", there, other.Config.Name, back)
		}
	}
}

func TestSelectorsKeepMessagesOffTheLink(t *testing.T) {
	nodes := newMesh(t, 2)
	red := nodes[1].Open(news, connectors.ReceiverOptions{Selector: "colour = 'red'"})
	nodes[0].Send(news, coloured("blue", "b"), coloured("red", "r"))
	red.Expect("r")
	if status, _ := nodes[0].Operator().Queue("$cluster.forward." + nodes[1].ID + "." + news.Name); status.Added != 1 {
		t.Errorf("%d messages were forwarded", status.Added)
	}
}

func TestSubscriptionCountsFromItsConfirmation(t *testing.T) {
	nodes := newMesh(t, 2)
	for round := range 50 {
		fresh := topic(fmt.Sprint("fresh.", round))
		listener := nodes[1].Consume(fresh)
		nodes[0].SendBodies(fresh, "at once")
		listener.Expect("at once")
		must(t, listener.Close())
	}
}

func TestReplyToATemporaryQueue(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.settings().Address = []string{"jms"} })
	responder := nodes[1].Consume(jobs)
	replies, err := nodes[0].Client.CreateTemporaryQueue(t.Context())
	must(t, err)
	request := durable("question")
	request.ReplyTo = replies
	nodes[0].Send(jobs, request)
	nodes[1].SendBodies(responder.Next().ReplyTo, "answer")
	nodes[0].Consume(replies).Expect("answer")
}

func TestSharedSubscriptionHasOneCopy(t *testing.T) {
	nodes := newMesh(t, 3)
	shared := connectors.ReceiverOptions{Subscription: "shared", Shared: true, Prefetch: 1}
	staying, leaving := nodes[1].Open(news, shared), nodes[2].Open(news, shared)
	bodies := numbered("m", 0, 20)
	nodes[0].SendBodies(news, bodies...)
	got := slices.Concat(staying.Take(10), leaving.Take(2))
	// What its node had for the one that leaves goes to the other.
	must(t, leaving.Close())
	same(t, sorted(got, staying.Take(8)), bodies)
	brokertest.Eventually(t, "the end of the unused copy", func() bool { return len(nodes[2].subscriptions()) == 0 })
}

func TestDurableSubscriptionFollowsItsClientAndEndsEverywhere(t *testing.T) {
	nodes := newMesh(t, 3)
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].OpenOn(nodes[1].Connect("client"), news, kept).Close())
	nodes[0].SendBodies(news, "a", "b")
	moved := nodes[2].OpenOn(nodes[2].Connect("client"), news, kept)
	moved.Expect("a", "b")
	nodes[0].SendBodies(news, "c")
	nodes[1].SendBodies(news, "d")
	same(t, sorted(moved.Take(2)), []string{"c", "d"})
	nodes[0].SendBodies(news, "last")
	moved.Expect("last")
	must(t, moved.Unsubscribe(t.Context()))
	brokertest.Eventually(t, "the end of the first copy", func() bool { return len(nodes[1].subscriptions()) == 0 })
}

func TestDurableSubscriptionOutlastsRestartsOfBothNodes(t *testing.T) {
	nodes := newMesh(t, 2)
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].OpenOn(nodes[1].Connect("client"), news, kept).Close())
	nodes[1].crash(1)
	nodes[0].SendBodies(news, "a")
	nodes[0].crash(2)
	nodes[0].Start()
	nodes[0].SendBodies(news, "b")
	nodes[1].Start()
	nodes[1].OpenOn(nodes[1].Connect("client"), news, kept).Expect("a", "b")
}

func TestMoveQueue(t *testing.T) {
	nodes := newMesh(t, 3)
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].OpenOn(nodes[1].Connect("client"), news, kept).Close())
	bodies, name := numbered("m", 0, 100), nodes[1].subscriptions()[0]
	nodes[1].SendBodies(news, bodies...)
	must(t, nodes[1].cluster().MoveQueue(nodes[1].Context(), name, nodes[2].ID))
	if count := nodes[2].Count(name); count != len(bodies) {
		t.Fatalf("%d messages have arrived", count)
	}
	nodes[0].SendBodies(news, "after")
	nodes[2].OpenOn(nodes[2].Connect("client"), news, kept).Expect(append(bodies, "after")...)
	nodes[1].AwaitCount(name, -1)
}
