//go:build linux

package main

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
	"github.com/trivium-mq/trivium/interop/faults/history"
)

// holdTime is how long a consumer keeps messages before it acks, so that faults find some unacked.
const holdTime = 10 * time.Millisecond

var (
	// flowing are read all the time. Two are durable subscriptions to the topic news.
	flowing = []string{"plain", "grouped", "input", "settled", "roaming"}
	// outputs get the sends of transactions, and are read only once no fault can blur what arrived.
	outputs = []string{"left", "right"}
)

func (t *trial) startConsumers(queues ...string) {
	for _, queue := range queues {
		t.repeat(&t.clients, func() bool { return true }, func(random *rand.Rand) error { return t.consume(random, queue) })
	}
}

// consumer is one visit to a queue.
type consumer struct {
	stompSession
	history *history.Recorder
	random  *rand.Rand
	held    []heldMessage
	// awaited has, by receipt, what its coming confirms.
	awaited  map[string]func()
	receipts int
}

type heldMessage struct {
	event history.Event
	ack   string
}

// consume visits some broker for a while, and leaves with or without a word. In the drain
// it stays on one node, so whatever lies on the others has to be redistributed.
func (t *trial) consume(random *rand.Rand, queue string) error {
	b, draining := t.exits[random.IntN(len(t.exits))], t.draining.Load()
	if !t.rules.Pair && (draining || queue == "settled") {
		b = t.exits[0]
	}
	clientID, headers := "", []string{"destination:/queue/" + queue}
	if queue == "settled" || queue == "roaming" {
		clientID, headers = queue, []string{"destination:/topic/news", "durable-subscription-name:news"}
	}
	began := time.Now()
	s, err := t.openSTOMP(b, clientID)
	if err != nil {
		return err
	}
	defer s.end()
	s.Stage("SUBSCRIBE", nil, append(headers, "id:0", "ack:client-individual", "prefetch-count:200")...)
	if !draining {
		// On a slow machine the visit is longer, so that its acks are still answered.
		stay := time.Duration(200+random.IntN(2500))*time.Millisecond + min(10*time.Since(began), 10*time.Second)
		defer time.AfterFunc(stay, s.Interrupt).Stop()
	}
	c := &consumer{stompSession: s, history: &t.history, random: random, awaited: map[string]func(){}}
	s.BeforeWait(c.settle)
	if err = c.read(queue); !errors.Is(err, wire.ErrInterrupted) {
		return err
	}
	if random.IntN(2) == 0 {
		s.Close()
	}
	return nil
}

func (c *consumer) read(queue string) error {
	var frame wire.Frame
	for {
		if err := c.Read(&frame); err != nil {
			return err
		}
		if receipt := frame.Header("receipt-id"); frame.Is("RECEIPT") {
			c.awaited[receipt]()
			delete(c.awaited, receipt)
			continue
		}
		name, _, _ := bytes.Cut(frame.Body, []byte(" "))
		event := c.blank
		event.Message, event.Queue, event.Copy = string(name), queue, frame.Header("message-id")
		if !bytes.Equal(frame.Body, body(event.Message)) {
			c.history.Add(history.Damaged, event)
		}
		c.history.Add(history.Delivered, event)
		c.held = append(c.held, heldMessage{event, "id:" + frame.Header("ack")})
	}
}

func (c *consumer) settle() {
	if len(c.held) > 0 {
		time.Sleep(holdTime)
	}
	for _, message := range c.held {
		if message.event.Queue == "input" {
			c.transact(message)
			continue
		}
		c.history.Add(history.Acking, message.event)
		c.Stage("ACK", nil, message.ack, c.receipt(func() { c.history.Add(history.Acked, message.event) }))
	}
	c.held = nil
}

// transact trades a message for one in each output queue, and rolls one attempt in eight back.
func (c *consumer) transact(message heldMessage) {
	left, right := c.newMessage(outputs[0]), c.newMessage(outputs[1])
	name := "transaction-" + left.Message
	left.Transaction, right.Transaction, message.event.Transaction = name, name, name
	c.history.Add(history.Sending, left, right)
	c.history.Add(history.Acking, message.event)
	within := "transaction:" + name
	c.Stage("BEGIN", nil, within)
	c.stageSend(left, within)
	c.Stage("ACK", nil, message.ack, within)
	c.stageSend(right, within)
	if c.random.IntN(8) == 0 {
		c.history.Add(history.Aborting, message.event)
		c.Stage("ABORT", nil, within)
		return
	}
	c.Stage("COMMIT", nil, within, c.receipt(func() {
		c.history.Add(history.Confirmed, left, right)
		c.history.Add(history.Acked, message.event)
	}))
}

func (c *consumer) receipt(confirm func()) (header string) {
	c.receipts++
	id := strconv.Itoa(c.receipts)
	c.awaited[id] = confirm
	return "receipt:" + id
}
