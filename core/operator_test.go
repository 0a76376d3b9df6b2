package core_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
)

func (w *world) operator() core.Operator { return w.broker.Operate(access.System()) }

func (w *world) browse(name, filter string, limit int) string {
	w.t.Helper()
	var words []string
	for after := ""; ; {
		page, next, err := w.operator().Browse(w.t.Context(), name, filter, after, limit)
		w.check(err)
		expect(w, "an empty page after another", len(page) == 0 && after != "", false)
		for _, one := range page {
			word := text(core.Delivery{Envelope: one.Envelope})
			if one.State != "ready" {
				word += ":" + one.State
			}
			words = append(words, word)
		}
		if after = next; next == "" {
			return strings.Join(words, " ")
		}
	}
}

func parity(index int, model *message.Message) {
	model.Durable = index%3 != 0
	model.Properties = message.Properties{{Name: "odd", Value: index%2 == 1}}
}

func pagingEarly() settings.Config {
	return forAll(settings.AddressSetting{MaxSizeBytes: new(settings.Size(64 << 10))})
}

func TestBrowsingShowsEveryStateInOrderAndTakesNothing(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		models := texts("a b later c urgent")
		models[2].DeliverAt, models[4].Priority = time.Now().Add(time.Hour), new(9)
		w.put(queue("jobs"), models...)
		w.reader(core.Source{From: queue("jobs"), Window: 2}).take("urgent a")
		for _, limit := range []int{1, 2, 100} {
			expect(w, "the queue", w.browse("jobs", "", limit), "urgent:unacked a:unacked b c later:scheduled")
		}
		_, _, err := w.operator().Browse(w.t.Context(), "jobs", "", "nonsense", 1)
		w.expectError(err, core.ErrInvalid)
	})
}

func TestRepairsWorkOnAPagedBacklog(t *testing.T) {
	inWorld(t, pagingEarly(), func(w *world) {
		w.put(queue("jobs"), numbered(3000, 200, parity)...)
		w.until("paging", func() bool { return w.queue("jobs").Paged > 2000 })
		expect(w, "the odd ones", w.browse("jobs", "odd", 700), numbers(1, 3000, 2))

		preview, err := w.operator().Purge(w.t.Context(), core.Selection{Queue: "jobs", Filter: "odd", Preview: true}, nil)
		w.check(err)
		expect(w, "the preview", fmt.Sprint(preview.Total, preview.Scanned, preview.Matched, w.queue("jobs").Messages), "3000 3000 1500 3000")

		w.check(w.operator().CreateQueue(core.NewQueue{Name: "parked", Durable: true}))
		moved, err := w.operator().Move(w.t.Context(), core.Selection{Queue: "jobs", Filter: "odd", Limit: 1200}, "parked", nil)
		w.check(err)
		expect(w, "moved", moved.Destinations["parked"], 1200)
		purged, err := w.operator().Purge(w.t.Context(), core.Selection{Queue: "jobs", Filter: "NOT odd"}, nil)
		w.check(err)
		expect(w, "purged", fmt.Sprint(purged.Matched, w.broker.Drops()["purged"]), "1500 1500")
		expect(w, "what is left", w.browse("jobs", "", 1000), numbers(2401, 3000, 2))
		expect(w, "what was moved", w.browse("parked", "", 1000), numbers(1, 2401, 2))

		w.losePower(1)
		expect(w, "the durable ones", fmt.Sprint(w.queue("jobs").Messages, w.queue("parked").Messages), "200 800")
	})
}

// failReads has the disk fail every read after so many, which also ends a loop of loads.
func (w *world) failReads(after int64) (stop func()) {
	var reads atomic.Int64
	return w.disk.Intercept(func(call faulty.Call) error {
		if call.Operation == faulty.Read && reads.Add(1) > after {
			return syscall.EIO
		}
		return nil
	})
}

