package crash

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const sendWindow = 16

var protocols = [...]wire.Protocol{wire.AMQP, wire.MQTT, wire.STOMP}

type messageID struct{ producer, sequence int }

// body varies in size, and now and then is a large message.
func (id messageID) body() []byte {
	label := fmt.Appendf(nil, "%d %d ", id.producer, id.sequence)
	if id.sequence%211 == 17 {
		return bytes.Repeat(label, 30_000)
	}
	return bytes.Repeat(label, 1+id.sequence%97)
}

func identify(body []byte) (id messageID, err error) {
	if _, err := fmt.Sscanf(string(body[:min(len(body), 40)]), "%d %d", &id.producer, &id.sequence); err != nil || !bytes.Equal(body, id.body()) {
		return id, fmt.Errorf("a damaged message of %d bytes: %.40q", len(body), body)
	}
	return id, nil
}

// workQueue has a producer in each protocol, and a consumer that acks with receipts.
type workQueue struct {
	// confirmed is indexed by producer and sequence, and has an entry for each message sent.
	confirmed [len(protocols)][]bool
	// acked has the messages whose ack was sent, and says whether its receipt came.
	acked map[messageID]bool
	lives int
}

func newWorkQueue() *workQueue {
	return &workQueue{acked: map[messageID]bool{}}
}

func (q *workQueue) producer(index int) client {
	return func(l life, step func()) error {
		protocol, ledger := protocols[index], &q.confirmed[index]
		producer, err := wire.OpenProducer(l.ctx, wire.Link{Endpoint: l.endpoint(protocol, ""), Destination: perf.Destination(protocol, "work", false), Durable: true})
		if err != nil {
			return err
		}
		first, confirmed := len(*ledger), 0
		for {
			for len(*ledger) < first+confirmed+sendWindow {
				*ledger = append(*ledger, false)
				if err := producer.Send(messageID{index, len(*ledger) - 1}.body(), nil); err != nil {
					return err
				}
			}
			count, err := producer.Await(int64(confirmed + 1))
			for ; confirmed < int(count); confirmed++ {
				(*ledger)[first+confirmed] = true
				step()
			}
			if err != nil {
				return err
			}
		}
	}
}

func (q *workQueue) consume(l life, step func()) error {
	consumer, err := wire.DialSTOMP(l.ctx, l.endpoint(wire.STOMP, ""))
	if err != nil {
		return err
	}
	q.lives++
	consumer.Stage("SUBSCRIBE", nil, "id:0", "destination:/queue/work", "ack:client-individual")
	var next [len(protocols)]int
	receipts := map[string]messageID{}
	var frame wire.Frame
	for {
		if err := consumer.Read(&frame); err != nil {
			return err
		}
		if frame.Is("RECEIPT") {
			q.acked[receipts[frame.Header("receipt-id")]] = true
			step()
			continue
		}
		id, err := identify(frame.Body)
		if err != nil {
			l.Error(err)
			return err
		}
		q.checkArrival(l, id, &next)
		// Some stay unacked through the kill. Each life picks others, so that none uses up its attempts.
		if (id.sequence+q.lives)%40 != 0 {
			receipt := strconv.Itoa(len(receipts))
			receipts[receipt], q.acked[id] = id, false
			consumer.Stage("ACK", nil, "id:"+frame.Header("ack"), "receipt:"+receipt)
		}
	}
}

func (q *workQueue) checkArrival(l life, id messageID, next *[len(protocols)]int) {
	if q.acked[id] {
		l.Errorf("%+v came back after its ack was synced", id)
	}
	if id.sequence < next[id.producer] {
		l.Errorf("%+v came twice or out of order, after %d", id, next[id.producer]-1)
	}
	next[id.producer] = id.sequence + 1
	// An ack that the kill undid excuses no later loss.
	delete(q.acked, id)
}

func (q *workQueue) check(l life) {
	var next [len(protocols)]int
	present := map[messageID]bool{}
	for _, body := range l.contents("work") {
		id, err := identify(body)
		l.must(err)
		q.checkArrival(l, id, &next)
		present[id] = true
	}
	for producer, ledger := range q.confirmed {
		for sequence, confirmed := range ledger {
			id := messageID{producer, sequence}
			if _, acked := q.acked[id]; confirmed && !acked && !present[id] {
				l.Fatalf("%+v was confirmed over %s and never acked, and is gone", id, protocols[producer])
			}
		}
	}
	l.Logf("%d messages were left, and %d acked", len(present), len(q.acked))
	if len(present) == 0 {
		l.Error("nothing was left in the queue, so the test shows nothing")
	}
}
