package core

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	// heldBodyBytes is what a blocked large body, which is on disk, counts toward the read-ahead.
	heldBodyBytes = 256 << 10
	// duplicateRetry is how soon a send asks again whether the first of its id was stored.
	duplicateRetry = 2 * time.Millisecond
)

// routing is one client's batch of sends.
type routing struct {
	client *Client
	plan   *plan
	// batch is shared by the sends that wait for the store.
	batch *completion
	bytes int64
}

// routeStaged routes the blocked sends that may go now, and then the new ones.
func (c *Client) routeStaged() {
	retry := c.mailbox.retry.Load() && c.mailbox.retry.Swap(false)
	if !retry && c.staged.Len() == 0 {
		return
	}
	if retry {
		c.broker.flow.stopAwaiting(c)
		c.tryCommits()
	}
	pass := routing{client: c, plan: c.broker.newPlan()}
	if retry {
		c.blocked = slices.DeleteFunc(c.blocked, pass.resume)
	}
	staged := c.staged.Items()
	for index := range staged {
		if p, send := staged[index].producer, &staged[index].Send; p.held.Len() > 0 || !pass.route(p, send) {
			p.held.Push(&heldPool, *send)
			c.heldBytes += send.heldBytes()
			p.listBlocked()
		}
	}
	c.staged.Truncate(0)
	pass.finish()
	if retry {
		c.tryCommits()
	}
}

func (send *Send) heldBytes() int64 {
	if send.Upload != nil {
		return heldBodyBytes
	}
	return int64(len(send.Envelope.Head)+len(send.Envelope.Body)) + envelopeOverheadBytes
}

// resume routes what a producer holds, and reports whether it is free again.
func (pass *routing) resume(p *Producer) (free bool) {
	for p.held.Len() > 0 {
		send := &p.held.Items()[0]
		bytes := send.heldBytes()
		if !pass.route(p, send) {
			return false
		}
		pass.client.heldBytes -= bytes
		if t := p.held.Pop().Transaction; t != nil && t.closed && t.unstaged == 0 {
			// Its commit waited only for this send, and came before those behind it.
			pass.finish()
			pass.client.tryCommits()
			*pass = routing{client: pass.client, plan: pass.client.broker.newPlan()}
		}
	}
	if p.announce && !pass.client.closed {
		if p.isBlocked() {
			return false
		}
		p.announce, p.unblocked = false, true
		p.listConfirming()
	}
	p.blocked = false
	return true
}

// route deals with one send, unless it has to wait.
func (pass *routing) route(p *Producer, send *Send) (dealtWith bool) {
	c := pass.client
	var err error
	if send.Upload != nil {
		var finished bool
		if send.Envelope.Large, finished, err = send.Upload.result(); !finished {
			return false
		}
	}
	if p.halted != nil {
		err = p.halted
	}
	if size := send.Envelope.BodyBytes(); err == nil && size > c.broker.maxMessageBytes {
		err = fmt.Errorf("%w: a message of %d bytes, and max-message-size is %d", ErrTooLarge, size, c.broker.maxMessageBytes)
	}
	if err == nil {
		err = c.broker.registry.resolve(&p.route, c.who, send.To, send.Publish)
	}
	if err != nil && errors.Is(err, ErrTemporaryGone) {
		c.broker.countDrop(requesterGone, append(c.logAttributes(), "address", send.To.Name)...)
	}
	outcome := result{tag: send.Tag, err: err}
	switch {
	case send.Transaction != nil:
		outcome.err = send.Transaction.stage(send, err)
	case err == nil:
		if outcome, dealtWith = pass.admit(p, send); !dealtWith {
			return false
		}
	}
	if send.Envelope.Large != nil {
		send.Envelope.Large.Release()
	}
	if p.Ordered && outcome.err != nil && !Hopeless(outcome.err) {
		p.halted = outcome.err
	}
	p.report(outcome)
	return true
}

