package cluster_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/linktest"
)

// listenAcross returns a subscriber on the second node, to which a first message has gone.
func listenAcross(nodes []*node, options connectors.ReceiverOptions) *linktest.Consumer {
	listener := nodes[1].OpenOn(nodes[1].Connect("listener"), news, options)
	nodes[0].SendBodies(news, "first")
	listener.Expect("first")
	nodes[0].AwaitCount(nodes[0].forwardingTo(nodes[1]), 0)
	return listener
}

func (n *node) forwardingTo(other *node) string {
	return "$cluster.forward." + other.ID + "." + news.Name
}

// publish sends outside a transaction, which would be stored in any case.
func (n *node) publish(bodies ...string) {
	n.T.Helper()
	for _, body := range bodies {
		must(n.T, n.Client.Send(n.Context(), news, durable(body)))
	}
}

func (n *node) confirmsWithoutSync(body string) bool {
	defer n.Files.Hang(faulty.Sync)()
	ctx, cancel := context.WithTimeout(n.Context(), 300*time.Millisecond)
	defer cancel()
	return n.Client.Send(ctx, news, durable(body)) == nil
}

func TestMessageForAPlainSubscriberNeedsNoSync(t *testing.T) {
	nodes := newMesh(t, 2)
	listener := listenAcross(nodes, connectors.ReceiverOptions{})
	// On a busy machine the link may be too slow now and then.
	brokertest.Eventually(t, "a confirmation while the disk hangs", func() bool {
		defer listener.Expect("quick")
		return nodes[0].confirmsWithoutSync("quick")
	})
}

func TestMessageForADurableSubscriberAwaitsItsSync(t *testing.T) {
	nodes := newMesh(t, 2)
	nodes[1].Consume(news)
	listener := listenAcross(nodes, connectors.ReceiverOptions{Subscription: "kept", Durable: true})
	if nodes[0].confirmsWithoutSync("safe") {
		t.Error("it was confirmed before its sync")
	}
	listener.Expect("safe")
}

func TestConfirmedMessageForAPlainSubscriberOutlastsACrash(t *testing.T) {
	paging := settings.AddressSetting{Match: news.Name, MaxSizeBytes: new(settings.Size(0))}
	for name, given := range map[string]struct {
		// With dumb the messages arrive, and only their confirmations are lost.
		deaf, dumb bool
		adjust     []func(*node)
	}{"deaf": {deaf: true}, "dumb": {dumb: true}, "paged": {deaf: true, adjust: []func(*node){withAddressSetting(paging)}}} {
		t.Run(name, func(t *testing.T) {
			nodes := newMesh(t, 2, given.adjust...)
			listener := listenAcross(nodes, connectors.ReceiverOptions{})
			nodes[1].Door.Lose(given.deaf, given.dumb)
			bodies := numbered("m", 0, 100)
			nodes[0].publish(bodies...)
			nodes[0].crash(1)
			nodes[0].Start()
			listener.Expect(bodies...)
			awaitMesh(nodes...)
			nodes[0].publish("last")
			listener.Expect("last")
		})
	}
}

func TestMessageForAPlainSubscriberWaitsWhileTheLinkIsDown(t *testing.T) {
	nodes := newMesh(t, 2)
	listener := listenAcross(nodes, connectors.ReceiverOptions{})
	open := linktest.Shut(nodes[1].Door)
	nodes[0].publish("a", "b")
	open()
	listener.Expect("a", "b")
	nodes[0].AwaitCount(nodes[0].forwardingTo(nodes[1]), 0)
	// What was stored late has left the store too.
	nodes[0].Stop()
	nodes[0].Start()
	awaitMesh(nodes...)
	nodes[0].publish("last")
	listener.Expect("last")
}

type unheard struct{}

func (unheard) Confirmed(uint64, error) {}
func (unheard) Unblocked()              {}

// A STOMP client relies on this when it asks for a receipt only with its DISCONNECT.
func TestSyncCoversSendsThatAreOnTheLink(t *testing.T) {
	nodes := newMesh(t, 2)
	listener := listenAcross(nodes, connectors.ReceiverOptions{})
	nodes[1].Door.Lose(true, false)
	woken := make(chan struct{}, 1)
	client := nodes[0].Core().Connect(core.ClientOptions{Wake: func() {
		select {
		case woken <- struct{}{}:
		default:
		}
	}})
	must(t, client.Assume(access.System()))
	producer, err := client.NewProducer(news, unheard{})
	must(t, err)
	producer.Send(core.Send{Envelope: envelope.FromModel(new(durable("covered")))})
	client.Run()
	synced := false
	client.Sync(func(failure error) { synced, err = true, failure })
	for client.Run(); !synced; client.Run() {
		<-woken
	}
	after := nodes[0].Files.PowerLoss(1)
	must(t, err)
	client.Close(false)
	nodes[0].crash(1)
	nodes[0].Files = after
	nodes[0].Start()
	listener.Expect("covered")
}

