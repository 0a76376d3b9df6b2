package core

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	maxOpenTransactions   = 10_000
	maxTransactionActions = 1_000_000
	// minTransactionBytes is what open transactions may hold however small global-max-size is.
	minTransactionBytes = 64 << 20
)

// Transaction is a set of sends, settlements and records that take effect as one
// atomic batch. Its sends wait in memory until then.
type Transaction struct {
	client  *Client
	sends   []Send
	settled []enlisted
	records []store.Record
	bytes   int64
	// unstaged counts the sends that are still with their producers.
	unstaged int
	// failure is the first error, which dooms the commit.
	failure error
	// closed is set by Commit and Rollback, and ended once nothing more can be staged.
	closed, ended bool
	done          func(error)
	wait          blockWait
	// blockedBy is the full address that the commit waits for.
	blockedBy *address
	// heldBytes is what a waiting commit counts toward its connection's read-ahead.
	heldBytes int64
}

type enlisted struct {
	settlement
	stored bool
}

// Begin starts a transaction.
func (c *Client) Begin() (*Transaction, error) {
	if c.closed {
		return nil, ErrStopped
	}
	if c.transactions >= maxOpenTransactions {
		return nil, fmt.Errorf("%w: %d transactions are open on this connection", ErrLimit, c.transactions)
	}
	t := &Transaction{client: c}
	c.transactions++
	c.own(t)
	return t, nil
}

// stage takes in a send, or its error.
func (t *Transaction) stage(send *Send, err error) error {
	t.unstaged--
	if t.ended {
		return nil
	}
	b := t.client.broker
	bytes, limit := memoryBytes(send.Envelope), max(b.maxMemoryBytes, minTransactionBytes)
	if err = cmp.Or(t.failure, err, t.checkSize()); err == nil && b.flow.transactionBytes.Load()+bytes > limit {
		err = fmt.Errorf("%w: open transactions may hold %d bytes in all; commit sooner or raise global-max-size", ErrFull, limit)
	}
	if err != nil {
		t.failure = err
		return err
	}
	if body := send.Envelope.Large; body != nil {
		body.Hold()
	}
	t.sends = append(t.sends, *send)
	t.bytes += bytes
	b.flow.transactionBytes.Add(bytes)
	return nil
}

func (t *Transaction) checkSize() error {
	if len(t.sends)+len(t.settled) >= maxTransactionActions {
		return fmt.Errorf("%w: a transaction may have %d sends and acks; commit sooner", ErrLimit, maxTransactionActions)
	}
	return nil
}

// Settle gives a delivery its outcome at the commit. The consumer's window opens
// at once, and the consumer may close meanwhile.
func (t *Transaction) Settle(consumer *Consumer, ticket Ticket, outcome Outcome) {
	if t.closed || consumer.closed || consumer.browsing {
		return
	}
	t.client.applySettlements()
	t.failure = cmp.Or(t.failure, t.checkSize())
	consumer.update(func(q *queue) {
		if at, held := q.acknowledge(consumer, ticket); held {
			t.settled = append(t.settled, enlisted{settlement{consumer, ticket, outcome}, at.slot().flags&storedFlag != 0})
			limit, before := q.broker.maxPinnedBytes(), consumer.enlistedBytes
			if consumer.enlistedBytes += memoryBytes(at.slot().envelope); before < limit && consumer.enlistedBytes >= limit {
				q.broker.log.Warn("A consumer has acked too much in open transactions, and gets no more until it commits; commit sooner or raise global-max-size",
					append(t.client.logAttributes(), "queue", q.Name, "bytes", consumer.enlistedBytes)...)
			}
		} else {
			// Another consumer may have the message now, so this one's work must not count.
			t.failure = cmp.Or(t.failure, fmt.Errorf("%w: a message of this transaction was settled before, or taken back after ack-timeout", ErrInvalid))
		}
	})
}

// Write adds keyed records.
func (t *Transaction) Write(records ...store.Record) {
	t.records = append(t.records, records...)
}

// Commit calls done once the transaction is safe, or with the error for which it
// was rolled back. It waits while an address is full.
func (t *Transaction) Commit(done func(error)) {
	c := t.client
	if !c.flush() || !t.close() {
		return
	}
	t.done = done
	// Commits that wait for the same address keep their order.
	if len(c.commits) > 0 || !t.try() {
		t.heldBytes = t.bytes + envelopeOverheadBytes
		c.heldBytes += t.heldBytes
		c.commits = append(c.commits, t)
		c.tryCommits()
	}
}

// Rollback discards the sends and returns the deliveries to their queues, in
// order, as failed attempts.
func (t *Transaction) Rollback() {
	if t.client.flush() && t.close() {
		t.ended = true
		t.end(ErrStopped)
	}
}

func (t *Transaction) abandon() {
	t.Rollback()
}

func (t *Transaction) close() (wasOpen bool) {
	if t.closed {
		return false
	}
	t.closed = true
	t.client.transactions--
	delete(t.client.belongings, t)
	return true
}

func (c *Client) tryCommits() {
	c.commits = slices.DeleteFunc(c.commits, func(t *Transaction) bool {
		dealtWith := t.try()
		if dealtWith {
			c.heldBytes -= t.heldBytes
			if len(c.blocked) > 0 {
				c.retryHeld()
			}
		}
		return dealtWith
	})
}