func TestTheEndOfADesertedBacklogCanBeRead(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.check(w.connect().Subscribe(core.Source{From: topic("news"), Subscription: "idle", Lifetime: core.Durable}))
		w.put(topic("news"), numbered(400, 10_000, nil)...)
		defer w.failReads(2000)()
		expect(w, "the messages", w.browse("idle", "", 1000), numbers(0, 400, 1))
	})
}

func TestExpiryReachesTheEndOfAnIdleSubscription(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.check(w.connect().Subscribe(core.Source{From: topic("news"), Subscription: "idle", Lifetime: core.Durable}))
		w.put(topic("news"), numbered(400, 10_000, func(index int, model *message.Message) {
			if index == 399 {
				model.Expires = time.Now().Add(time.Second)
			}
		})...)
		defer w.failReads(2000)()
		w.pass(2 * time.Minute)
		expect(w, "messages", w.queue("idle").Messages, 399)
	})
}

func TestAnUnreadableBacklogIsNamedAndNotWaitedFor(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(queue("jobs"), texts("a b")...)
		w.restart()
		mend := w.failReads(0)
		why, err := w.operator().Why("jobs")
		w.check(err)
		expect(w, "the first cause", why.Causes[0].Code, "unreadable")
		_, err = w.operator().Purge(w.t.Context(), core.Selection{Queue: "jobs"}, nil)
		expect(w, "the purge says so", strings.Contains(fmt.Sprint(err), "cannot be read"), true)
		mend()
		w.pass(2 * time.Second)
		expect(w, "the messages", w.browse("jobs", "", 9), "a b")
	})
}

func TestADatabaseThatIsAwayIsNamedAndNotWaitedFor(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(queue("jobs"), texts("a b")...)
		back := make(chan struct{})
		comeBack := sync.OnceFunc(func() { close(back) })
		defer comeBack()
		database, _ := w.watchStoresAway(back)
		expect(w, "the messages in the listing that meets the outage", w.operator().Queues()[0].Messages, 2)
		explain := func(want, notWanted string) {
			t.Helper()
			why, err := w.operator().Why("jobs")
			w.check(err)
			if all := fmt.Sprint(why.Causes); why.Causes[0].Code != "database-away" || !strings.Contains(all, want) || strings.Contains(all, notWanted) {
				t.Fatalf("the causes are %s", all)
			}
		}
		explain("waiting for its database", "blocked")

		database.full.Store(true)
		blocked := w.connect().writer(queue("jobs"))
		blocked.stage(core.Send{}, texts("c")[0])
		w.settle()
		explain("producers have been blocked", "min-disk-free")
		w.expectLog("a database that is away")
		overview, err := w.operator().Overview()
		w.check(err)
		expect(w, "a full disk", overview.DiskFull, false)

		database.full.Store(false)
		comeBack()
		w.until("the confirmation", func() bool { return len(blocked.results) == 1 })
		w.reader(core.Source{From: queue("jobs")}).take("a b c")
	})
}

func TestAPreviewLeavesABacklogPaged(t *testing.T) {
	for _, policy := range []settings.FullPolicy{settings.Page, settings.Block} {
		inWorld(t, forAll(settings.AddressSetting{AddressFullPolicy: policy}), func(w *world) {
			w.put(queue("jobs"), numbered(5000, 10, nil)...)
			w.restart()
			w.put(queue("jobs"), texts("5000")...)
			progress, err := w.operator().Purge(w.t.Context(), core.Selection{Queue: "jobs", Preview: true}, nil)
			w.check(err)
			expect(w, "the messages counted", progress.Matched, 5001)
			expect(w, "those paged", w.queue("jobs").Paged, 5000)
			w.reader(core.Source{From: queue("jobs")}).acking().take(numbers(0, 5001, 1))
		})
	}
}

