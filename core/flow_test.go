package core_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

func limited(policy settings.FullPolicy, messages int) settings.Config {
	return settings.Config{AddressSettings: []settings.AddressSetting{{Match: "jobs", AddressFullPolicy: policy, MaxSizeMessages: &messages}}}
}

func (r *writer) stageAll(models []message.Message) {
	for _, model := range models {
		r.stage(core.Send{}, model)
	}
	r.peer.w.settle()
}

func TestPagedBacklogKeepsOrderWithinTheMemoryLimit(t *testing.T) {
	const limit = 1 << 20
	inWorld(t, settings.Config{GlobalMaxSize: limit}, func(w *world) {
		w.put(jobs.From, numbered(9000, 1000, func(index int, model *message.Message) {
			model.Durable, model.Priority = index%2 == 0, new(index%3)
		})...)
		w.pass(time.Second)
		if used, paged := w.broker.MemoryBytes(), w.queue("jobs").Paged; used > limit || paged < 8000 {
			t.Fatalf("%d bytes in memory, %d messages paged", used, paged)
		}
		inOrder := numbers(2, 9000, 3) + " " + numbers(1, 9000, 3) + " " + numbers(0, 9000, 3)
		w.reader(with(jobs, func(s *core.Source) { s.Browse = true })).take(inOrder)
		w.reader(jobs).acking().take(inOrder)
		expect(w, "memory", w.broker.MemoryBytes(), 0)
		w.restart()
		expect(w, "messages", w.queue("jobs").Messages, 0)
	})
}

func TestSelectorFindsOneMessageBehindAPagedBacklog(t *testing.T) {
	inWorld(t, settings.Config{GlobalMaxSize: 1 << 20}, func(w *world) {
		w.put(jobs.From, numbered(20_000, 100, func(index int, model *message.Message) {
			model.Properties = message.Properties{{Name: "red", Value: index == 19_999}}
		})...)
		w.restart()
		red := w.reader(with(jobsOnCredit, func(s *core.Source) { s.Selector = "red" }))
		red.SetCredit(2)
		red.Drain()
		w.until("the drain ends", func() bool { return red.drained })
		red.take("19999")
		w.until("what was passed over is paged again", func() bool { return w.broker.MemoryBytes() < 1<<20 })
	})
}

func TestBlockHoldsOnlyThatAddressAndResumes(t *testing.T) {
	inWorld(t, limited(settings.Block, 3), func(w *world) {
		client := w.connect()
		sender := client.writer(jobs.From)
		sender.stageAll(numbered(8, 300_000, nil))
		expect(w, "confirmed", len(sender.results), 3)
		expect(w, "blocked", sender.Blocked() && client.Congested(), true)
		client.writer(queue("other")).put(texts("x")...)
		w.expectLog("limit=max-size-messages")

		w.reader(jobs).acking().take(numbers(0, 8, 1))
		w.check(errors.Join(sender.results...))
		expect(w, "state", fmt.Sprint(len(sender.results), sender.unblocked, sender.Blocked(), client.Congested()), "8 1 false false")
	})
}

func TestBlockStillHoldsAfterARestart(t *testing.T) {
	inWorld(t, limited(settings.Block, 3), func(w *world) {
		w.put(jobs.From, texts("a b c")...)
		w.restart()
		expect(w, "blocked", w.connect().writer(jobs.From).Blocked(), true)
	})
}

func TestBlockedSendsOutliveTheirConnection(t *testing.T) {
	inWorld(t, limited(settings.Block, 1), func(w *world) {
		sender := w.connect().writer(jobs.From)
		sender.stageAll(texts("a b c"))
		sender.peer.Close(false)
		w.reader(jobs).acking().take("a b c")
	})
}

func TestBlockedSendsOfClosedConnectionsAreBounded(t *testing.T) {
	config := limited(settings.Block, 1)
	config.GlobalMaxSize = 1 << 20
	inWorld(t, config, func(w *world) {
		for range 20 {
			sender := w.connect().writer(jobs.From)
			sender.stageAll(numbered(1, 1_000_000, nil))
			sender.peer.Close(false)
		}
		expect(w, "drops", w.broker.Drops()["abandoned"], 3)
	})
}