// MQTT relies on this when it sends a will, and then stores the session without it.
func TestNothingThatAClientStoresOutlastsItsEarlierSend(t *testing.T) {
	records := []store.Record{{Space: store.MQTTFlightSpace, Key: "later", Value: []byte{1}}}
	later := func() *envelope.Envelope { return envelope.FromModel(new(durable("later"))) }
	for name, given := range map[string]struct {
		store    func(*testing.T, *core.Client, *core.Producer)
		expected []string
	}{
		"record": {store: func(_ *testing.T, client *core.Client, _ *core.Producer) { client.Write(records...) }},
		"message": {expected: []string{"later"}, store: func(_ *testing.T, _ *core.Client, producer *core.Producer) {
			producer.Send(core.Send{Envelope: later(), Records: records})
		}},
		"commit": {expected: []string{"later"}, store: func(t *testing.T, client *core.Client, producer *core.Producer) {
			transaction, err := client.Begin()
			must(t, err)
			producer.Send(core.Send{Envelope: later(), Transaction: transaction})
			transaction.Commit(func(error) {})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := newMesh(t, 2)
			listener := listenAcross(nodes, connectors.ReceiverOptions{})
			nodes[1].Door.Lose(true, false)
			client := nodes[0].Core().Connect(core.ClientOptions{Wake: func() {}})
			must(t, client.Assume(access.System()))
			producer, err := client.NewProducer(news, unheard{})
			must(t, err)
			producer.Send(core.Send{Envelope: envelope.FromModel(new(durable("earlier")))})
			client.Run()
			given.store(t, client, producer)
			client.Run()
			must(t, nodes[0].Core().Barrier())
			after := nodes[0].Files.PowerLoss(1)
			client.Close(false)
			nodes[0].crash(1)
			nodes[0].Files = after
			nodes[0].Start()
			awaitMesh(nodes...)
			nodes[0].publish("last")
			listener.Expect("earlier")
			listener.Expect(append(given.expected, "last")...)
		})
	}
}

func TestMessageThatWasStoredLateIsPagedOut(t *testing.T) {
	nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: news.Name, MaxSizeBytes: new(settings.Size(0))}))
	listener := listenAcross(nodes, connectors.ReceiverOptions{})
	open := linktest.Shut(nodes[1].Door)
	brokertest.Eventually(t, "the loss of the link", func() bool {
		forwarding, err := nodes[0].Operator().Queue(nodes[0].forwardingTo(nodes[1]))
		return err == nil && forwarding.Consumers == 0
	})
	// It is more than the read-ahead, which stays in memory.
	body := strings.Repeat("x", 80<<10)
	// The evictor comes and goes while the disk hangs.
	if nodes[0].confirmsWithoutSync(body) {
		t.Error("it was confirmed before its sync")
	}
	brokertest.Eventually(t, "the message to be paged out", func() bool {
		forwarding, err := nodes[0].Operator().Queue(nodes[0].forwardingTo(nodes[1]))
		return err == nil && forwarding.Paged == 1
	})
	open()
	listener.Expect(body)
}

func TestExpiredMessageThatCannotBeMovedIsConfirmed(t *testing.T) {
	nodes := newMesh(t, 2, withAddressSetting(settings.AddressSetting{Match: news.Name, ExpiryAddress: new("taken")}))
	listenAcross(nodes, connectors.ReceiverOptions{})
	must(t, nodes[0].Operator().CreateQueue(core.NewQueue{Name: "taken", Address: "another"}))
	expired := durable("expired")
	expired.Expires = time.Now().Add(-time.Hour)
	must(t, nodes[0].Client.Send(nodes[0].Context(), news, expired))
	nodes[0].AwaitLog("could not be moved")
}

func TestPlainSubscriberGetsEachConfirmedMessageOnceThroughCrashes(t *testing.T) {
	nodes := newMesh(t, 2)
	listener := listenAcross(nodes, connectors.ReceiverOptions{})
	var confirmed sync.Map
	for round := range 6 {
		var count atomic.Int64
		var senders sync.WaitGroup
		ctx, cancel := context.WithCancel(nodes[0].Context())
		for sender := range 4 {
			client := nodes[0].Connect("")
			senders.Go(func() {
				for index := range 500 {
					body := fmt.Sprint(round, "/", sender, "/", index)
					// What is confirmed after the power has gone does not count.
					if client.Send(ctx, news, durable(body)) != nil || ctx.Err() != nil {
						return
					}
					confirmed.Store(body, true)
					count.Add(1)
				}
			})
		}
		brokertest.Eventually(t, "confirmations", func() bool { return count.Load() >= 100 })
		nodes[1].Door.Lose(round%3 == 1, round%3 == 2)
		brokertest.Eventually(t, "more confirmations", func() bool { return count.Load() >= 200 })
		cancel()
		nodes[0].crash(uint64(round))
		senders.Wait()
		nodes[0].Start()
		awaitMesh(nodes...)
	}
	nodes[0].publish("last")
	seen := map[string]bool{}
	for body := listener.Take(1)[0]; body != "last"; body = listener.Take(1)[0] {
		if seen[body] {
			t.Errorf("%s came twice", body)
		}
		seen[body] = true
		confirmed.Delete(body)
	}
	confirmed.Range(func(body, _ any) bool {
		t.Errorf("%s was confirmed and is lost", body)
		return true
	})
}
