package cluster_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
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
	n.Config.Addresses = []settings.Address{{Name: jobs.Name, Anycast: []settings.Queue{{Name: jobs.Name}}}}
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
		n.Start()
	}
	for _, n := range nodes[1 : 1+hops] {
		brokertest.Eventually(t, "the queue of "+n.Config.Name, func() bool { return nodes[0].Core().Remote().KnownQueues(n.ID) == 1 })
	}
	return nodes
}

func TestChainRotatesDownstream(t *testing.T) {
	nodes := newChain(t, 2)
	bodies := numbered("m", 0, 18)
	for _, body := range bodies {
		// Each from a connection of its own, since the turn is not the producer's.
		must(t, nodes[0].Connect("").Send(t.Context(), jobs, durable(body)))
	}
	var all []string
	for _, n := range nodes {
		got := n.Consume(jobs).Take(6)
		for index, body := range got {
			if slices.Index(bodies, body) != slices.Index(bodies, got[0])+3*index {
				t.Fatalf("%s got %q, which is not every third", n.Config.Name, got)
			}
		}
		all = append(all, got...)
	}
	same(t, sorted(all), bodies)

	nodes[2].SendBodies(queue("jms.last"), "a", "b", "c")
	nodes[2].AwaitCount("jms.last", 3)
	if links, _ := nodes[2].Operator().Links(); len(links) != 0 {
		t.Errorf("the end of the chain has the links %+v", links)
	}
}

func TestChainCarriesATopicAndGroups(t *testing.T) {
	nodes := newChain(t, 2)
	news, work := topic("jms.news"), queue("jms.work")
	last, worker := nodes[2].Consume(topic("jms.#")), nodes[2].Consume(work)
	middle := nodes[1].Consume(news)
	brokertest.Eventually(t, "the subscriptions", func() bool {
		return nodes[0].Core().Remote().KnownQueues(nodes[2].ID) == 3 && nodes[0].Core().Remote().KnownQueues(nodes[1].ID) == 2
	})
	nodes[0].SendBodies(news, "a", "b")
	middle.Expect("a", "b")
	last.Expect("a", "b")
	brokertest.Eventually(t, "one copy on the first link", func() bool { return nodes[0].linkTo(nodes[1]).Forwarded == 2 })
	nodes[0].Send(work, grouped("g", 0), grouped("g", 1))
	worker.Expect("g 0000", "g 0001")
}

func TestMaxHopsEndsTheChain(t *testing.T) {
	nodes := newChain(t, 1)
	brokertest.Eventually(t, "the second link", func() bool { return nodes[1].Core().Remote().KnownQueues(nodes[2].ID) == 1 })
	nodes[0].SendBodies(jobs, numbered("m", 0, 6)...)
	nodes[0].AwaitCount(jobs.Name, 3)
	nodes[1].AwaitCount(jobs.Name, 3)
}

func TestOnDemandFollowsConsumersAndSelectors(t *testing.T) {
	nodes := newMesh(t, 3, withJobs, withAddressSetting(settings.AddressSetting{Match: "#", RedistributionDelay: new(time.Duration(-1))}))
	red := nodes[1].Open(jobs, connectors.ReceiverOptions{Selector: "colour = 'red'"})
	blue := nodes[2].Open(jobs, connectors.ReceiverOptions{Selector: "colour = 'blue'"})
	nodes[0].Send(jobs, coloured("red", "r1"), coloured("blue", "b1"), coloured("green", "g"), coloured("red", "r2"))
	red.Expect("r1", "r2")
	blue.Expect("b1")
	nodes[0].AwaitCount(jobs.Name, 1)

	// Without redistribution the green one stays.
	everything := nodes[1].Consume(jobs)
	nodes[0].Send(jobs, coloured("green", "later"))
	everything.Expect("later")
	nodes[0].Consume(jobs).Expect("g")
}

func TestOnDemandTakesTurns(t *testing.T) {
	nodes := newMesh(t, 3, withJobs)
	here, there := nodes[0].Consume(jobs), nodes[1].Consume(jobs)
	bodies := numbered("m", 0, 20)
	nodes[0].SendBodies(jobs, bodies...)
	same(t, sorted(here.Take(10), there.Take(10)), bodies)
}