func TestWhatAMoveLeavesKeepsItsPlaceInItsGroup(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.check(w.operator().CreateQueue(core.NewQueue{Name: "odd", Filter: "odd", Durable: true}))
		models := texts("stays@A leaves@B")
		parity(1, &models[1])
		w.put(queue("jobs"), models...)
		release, moved := w.disk.Hang(faulty.Sync), make(chan error, 1)
		go func() {
			_, err := w.operator().Move(w.t.Context(), core.Selection{Queue: "jobs"}, "odd", nil)
			moved <- err
		}()
		w.settle()
		w.put(queue("jobs"), message.Message{Body: []byte("follows"), Group: "A"})
		r := w.reader(core.Source{From: queue("jobs")})
		w.settle()
		release()
		w.check(<-moved)
		r.take("stays follows")
	})
}

func TestAMovedMessageThatExpiredBlamesNoClock(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.check(w.operator().CreateQueue(core.NewQueue{Name: "other", Durable: true}))
		w.put(queue("jobs"), message.Message{Expires: time.Now().Add(time.Second)})
		w.pass(2 * time.Second)
		done, err := w.operator().Move(w.t.Context(), core.Selection{Queue: "jobs"}, "other", nil)
		w.check(err)
		w.reader(core.Source{From: queue("other")}).take("")
		why, err := w.operator().Why("other")
		w.check(err)
		expect(w, "moved, and causes", fmt.Sprint(done.Matched, why.Causes), "1 []")
	})
}

func TestPurgeTakesScheduledMessagesAndLeavesUnackedOnes(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		models := texts("held waiting later volatile")
		models[2].DeliverAt, models[3].DeliverAt, models[3].Durable = time.Now().Add(time.Minute), time.Now().Add(time.Minute), false
		w.put(queue("jobs"), models...)
		r := w.reader(core.Source{From: queue("jobs"), Window: 1})
		held := r.take("held")
		done, err := w.operator().Purge(w.t.Context(), core.Selection{Queue: "jobs"}, nil)
		w.check(err)
		expect(w, "purged", done.Matched, 3)
		r.answer(core.Accept, held...)
		w.pass(2 * time.Minute)
		r.take("")
		w.restart()
		expect(w, "messages", w.queue("jobs").Messages, 0)
	})
}

// kill has the messages of a source dead-lettered.
func (w *world) kill(source core.Source, bodies string) {
	r := w.reader(source)
	for _, delivery := range r.take(bodies) {
		r.Reject(delivery.Ticket, "it is bad")
	}
	w.settle()
	r.Close(false)
}

func TestReplayReturnsEachDeadLetterToItsOwnQueue(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		subscription := func(name string) core.Source {
			return core.Source{From: topic("news.#"), Subscription: name, Lifetime: core.Durable}
		}
		for _, name := range []string{"failing", "healthy", "leaving"} {
			w.check(w.connect().Subscribe(subscription(name)))
		}
		w.put(topic("news.local"), texts("story")...)
		w.put(queue("jobs"), texts("a b")...)
		w.put(queue("DLQ"), texts("stray")...)
		w.kill(subscription("failing"), "story")
		w.kill(subscription("leaving"), "story")
		w.kill(core.Source{From: queue("jobs")}, "a b")
		w.check(w.operator().DeleteQueue("leaving", false))
		w.pass(2 * time.Minute)
		expect(w, "the auto-deleted queue", w.queue("jobs").Name, "")

		for _, preview := range []bool{true, false} {
			done, err := w.operator().Replay(w.t.Context(), core.Selection{Queue: "DLQ", Preview: preview}, nil)
			w.check(err)
			expect(w, "the outcome", fmt.Sprint(done.Matched, done.Skipped, done.Destinations), "3 2 map[failing:1 jobs:2]")
		}
		expect(w, "what stays", w.browse("DLQ", "", 10), "stray story")
		expect(w, "the other subscription", w.browse("healthy", "", 10), "story")
		expect(w, "the address", w.reader(subscription("failing")).take("story")[0].Envelope.Address, "news.local")
		expect(w, "the attempts", w.reader(core.Source{From: queue("jobs")}).take("a b")[0].Attempts, 0)
	})
}