// commitWaitsFor reports whether a commit, of those before the given one if any, is
// blocked by an address. What came later must not take the room that it waits for.
func (c *Client) commitWaitsFor(gate *address, before *Transaction) bool {
	for _, t := range c.commits {
		if t == before {
			break
		}
		if t.blockedBy == gate {
			return true
		}
	}
	return false
}

// try commits or rolls back, unless the transaction has to wait.
func (t *Transaction) try() (dealtWith bool) {
	if t.unstaged > 0 {
		return false
	}
	if cluster := t.client.broker.remote; cluster != nil {
		defer cluster.pinRouting().Add(-1)
	}
	t.blockedBy = nil
	err := t.failure
	if err == nil {
		var waits bool
		if waits, err = t.admit(); waits {
			return false
		}
	}
	var changes *plan
	if err == nil {
		changes, err = t.plan()
	}
	c := t.client
	t.ended = true
	t.wait.end()
	switch {
	case err != nil:
		t.end(err)
	case changes.needsStore():
		c.storeShipments()
		c.dirty = true
		changes.execute(t.end)
	default:
		changes.execute(nil)
		t.end(nil)
	}
	return true
}

// admit applies flow control to the transaction as a whole.
func (t *Transaction) admit() (waits bool, err error) {
	var path route
	totals := map[*address]usage{}
	for index := range t.sends {
		send := &t.sends[index]
		if err := t.client.broker.registry.resolve(&path, t.client.who, send.To, send.Publish); err != nil {
			return false, err
		}
		for _, gate := range path.gatesFor(t.client.broker, send.Envelope) {
			total := totals[gate]
			total.add(1, slot{envelope: send.Envelope}, true)
			totals[gate] = total
		}
	}
	for gate, total := range totals {
		bytes, messages := int64(*gate.policy().MaxSizeBytes), int64(*gate.policy().MaxSizeMessages)
		if !gate.pages() && (bytes >= 0 && total.memoryBytes > bytes && total.messages > 1 || messages >= 0 && total.messages > messages) {
			return false, fmt.Errorf("%w: the transaction alone is more than address %.200q may hold", ErrFull, gate.name)
		}
	}
	for gate := range totals {
		switch action, cause := gate.pressure(); {
		case action == settings.Block && t.wait.goOn(t.client, gate, cause):
			t.blockedBy = gate
			return true, nil
		case action == settings.Block || action == settings.Fail:
			return false, gate.fullError(cause)
		case t.client.commitWaitsFor(gate, t):
			t.blockedBy = gate
			return true, nil
		}
	}
	return false, nil
}

func (t *Transaction) plan() (*plan, error) {
	b := t.client.broker
	changes := b.newPlan()
	changes.atomic = true
	var path route
	for index := range t.sends {
		send := &t.sends[index]
		err := b.registry.resolve(&path, t.client.who, send.To, send.Publish)
		if err == nil && changes.accept(t.client, send, &path) != novel {
			b.countDrop(duplicate, append(t.client.logAttributes(), "address", path.address)...)
			err = fmt.Errorf("%w: the duplicate id %.200q was used before, so the transaction is rolled back", ErrInvalid, send.DuplicateID)
		}
		if err != nil {
			changes.abandon()
			return nil, err
		}
	}
	for _, one := range t.settled {
		if one.stored && one.outcome == Accept {
			changes.batch.Removals = append(changes.batch.Removals, one.consumer.queue.position(one.ticket.key()))
		}
	}
	changes.addRecords(t.records)
	return changes, nil
}

// end gives the deliveries their outcomes, or with an error takes them back. After
// a commit it runs on the store's goroutine.
func (t *Transaction) end(err error) {
	// Each queue gets all its messages back at once, so that they keep their order.
	slices.SortStableFunc(t.settled, func(a, b enlisted) int { return cmp.Compare(a.consumer.queue.ID, b.consumer.queue.ID) })
	for rest := t.settled; len(rest) > 0; {
		q := rest[0].consumer.queue
		q.lock()
		for ; len(rest) > 0 && rest[0].consumer.queue == q; rest = rest[1:] {
			q.endEnlisted(rest[0].settlement, err == nil)
		}
		q.dispatch()
		q.unlock()
	}
	for index := range t.sends {
		if body := t.sends[index].Envelope.Large; body != nil {
			body.Release()
		}
	}
	t.client.broker.flow.transactionBytes.Add(-t.bytes)
	t.sends, t.settled, t.records = nil, nil, nil
	if t.done != nil {
		t.client.Post(func() { t.done(err) })
	}
}

func (q *queue) endEnlisted(one settlement, committed bool) {
	at, found := q.find(one.ticket)
	if !found {
		return
	}
	one.consumer.enlistedBytes -= memoryBytes(at.slot().envelope)
	q.refresh(one.consumer)
	switch {
	case !committed:
		q.conclude(at, Fail, one.consumer)
	case one.outcome == Accept:
		// The commit's batch has removed it from the durable store.
		at.slot().flags &^= storedFlag
		q.conclude(at, Accept, one.consumer)
	default:
		q.conclude(at, one.outcome, one.consumer)
	}
}
