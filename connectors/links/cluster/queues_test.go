package cluster_test

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

var jobs = queue("jms.jobs")

func withJobs(n *node) {
	n.config.Addresses = []settings.Address{{Name: jobs.Name, Anycast: []settings.Queue{{Name: jobs.Name}}}}
}

func coloured(colour, body string) message.Message {
	made := durable(body)
	made.Properties = message.Properties{{Name: "colour", Value: colour}}
	return made
}

func newChain(t *testing.T, hops int) []*node {
	t.Helper()
	nodes := newNodes(t, 3)
	for index, n := range nodes {
		withJobs(n)
		own := n.settings()
		own.StaticConnectors, own.AllowDirectConnectionsOnly = own.StaticConnectors[index+1:min(index+2, 3)], index < 2
		own.ForwardWhenNoConsumers, own.MaxHops, own.Address = new(true), &hops, []string{"jms"}
		n.start()
	}
	for _, n := range nodes[1 : 1+hops] {
		brokertest.Eventually(t, "the queue of "+n.config.Name, func() bool { return nodes[0].core().Remote().KnownQueues(n.id) == 1 })
	}
	return nodes
}

func TestChainRotatesDownstream(t *testing.T) {
	nodes := newChain(t, 2)
	bodies := numbered("m", 18)
	for _, body := range bodies {
		// Each from a connection of its own, since the turn is not the producer's.
		must(t, nodes[0].connect("").Send(t.Context(), jobs, durable(body)))
	}
	var all []string
	for _, n := range nodes {
		got := n.consume(jobs).take(6)
		for index, body := range got {
			if slices.Index(bodies, body) != slices.Index(bodies, got[0])+3*index {
				t.Fatalf("%s got %q, which is not every third", n.config.Name, got)
			}
		}
		all = append(all, got...)
	}
	same(t, sorted(all), bodies)

	nodes[2].sendBodies(queue("jms.last"), "a", "b", "c")
	nodes[2].awaitCount("jms.last", 3)
	if links, _ := nodes[2].operator().Links(); len(links) != 0 {
		t.Errorf("the end of the chain has the links %+v", links)
	}
}

func TestChainCarriesATopicAndGroups(t *testing.T) {
	nodes := newChain(t, 2)
	news, work := topic("jms.news"), queue("jms.work")
	last, worker := nodes[2].consume(topic("jms.#")), nodes[2].consume(work)
	middle := nodes[1].consume(news)
	brokertest.Eventually(t, "the subscriptions", func() bool {
		return nodes[0].core().Remote().KnownQueues(nodes[2].id) == 3 && nodes[0].core().Remote().KnownQueues(nodes[1].id) == 2
	})
	nodes[0].sendBodies(news, "a", "b")
	middle.expect("a", "b")
	last.expect("a", "b")
	brokertest.Eventually(t, "one copy on the first link", func() bool { return nodes[0].linkTo(nodes[1]).Forwarded == 2 })
	nodes[0].send(work, grouped("g", 0), grouped("g", 1))
	worker.expect("g 0000", "g 0001")
}

func TestMaxHopsEndsTheChain(t *testing.T) {
	nodes := newChain(t, 1)
	brokertest.Eventually(t, "the second link", func() bool { return nodes[1].core().Remote().KnownQueues(nodes[2].id) == 1 })
	nodes[0].sendBodies(jobs, numbered("m", 6)...)
	nodes[0].awaitCount(jobs.Name, 3)
	nodes[1].awaitCount(jobs.Name, 3)
}

func TestOnDemandFollowsConsumersAndSelectors(t *testing.T) {
	nodes := newMesh(t, 3, withJobs, withAddressSetting(settings.AddressSetting{Match: "#", RedistributionDelay: new(time.Duration(-1))}))
	red := nodes[1].open(jobs, connectors.ReceiverOptions{Selector: "colour = 'red'"})
	blue := nodes[2].open(jobs, connectors.ReceiverOptions{Selector: "colour = 'blue'"})
	nodes[0].send(jobs, coloured("red", "r1"), coloured("blue", "b1"), coloured("green", "g"), coloured("red", "r2"))
	red.expect("r1", "r2")
	blue.expect("b1")
	nodes[0].awaitCount(jobs.Name, 1)

	// Without redistribution the green one stays.
	everything := nodes[1].consume(jobs)
	nodes[0].send(jobs, coloured("green", "later"))
	everything.expect("later")
	nodes[0].consume(jobs).expect("g")
}

func TestOnDemandTakesTurns(t *testing.T) {
	nodes := newMesh(t, 3, withJobs)
	here, there := nodes[0].consume(jobs), nodes[1].consume(jobs)
	bodies := numbered("m", 20)
	nodes[0].sendBodies(jobs, bodies...)
	same(t, sorted(here.take(10), there.take(10)), bodies)
}

func TestOffKeepsMessagesWhereTheyWereSent(t *testing.T) {
	nodes := newMesh(t, 2, balancing(settings.Off))
	nodes[1].consume(jobs)
	listener := nodes[1].consume(topic("news"))
	nodes[0].send(jobs, durable("a"), grouped("g", 0))
	nodes[0].sendBodies(topic("news"), "crosses")
	listener.expect("crosses")
	nodes[0].consume(jobs).expect("a", "g 0000")
}