func TestReplayKeepsToItsRateAndLosesNothingAtACrash(t *testing.T) {
	for seed := range uint64(5) {
		inWorld(t, settings.Config{}, func(w *world) {
			w.put(queue("jobs"), numbered(100, 10, nil)...)
			w.kill(core.Source{From: queue("jobs")}, numbers(0, 100, 1))
			survivor, started := w.disk, time.Now()
			ctx, cancel := context.WithCancel(w.t.Context())
			_, err := w.operator().Replay(ctx, core.Selection{Queue: "DLQ", PerSecond: 50}, func(sofar report.Progress) {
				if sofar.Matched >= 55 {
					survivor = w.disk.PowerLoss(seed)
					cancel()
				}
			})
			w.expectError(err, context.Canceled)
			expect(w, "the time taken", time.Since(started), time.Second)
			w.stop()
			w.disk = survivor
			w.start()
			expect(w, "both queues", w.browse("jobs", "", 1000)+" | "+w.browse("DLQ", "", 1000), numbers(0, 55, 1)+" | "+numbers(55, 100, 1))
		})
	}
}

func TestAMoveStopsAtAFullAddressAndLosesNothing(t *testing.T) {
	config := settings.Config{AddressSettings: []settings.AddressSetting{{Match: "small", MaxSizeMessages: new(3), AddressFullPolicy: settings.Block}}}
	inWorld(t, config, func(w *world) {
		w.put(queue("jobs"), texts("a b c d e")...)
		_, err := w.operator().Move(w.t.Context(), core.Selection{Queue: "jobs"}, "small", nil)
		w.expectError(err, core.ErrNotFound)
		w.check(w.operator().CreateQueue(core.NewQueue{Name: "small", Durable: true}))
		done, err := w.operator().Move(w.t.Context(), core.Selection{Queue: "jobs"}, "small", nil)
		w.expectError(err, core.ErrFull)
		expect(w, "both queues", fmt.Sprint(done.Matched, " ", w.browse("small", "", 9), " | ", w.browse("jobs", "", 9)), "3 a b c | d e")
	})
}

func TestWhatAnOperatorCreatesOrPausesOutlastsARestart(t *testing.T) {
	inWorld(t, settings.Config{Addresses: []settings.Address{{Name: "fixed", Anycast: []settings.Queue{{Name: "fixed"}}}}}, func(w *world) {
		w.check(w.operator().CreateAddress("news", settings.Multicast))
		w.check(w.operator().CreateQueue(core.NewQueue{Name: "idle", Durable: true}))
		w.expectError(w.operator().CreateQueue(core.NewQueue{Name: "idle", Filter: "a = 1", Durable: true}), core.ErrInUse)
		w.put(queue("fixed"), texts("a")...)
		w.check(w.operator().Pause("fixed", true))
		w.losePower(1)
		w.pass(3 * time.Minute)

		expect(w, "the addresses", fmt.Sprint(len(w.operator().Addresses()), w.operator().Addresses()[2].RoutingTypes), "3 [MULTICAST]")
		r := w.reader(core.Source{From: queue("fixed")})
		r.take("")
		w.check(w.operator().Pause("fixed", false))
		r.take("a")

		w.expectError(w.operator().DeleteQueue("fixed", true), core.ErrInUse)
		w.expectError(w.operator().DeleteAddress("idle"), core.ErrInUse)
		idle := w.reader(core.Source{From: queue("idle")})
		w.expectError(w.operator().DeleteQueue("idle", false), core.ErrInUse)
		w.check(errors.Join(w.operator().DeleteQueue("idle", true), w.operator().DeleteAddress("idle"), w.operator().DeleteAddress("news")))
		w.settle()
		w.expectError(idle.ended, core.ErrNotFound)
		w.restart()
		expect(w, "the addresses", len(w.operator().Addresses()), 1)
	})
}

func TestAgesComeFromTheOldestMessagesEvenOnDisk(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(queue("jobs"), texts("a")...)
		time.Sleep(10 * time.Second)
		w.put(queue("jobs"), texts("b")...)
		time.Sleep(5 * time.Second)
		w.restart()
		ages := func() string {
			status, err := w.operator().Queue("jobs")
			w.check(err)
			return fmt.Sprintf("%.0f %.0f", status.OldestReadySeconds, status.OldestUnackedSeconds)
		}
		expect(w, "the ages", ages(), "15 0")
		w.reader(core.Source{From: queue("jobs"), Window: 1}).take("a")
		time.Sleep(3 * time.Second)
		expect(w, "the ages", ages(), "8 3")
	})
}

