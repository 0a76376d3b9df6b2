package core_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

func TestSendToANewBareNameIsKept(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(bare("jobs"), texts("a b")...)
		w.restart()
		w.reader(core.Source{From: bare("jobs")}).take("a b")
	})
}

func TestAnycastRotatesAndMulticastCopies(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		first, second := w.reader(core.Source{From: queue("x")}), w.reader(core.Source{From: queue("x")})
		left, right := w.reader(core.Source{From: topic("x")}), w.reader(core.Source{From: topic("x")})
		w.put(queue("x"), texts("a b c d")...)
		w.put(topic("x"), texts("e")...)
		first.take("a c")
		second.take("b d")
		left.take("e")
		right.take("e")
	})
}

func TestWildcardSubscriptions(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		one, many, all := w.reader(core.Source{From: topic("a.*")}), w.reader(core.Source{From: bare("a.#")}), w.reader(core.Source{From: topic("#")})
		for _, name := range []string{"a", "a.b", "a.b.c", "b", "$sys.a"} {
			w.put(topic(name), message.Message{Body: []byte(name)})
		}
		one.take("a.b")
		many.take("a a.b a.b.c")
		expect(w, "address", all.take("a a.b a.b.c b")[1].Envelope.Address, "a.b")
		_, err := w.connect().NewProducer(topic("a.*"), nil)
		w.expectError(err, core.ErrInvalid)
	})
}

func TestPublishReachesBothTypesAndCreatesNothing(t *testing.T) {
	inWorld(t, settings.Config{MaxQueues: 2}, func(w *world) {
		worker, subscriber := w.reader(core.Source{From: queue("x")}), w.reader(core.Source{From: topic("x")})
		publisher := w.connect().writer(message.Destination{})
		for _, name := range []string{"p", "q", "r", "x"} {
			publisher.stage(core.Send{To: bare(name), Publish: true}, texts(name)[0])
		}
		worker.take("x")
		subscriber.take("x")
		expect(w, "unrouted", w.broker.Drops()["no-queue"], 3)
		_, err := w.connect().NewProducer(queue("third"), nil)
		w.expectError(err, core.ErrLimit)
	})
}

func TestQualifiedNamesAndQueueFilters(t *testing.T) {
	config := settings.Config{Addresses: []settings.Address{{Name: "news", Multicast: []settings.Queue{
		{Name: "all"}, {Name: "urgent", Filter: "JMSPriority > 5"},
	}}}}
	inWorld(t, config, func(w *world) {
		w.put(bare("news"), message.Message{Body: []byte("calm")}, message.Message{Body: []byte("fire"), Priority: new(9)})
		w.put(bare("news::all"), texts("direct")...)
		w.reader(core.Source{From: bare("news::all")}).take("fire calm direct")
		w.reader(core.Source{From: bare("news::urgent")}).take("fire")
		_, err := w.connect().tryReader(core.Source{From: bare("other::all")})
		w.expectError(err, core.ErrInUse)
	})
}

func TestAQueueCannotTakeTheNameOfASubscription(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		subscription := core.Source{From: topic("news"), Subscription: "orders.eu", Lifetime: core.Durable}
		w.check(w.connect().Subscribe(subscription))
		w.put(topic("news"), texts("kept")...)
		_, sendErr := w.connect().NewProducer(queue("orders.eu"), nil)
		_, readErr := w.connect().tryReader(core.Source{From: queue("orders.eu")})
		createErr := w.operator().CreateQueue(core.NewQueue{Name: "orders.eu"})
		configured := w.options
		configured.Config.Addresses = []settings.Address{{Name: "orders.eu", Anycast: []settings.Queue{{Name: "orders.eu"}}}}
		wrong, startErr := core.Open(configured)
		if startErr == nil {
			wrong.Close()
		}
		for _, err := range []error{sendErr, readErr, createErr, startErr} {
			if !strings.Contains(fmt.Sprint(err), `"orders.eu" belongs to a subscription to the topic "news"`) {
				t.Errorf("got %v", err)
			}
		}
		for _, err := range []error{sendErr, readErr, createErr} {
			w.expectError(err, core.ErrInUse)
		}
		// A configured queue of the same topic may stand in for it.
		w.config.Addresses = []settings.Address{{Name: "news", Multicast: []settings.Queue{{Name: "orders.eu"}}}}
		w.restart()
		w.reader(subscription).take("kept")
	})
}

