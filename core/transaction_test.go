package core_test

import (
	"errors"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

var errUndecided = errors.New("the commit has not finished")

func (p *peer) begin() *core.Transaction {
	transaction, err := p.Begin()
	p.w.check(err)
	return transaction
}

func (w *world) commit(transaction *core.Transaction) (outcome *error) {
	outcome = new(errUndecided)
	transaction.Commit(func(err error) { *outcome = err })
	w.settle()
	return outcome
}

func (r *writer) sendIn(transaction *core.Transaction, words string) {
	for _, model := range texts(words) {
		r.stage(core.Send{Transaction: transaction}, model)
	}
}

func TestCommitAndRollback(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		w.put(jobs.From, texts("a b c")...)
		worker, results := w.reader(jobs), w.reader(core.Source{From: queue("results")})
		sender := worker.peer.writer(queue("results"))
		work := func(deliveries []core.Delivery) *core.Transaction {
			transaction := worker.peer.begin()
			transaction.Settle(worker.Consumer, deliveries[1].Ticket, core.Accept)
			transaction.Settle(worker.Consumer, deliveries[0].Ticket, core.Accept)
			sender.sendIn(transaction, "x y")
			results.take("")
			return transaction
		}
		work(worker.take("a b c")).Rollback()
		again := worker.take("a b")
		expect(w, "attempts", again[0].Attempts, 1)
		w.check(*w.commit(work(again)))
		results.take("x y")

		w.restart()
		w.reader(jobs).take("c")
		w.reader(core.Source{From: queue("results")}).take("x y")
	})
}

func TestFailedSendDoomsTheCommit(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		client := w.connect()
		transaction := client.begin()
		client.writer(jobs.From).sendIn(transaction, "a")
		client.writer(bare("")).stage(core.Send{To: bare("no.*"), Transaction: transaction}, texts("b")[0])
		w.expectError(*w.commit(transaction), core.ErrInvalid)
		expect(w, "messages", w.queue("jobs").Messages, 0)
	})
}

func TestCommitWaitsUnderBlockUnlessItCanNeverFit(t *testing.T) {
	inWorld(t, limited(settings.Block, 2), func(w *world) {
		sender := w.connect().writer(jobs.From)
		tooBig, fitting := sender.peer.begin(), sender.peer.begin()
		sender.sendIn(tooBig, "x y z")
		w.expectError(*w.commit(tooBig), core.ErrFull)

		sender.put(texts("a b")...)
		sender.sendIn(fitting, "c d")
		outcome := w.commit(fitting)
		w.expectError(*outcome, errUndecided)
		w.reader(jobs).acking().take("a b c d")
		w.check(*outcome)
	})
}

func TestOpenTransactionsAreBoundedInSize(t *testing.T) {
	inWorld(t, settings.Config{GlobalMaxSize: 1 << 20}, func(w *world) {
		sender := w.connect().writer(jobs.From)
		transaction := sender.peer.begin()
		model := numbered(1, 1_000_000, nil)[0]
		for range 70 {
			sender.stage(core.Send{Transaction: transaction}, model)
		}
		w.expectError(*w.commit(transaction), core.ErrFull)
		w.check(sender.results[60])
		w.expectError(sender.results[69], core.ErrFull)

		transaction = sender.peer.begin()
		sender.stage(core.Send{Transaction: transaction}, model)
		w.check(*w.commit(transaction))
	})
}

func TestDuplicateRollsBackTheWholeTransaction(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		sender := w.connect().writer(jobs.From)
		commit := func(ids string) error {
			transaction := sender.peer.begin()
			for _, model := range texts(ids) {
				sender.stage(core.Send{Transaction: transaction, DuplicateID: string(model.Body)}, model)
			}
			return *w.commit(transaction)
		}
		w.check(commit("a"))
		w.expectError(commit("b a"), core.ErrInvalid)
		w.check(commit("b"))
		w.reader(jobs).take("a b")
	})
}

func TestUncommittedAcksPinBoundedMemory(t *testing.T) {
	inWorld(t, settings.Config{GlobalMaxSize: 256 << 20}, func(w *world) {
		// The messages share one body, so that the test itself stays small.
		body := make([]byte, 1<<20)
		w.put(jobs.From, numbered(100, 1, func(_ int, model *message.Message) { model.Body, model.Durable = body, false })...)
		worker := w.reader(with(jobs, func(s *core.Source) { s.Window = 1 }))
		open := worker.peer.begin()
		worker.onDelivery = func(delivery core.Delivery) { open.Settle(worker.Consumer, delivery.Ticket, core.Accept) }
		w.settle()
		expect(w, "delivered before the commit", len(worker.got), 64)
		w.expectLog("until it commits")
		worker.acking()
		open.Commit(w.check)
		w.settle()
		expect(w, "delivered", len(worker.got), 100)
	})
}

func TestBlockedCommitIsNotOvertakenWhenRoomComes(t *testing.T) {
	inWorld(t, limited(settings.Block, 1), func(w *world) {
		w.put(jobs.From, texts("a")...)
		sender, worker := w.connect().writer(jobs.From), w.reader(jobs)
		first := worker.take("a")[0]
		open := sender.peer.begin()
		sender.stage(core.Send{Transaction: open}, texts("b")[0])
		open.Commit(w.check)
		w.settle()
		// The next send comes before the news that there is room.
		worker.acking().Settle(first.Ticket, core.Accept)
		sender.stage(core.Send{}, texts("c")[0])
		worker.peer.Run()
		sender.peer.Run()
		worker.take("b c")
	})
}

func TestCommitStandsWhenOnlyItsNonDurablePartFindsNoRoom(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		_, spill := w.watchStores()
		spill.refuses.Store(true)
		sender := w.connect().writer(jobs.From)
		open := sender.peer.begin()
		sender.stage(core.Send{Transaction: open}, texts("durable")[0])
		sender.stage(core.Send{Transaction: open}, message.Message{DeliverAt: time.Now().Add(time.Second)})
		open.Commit(w.check)
		w.reader(jobs).take("durable")
		expect(w, "drops", w.broker.Drops()["disk-full"], 1)

		sender.stageAll([]message.Message{{DeliverAt: time.Now().Add(time.Second)}})
		w.expectError(sender.results[2], core.ErrFull)
		expect(w, "scheduled", w.queue("jobs").Scheduled, 0)
	})
}
