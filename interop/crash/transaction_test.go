package crash

import (
	"strconv"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

// transactionChain passes a numbered token. Each transaction acks token n, sends n to
// two queues and sends token n+1, so any part that is missing or repeated shows.
type transactionChain struct {
	// committed is the highest token that a commit is known to have made.
	committed int
}

func (*transactionChain) prepare(l life) {
	l.sendOne(wire.Link{Endpoint: l.endpoint(wire.AMQP, ""), Destination: "token", Durable: true}, "0")
}

func (c *transactionChain) advance(l life, step func()) error {
	worker, err := wire.DialSTOMP(l.ctx, l.endpoint(wire.STOMP, ""))
	if err != nil {
		return err
	}
	worker.Stage("SUBSCRIBE", nil, "id:0", "destination:/queue/token", "ack:client-individual")
	var frame wire.Frame
	for {
		if err := worker.Read(&frame); err != nil {
			return err
		}
		if frame.Is("RECEIPT") {
			made, _ := strconv.Atoi(frame.Header("receipt-id"))
			c.committed = max(c.committed, made)
			step()
			continue
		}
		token, _ := strconv.Atoi(string(frame.Body))
		if token < c.committed {
			l.Errorf("token %d came after the commit of %d", token, c.committed)
		}
		c.committed = token
		within, next := "transaction:"+strconv.Itoa(token), strconv.Itoa(token+1)
		worker.Stage("BEGIN", nil, within)
		worker.Stage("SEND", frame.Body, "destination:/queue/left", "persistent:true", within)
		worker.Stage("ACK", nil, "id:"+frame.Header("ack"), within)
		worker.Stage("SEND", []byte(next), "destination:/queue/token", "persistent:true", within)
		worker.Stage("SEND", frame.Body, "destination:/queue/right", "persistent:true", within)
		worker.Stage("COMMIT", nil, within, "receipt:"+next)
	}
}

func (c *transactionChain) check(l life) {
	tokens := l.contents("token")
	if len(tokens) != 1 {
		l.Fatalf("the tokens are %q, and there must be one", tokens)
	}
	token, _ := strconv.Atoi(string(tokens[0]))
	if token != c.committed && token != c.committed+1 {
		l.Fatalf("the token is %d after the commit of %d", token, c.committed)
	}
	for _, queue := range []string{"left", "right"} {
		bodies := l.contents(queue)
		if len(bodies) != token {
			l.Fatalf("queue %s has %d messages after %d transactions", queue, len(bodies), token)
		}
		for index, body := range bodies {
			if string(body) != strconv.Itoa(index) {
				l.Fatalf("queue %s has %q in place %d", queue, body, index)
			}
		}
	}
	l.Logf("%d transactions", token)
}