func TestConfiguredAddressMustBeOneThatClientsCanName(t *testing.T) {
	for _, name := range []string{"", "a::", "a::b"} {
		if core.CheckConfig(settings.Config{Addresses: []settings.Address{{Name: name}}}) == nil {
			t.Errorf("address %q was accepted", name)
		}
	}
}

func TestAutoCreationCanBeOff(t *testing.T) {
	config := forAll(settings.AddressSetting{AutoCreateQueues: new(false), AutoCreateAddresses: new(false)})
	config.Addresses = []settings.Address{{Name: "jobs", Anycast: []settings.Queue{{Name: "jobs"}}}}
	inWorld(t, config, func(w *world) {
		for to, wanted := range map[message.Destination]error{
			queue("new"): core.ErrNotFound, topic("new"): core.ErrNotFound, topic("jobs"): core.ErrWrongType, queue("jobs"): nil,
			queue("a\x00"): core.ErrInvalid, queue("a::"): core.ErrInvalid, queue(strings.Repeat("n", core.MaxNameBytes+1)): core.ErrInvalid,
		} {
			_, err := w.connect().NewProducer(to, nil)
			w.expectError(err, wanted)
			_, err = w.connect().tryReader(core.Source{From: to})
			w.expectError(err, wanted)
		}
	})
}

func TestOnlyDurableMessagesInDurableQueuesSurvive(t *testing.T) {
	config := settings.Config{AddressSettings: []settings.AddressSetting{{Match: "scratch.#", AutoCreateDurable: new(false)}}}
	inWorld(t, config, func(w *world) {
		w.put(queue("scratch.a"), texts("lost")...)
		w.put(queue("kept"), texts("a")[0], message.Message{Body: []byte("transient")}, texts("b")[0])
		w.restart()
		expect(w, "queues", len(w.broker.Queues()), 1)
		w.reader(core.Source{From: queue("kept")}).take("a b")
	})
}

func TestMostSpecificSettingWinsFieldByField(t *testing.T) {
	config := settings.Config{AddressSettings: []settings.AddressSetting{
		{Match: "a.b.c", DefaultRingSize: new(1)},
		{Match: "a.b.*", DefaultRingSize: new(2)},
		{Match: "a.*.d", DefaultRingSize: new(3)},
		{Match: "a.#", DefaultRingSize: new(4)},
		{Match: "#", DefaultRingSize: new(5), AutoCreateDurable: new(false)},
	}}
	inWorld(t, config, func(w *world) {
		for name, size := range map[string]int64{"a.b.c": 1, "a.b.d": 2, "a.c.d": 3, "a": 4, "z": 5} {
			w.put(queue(name), numbered(9, 1, nil)...)
			expect(w, name, w.queue(name).Messages, size)
			expect(w, "durable", w.queue(name).Durable, false)
		}
	})
}

func TestIdleQueueIsDeletedAndComesBackOnDemand(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		sender := w.connect().writer(queue("idle"))
		w.put(queue("full"), texts("a")...)
		w.reader(core.Source{From: queue("read")})
		w.pass(2 * time.Minute)
		expect(w, "queues left", len(w.broker.Queues()), 2)
		sender.put(texts("b")...)
		w.restart()
		w.reader(core.Source{From: queue("idle")}).take("b")
	})
}

func TestTemporaryQueue(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		owner, spy := w.connect(), w.reader(core.Source{From: topic("#")})
		name, err := owner.CreateTemporary(message.TemporaryQueue)
		w.check(err)
		replies := owner.reader(core.Source{From: bare(name)})
		w.put(bare(name), texts("reply")...)
		replies.take("reply")
		spy.take("")
		_, err = w.connect().tryReader(core.Source{From: queue(name)})
		w.expectError(err, core.ErrForbidden)

		late := w.connect().writer(bare(name))
		owner.DeleteTemporary(name)
		late.stage(core.Send{}, texts("late")[0])
		w.settle()
		w.expectError(late.results[0], core.ErrNotFound)
		expect(w, "count", w.broker.Drops()["temporary-gone"], 1)
		w.expectError(replies.ended, core.ErrNotFound)
		expect(w, "memory", w.broker.MemoryBytes(), 0)
	})
}

