package connectors_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
)

func TestConcurrentSendersKeepTheirOrder(t *testing.T) {
	const senders, each = 8, 50
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		var sending sync.WaitGroup
		defer sending.Wait()
		for sender := range senders {
			sending.Go(func() {
				for number := range each {
					if err := connection.Send(h.ctx, jobs, message.Message{Subject: strconv.Itoa(sender), Body: []byte{byte(number)}, Durable: true}); err != nil {
						h.Error(err)
					}
				}
			})
		}
		receiver := h.open(connection, jobs, connectors.ReceiverOptions{Prefetch: 7})
		next := map[string]byte{}
		for range senders * each {
			delivery := h.receive(receiver)
			if delivery.Body[0] != next[delivery.Subject] {
				h.Fatalf("sender %s: got %d, want %d", delivery.Subject, delivery.Body[0], next[delivery.Subject])
			}
			next[delivery.Subject]++
			h.must(delivery.Ack(h.ctx))
		}
	})
}

func TestConcurrentReceivesShareTheMessages(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		receiver := h.consume(connection, jobs)
		var results []<-chan error
		for range 5 {
			results = append(results, inBackground(func() error {
				delivery, err := receiver.Receive(h.ctx)
				if err != nil {
					return err
				}
				return delivery.Ack(h.ctx)
			}))
		}
		h.send(connection, jobs, "1", "2", "3", "4", "5")
		for _, result := range results {
			h.must(<-result)
		}
	})
}

func TestOutcomes(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		receiver := h.consume(connection, jobs)
		attempts := func(want int) *connectors.Delivery {
			h.Helper()
			delivery := h.expect(receiver, "job")
			if delivery.Attempts != want {
				h.Fatalf("%d attempts, want %d", delivery.Attempts, want)
			}
			return delivery
		}
		h.send(connection, jobs, "job")
		h.must(attempts(0).Release(h.ctx))
		h.must(attempts(0).Nack(h.ctx))
		last := attempts(1)
		h.must(last.Reject(h.ctx, "no such product"))
		h.must(last.Nack(h.ctx))
		dead := h.expect(h.consume(connection, message.Destination{Name: "DLQ"}), "job")
		if reason, _ := dead.Properties.Get(envelope.ReasonProperty); !strings.Contains(fmt.Sprint(reason), "no such product") {
			h.Fatalf("the reason is %q", reason)
		}
		h.send(connection, jobs, "next")
		h.take(receiver, "next")
	})
}

func TestClosingReturnsOnlyTheUnsettled(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		first := h.connect()
		h.send(first, jobs, "1", "2", "3", "4")
		receiver := h.consume(first, jobs)
		h.take(receiver, "1")
		unsettled := h.expect(receiver, "2")
		h.must(receiver.Close())
		h.must(receiver.Close())
		h.refused(unsettled.Ack(h.ctx), connectors.ErrClosed)
		h.take(h.consume(first, jobs), "2")
		h.must(first.Close())
		h.take(h.consume(h.connect(), jobs), "3", "4")
	})
}

func TestClosingEndsWaitingCalls(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		closed, other := h.consume(connection, jobs), h.consume(connection, jobs)
		_, err := closed.Receive(h.briefly())
		h.refused(err, context.DeadlineExceeded)
		waitOn := func(receiver connectors.Receiver) <-chan error {
			return inBackground(func() error {
				_, err := receiver.Receive(h.ctx)
				return err
			})
		}
		first, second := waitOn(closed), waitOn(other)
		h.must(closed.Close())
		h.refused(<-first, connectors.ErrClosed)
		h.must(connection.Close())
		h.refused(<-second, connectors.ErrClosed)
		h.refused(connection.Send(h.ctx, jobs, message.Message{}), connectors.ErrClosed)
		_, err = connection.OpenReceiver(h.ctx, jobs, connectors.ReceiverOptions{})
		h.refused(err, connectors.ErrClosed)
	})
}

