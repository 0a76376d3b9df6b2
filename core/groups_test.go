package core_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

var oneJobAtATime = with(jobs, func(s *core.Source) { s.Window = 1 })

func TestGroupStaysWithItsOwnerAndMovesWhole(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		first, second := w.reader(oneJobAtATime), w.reader(jobs)
		w.put(jobs.From, texts("a1@A b1@B a2@A b2@B a3@A free")...)
		first.take("a1")
		second.take("b1 b2 free")
		first.peer.Close(true)
		second.take("a1 a2 a3")
	})
}

func TestStalledOwnerHoldsUpOnlyItsPagedGroup(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{MaxSizeBytes: new(settings.Size(100_000))}), func(w *world) {
		owner := w.reader(oneJobAtATime)
		w.put(jobs.From, numbered(10_000, 100, func(_ int, model *message.Message) { model.Group = "A" })...)
		w.put(jobs.From, texts("b@B free")...)
		other := w.reader(jobs)
		w.until("the others arrive", func() bool { return len(other.got) == 2 })
		other.take("b free")
		owner.acking().answer(core.Accept, owner.got[0])
		w.until("the group drains", func() bool { return len(owner.got) == 10_000 })
		owner.take(numbers(0, 10_000, 1))
	})
}

func TestDelayedMessageHoldsBackItsGroupOnly(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{RedeliveryDelay: new(time.Second)}), func(w *world) {
		w.put(jobs.From, texts("a1@A a2@A b1@B")...)
		worker := w.reader(oneJobAtATime)
		worker.answer(core.Fail, worker.take("a1")...)
		worker.acking().answer(core.Accept, worker.take("b1")...)
		worker.take("")
		w.pass(time.Second)
		worker.take("a1 a2")
	})
}

func TestGroupWaitsForItsDeadOwnersTransaction(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a1@A a2@A")...)
		first := w.reader(oneJobAtATime)
		transaction, err := first.peer.Begin()
		w.check(err)
		transaction.Settle(first.Consumer, first.take("a1")[0].Ticket, core.Accept)
		first.Close(false)
		second := w.reader(jobs)
		second.take("")
		transaction.Rollback()
		second.take("a1 a2")
	})
}

func TestClosedGroupChoosesAgainAndIsMarkedFirst(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{DefaultGroupFirstKey: new("first")}), func(w *world) {
		first, second := w.reader(jobs).acking(), w.reader(jobs).acking()
		models := texts("a1@A a2@A")
		models[1].GroupSequence = -1
		w.put(jobs.From, models...)
		got := first.take("a1 a2")
		expect(w, "marks", fmt.Sprint(property(got[0], "first"), property(got[1], "first")), "true <nil>")
		w.put(jobs.From, texts("a3@A")...)
		expect(w, "mark", property(second.take("a3")[0], "first"), any(true))
	})
}

func TestRebalanceNeverGivesAGroupTwoOwners(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{DefaultGroupRebalance: new(true)}), func(w *world) {
		first := w.reader(jobs)
		w.put(jobs.From, texts("a1@A b1@B")...)
		held := first.take("a1 b1")
		second := w.reader(jobs)
		w.put(jobs.From, texts("a2@A b2@B")...)
		second.take("")
		first.answer(core.Accept, held...)
		expect(w, "shares", fmt.Sprint(len(first.got), len(second.got)), "1 1")
	})
}

func TestGroupBucketsBoundTheTable(t *testing.T) {
	for buckets, wanted := range map[int]int{0: 0, 4: 4, -1: 100} {
		inWorld(t, forAll(settings.AddressSetting{DefaultGroupBuckets: &buckets}), func(w *world) {
			w.reader(jobs).acking()
			w.put(jobs.From, numbered(100, 1, func(index int, model *message.Message) { model.Group = fmt.Sprint("g", index) })...)
			expect(w, "groups", w.queue("jobs").Groups, wanted)
		})
	}
}