func TestDurableSubscription(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		source := core.Source{From: topic("news"), Subscription: "app.sub", Lifetime: core.Durable, Selector: "JMSPriority = 4"}
		w.check(w.connect().Subscribe(source))
		w.put(topic("news"), texts("a")[0], message.Message{Durable: true, Priority: new(1)})
		w.restart()
		subscriber := w.reader(source)
		subscriber.take("a")
		_, err := w.connect().tryReader(source)
		w.expectError(err, core.ErrInUse)
		w.expectError(w.connect().DeleteQueue("app.sub"), core.ErrInUse)

		subscriber.Close(false)
		source.Selector = ""
		changed := w.reader(source)
		changed.take("")
		changed.Close(false)
		w.check(w.connect().DeleteQueue("app.sub"))
		w.restart()
		expect(w, "queues", len(w.broker.Queues()), 0)
	})
}

func TestSubscriptionNeverTakesOverAQueueOfItsName(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(queue("orders.eu"), texts("a")...)
		_, err := w.connect().tryReader(core.Source{From: topic("eu"), Subscription: "orders.eu", Lifetime: core.Durable})
		w.expectError(err, core.ErrInUse)
		w.expectError(w.connect().DeleteQueue("orders.eu"), core.ErrNotFound)
		expect(w, "messages", w.queue("orders.eu").Messages, 1)
	})
}

func TestSharedVolatileSubscriptionEndsWithItsLastConsumer(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		source := core.Source{From: topic("news"), Subscription: "team", Shared: true}
		first, second := w.reader(source), w.reader(source)
		w.put(topic("news"), texts("a b")...)
		first.take("a")
		first.Close(false)
		second.take("b a")
		second.Close(false)
		expect(w, "queues", len(w.broker.Queues()), 0)
	})
}

func TestNoLocal(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		me := w.connect()
		subscriber := me.reader(core.Source{From: topic("chat"), NoLocal: true})
		me.writer(topic("chat")).put(texts("mine")...)
		w.put(topic("chat"), texts("theirs")...)
		subscriber.take("theirs")
	})
}

func TestDiverts(t *testing.T) {
	config := settings.Config{Diverts: []settings.Divert{
		{Name: "copy", Address: "orders", ForwardingAddress: "audit"},
		{Name: "rush", Address: "orders", ForwardingAddress: "express", Filter: "JMSPriority > 5", Exclusive: true},
	}}
	inWorld(t, config, func(w *world) {
		w.put(queue("orders"), texts("plain")[0], message.Message{Body: []byte("rush"), Priority: new(8), Durable: true})
		w.restart()
		w.reader(core.Source{From: queue("orders")}).take("plain")
		w.reader(core.Source{From: queue("audit")}).take("plain")
		moved := w.reader(core.Source{From: queue("express")}).take("rush")[0]
		expect(w, "origin", property(moved, envelope.OriginalAddressProperty), any("orders"))
	})
	config.Diverts = append(config.Diverts, settings.Divert{Name: "back", Address: "audit", ForwardingAddress: "orders"})
	if err := core.CheckConfig(config); err == nil || !strings.Contains(err.Error(), "circle") {
		t.Fatalf("a circle of diverts gave %v", err)
	}
}

func TestDuplicatesAreDroppedAlsoAfterARestart(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{IDCacheSize: new(2)}), func(w *world) {
		send := func(ids string) {
			senders := []*writer{w.connect().writer(queue("q")), w.connect().writer(queue("q"))}
			for _, sender := range senders {
				for _, model := range texts(ids) {
					sender.stage(core.Send{DuplicateID: string(model.Body)}, model)
				}
			}
			for _, sender := range senders {
				sender.put()
			}
		}
		send("a b a")
		w.restart()
		send("b c")
		send("a")
		w.reader(core.Source{From: queue("q")}).take("a b c a")
	})
}