func TestOffKeepsMessagesWhereTheyWereSent(t *testing.T) {
	nodes := newMesh(t, 2, balancing(settings.Off))
	nodes[1].Consume(jobs)
	listener := nodes[1].Consume(topic("news"))
	nodes[0].Send(jobs, durable("a"), grouped("g", 0))
	nodes[0].SendBodies(topic("news"), "crosses")
	listener.Expect("crosses")
	nodes[0].Consume(jobs).Expect("a", "g 0000")
}

func TestOffWithRedistributionMovesOnlyWhatHasNoConsumerHere(t *testing.T) {
	nodes := newMesh(t, 2, withJobs, balancing(settings.OffWithRedistribution))
	here, there := nodes[0].Open(jobs, connectors.ReceiverOptions{Prefetch: 1}), nodes[1].Consume(jobs)
	bodies := numbered("m", 0, 20)
	nodes[0].SendBodies(jobs, bodies...)
	here.Expect(bodies[:10]...)
	if local, far := nodes[0].Count(jobs.Name), nodes[1].Count(jobs.Name); far != 0 || local < 10 {
		t.Fatalf("%d messages are with the sender's consumer, and %d on the other node", local, far)
	}
	must(t, here.Close())
	same(t, sorted(there.Take(10)), bodies[10:])
	nodes[0].SendBodies(jobs, "later")
	there.Expect("later")
	nodes[0].Send(jobs, grouped("g", 0), grouped("g", 1))
	there.Expect("g 0000", "g 0001")
}

func TestOnlyDuplicateDetectionKeepsALostLinkFromRepeating(t *testing.T) {
	for detects, copies := range map[bool]int{true: 1, false: 2} {
		t.Run(fmt.Sprint(detects), func(t *testing.T) {
			nodes := newMesh(t, 2, func(n *node) { n.settings().UseDuplicateDetection = &detects })
			worker, waiting := nodes[1].Consume(jobs), "$cluster.forward."+nodes[1].ID+"."+jobs.Name
			awaitMesh(nodes...)
			nodes[0].SendBodies(jobs, "first")
			worker.Expect("first")
			nodes[0].AwaitCount(waiting, 0)

			nodes[1].Door.Lose(false, true)
			bodies := numbered("m", 0, 10)
			nodes[0].SendBodies(jobs, bodies...)
			worker.Expect(bodies...)
			nodes[1].Door.Cut()
			nodes[0].AwaitCount(waiting, 0)
			awaitMesh(nodes...)
			nodes[0].SendBodies(jobs, "last")
			worker.Expect(append(slices.Repeat(bodies, copies-1), "last")...)
		})
	}
}

func TestRedistributionMovesWhatNoConsumerHereTakes(t *testing.T) {
	nodes := newMesh(t, 2, withJobs, withAddressSetting(settings.AddressSetting{Match: "#", MaxSizeBytes: new(settings.Size(32 << 10))}))
	bodies := numbered("m", 0, 3000)
	nodes[0].SendBodies(jobs, bodies...)
	nodes[0].Send(jobs, coloured("red", "r"))
	nodes[0].Open(jobs, connectors.ReceiverOptions{Selector: "colour = 'red'", Prefetch: 1})
	nodes[1].Consume(jobs).Expect(bodies...)
	nodes[0].AwaitCount(jobs.Name, 1)
}

func TestRedistributionKeepsTheDeliveryCount(t *testing.T) {
	nodes := newMesh(t, 2, withJobs, withAddressSetting(settings.AddressSetting{Match: "#", RedistributionDelay: new(20 * time.Millisecond)}))
	first := nodes[0].Consume(jobs)
	nodes[0].SendBodies(jobs, "job")
	must(t, first.Next().Nack(t.Context()))
	first.Next()
	must(t, first.Close())
	if again := nodes[1].Consume(jobs).Next(); again.Attempts < 1 {
		t.Errorf("the message has %d attempts behind it", again.Attempts)
	}
}

func TestSendToAQueueThatIsOnlyElsewhere(t *testing.T) {
	nodes := newMesh(t, 2, balancing(settings.Strict))
	worker := nodes[1].Consume(queue("orders::eu"))
	nodes[0].SendBodies(message.Destination{Name: "orders"}, "bare")
	nodes[0].SendBodies(queue("orders::eu"), "named")
	worker.Expect("bare", "named")
	if nodes[0].Count("orders") != -1 || nodes[0].Count("eu") != -1 {
		t.Error("the sender's node has made a queue of its own")
	}
}

