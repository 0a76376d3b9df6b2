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

func TestBackOffThenDeadLetter(t *testing.T) {
	config := forAll(settings.AddressSetting{
		MaxDeliveryAttempts: new(4), RedeliveryDelay: new(time.Second), RedeliveryDelayMultiplier: new(2.0), MaxRedeliveryDelay: new(3 * time.Second),
	})
	inWorld(t, config, func(w *world) {
		w.put(jobs.From, message.Message{Body: []byte("poison"), Durable: true, Expires: time.Now().Add(time.Minute)})
		worker, start := w.reader(jobs), time.Now()
		var times []time.Duration
		worker.onDelivery = func(delivery core.Delivery) {
			times = append(times, time.Since(start))
			worker.Settle(delivery.Ticket, core.Fail)
		}
		w.pass(10 * time.Second)
		expect(w, "times", fmt.Sprint(times), "[0s 1s 3s 6s]")
		w.pass(time.Hour)
		w.restart()
		expect(w, "left", w.queue("jobs").Messages, 0)
		dead := w.reader(core.Source{From: queue("DLQ")}).take("poison")[0]
		expect(w, "origin", property(dead, envelope.OriginalQueueProperty), any("jobs"))
		expect(w, "reason", strings.Contains(fmt.Sprint(property(dead, envelope.ReasonProperty)), "failed 4 times"), true)
	})
}

func TestRejectedDeadLetterStaysInItsQueue(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a")...)
		worker := w.reader(jobs)
		worker.Reject(worker.take("a")[0].Ticket, "no")
		undertaker := w.reader(core.Source{From: queue("DLQ")})
		undertaker.Reject(undertaker.take("a")[0].Ticket, "no")
		undertaker.take("")
		w.pass(time.Second)
		undertaker.take("a")
	})
}

func TestDeadLetterIsKeptAlthoughSomeoneListensIn(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a")...)
		worker, listener := w.reader(jobs), w.reader(core.Source{From: topic("DLQ")})
		worker.Reject(worker.take("a")[0].Ticket, "no")
		listener.take("a")
		expect(w, "kept", w.queue("DLQ").Messages, 1)
	})
}

func TestEmptyDeadLetterAddressDiscardsWithACount(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{DeadLetterAddress: new(""), MaxDeliveryAttempts: new(1)}), func(w *world) {
		w.put(jobs.From, texts("a")...)
		worker := w.reader(jobs)
		worker.answer(core.Fail, worker.take("a")...)
		expect(w, "drops", w.broker.Drops()["undeliverable"], 1)
		w.expectLog("undeliverable message was dropped")
	})
}

func TestEndlessReleasesBackOff(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a")...)
		worker := w.reader(jobs)
		worker.onDelivery = func(delivery core.Delivery) { worker.Settle(delivery.Ticket, core.Release) }
		w.pass(time.Minute)
		if count := len(worker.got); count < 15 || count > 30 || worker.got[count-1].Attempts != 0 {
			t.Fatalf("%d deliveries in a minute, the last with %d attempts", count, worker.got[count-1].Attempts)
		}
	})
}

func TestLiveMessageRefusedAsExpiredStaysForOthers(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{MaxDeliveryAttempts: new(1)}), func(w *world) {
		w.put(jobs.From, message.Message{Body: []byte("a"), Expires: time.Now().Add(time.Minute)})
		skewed := w.reader(jobs)
		skewed.answer(core.FailElsewhere, skewed.take("a")...)
		skewed.take("")
		expect(w, "attempts", w.reader(jobs).take("a")[0].Attempts, 0)
		w.expectLog("relative-expiry: true")
		w.expectLog("remote=peer-0")
	})
}

func TestAckTimeoutTakesMessagesBack(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{AckTimeout: new(time.Second)}), func(w *world) {
		w.put(jobs.From, texts("a1@A a2@A")...)
		hung := w.reader(jobs)
		late := hung.take("a1 a2")
		other := w.reader(jobs)
		w.pass(1300 * time.Millisecond)
		got := other.take("a1 a2")
		expect(w, "attempts", fmt.Sprint(got[0].Attempts, got[1].Attempts), "1 0")
		w.expectLog("remote=peer-0")
		hung.answer(core.Accept, late...)
		expect(w, "messages after late acks", w.queue("jobs").Messages, 2)
		other.answer(core.Accept, got...)
		expect(w, "messages", w.queue("jobs").Messages, 0)
	})
}

func TestScheduledMessagesComeInTimeOrderAcrossARestart(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		after := func(word string, delay time.Duration, durable bool) message.Message {
			return message.Message{Body: []byte(word), Durable: durable, DeliverAt: time.Now().Add(delay)}
		}
		w.put(jobs.From, after("d", time.Hour, true), after("b", 2*time.Second, false), after("a", time.Second, true), after("c", 2*time.Second, true))
		worker := w.reader(jobs).acking()
		worker.take("")
		expect(w, "memory", w.broker.MemoryBytes(), 0)
		w.pass(2 * time.Second)
		worker.take("a b c")
		w.restart()
		worker = w.reader(jobs).acking()
		w.pass(59 * time.Minute)
		worker.take("")
		w.pass(time.Minute)
		worker.take("d")
		w.restart()
		expect(w, "messages", w.queue("jobs").Messages, 0)
	})
}

func TestExpiryReachesAPagedBacklogWithoutConsumers(t *testing.T) {
	config := forAll(settings.AddressSetting{ExpiryAddress: new("expired"), MaxSizeBytes: new(settings.Size(50_000))})
	inWorld(t, config, func(w *world) {
		w.put(jobs.From, numbered(3000, 100, func(index int, model *message.Message) {
			if index%2 == 1 {
				model.Expires = time.Now().Add(time.Minute)
			}
		})...)
		w.restart()
		w.pass(2 * time.Minute)
		expect(w, "left", w.queue("jobs").Messages, 1500)
		w.reader(jobs).take(numbers(0, 3000, 2))
		dead := w.reader(core.Source{From: queue("expired")}).take(numbers(1, 3000, 2))[0]
		expect(w, "expiry", dead.Envelope.ExpiresAt, 0)
	})
}

func TestExpiryDelay(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{ExpiryDelay: new(time.Second)}), func(w *world) {
		w.put(jobs.From, texts("old")[0], message.Message{Body: []byte("own"), Expires: time.Now().Add(time.Hour)})
		w.pass(time.Second)
		w.reader(jobs).take("own")
		expect(w, "drops", w.broker.Drops()["expired"], 1)
	})
}

func TestAckTimeoutOfAConnectionThatNeverRead(t *testing.T) {
	inWorld(t, forAll(settings.AddressSetting{AckTimeout: new(time.Second)}), func(w *world) {
		hung := w.reader(jobs)
		hung.stalled = true
		w.put(jobs.From, texts("a1@A a2@A")...)
		other := w.reader(jobs).acking()
		w.pass(1300 * time.Millisecond)
		expect(w, "attempts of a message that nobody saw", other.take("a1 a2")[0].Attempts, 0)
		expect(w, "unacked", w.queue("jobs").Unacked, 0)
	})
}