// admit adds a send to the plan if flow control lets it in.
func (pass *routing) admit(p *Producer, send *Send) (outcome result, dealtWith bool) {
	c := pass.client
	outcome.tag = send.Tag
	if full, action, cause := p.route.pressureOn(p.route.gatesFor(c.broker, send.Envelope)); full != nil {
		if action == settings.Block && p.wait.goOn(c, full, cause) || p.outwaits() {
			return outcome, false
		}
		c.broker.countDrop(refusedFull, append(c.logAttributes(), "address", full.name, "limit", cause)...)
		outcome.err = full.fullError(cause)
		return outcome, true
	}
	if len(c.commits) > 0 && slices.ContainsFunc(p.route.gates, func(gate *address) bool { return c.commitWaitsFor(gate, nil) }) {
		return outcome, false
	}
	p.wait.end()

	awaitsBefore := pass.plan.awaits
	switch pass.plan.accept(c, send, &p.route) {
	case undecided:
		time.AfterFunc(duplicateRetry, c.retryHeld)
		return outcome, false
	case repeated:
		// The first may be in this same batch, so this one shares its fate.
		awaitsBefore = 0
		c.broker.countDrop(duplicate, append(c.logAttributes(), "address", p.route.address)...)
	default:
	}
	if pass.plan.awaits > awaitsBefore {
		if pass.batch == nil {
			pass.batch = new(completion)
		}
		outcome.batch = pass.batch
		pass.bytes += memoryBytes(send.Envelope)
	}
	return outcome, true
}

// accept stamps a message and places it, unless it is a duplicate.
func (p *plan) accept(c *Client, send *Send, path *route) novelty {
	sent := send.Envelope
	if !send.Relayed || !c.manages() {
		sent = c.stamped(sent, path.policy, p.now)
	}
	p.stamp(c, sent, path)
	// The sender tells by this that its message was routed.
	send.Envelope.ID = sent.ID
	if send.DuplicateID != "" {
		if verdict := p.broker.duplicates.claim(p, path, send.DuplicateID, sent.ID, sent.Durable); verdict != novel {
			if verdict == repeated {
				p.addRecords(send.records())
			}
			return verdict
		}
	}
	first, awaitsBefore := len(p.messages), p.awaits
	p.hold(sent)
	if !p.place(sent, path, true) {
		p.broker.drops[unrouted].Add(1)
		if path.own != nil {
			path.own.unrouted.add(p.now)
		}
	}
	if path.missed != nil {
		path.missed.add(p.now)
	}
	if (len(send.Records) > 0 || send.Receipt != nil) && (!send.onlyWithMessage || p.awaits > awaitsBefore) {
		p.addRecords(send.records())
		for index := first; index < len(p.messages); index++ {
			p.messages[index].withRecords = true
		}
	}
	return novel
}

func (pass *routing) finish() {
	c, batch, bytes := pass.client, pass.batch, pass.bytes
	if batch == nil {
		pass.plan.execute(func(error) {})
		return
	}
	// A Sync waits for the express batches, so none may begin behind it.
	express := pass.plan.mayGoExpress() && c.syncs.Len() == 0
	done := func(err error) {
		c.Post(func() {
			*batch = completion{true, err}
			c.unsyncedBytes -= bytes
			if express {
				c.endExpressBatch()
			}
		})
	}
	c.unsyncedBytes += bytes
	if express {
		pass.plan.executeExpress(c, bytes, done)
		return
	}
	c.storeShipments()
	pass.plan.execute(done)
}

// dropHeld gives up what a closed client still had waiting for room.
func (c *Client) dropHeld() {
	count := int64(0)
	for _, p := range c.blocked {
		for ; p.held.Len() > 0; count++ {
			if upload := p.held.Pop().Upload; upload != nil {
				upload.abandon()
			}
		}
	}
	for _, t := range c.commits {
		count += int64(len(t.sends))
		t.end(ErrFull)
	}
	c.blocked, c.commits, c.heldBytes = nil, nil, 0
	c.broker.drops[abandoned].Add(count - 1)
	c.broker.countDrop(abandoned, append(c.logAttributes(), "messages", count)...)
}