func TestPrefetchBoundsTheUnsettled(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		h.send(connection, jobs, "1", "2")
		receiver := h.open(connection, jobs, connectors.ReceiverOptions{Prefetch: 1})
		first := h.expect(receiver, "1")
		_, err := receiver.Receive(h.briefly())
		h.refused(err, context.DeadlineExceeded)
		h.must(first.Ack(h.ctx))
		h.take(receiver, "2")
	})
}

func TestSelectorAndBrowser(t *testing.T) {
	const count = 30
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		atEnd := func(browser connectors.Receiver) {
			h.Helper()
			for range 2 {
				_, err := browser.Receive(h.ctx)
				h.refused(err, io.EOF)
			}
		}
		atEnd(h.open(connection, jobs, connectors.ReceiverOptions{Browse: true}))
		for number := range count {
			h.must(connection.Send(h.ctx, jobs, message.Message{Body: []byte(strconv.Itoa(number)), Properties: message.Properties{{Name: "number", Value: number}}}))
		}
		browser := h.open(connection, jobs, connectors.ReceiverOptions{Browse: true, Selector: "number >= 10", Prefetch: 4})
		for number := 10; number < count; number++ {
			h.take(browser, strconv.Itoa(number))
		}
		atEnd(browser)
		h.take(h.open(connection, jobs, connectors.ReceiverOptions{Selector: "number = 17"}), "17")
		h.take(h.consume(connection, jobs), "0", "1")
	})
}

func TestDuplicateIsConfirmedAndDropped(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		for range 2 {
			h.must(connection.Send(h.ctx, jobs, message.Message{Body: []byte("once"), Properties: message.Properties{{Name: envelope.DuplicateIDProperty, Value: "1"}}}))
		}
		h.send(connection, jobs, "next")
		h.take(h.consume(connection, jobs), "once", "next")
	})
}

func TestRequestAndReply(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		requester, responder := h.connect(), h.connectThrough(h.other, "")
		replies, err := requester.CreateTemporaryQueue(h.ctx)
		h.must(err)
		h.must(requester.Send(h.ctx, jobs, message.Message{Body: []byte("ping"), ReplyTo: replies}))
		request := h.expect(h.consume(responder, jobs), "ping")
		h.send(responder, request.ReplyTo, "pong")
		h.take(h.consume(requester, replies), "pong")
		_, err = responder.OpenReceiver(h.ctx, replies, connectors.ReceiverOptions{})
		h.refused(err, connectors.ErrForbidden)
		h.must(requester.Close())
		h.refused(responder.Send(h.ctx, replies, message.Message{}), connectors.ErrNotFound)
	})
}

func TestManyDestinations(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		receiver := h.consume(connection, message.Destination{Name: "many.*", Kind: message.Topic})
		for number := range 300 {
			name := "many." + strconv.Itoa(number%280)
			h.must(connection.Send(h.ctx, message.Destination{Name: name, Kind: message.Topic}, message.Message{}))
			if delivery := h.receive(receiver); delivery.Address != name {
				h.Fatalf("got a message for %q, want %q", delivery.Address, name)
			}
		}
	})
}

func TestBlockMakesSendWait(t *testing.T) {
	config := settings.Config{AddressSettings: []settings.AddressSetting{{Match: jobs.Name, MaxSizeMessages: new(2), AddressFullPolicy: settings.Block}}}
	onBoth(t, config, func(h *harness) {
		connection := h.connect()
		h.send(connection, jobs, "1", "2")
		h.refused(connection.Send(h.briefly(), jobs, message.Message{Body: []byte("given up")}), context.DeadlineExceeded)
		waiting := inBackground(func() error { return connection.Send(h.ctx, jobs, message.Message{Body: []byte("waited")}) })
		h.send(connection, message.Destination{Name: "elsewhere"}, "flows")
		if len(waiting) > 0 {
			h.Fatalf("Send returned %v from a full address", <-waiting)
		}
		receiver := h.consume(connection, jobs)
		h.take(receiver, "1", "2")
		delivery := h.receive(receiver)
		if string(delivery.Body) == "given up" {
			h.must(delivery.Ack(h.ctx))
			delivery = h.receive(receiver)
		}
		if string(delivery.Body) != "waited" {
			h.Fatalf("received %q", delivery.Body)
		}
		h.must(<-waiting)
	})
}

