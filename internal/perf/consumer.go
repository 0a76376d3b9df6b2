package perf

import (
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

type consumer struct {
	run  *run
	link wire.Consumer
	// from is indexed by producer.
	from []account
	// changed lists the producers whose accounts have news.
	changed      []uint32
	fingerprints uint64
	latency      *Histogram
}

// account is what one consumer has had from one producer.
type account struct {
	next        int64
	unpublished int64
	published   atomic.Int64
}

func newConsumer(r *run, link wire.Consumer) *consumer {
	opened := &consumer{run: r, link: link, from: make([]account, r.Producers)}
	if r.Producers == 0 {
		opened.from = make([]account, min(maxClients, maxPairs/r.Consumers))
	} else if r.Rate > 0 {
		opened.latency = new(Histogram)
	}
	link.BeforeWait(opened.publish)
	return opened
}

func (c *consumer) consume() error {
	defer c.publish()
	r := c.run
	// A consumer that competes with others sees gaps, which the fingerprints cover.
	seesAll := r.FanOut || r.Consumers == 1
	for count := int64(0); r.Producers > 0 || count < r.Count; count++ {
		body, err := c.link.Next()
		if err != nil {
			return err
		}
		found, err := r.bodies.check(body)
		if err != nil {
			return err
		}
		if int(found.producer) >= len(c.from) {
			return errForeign
		}
		account := &c.from[found.producer]
		if found.sequence < account.next || seesAll && found.sequence > account.next {
			return lossf("lost, repeated or out of order: message %d of producer %d arrived in place of %d", found.sequence, found.producer, account.next)
		}
		if c.latency != nil {
			c.latency.add(time.Since(r.start) - found.intended)
		}
		if account.unpublished == 0 {
			c.changed = append(c.changed, found.producer)
		}
		account.next = found.sequence + 1
		account.unpublished++
		c.fingerprints += found.fingerprint()
		c.link.Ack()
	}
	return nil
}

// publish tells the producers what has arrived, once for each read.
func (c *consumer) publish() {
	if len(c.changed) == 0 {
		return
	}
	var total int64
	for _, index := range c.changed {
		account := &c.from[index]
		account.published.Add(account.unpublished)
		total += account.unpublished
		account.unpublished = 0
		if c.run.Producers > 0 {
			notify(c.run.producers[index].received)
		}
	}
	c.changed = c.changed[:0]
	c.run.Progress.Received.Add(total)
	notify(c.run.received)
}