func TestIdlestGroupsAreForgotten(t *testing.T) {
	inWorld(t, settings.Config{PersistenceEnabled: new(false)}, func(w *world) {
		busy := w.reader(oneJobAtATime)
		w.put(jobs.From, texts("held@H")...)
		other := w.reader(jobs).acking()
		w.put(jobs.From, numbered(105_000, 1, func(index int, model *message.Message) { model.Group = fmt.Sprint(index) })...)
		if groups := w.queue("jobs").Groups; groups > 100_000 {
			t.Fatalf("%d groups are remembered", groups)
		}
		other.got = nil
		w.put(jobs.From, texts("later@H")...)
		other.take("")
		busy.answer(core.Accept, busy.take("held")...)
		busy.take("later")
	})
}

func TestWhatAnOwnersSelectorLeftMovesWithTheGroup(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		owner := w.reader(with(jobs, func(s *core.Source) { s.Selector = "red" })).acking()
		models := texts("red@A blue@A")
		models[0].Properties = message.Properties{{Name: "red", Value: true}}
		w.put(jobs.From, models...)
		owner.take("red")
		other := w.reader(jobs)
		other.take("")
		owner.Close(false)
		other.take("blue")
	})
}

func TestRefusedGroupGoesToAnotherConsumerInOrder(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		skewed, other := w.reader(jobs), w.reader(jobs)
		w.put(jobs.From, texts("a1@A a2@A")...)
		refused := skewed.take("a1 a2")
		skewed.answer(core.ReleaseElsewhere, refused[0])
		w.put(jobs.From, texts("a3@A")...)
		skewed.answer(core.ReleaseElsewhere, refused[1])
		other.take("a1 a2 a3")
	})
}

func TestLongGroupNamesCostNoMemoryOnceIdle(t *testing.T) {
	heapBytes := func() int64 {
		var memory runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&memory)
		return int64(memory.HeapAlloc)
	}
	inWorld(t, settings.Config{PersistenceEnabled: new(false)}, func(w *world) {
		worker, before := w.reader(jobs).acking(), heapBytes()
		for index := range 100 {
			w.put(jobs.From, message.Message{Group: strings.Repeat("g", 200_000) + fmt.Sprint(index)})
			worker.got = nil
		}
		expect(w, "groups", w.queue("jobs").Groups, 100)
		if grown := heapBytes() - before; grown > 10<<20 {
			t.Fatalf("100 idle groups take %d bytes", grown)
		}
	})
}

func TestConsumersThatAllRefuseAGroupedBacklogComeToRest(t *testing.T) {
	inWorld(t, settings.Config{PersistenceEnabled: new(false)}, func(w *world) {
		const backlog = 11_000
		w.put(jobs.From, numbered(backlog, 1, func(index int, model *message.Message) { model.Group = fmt.Sprint(index % 3) })...)
		for range 2 {
			skewed := w.reader(with(jobs, func(s *core.Source) { s.Window = 500 }))
			skewed.onDelivery = func(delivery core.Delivery) {
				expect(w, "it is offered the backlog again", len(skewed.got) > 2*backlog, false)
				skewed.Settle(delivery.Ticket, core.ReleaseElsewhere)
			}
		}
		w.settle()
		expect(w, "unacked", w.queue("jobs").Unacked, 0)
	})
}

func TestReloadingTheRedeliveryDelayMiscountsNoGroup(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		setDelay := func(delay time.Duration) {
			w.check(w.broker.Reload(settings.WithDefaults(forAll(settings.AddressSetting{RedeliveryDelay: &delay}))))
		}
		source := core.Source{From: topic("news"), Subscription: "mine", Lifetime: core.Durable}
		first := w.reader(source)
		w.put(topic("news"), texts("a@A")...)
		uncounted := first.take("a")
		setDelay(time.Second)
		w.put(topic("news"), texts("b@A c@B")...)
		counted := first.take("b c")
		first.answer(core.Accept, uncounted[0], counted[0])
		groups, err := w.operator().Groups("mine")
		w.check(err)
		expect(w, "what A has unacked", groups[0].Unacked, 0)

		setDelay(0)
		first.answer(core.Accept, counted[1])
		first.peer.Close(false)
		setDelay(time.Second)
		w.put(topic("news"), texts("d@B")...)
		w.reader(source).take("d")
	})
}