func TestRefusals(t *testing.T) {
	config := settings.Config{
		Addresses: []settings.Address{{Name: "solo", Anycast: []settings.Queue{{Name: "solo", MaxConsumers: new(1)}}}},
		AddressSettings: []settings.AddressSetting{
			{Match: "absent", AutoCreateAddresses: new(false), AutoCreateQueues: new(false)},
			{Match: "tiny", MaxSizeMessages: new(1), AddressFullPolicy: settings.Fail},
		},
	}
	onBoth(t, config, func(h *harness) {
		connection := h.connect()
		named := func(name string) message.Destination { return message.Destination{Name: name, Kind: message.Queue} }
		opening := func(from message.Destination, options connectors.ReceiverOptions) error {
			_, err := connection.OpenReceiver(h.ctx, from, options)
			return err
		}
		h.refused(connection.Send(h.ctx, named("absent"), message.Message{}), connectors.ErrNotFound)
		h.refused(opening(named("absent"), connectors.ReceiverOptions{}), connectors.ErrNotFound)
		h.refused(connection.Send(h.ctx, named(""), message.Message{}), connectors.ErrInvalid)
		h.refused(connection.Send(h.ctx, named("a.#"), message.Message{}), connectors.ErrInvalid)
		h.send(connection, named("tiny"), "fills it")
		h.refused(connection.Send(h.ctx, named("tiny"), message.Message{}), connectors.ErrFull)
		h.consume(connection, named("solo"))
		h.refused(opening(named("solo"), connectors.ReceiverOptions{}), connectors.ErrFull)
		unshared := connectors.ReceiverOptions{Subscription: "mine", Durable: true}
		h.open(h.connectThrough(h.inVM, "app"), news, unshared)
		_, err := h.connectThrough(h.connector, "app").OpenReceiver(h.ctx, news, unshared)
		h.refused(err, connectors.ErrInUse)
		for _, options := range []connectors.ReceiverOptions{
			{Selector: "colour ="}, {Prefetch: -1}, {Browse: true}, {Durable: true}, {Subscription: "alone"},
			{Subscription: "no client id", Durable: true}, {Subscription: "a|b", Shared: true},
		} {
			if err := opening(news, options); !errors.Is(err, connectors.ErrInvalid) {
				h.Errorf("%+v gave %v", options, err)
			}
		}
		h.send(connection, jobs, "the connection still works")
	})
}

func TestDurableSubscriptionIsTheSameThroughEitherConnector(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		for clientID, options := range map[string]connectors.ReceiverOptions{
			`app.1::\`: {Subscription: `audit:\.x`, Durable: true},
			"app":      {Subscription: "audit", Durable: true, Shared: true},
			"":         {Subscription: "audit", Durable: true, Shared: true},
		} {
			first := h.connectThrough(h.connector, clientID)
			h.must(h.open(first, news, options).Close())
			h.send(first, news, "while closed")
			h.open(first, news, options)
			h.must(first.Close())

			second := h.connectThrough(h.other, clientID)
			h.send(second, news, "while away")
			receiver := h.open(second, news, options)
			h.take(receiver, "while closed", "while away")
			h.must(receiver.Unsubscribe(h.ctx))
			h.send(second, news, "to nobody")
			receiver = h.open(second, news, options)
			h.send(second, news, "afresh")
			h.take(receiver, "afresh")
			h.must(receiver.Unsubscribe(h.ctx))
		}
	})
}

func TestSharedSubscriptionGivesEachMessageToOne(t *testing.T) {
	onBoth(t, settings.Config{}, func(h *harness) {
		connection := h.connect()
		options := connectors.ReceiverOptions{Subscription: "workers", Shared: true, Prefetch: 1}
		members := []connectors.Receiver{h.open(connection, news, options), h.open(connection, news, options), h.open(h.connectThrough(h.other, ""), news, options)}
		h.send(connection, news, "1", "2", "3")
		seen := map[string]bool{}
		for _, member := range members {
			seen[string(h.receive(member).Body)] = true
		}
		if len(seen) != len(members) {
			h.Fatalf("the members got %v", seen)
		}
	})
}
