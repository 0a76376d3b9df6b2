package core

import (
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

// needsStore reports whether execute will finish later, and not within the call.
func (p *plan) needsStore() bool {
	return p.awaits > 0 || !p.batch.Empty()
}

// execute puts the messages into their queues and ends the plan. If the plan needs
// a store, done runs later, on the store's goroutine; otherwise it never does.
func (p *plan) execute(done func(error)) {
	needsStore := p.needsStore()
	for index := range p.targets {
		p.enqueue(&p.targets[index], needsStore)
	}
	for _, held := range p.reserved {
		held.address.adjust(-1, held.usage)
	}
	p.notify()
	if !needsStore {
		p.finish(nil)
		return
	}
	p.encode()
	finish := func(err error) {
		err = p.broker.storeError(err)
		p.finish(err)
		done(err)
	}
	p.broker.store.Apply(&p.batch, func(err error) {
		if err != nil || p.spillBatch.Empty() {
			finish(err)
			return
		}
		p.broker.spill.Apply(&p.spillBatch, func(err error) {
			if err != nil && !p.batch.Empty() {
				// The durable part cannot be taken back.
				p.spillLost, err = true, nil
			}
			finish(err)
		})
	})
}

func (p *plan) executeAndWait() error {
	if !p.needsStore() {
		p.execute(nil)
		return nil
	}
	done := make(chan error, 1)
	p.execute(func(err error) { done <- err })
	return <-done
}

// abandon ends a plan without executing it.
func (p *plan) abandon() {
	for _, held := range p.reserved {
		held.address.adjust(-1, held.usage)
	}
	p.finish(ErrStopped)
}

func (p *plan) enqueue(into *target, needsStore bool) {
	q := into.queue
	q.lock()
	for q.deleted && q.successor {
		q.unlock()
		delete(p.targetIndex, q)
		q = p.broker.registry.revive(q)
		into.queue = q
		q.lock()
	}
	if q.deleted {
		p.broker.drops[queueDeleted].Add(int64(len(into.items)))
		q.unlock()
		return
	}
	var express []Ticket
	for index := range into.items {
		one := &into.items[index]
		planned := &p.messages[one.message]
		sent := planned.envelope
		stored := needsStore && sent.Durable && q.Durable
		if sent.DeliverAt > p.now {
			one.key, one.waits = q.reserveScheduled(sent, stored), true
			if !stored {
				planned.spilled = append(planned.spilled, store.Placement{Position: q.position(one.key)})
			}
		} else {
			content := slot{envelope: sent, share: one.share, attempts: planned.attempts}
			if stored {
				content.flags = storedFlag
			}
			if planned.redelivered {
				content.flags |= redeliveredFlag
			}
			at := q.add(content)
			one.key, one.waits = at.ticket().key(), stored || needsStore && (p.atomic || planned.withRecords)
			if p.express != nil && sent.Durable && q.Durable {
				at.slot().flags |= expressFlag
				express = append(slices.Grow(express, len(into.items)-index), at.ticket())
			}
			if !one.waits {
				q.admit(at)
			}
		}
		if stored {
			planned.stored = append(planned.stored, store.Placement{Position: q.position(one.key), Attempts: uint32(planned.attempts)})
		}
		into.waits = into.waits || one.waits
	}
	if express != nil {
		q.consign(express, p.express)
		p.express.sender.shipments.Push(&shipmentPool, shipment{q, p.express})
	}
	q.dispatch()
	p.toNotify = q.unlockQuietly(p.toNotify)
}

// notify comes after all queues, so that a client with several of them sees the
// messages in the order in which they were sent.
func (p *plan) notify() {
	notifyAll(p.toNotify)
	clear(p.toNotify)
	p.toNotify = p.toNotify[:0]
}

func (p *plan) encode() {
	for index := range p.messages {
		planned := &p.messages[index]
		if len(planned.stored)+len(planned.spilled) == 0 {
			continue
		}
		var parts [3][]byte
		parts, p.scratch = planned.envelope.Stored(p.scratch)
		if len(planned.stored) > 0 {
			p.batch.Messages = append(p.batch.Messages, store.Message{Parts: parts, Body: planned.envelope.Large, Placements: planned.stored})
		}
		if len(planned.spilled) > 0 {
			p.spillBatch.Messages = append(p.spillBatch.Messages, store.Message{Parts: parts, Placements: planned.spilled})
		}
	}
}

// finish makes the pending messages available, or takes them out again after a
// refusal, and recycles the plan.
func (p *plan) finish(err error) {
	for index := range p.targets {
		into := &p.targets[index]
		if into.waits {
			p.release(into, err)
		}
		clear(into.items)
		// Clearing the map would cost each later plan as much as the widest fan-out so far.
		delete(p.targetIndex, into.queue)
		into.queue = nil
	}
	p.notify()
	if p.pins != nil {
		p.pins.Add(-1)
		p.pins = nil
	}
	p.broker.duplicates.settleClaims(p.claims, err == nil)
	for _, body := range p.holds {
		body.Release()
	}
	for index := range p.messages {
		p.messages[index].envelope = nil
	}
	clear(p.holds)
	clear(p.claims)
	clear(p.reserved)
	p.batch.Reset()
	p.spillBatch.Reset()
	p.broker, p.atomic, p.spillLost, p.awaits, p.scratch = nil, false, false, 0, p.scratch[:0]
	p.fleeting, p.express = 0, nil
	p.messages, p.targets, p.reserved, p.holds, p.claims = p.messages[:0], p.targets[:0], p.reserved[:0], p.holds[:0], p.claims[:0]
	planPool.Put(p)
}

func (p *plan) release(into *target, err error) {
	q := into.queue
	q.lock()
	for _, one := range into.items {
		sent, scheduled := p.messages[one.message].envelope, one.key.Rank >= store.Priorities
		switch {
		case !one.waits || q.deleted:
		case scheduled && err != nil:
			q.forgetScheduled(one.key, sent)
		case scheduled && p.spillLost && (!sent.Durable || !q.Durable):
			q.broker.countDrop(diskFull, "queue", q.Name)
			q.forgetScheduled(one.key, sent)
		case scheduled:
			q.expectDue(int64(one.key.Rank))
		default:
			at, _ := q.find(ticketOf(one.key))
			if err == nil {
				q.admit(at)
			} else {
				q.forget(at)
			}
		}
	}
	q.dispatch()
	p.toNotify = q.unlockQuietly(p.toNotify)
}