func TestBlockTimeout(t *testing.T) {
	config := limited(settings.Block, 1)
	config.AddressSettings[0].BlockTimeout = new(time.Second)
	inWorld(t, config, func(w *world) {
		sender := w.connect().writer(jobs.From)
		sender.stageAll(texts("a b"))
		withoutCredit := w.connect().writer(jobs.From)
		expect(w, "blocked", withoutCredit.Blocked(), true)
		w.pass(time.Second)
		w.expectError(sender.results[1], core.ErrFull)
		expect(w, "credit to learn of the error with", withoutCredit.unblocked, 1)
	})
}

func TestDropAndFailAreExactCountedAndLogged(t *testing.T) {
	for policy, wanted := range map[settings.FullPolicy]error{settings.Drop: nil, settings.Fail: core.ErrFull} {
		inWorld(t, limited(policy, 2), func(w *world) {
			sender := w.connect().writer(jobs.From)
			sender.stageAll(texts("a b c d e"))
			w.expectError(sender.results[4], wanted)
			drops := w.broker.Drops()
			expect(w, "count", drops["address-full"]+drops["refused-full"], 3)
			w.expectLog("its address is full")
			w.reader(jobs).take("a b")
		})
	}
}

func TestMulticastMessageCountsOnce(t *testing.T) {
	inWorld(t, limited(settings.Drop, 2), func(w *world) {
		first, second := w.reader(core.Source{From: topic("jobs")}).acking(), w.reader(core.Source{From: topic("jobs")})
		w.put(topic("jobs"), texts("a b c")...)
		first.take("a b")
		second.answer(core.Accept, second.take("a b")...)
		expect(w, "memory", w.broker.MemoryBytes(), 0)
	})
}

func TestPageLimit(t *testing.T) {
	config := forAll(settings.AddressSetting{
		MaxSizeBytes: new(settings.Size(100_000)), PageLimitBytes: new(settings.Size(500_000)), PageFullPolicy: settings.Fail,
	})
	inWorld(t, config, func(w *world) {
		sender := w.connect().writer(jobs.From)
		sender.stageAll(numbered(100, 10_000, nil))
		w.expectError(sender.results[99], core.ErrFull)
		if kept := w.queue("jobs").Messages; kept < 55 || kept > 61 {
			t.Fatalf("%d messages of 10 kB fit in 100 kB of memory and 500 kB of disk", kept)
		}
	})
}

func TestWithoutPersistencePageMeansBlock(t *testing.T) {
	inWorld(t, settings.Config{PersistenceEnabled: new(false), GlobalMaxSize: 200_000}, func(w *world) {
		sender := w.connect().writer(jobs.From)
		for _, model := range numbered(50, 10_000, nil) {
			sender.stageAll([]message.Message{model})
		}
		expect(w, "blocked", sender.Blocked(), true)
		w.put(queue("other"), texts("x")...)
		w.reader(jobs).acking().take(numbers(0, 50, 1))
	})
}

func TestIdleSubscribersBacklogIsBounded(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{MaxSubscriberBacklog: new(settings.Size(105_000))}), func(w *world) {
		device := core.Source{From: topic("news"), Subscription: "device", Lifetime: core.Durable, BoundedWhenIdle: true}
		application := core.Source{From: topic("news"), Subscription: "application", Lifetime: core.Durable}
		w.check(errors.Join(w.connect().Subscribe(device), w.connect().Subscribe(application)))
		stalled := w.reader(core.Source{From: topic("news"), ManualCredit: true})
		w.put(topic("news"), numbered(50, 10_000, nil)...)
		stalled.SetCredit(100)
		stalled.take(numbers(40, 50, 1))
		w.reader(device).take(numbers(40, 50, 1))
		w.reader(application).take(numbers(0, 50, 1))
		w.expectLog("max-subscriber-backlog")
	})
}

func TestFullDiskBlocksProducersAndLosesNothing(t *testing.T) {
	inWorld(t, settings.Config{MinDiskFree: 8 << 20}, func(w *world) {
		w.disk.SetCapacity(w.disk.UsedBytes() + 24<<20)
		sender := w.connect().writer(jobs.From)
		models := numbered(600, 50_000, nil)
		sent := 0
		for ; !sender.Blocked(); sent++ {
			sender.stageAll(models[sent : sent+1])
			w.pass(20 * time.Millisecond)
		}
		w.expectLog("limit=min-disk-free")
		sender.stageAll(models[sent:])
		worker := w.reader(with(jobs, func(s *core.Source) { s.Window = 2 }))
		worker.answer(core.Accept, worker.take("0 1")...)
		expect(w, "blocked while consumers go on", sender.Blocked(), true)

		w.disk.SetCapacity(1 << 30)
		sender.put()
		w.check(errors.Join(sender.results...))
		w.restart()
		w.reader(jobs).take(numbers(2, 600, 1))
	})
}