func TestAddressPrefixes(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.settings().Address = []string{"jms", "!jms.local"} })
	all, worker := nodes[1].Consume(topic("#")), nodes[1].Consume(queue("jms.local.jobs"))
	for _, name := range []string{"other", "jms.local.news", "jms.news"} {
		nodes[0].SendBodies(topic(name), name)
	}
	all.Expect("jms.news")
	nodes[0].SendBodies(queue("jms.local.jobs"), "stays")
	nodes[1].SendBodies(queue("jms.local.jobs"), "own")
	worker.Expect("own")
	nodes[0].AwaitCount("jms.local.jobs", 1)
}

func TestLargeScheduledAndTransactedMessagesCross(t *testing.T) {
	nodes := newMesh(t, 2)
	worker, ctx := nodes[1].Consume(jobs), nodes[0].Context()
	abandoned, err := nodes[0].Client.Begin(ctx)
	must(t, err)
	must(t, abandoned.Send(ctx, jobs, durable("never")))
	must(t, abandoned.Rollback())

	late := durable("late")
	late.DeliverAt = time.Now().Add(time.Hour)
	large := bytes.Repeat([]byte("large "), 100_000)
	nodes[0].Send(jobs, late)
	must(t, nodes[0].Client.Send(ctx, jobs, message.Message{Durable: true, Stream: io.MultiReader(bytes.NewReader(large)), StreamBytes: int64(len(large))}))
	worker.Expect(string(large))
	if status, _ := nodes[1].Operator().Queue(jobs.Name); status.Scheduled != 1 {
		t.Errorf("the other node has %d scheduled messages", status.Scheduled)
	}
}

func TestBlockPassesBackAndHoldsUpNoOtherAddress(t *testing.T) {
	nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: "slow", AddressFullPolicy: settings.Block, MaxSizeMessages: new(5)}))
	slow, fast := nodes[1].Open(queue("slow"), connectors.ReceiverOptions{Prefetch: 1}), nodes[1].Consume(queue("fast"))
	bodies, sender, sent := numbered("m", 0, 30), nodes[0].Connect(""), make(chan error, 1)
	ctx := nodes[0].Context()
	go func() {
		var err error
		for _, body := range bodies {
			err = errors.Join(err, sender.Send(ctx, queue("slow"), durable(body)))
		}
		sent <- err
	}()
	nodes[0].AwaitLog("A producer is blocked")
	nodes[0].awaitProblem(nodes[1], "no room")
	nodes[0].SendBodies(queue("fast"), "passes")
	fast.Expect("passes")
	for _, body := range bodies {
		slow.Expect(body)
	}
	must(t, <-sent)
}

func TestForwardingQueuesAreOutOfReachAndExplained(t *testing.T) {
	nodes := newMesh(t, 2, func(n *node) { n.Config.AddressQueueScanPeriod = 20 * time.Millisecond })
	kept := connectors.ReceiverOptions{Subscription: "kept", Durable: true}
	must(t, nodes[1].OpenOn(nodes[1].Connect("client"), topic("news"), kept).Close())
	nodes[1].stop()
	nodes[0].SendBodies(topic("news"), "waits")
	name := "$cluster.forward." + nodes[1].ID + ".news"
	nodes[0].AwaitCount(name, 1)
	for _, spelling := range []string{name, name + "::" + name, "$cluster.#"} {
		if _, err := nodes[0].Client.OpenReceiver(t.Context(), message.Destination{Name: spelling}, connectors.ReceiverOptions{}); err == nil {
			t.Errorf("a client can read %s", spelling)
		}
		if nodes[0].Client.Send(t.Context(), message.Destination{Name: spelling}, durable("forged")) == nil {
			t.Errorf("a client can send to %s", spelling)
		}
	}
	why, err := nodes[0].Operator().Why(name)
	must(t, err)
	if !slices.ContainsFunc(why.Causes, func(cause report.Cause) bool { return cause.Code == "link" }) {
		t.Errorf("why says %+v", why)
	}

	nodes[1].Start()
	listener := nodes[1].OpenOn(nodes[1].Connect("client"), topic("news"), kept)
	listener.Expect("waits")
	nodes[0].AwaitCount(name, -1)
	nodes[0].SendBodies(topic("news"), "again")
	listener.Expect("again")
}
