package connectors_test

import (
	"bytes"
	"context"
	"io"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

func TestTransactionTakesEffectWholeOrNotAtAll(t *testing.T) {
	h := start(t, settings.Config{}, false)
	connection := h.connect()
	results := message.Destination{Name: "results"}
	input, output := h.consume(connection, jobs), h.consume(connection, results)
	h.send(connection, jobs, "job")
	work := func(wantAttempts int, result string) connectors.Transaction {
		transaction, err := connection.Begin(h.ctx)
		h.must(err)
		delivery := h.expect(input, "job")
		if delivery.Attempts != wantAttempts {
			t.Fatalf("%d attempts, want %d", delivery.Attempts, wantAttempts)
		}
		h.must(transaction.Ack(h.ctx, delivery))
		h.must(transaction.Send(h.ctx, results, message.Message{Body: []byte(result), Durable: true}))
		return transaction
	}
	h.must(work(0, "rolled back").Rollback())
	transaction := work(1, "committed")
	h.send(connection, results, "overtakes")
	h.must(transaction.Commit(h.ctx))
	h.must(transaction.Rollback())
	h.refused(transaction.Send(h.ctx, results, message.Message{}), connectors.ErrClosed)
	h.take(output, "overtakes", "committed")

	h.must(input.Close())
	h.send(connection, jobs, "next")
	foreign := h.expect(h.consume(h.connect(), jobs), "next")
	transaction, err := connection.Begin(h.ctx)
	h.must(err)
	h.refused(transaction.Ack(h.ctx, foreign), connectors.ErrInvalid)
}

func TestTransactionForwardsALargeMessage(t *testing.T) {
	h := start(t, settings.Config{}, false)
	connection := h.connect()
	content, onward := bytes.Repeat([]byte("large"), 1<<20), message.Destination{Name: "onward"}
	h.must(connection.Send(h.ctx, jobs, message.Message{Body: content, Durable: true}))
	delivery := h.receive(h.consume(connection, jobs))
	transaction, err := connection.Begin(h.ctx)
	h.must(err)
	h.must(transaction.Ack(h.ctx, delivery))
	h.must(transaction.Send(h.ctx, onward, delivery.Message))
	h.must(transaction.Commit(h.ctx))
	arrived, err := io.ReadAll(h.receive(h.consume(connection, onward)).Stream)
	if err != nil || !bytes.Equal(arrived, content) {
		t.Fatalf("%d bytes of %d arrived: %v", len(arrived), len(content), err)
	}
}

func TestStoppingTheBrokerClosesItsConnections(t *testing.T) {
	h := start(t, settings.Config{}, false)
	receiver := h.consume(h.connect(), jobs)
	waiting := inBackground(func() error {
		_, err := receiver.Receive(h.ctx)
		return err
	})
	h.inVM.Close()
	h.refused(<-waiting, connectors.ErrClosed)
	_, err := h.inVM.Connect(h.ctx, connectors.ConnectOptions{})
	h.refused(err, connectors.ErrClosed)
}

func TestBlockedSendsDoNotHoldUpALargeOneElsewhere(t *testing.T) {
	full := settings.AddressSetting{Match: jobs.Name, MaxSizeMessages: new(1), AddressFullPolicy: settings.Block}
	h := start(t, settings.Config{MinLargeMessageSize: 2 << 20, AddressSettings: []settings.AddressSetting{full}}, false)
	connection := h.connect()
	h.send(connection, jobs, "fills it")
	h.refused(connection.Send(h.briefly(), jobs, message.Message{Body: make([]byte, 2<<20)}), context.DeadlineExceeded)
	h.must(connection.Send(h.ctx, message.Destination{Name: "elsewhere"}, message.Message{Body: make([]byte, 3<<20)}))
}