func TestAnOperatorKeepsToItsPermissions(t *testing.T) {
	config := settings.Config{SecuritySettings: []settings.SecuritySetting{
		{Match: "#", Edit: []string{"editor"}, View: []string{"editor"}},
		{Match: "public", View: []string{"viewer"}, Browse: []string{"viewer"}, CreateDurableQueue: []string{"viewer"}},
	}}
	inWorld(t, config, func(w *world) {
		w.put(queue("public"), texts("a")...)
		w.put(queue("payments"), texts("b")...)
		w.kill(core.Source{From: queue("payments")}, "b")
		viewer := w.broker.Operate(&access.Identity{User: "vic", Roles: []string{"viewer"}})
		editor := w.broker.Operate(&access.Identity{User: "eda", Roles: []string{"editor"}})
		second := func(_ any, err error) error { return err }
		browse := func(o core.Operator, name string) error {
			_, _, err := o.Browse(w.t.Context(), name, "", "", 1)
			return err
		}
		expect(w, "the queues in view", len(viewer.Queues()), 1)
		w.check(errors.Join(browse(viewer, "public"), second(viewer.Why("public")), editor.Pause("payments", true),
			viewer.CreateQueue(core.NewQueue{Name: "second", Address: "public", Durable: true})))
		for index, err := range []error{
			second(viewer.Why("payments")), second(viewer.Queue("absent")), second(viewer.Connections()), second(viewer.Overview()),
			viewer.Pause("public", true), viewer.DeleteQueue("public", true), viewer.CloseConnection(1), viewer.DeleteAddress("public"),
			second(viewer.Purge(w.t.Context(), core.Selection{Queue: "public"}, nil)),
			viewer.CreateQueue(core.NewQueue{Name: "tap", Address: "public", RoutingType: settings.Multicast, Durable: true}),
			browse(editor, "payments"), editor.CreateAddress("other", settings.Anycast),
			// Whoever can send to a dead-letter queue can name any origin.
			second(editor.Replay(w.t.Context(), core.Selection{Queue: "DLQ"}, nil)),
		} {
			if !errors.Is(err, core.ErrForbidden) {
				t.Errorf("operation %d gave %v", index, err)
			}
		}
		expect(w, "the dead letter", w.browse("DLQ", "", 1), "b")
	})
}

func TestReloadChangesLimitsAndEndsWhatIsNoLongerAllowed(t *testing.T) {
	readers := []string{"reader"}
	config := forAll(settings.AddressSetting{MaxSizeMessages: new(1), AddressFullPolicy: settings.Block})
	config.SecuritySettings = []settings.SecuritySetting{{Match: "#", Send: readers, Consume: readers, CreateAddress: readers, CreateDurableQueue: readers}}
	inWorld(t, config, func(w *world) {
		p := w.connect()
		w.check(p.Assume(&access.Identity{User: "ann", Roles: readers}))
		sender, r := p.writer(queue("jobs")), p.reader(core.Source{From: queue("other")})
		for _, model := range texts("a b") {
			sender.stage(core.Send{}, model)
		}
		w.pass(time.Second)
		expect(w, "confirmed", len(sender.results), 1)

		config.AddressSettings = nil
		w.check(w.broker.Reload(config))
		w.until("the blocked send", func() bool { return len(sender.results) == 2 })
		w.check(errors.Join(sender.results[1], r.ended))

		config.SecuritySettings = []settings.SecuritySetting{{Match: "#"}}
		w.check(w.broker.Reload(config))
		sender.stage(core.Send{}, message.Message{})
		w.settle()
		w.expectError(sender.results[2], core.ErrForbidden)
		w.expectError(r.ended, core.ErrForbidden)
	})
}
