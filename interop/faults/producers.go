//go:build linux

package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
	"github.com/trivium-mq/trivium/interop/faults/history"
)

const groups = 12

// startProducers gives each broker producers of its own, so that one that should not confirm is always being asked to.
func (t *trial) startProducers() {
	for _, b := range t.entries {
		for _, produce := range []func(*rand.Rand) error{
			func(random *rand.Rand) error { return t.produce(random, b, wire.AMQP, "plain", "plain") },
			func(random *rand.Rand) error { return t.produce(random, b, wire.AMQP, "input", "input") },
			func(random *rand.Rand) error { return t.produce(random, b, wire.MQTT, "news", "settled", "roaming") },
			func(random *rand.Rand) error { return t.produceGroups(random, b) },
		} {
			t.repeat(&t.producers, func() bool { return !t.draining.Load() }, produce)
		}
	}
}

func (t *trial) produce(random *rand.Rand, b *broker, protocol wire.Protocol, destination string, owed ...string) error {
	var producer wire.Producer
	s, err := t.open(b, func(ctx context.Context) (err error) {
		// An MQTT publisher needs no stored session for QoS 1 to be durable.
		link := wire.Link{Endpoint: wire.Endpoint{Protocol: protocol, Address: b.address}, Destination: destination, Durable: protocol == wire.AMQP}
		producer, err = wire.OpenProducer(ctx, link)
		return err
	})
	if err != nil {
		return err
	}
	defer s.end()
	next := func() history.Event {
		if protocol == wire.MQTT && !t.subscribed.Load() {
			return s.newMessage()
		}
		return s.newMessage(owed...)
	}
	return t.sendBatches(random, next, func(batch []history.Event) error {
		for _, message := range batch {
			if err := producer.Send(body(message.Message), nil); err != nil {
				return err
			}
		}
		_, err := producer.Await(int64(s.sent))
		return err
	})
}

// produceGroups sends to the same few groups from every broker.
func (t *trial) produceGroups(random *rand.Rand, b *broker) error {
	s, err := t.openSTOMP(b, "")
	if err != nil {
		return err
	}
	defer s.end()
	next := func() history.Event {
		message := s.newMessage("grouped")
		message.Group = fmt.Sprint("group-", random.IntN(groups))
		return message
	}
	return t.sendBatches(random, next, func(batch []history.Event) (err error) {
		for _, message := range batch {
			s.stageSend(message, "receipt:"+message.Message)
		}
		for left := len(batch); left > 0 && err == nil; left-- {
			err = s.Expect("RECEIPT")
		}
		return err
	})
}

// sendBatches never repeats a send: one without an answer stays in doubt.
func (t *trial) sendBatches(random *rand.Rand, next func() history.Event, send func([]history.Event) error) error {
	for !t.draining.Load() {
		batch := make([]history.Event, 1+random.IntN(4))
		for index := range batch {
			batch[index] = next()
		}
		t.history.Add(history.Sending, batch...)
		if err := send(batch); err != nil {
			return err
		}
		t.history.Add(history.Confirmed, batch...)
		t.sleep(time.Duration(random.IntN(50)) * time.Millisecond)
	}
	return nil
}
