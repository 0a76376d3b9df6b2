package core_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

var jobs = core.Source{From: queue("jobs")}

func with(source core.Source, change func(*core.Source)) core.Source {
	change(&source)
	return source
}

var jobsOnCredit = with(jobs, func(s *core.Source) { s.ManualCredit = true })

func TestHigherPriorityGoesFirst(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, numbered(6, 1, func(index int, model *message.Message) { model.Priority = new(index % 3 * 4) })...)
		w.reader(jobs).take("2 5 1 4 0 3")
	})
}

func TestCreditAndDrain(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a b c d")...)
		worker := w.reader(jobsOnCredit)
		worker.take("")
		worker.SetCredit(3)
		worker.SetCredit(1)
		worker.take("a")
		worker.SetCredit(10)
		worker.Drain()
		worker.take("b c d")
		expect(w, "drained", worker.drained, true)
		w.put(jobs.From, texts("e")...)
		worker.take("")
	})
}

func TestLostConsumersMessagesReturnInOrderAsFailed(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a b c")...)
		first := w.reader(with(jobs, func(s *core.Source) { s.Window = 2 }))
		first.take("a b")
		first.peer.Close(true)
		second := w.reader(jobs)
		got := second.take("a b c")
		expect(w, "attempts", fmt.Sprint(got[0].Attempts, got[1].Attempts, got[2].Attempts), "1 1 0")
		second.peer.Close(false)
		w.restart()
		got = w.reader(jobs).take("a b c")
		expect(w, "attempts after a clean close and a restart", fmt.Sprint(got[0].Attempts, got[2].Attempts), "1 0")
	})
}

func TestStalledConnectionLeavesMessagesInTheQueue(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		stalled := w.reader(jobs)
		stalled.stalled = true
		w.put(jobs.From, numbered(100, 50_000, nil)...)
		if unacked := w.queue("jobs").Unacked; unacked > 12 {
			t.Fatalf("a connection that reads nothing holds %d messages", unacked)
		}
	})
}

func TestConsumerPriority(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		low := w.reader(jobs)
		high := w.reader(with(jobs, func(s *core.Source) { s.Priority, s.Window = 5, 2 }))
		w.put(jobs.From, texts("a b c")...)
		high.take("a b")
		low.take("c")
	})
}

func TestBrowserTakesNothing(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a b")...)
		browser := w.reader(with(jobs, func(s *core.Source) { s.Browse = true }))
		browser.answer(core.Accept, browser.take("a b")...)
		w.reader(jobs).take("a b")
	})
}

func TestExclusiveQueueAndMaxConsumers(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{DefaultExclusiveQueue: new(true), DefaultMaxConsumers: new(2)}), func(w *world) {
		first, second := w.reader(with(jobs, func(s *core.Source) { s.Window = 2 })), w.reader(jobs)
		_, err := w.connect().tryReader(jobs)
		w.expectError(err, core.ErrLimit)
		w.put(jobs.From, texts("a b@X c@Y")...)
		first.take("a b")
		second.take("")
		first.Close(false)
		second.take("a b c")
	})
}

func TestLastValueQueue(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{DefaultLastValueKey: new("key")}), func(w *world) {
		keyed := func(words string) []message.Message {
			models := texts(words)
			for index := range models {
				models[index].Properties = message.Properties{{Name: "key", Value: string(models[index].Body[:1])}}
			}
			return models
		}
		w.put(jobs.From, append(keyed("a1 b1 a2"), texts("plain")...)...)
		w.restart()
		w.put(jobs.From, keyed("b2")...)
		worker := w.reader(jobs)
		worker.take("a2 plain b2")
		w.put(jobs.From, keyed("a3")...)
		worker.Close(false)
		w.reader(jobs).take("plain b2 a3")
	})
}

func TestRingQueueKeepsTheNewest(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{DefaultRingSize: new(300), MaxSizeBytes: new(settings.Size(0))}), func(w *world) {
		w.put(jobs.From, numbered(1000, 1000, nil)...)
		w.pass(time.Second)
		expect(w, "dropped", w.broker.Drops()["ring-size"], 700)
		w.reader(jobs).take(numbers(700, 1000, 1))
	})
}

// working has a reader take a time over each message, one after another.
func working(r *reader, each time.Duration) (step func(), done *int) {
	var busyUntil time.Time
	done = new(0)
	return func() {
		if !busyUntil.IsZero() && !time.Now().Before(busyUntil) {
			r.Settle(r.got[*done].Ticket, core.Accept)
			*done++
			busyUntil = time.Time{}
		}
		if busyUntil.IsZero() && *done < len(r.got) {
			busyUntil = time.Now().Add(each)
		}
	}, done
}

