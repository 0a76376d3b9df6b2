package core_test

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

var largeBody = bytes.Repeat([]byte("0123456789abcdef"), 40_000)

func (r *writer) upload(send core.Send, model message.Message) {
	send.Upload = r.peer.NewUpload()
	send.Upload.Write(largeBody[:1000])
	send.Upload.Write(largeBody[1000:])
	r.stage(send, model)
}

func (w *world) expectLargeBody(delivery core.Delivery) {
	w.t.Helper()
	model, err := delivery.Envelope.OpenModel()
	w.check(err)
	content, err := io.ReadAll(model.Stream)
	w.check(err)
	expect(w, "the body is intact", bytes.Equal(content, largeBody), true)
}

func (w *world) bodyFiles() (count int) {
	w.pass(5 * time.Second)
	for _, name := range w.disk.Names("journal") {
		if strings.Contains(name, "body") {
			count++
		}
	}
	return count
}

func TestLargeBodySurvivesPagingSchedulingAndDeadLettering(t *testing.T) {
	for _, durable := range []bool{true, false} {
		inWorld(t, settings.Config{GlobalMaxSize: 1}, func(w *world) {
			sender := w.connect().writer(jobs.From)
			sender.upload(core.Send{}, message.Message{Durable: durable, DeliverAt: time.Now().Add(time.Second)})
			sender.put()
			expect(w, "files", w.bodyFiles(), 1)
			expect(w, "paged", w.queue("jobs").Paged, 1)
			worker := w.reader(jobs)
			worker.Reject(worker.take("")[0].Ticket, "no")
			if w.settle(); durable {
				w.restart()
			}
			undertaker := w.reader(core.Source{From: queue("DLQ")})
			dead := undertaker.take("")[0]
			w.expectLargeBody(dead)
			undertaker.answer(core.Accept, dead)
			expect(w, "files", w.bodyFiles(), 0)
		})
	}
}

func TestLargeBodiesAloneNeverBlock(t *testing.T) {
	config := forAll(settings.AddressSetting{AddressFullPolicy: settings.Block, MaxSizeBytes: new(settings.Size(100_000))})
	inWorld(t, config, func(w *world) {
		sender := w.connect().writer(jobs.From)
		for range 3 {
			sender.upload(core.Send{}, message.Message{Durable: true})
		}
		sender.put(texts("behind")...)
		w.reader(jobs).take("   behind")
	})
}

func TestNoWayOutLeavesABodyBehind(t *testing.T) {
	inWorld(t, settings.Config{MaxMessageSize: settings.Size(len(largeBody))}, func(w *world) {
		sender := w.connect().writer(jobs.From)
		sender.upload(core.Send{}, message.Message{Durable: true, Expires: time.Now().Add(time.Second)})
		rolledBack := sender.peer.begin()
		sender.upload(core.Send{Transaction: rolledBack}, message.Message{Durable: true})
		sender.put()
		expect(w, "files", w.bodyFiles(), 2)
		rolledBack.Rollback()

		sender.peer.writer(topic("nobody")).upload(core.Send{}, message.Message{Durable: true})
		subscriber := w.reader(core.Source{From: topic("news")})
		sender.peer.writer(topic("news")).upload(core.Send{}, message.Message{})
		tooLarge := sender.peer.NewUpload()
		tooLarge.Write(largeBody)
		tooLarge.Write([]byte("!"))
		sender.stage(core.Send{Upload: tooLarge}, message.Message{})
		sender.peer.NewUpload().Write(largeBody)
		w.settle()
		w.expectError(sender.results[2], core.ErrTooLarge)
		subscriber.Close(false)
		sender.peer.Close(true)
		w.pass(time.Minute)
		expect(w, "files", w.bodyFiles(), 0)
	})
}

func TestCommitThatWaitsForAnUploadIsNotOvertaken(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		sender := w.connect().writer(jobs.From)
		transaction := sender.peer.begin()
		sender.upload(core.Send{Transaction: transaction}, message.Message{Durable: true})
		transaction.Commit(w.check)
		sender.put(texts("later")...)
		w.reader(jobs).take(" later")
	})
}

func TestUploadFinishesAfterItsConnectionCloses(t *testing.T) {
	inWorld(t, settings.Config{}, func(w *world) {
		sender := w.connect().writer(jobs.From)
		sender.upload(core.Send{}, message.Message{Durable: true})
		sender.peer.Close(false)
		w.expectLargeBody(w.reader(jobs).take("")[0])
	})
}