func TestRedistributionMovesWhatNoConsumerHereTakes(t *testing.T) {
	nodes := newMesh(t, 2, withJobs, withAddressSetting(settings.AddressSetting{Match: "#", MaxSizeBytes: new(settings.Size(32 << 10))}))
	bodies := numbered("m", 3000)
	nodes[0].sendBodies(jobs, bodies...)
	nodes[0].send(jobs, coloured("red", "r"))
	nodes[0].open(jobs, connectors.ReceiverOptions{Selector: "colour = 'red'", Prefetch: 1})
	nodes[1].consume(jobs).expect(bodies...)
	nodes[0].awaitCount(jobs.Name, 1)
}

func TestRedistributionKeepsTheDeliveryCount(t *testing.T) {
	nodes := newMesh(t, 2, withJobs, withAddressSetting(settings.AddressSetting{Match: "#", RedistributionDelay: new(20 * time.Millisecond)}))
	first := nodes[0].consume(jobs)
	nodes[0].sendBodies(jobs, "job")
	must(t, first.next().Nack(t.Context()))
	first.next()
	must(t, first.Close())
	if again := nodes[1].consume(jobs).next(); again.Attempts < 1 {
		t.Errorf("the message has %d attempts behind it", again.Attempts)
	}
}

func TestSendToAQueueThatIsOnlyElsewhere(t *testing.T) {
	nodes := newMesh(t, 2, balancing(settings.Strict))
	worker := nodes[1].consume(queue("orders::eu"))
	nodes[0].sendBodies(message.Destination{Name: "orders"}, "bare")
	nodes[0].sendBodies(queue("orders::eu"), "named")
	worker.expect("bare", "named")
	if nodes[0].count("orders") != -1 || nodes[0].count("eu") != -1 {
		t.Error("the sender's node has made a queue of its own")
	}
}

func TestAddressPrefixes(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.settings().Address = []string{"jms", "!jms.local"} })
	all, worker := nodes[1].consume(topic("#")), nodes[1].consume(queue("jms.local.jobs"))
	for _, name := range []string{"other", "jms.local.news", "jms.news"} {
		nodes[0].sendBodies(topic(name), name)
	}
	all.expect("jms.news")
	nodes[0].sendBodies(queue("jms.local.jobs"), "stays")
	nodes[1].sendBodies(queue("jms.local.jobs"), "own")
	worker.expect("own")
	nodes[0].awaitCount("jms.local.jobs", 1)
}

func TestLargeScheduledAndTransactedMessagesCross(t *testing.T) {
	nodes := newMesh(t, 2)
	worker, ctx := nodes[1].consume(jobs), nodes[0].context()
	abandoned, err := nodes[0].client.Begin(ctx)
	must(t, err)
	must(t, abandoned.Send(ctx, jobs, durable("never")))
	must(t, abandoned.Rollback())

	late := durable("late")
	late.DeliverAt = time.Now().Add(time.Hour)
	large := bytes.Repeat([]byte("large "), 100_000)
	nodes[0].send(jobs, late)
	must(t, nodes[0].client.Send(ctx, jobs, message.Message{Durable: true, Stream: io.MultiReader(bytes.NewReader(large)), StreamBytes: int64(len(large))}))
	worker.expect(string(large))
	if status, _ := nodes[1].operator().Queue(jobs.Name); status.Scheduled != 1 {
		t.Errorf("the other node has %d scheduled messages", status.Scheduled)
	}
}

func TestBlockPassesBackAndHoldsUpNoOtherAddress(t *testing.T) {
	nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: "slow", AddressFullPolicy: settings.Block, MaxSizeMessages: new(5)}))
	slow, fast := nodes[1].open(queue("slow"), connectors.ReceiverOptions{Prefetch: 1}), nodes[1].consume(queue("fast"))
	bodies, sender, sent := numbered("m", 30), nodes[0].connect(""), make(chan error, 1)
	ctx := nodes[0].context()
	go func() {
		var err error
		for _, body := range bodies {
			err = errors.Join(err, sender.Send(ctx, queue("slow"), durable(body)))
		}
		sent <- err
	}()
	nodes[0].awaitLog("A producer is blocked")
	brokertest.Eventually(t, "a link that says why", func() bool { return strings.Contains(nodes[0].linkTo(nodes[1]).Problem, "no room") })
	nodes[0].sendBodies(queue("fast"), "passes")
	fast.expect("passes")
	for _, body := range bodies {
		slow.expect(body)
	}
	must(t, <-sent)
}

func TestForwardingQueuesAreOutOfReachAndExplained(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.config.AddressQueueScanPeriod = 20 * time.Millisecond })
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].openOn(nodes[1].connect("client"), topic("news"), kept).Close())
	nodes[1].stop()
	nodes[0].sendBodies(topic("news"), "waits")
	name := "$cluster.forward." + nodes[1].id + ".news"
	nodes[0].awaitCount(name, 1)
	for _, spelling := range []string{name, name + "::" + name, "$cluster.#"} {
		if _, err := nodes[0].client.OpenReceiver(t.Context(), message.Destination{Name: spelling}, connectors.ReceiverOptions{}); err == nil {
			t.Errorf("a client can read %s", spelling)
		}
		if nodes[0].client.Send(t.Context(), message.Destination{Name: spelling}, durable("forged")) == nil {
			t.Errorf("a client can send to %s", spelling)
		}
	}
	why, err := nodes[0].operator().Why(name)
	must(t, err)
	if !slices.ContainsFunc(why.Causes, func(cause report.Cause) bool { return cause.Code == "link" }) {
		t.Errorf("why says %+v", why)
	}

	nodes[1].start()
	listener := nodes[1].openOn(nodes[1].connect("client"), topic("news"), kept)
	listener.expect("waits")
	nodes[0].awaitCount(name, -1)
	nodes[0].sendBodies(topic("news"), "again")
	listener.expect("again")
}
