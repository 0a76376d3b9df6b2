package admin

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
)

const (
	defaultLeaseTime = 30 * time.Second
	maxLeaseTime     = time.Hour
)

// receiver is a consumer with credit for one message.
type receiver struct {
	*client
	consumer *core.Consumer
	// ended says why the core has closed the consumer, if it has.
	ended error
}

func (*receiver) Ready()            {}
func (r *receiver) Ended(err error) { r.ended = err }

func receive(c *call) error {
	wait, waitErr := c.duration("wait", 0, maxWait)
	term, termErr := c.duration("lease", defaultLeaseTime, maxLeaseTime)
	if err := cmp.Or(waitErr, termErr, c.read(&struct{}{})); err != nil {
		return err
	}
	if term == 0 {
		return invalid("a lease of 0 seconds could never be acked")
	}
	connected, err := c.connect()
	if err != nil {
		return err
	}
	r := &receiver{client: connected}
	evicted, evict := context.WithCancel(context.Background())
	defer context.AfterFunc(evicted, c.socket().cut)()
	held, err := c.server.leases.reserve(c.holder(), r.ID(), evict)
	if err != nil {
		r.Close(false)
		return err
	}
	delivery, found, err := r.take(c, wait)
	if found {
		// The wait may have outlasted the login, or its permission.
		if err = c.reassume(r.client); err == nil {
			err = r.ended
		}
	}
	attempted := found && err == nil
	if attempted {
		if err = c.deliver(delivery, held.id); err == nil {
			c.tenure.users.Go(func() { c.server.leases.keep(c.tenure.ending, held, r, delivery.Ticket, term) })
			return nil
		}
	}
	// A message that broke its answer has had an attempt, or it could do so for ever.
	r.Close(attempted)
	c.server.leases.end(held)
	return err
}

// take waits for a message. Then it drains, so that one on the disk is found even without a wait.
func (r *receiver) take(c *call, wait time.Duration) (delivery core.Delivery, found bool, err error) {
	from := message.Destination{Name: c.name(), Kind: message.Queue}
	if subscription, exists := r.FindSubscription(from.Name); exists {
		from = message.Destination{Name: subscription.From.Name + "::" + from.Name, Kind: message.Topic}
	}
	if r.consumer, err = r.NewConsumer(core.Source{From: from, Selector: c.query.Get("filter"), ManualCredit: true}, r); err != nil {
		return delivery, false, err
	}
	r.consumer.SetCredit(1)
	over := func() bool {
		delivery, found = r.consumer.Next()
		return found || r.ended != nil || r.consumer.Drained()
	}
	ctx, cancel := context.WithTimeout(c.ctx, wait)
	defer cancel()
	if err = r.runUntil(ctx, over); errors.Is(err, context.DeadlineExceeded) {
		r.consumer.Drain()
		err = r.runUntil(c.ctx, over)
	}
	err = cmp.Or(err, r.ended, c.ctx.Err())
	return delivery, found && err == nil, err
}

func (c *call) deliver(delivery core.Delivery, leaseID string) error {
	return withContent(delivery.Envelope, func(model *message.Message) error {
		header := c.response.Header()
		c.attach("message.bin")
		writeFields(header, model, time.Now())
		header.Set("Trivium-Lease", leaseID)
		header.Set("Trivium-Attempts", strconv.Itoa(int(delivery.Attempts)))
		return c.writeContent(model)
	})
}