func TestBlockTimeoutStartsAnewWithEachBlock(t *testing.T) {
	config := limited(settings.Block, 1)
	config.AddressSettings[0].BlockTimeout = new(time.Second)
	inWorld(t, config, func(w *world) {
		w.put(jobs.From, texts("a")...)
		sender, worker := w.connect().writer(jobs.From), w.reader(jobs)
		expect(w, "blocked", sender.Blocked(), true)
		worker.answer(core.Accept, worker.take("a")...)
		w.pass(time.Minute)
		w.put(jobs.From, texts("b")...)
		sender.stageAll(texts("c"))
		worker.answer(core.Accept, worker.take("b")...)
		worker.take("c")
	})
}

func TestScatteredMessagesCountTheirRealMemory(t *testing.T) {
	inWorld(t, settings.Config{GlobalMaxSize: 200_000}, func(w *world) {
		w.reader(with(jobs, func(s *core.Source) { s.Selector = "red" })).acking()
		w.put(jobs.From, numbered(64*100, 1, func(index int, model *message.Message) {
			model.Durable, model.Properties = false, message.Properties{{Name: "red", Value: index%64 != 0}}
		})...)
		w.pass(time.Second)
		// Each of those that are left keeps a chunk of 2 KiB to itself.
		if status := w.queue("jobs"); (status.Messages-status.Paged)*2048 > 200_000 {
			t.Fatalf("%d messages are left, and only %d are paged", status.Messages, status.Paged)
		}
	})
}

// Spring's JmsTemplate opens a consumer for each message.
func TestReturningSelectorGoesOnWhereItStopped(t *testing.T) {
	inWorld(t, settings.Config{GlobalMaxSize: 200_000}, func(w *world) {
		const blue = 2000
		durable, _ := w.watchStores()
		w.put(jobs.From, numbered(blue+10, 100, func(index int, model *message.Message) {
			model.Properties = message.Properties{{Name: "red", Value: index >= blue}}
		})...)
		for index := blue; index < blue+10; index++ {
			red := w.reader(with(jobs, func(s *core.Source) { s.Selector = "red" }))
			w.until("the last red one", func() bool { return len(red.got) == blue+10-index })
			red.answer(core.Accept, red.take(numbers(index, blue+10, 1))[0])
			red.peer.Close(false)
		}
		if scanned := durable.scanned.Load(); scanned > 2*blue {
			t.Fatalf("%d messages were read from the disk", scanned)
		}
		w.reader(jobs).acking().take(numbers(0, blue, 1))
	})
}

func TestEndedBlockLeavesNoTimerBehind(t *testing.T) {
	config := limited(settings.Block, 1)
	config.AddressSettings[0].BlockTimeout = new(time.Minute)
	inWorld(t, config, func(w *world) {
		w.reader(jobs).acking()
		sender := w.connect().writer(jobs.From)
		sender.put(texts("a b c")...)
		w.settle()
		time.Sleep(2 * time.Minute)
		expect(w, "woken", sender.peer.woken.Load(), false)
	})
}

func TestManyPagingAddressesTogetherKeepToTheDisksPace(t *testing.T) {
	inWorld(t, settings.Config{GlobalMaxSize: 1 << 20}, func(w *world) {
		_, spill := w.watchStores()
		spill.delay = time.Second
		sender, body := w.connect().writer(message.Destination{}), make([]byte, 100_000)
		for index := range 200 {
			sender.stage(core.Send{To: queue(fmt.Sprint(index % 50))}, message.Message{Body: body})
			w.settle()
		}
		if used := w.broker.MemoryBytes(); used > 10<<20 {
			t.Errorf("%d bytes in memory", used)
		}
		w.pass(5 * time.Minute)
		expect(w, "confirmed", len(sender.results), 200)
		w.check(errors.Join(sender.results...))
	})
}