func TestFairDispatchSharesABacklog(t *testing.T) {
	for fair, wanted := range map[bool]func(done int) bool{true: func(done int) bool { return done >= 25 }, false: func(done int) bool { return done == 0 }} {
		inWorld(t, forAll(settings.AddressSetting{FairDispatch: &fair}), func(w *world) {
			w.put(jobs.From, numbered(100, 1, nil)...)
			var steps []func()
			var lastDone *int
			for tick := 0; w.queue("jobs").Messages > 0; tick++ {
				if tick%20 == 0 && len(steps) < 3 {
					worker := w.connect().reader(jobsOnCredit)
					worker.SetCredit(1000)
					step, done := working(worker, 50*time.Millisecond)
					steps, lastDone = append(steps, step), done
				}
				for _, step := range steps {
					step()
				}
				w.pass(5 * time.Millisecond)
			}
			if !wanted(*lastDone) {
				t.Fatalf("with fair-dispatch %v the last consumer did %d of 100", fair, *lastDone)
			}
		})
	}
}

func TestBatchAckerStallsOnlyUntilItsFirstAck(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, numbered(5000, 1, nil)...)
		listener := w.connect().reader(jobs)
		var firstAck time.Time
		listener.onDelivery = func(core.Delivery) {
			if count := len(listener.got); count%500 == 0 {
				for _, delivery := range listener.got[count-500:] {
					listener.Settle(delivery.Ticket, core.Accept)
				}
				if count == 500 {
					firstAck = time.Now()
				}
			}
		}
		w.until("all acked", func() bool { return w.queue("jobs").Messages == 0 })
		if stalled := time.Since(firstAck); stalled >= 250*time.Millisecond {
			t.Fatalf("the listener waited %v after its first batch", stalled)
		}
	})
}

func TestDrainGetsOneMessageThroughAFullWindow(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, numbered(10, 1, nil)...)
		worker := w.connect().reader(jobsOnCredit)
		worker.SetCredit(100)
		worker.take("0 1 2 3")
		worker.Drain()
		worker.take("4")
		expect(w, "drained", worker.drained, true)
	})
}

func TestSlowConsumerIsKilled(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{SlowConsumerThreshold: new(2.0), SlowConsumerPolicy: settings.Kill}), func(w *world) {
		slow, idle := w.reader(jobs), w.reader(core.Source{From: queue("empty")})
		w.put(jobs.From, numbered(100, 1, nil)...)
		w.pass(11 * time.Second)
		w.expectError(slow.peer.killed, core.ErrLimit)
		w.check(idle.peer.killed)
	})
}

func TestLastValueIsNotReplacedByAnOlderOneThatWaitedForItsSync(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{DefaultLastValueKey: new("key")}), func(w *world) {
		value := func(word string, durable bool) message.Message {
			return message.Message{Body: []byte(word), Durable: durable, Properties: message.Properties{{Name: "key", Value: "k"}}}
		}
		w.put(jobs.From, value("old", true), value("new", false))
		worker := w.reader(jobs)
		outdated := worker.take("new")
		w.put(jobs.From, value("newest", true))
		worker.answer(core.Release, outdated...)
		worker.take("newest")
		expect(w, "replaced", w.broker.Drops()["last-value"], 2)
	})
}

func TestConsumerWithNothingToDoIsNotSlow(t *testing.T) {
	config := forAll(settings.AddressSetting{SlowConsumerThreshold: new(1.0), SlowConsumerPolicy: settings.Kill})
	inWorld(t, config, func(w *world) {
		red := w.reader(with(jobs, func(s *core.Source) { s.Selector = "red" }))
		w.put(jobs.From, numbered(100, 1, nil)...)
		w.pass(time.Minute)
		w.check(red.peer.killed)
	})
}

func TestLongSearchHoldsUpNoOtherConsumer(t *testing.T) {
	inWorld(t, settings.Config{PersistenceEnabled: new(false)}, func(w *world) {
		const backlog = 12_000
		other := w.reader(jobsOnCredit)
		w.put(jobs.From, numbered(backlog, 1, nil)...)
		// This moves the frontier to the end, so that the next one has to catch up.
		w.reader(with(jobs, func(s *core.Source) { s.Selector = "green" }))
		w.settle()
		red := w.reader(with(jobs, func(s *core.Source) { s.Selector = "red" }))
		other.SetCredit(1)
		other.peer.run()
		expect(w, "deliveries during the search", len(other.got), 1)
		w.put(jobs.From, message.Message{Body: []byte("red"), Properties: message.Properties{{Name: "red", Value: true}}})
		red.take("red")
	})
}

func TestFastConsumersTakeABatchInEvenRuns(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		first, second := w.connect().reader(jobs).acking(), w.connect().reader(jobs).acking()
		w.put(jobs.From, numbered(2000, 1, nil)...)
		first.got, second.got = nil, nil
		w.put(jobs.From, numbered(64, 1, nil)...)
		if number(first.got[0]) != 0 {
			first, second = second, first
		}
		first.take(numbers(0, 32, 1))
		second.take(numbers(32, 64, 1))
	})
}
