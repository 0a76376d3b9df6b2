package cluster_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

var news = topic("news.eu")

func (n *node) subscriptions() (names []string) {
	for _, q := range slices.DeleteFunc(n.operator().Queues(), func(q report.Queue) bool { return q.Address != news.Name }) {
		names = append(names, q.Name)
	}
	return names
}

func TestTopicMessageCrossesEachLinkOnce(t *testing.T) {
	nodes := newMesh(t, 3)
	var listeners []*consumer
	for _, n := range nodes {
		for _, name := range []string{news.Name, news.Name, "news.*", "news.#"} {
			listeners = append(listeners, n.consume(topic(name)))
		}
	}
	listeners = append(listeners, nodes[1].open(news, connectors.ReceiverOptions{Subscription: "shared", Shared: true}))
	bodies := numbered("m", 10)
	nodes[0].sendBodies(news, bodies...)
	nodes[0].sendBodies(news, "last")
	for _, listener := range listeners {
		listener.expect(append(bodies, "last")...)
	}
	for _, other := range nodes[1:] {
		brokertest.Eventually(t, "the confirmations", func() bool { return nodes[0].linkTo(other).Forwarded >= 11 })
		if there, back := nodes[0].linkTo(other).Forwarded, other.linkTo(nodes[0]).Forwarded; there != 11 || back != 0 {
			t.Errorf("%d messages went to %s, and %d came back", there, other.config.Name, back)
		}
	}
}

func TestSelectorsKeepMessagesOffTheLink(t *testing.T) {
	nodes := newMesh(t, 2)
	red := nodes[1].open(news, connectors.ReceiverOptions{Selector: "colour = 'red'"})
	nodes[0].send(news, coloured("blue", "b"), coloured("red", "r"))
	red.expect("r")
	if status, _ := nodes[0].operator().Queue("$cluster.forward." + nodes[1].id + "." + news.Name); status.Added != 1 {
		t.Errorf("%d messages were forwarded", status.Added)
	}
}

func TestSubscriptionCountsFromItsConfirmation(t *testing.T) {
	nodes := newMesh(t, 2)
	for round := range 50 {
		fresh := topic(fmt.Sprint("fresh.", round))
		listener := nodes[1].consume(fresh)
		nodes[0].sendBodies(fresh, "at once")
		listener.expect("at once")
		must(t, listener.Close())
	}
}

func TestReplyToATemporaryQueue(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.settings().Address = []string{"jms"} })
	responder := nodes[1].consume(jobs)
	replies, err := nodes[0].client.CreateTemporaryQueue(t.Context())
	must(t, err)
	request := durable("question")
	request.ReplyTo = replies
	nodes[0].send(jobs, request)
	nodes[1].sendBodies(responder.next().ReplyTo, "answer")
	nodes[0].consume(replies).expect("answer")
}

func TestSharedSubscriptionHasOneCopy(t *testing.T) {
	nodes := newMesh(t, 3)
	shared := connectors.ReceiverOptions{Subscription: "shared", Shared: true, Prefetch: 1}
	staying, leaving := nodes[1].open(news, shared), nodes[2].open(news, shared)
	bodies := numbered("m", 20)
	nodes[0].sendBodies(news, bodies...)
	got := slices.Concat(staying.take(10), leaving.take(2))
	// What its node had for the one that leaves goes to the other.
	must(t, leaving.Close())
	same(t, sorted(got, staying.take(8)), bodies)
	brokertest.Eventually(t, "the end of the unused copy", func() bool { return len(nodes[2].subscriptions()) == 0 })
}

func TestDurableSubscriptionFollowsItsClientAndEndsEverywhere(t *testing.T) {
	nodes := newMesh(t, 3)
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].openOn(nodes[1].connect("client"), news, kept).Close())
	nodes[0].sendBodies(news, "a", "b")
	moved := nodes[2].openOn(nodes[2].connect("client"), news, kept)
	moved.expect("a", "b")
	nodes[0].sendBodies(news, "c")
	nodes[1].sendBodies(news, "d")
	same(t, sorted(moved.take(2)), []string{"c", "d"})
	nodes[0].sendBodies(news, "last")
	moved.expect("last")
	must(t, moved.Unsubscribe(t.Context()))
	brokertest.Eventually(t, "the end of the first copy", func() bool { return len(nodes[1].subscriptions()) == 0 })
}

func TestDurableSubscriptionOutlastsRestartsOfBothNodes(t *testing.T) {
	nodes := newMesh(t, 2)
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].openOn(nodes[1].connect("client"), news, kept).Close())
	nodes[1].crash(1)
	nodes[0].sendBodies(news, "a")
	nodes[0].crash(2)
	nodes[0].start()
	nodes[0].sendBodies(news, "b")
	nodes[1].start()
	nodes[1].openOn(nodes[1].connect("client"), news, kept).expect("a", "b")
}

func TestMoveQueue(t *testing.T) {
	nodes := newMesh(t, 3)
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].openOn(nodes[1].connect("client"), news, kept).Close())
	bodies, name := numbered("m", 100), nodes[1].subscriptions()[0]
	nodes[1].sendBodies(news, bodies...)
	must(t, nodes[1].cluster().MoveQueue(nodes[1].context(), name, nodes[2].id))
	if count := nodes[2].count(name); count != len(bodies) {
		t.Fatalf("%d messages have arrived", count)
	}
	nodes[0].sendBodies(news, "after")
	nodes[2].openOn(nodes[2].connect("client"), news, kept).expect(append(bodies, "after")...)
	nodes[1].awaitCount(name, -1)
}
