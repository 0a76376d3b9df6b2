package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/selector"
	"github.com/trivium-mq/trivium/core/settings"
)

const (
	// One atomic batch of a repair takes at most this much.
	maxRepairMessages, maxRepairBytes = 1024, 4 << 20
	// maxDestinations bounds those that a progress report names.
	maxDestinations = 1000
)

// Selection picks messages that wait in a queue or are scheduled. Those that a
// consumer holds, and those that arrive later, are left alone.
type Selection struct {
	Queue  string
	Filter string
	// IDs, unless empty, are the only messages wanted.
	IDs []uint64
	// Limit and PerSecond, unless zero, bound the messages and their rate.
	Limit     int64
	PerSecond float64
	// Preview counts, and changes nothing.
	Preview bool
}

// repair takes the selected messages out of a queue, a batch at a time.
type repair struct {
	Operator
	Selection
	*sweep
	filter *selector.Selector
	ids    map[uint64]bool
	// system sends for a manager, who needs no permission to send.
	system *access.Identity
	// destination is nil for a purge. It returns no name for a message that has nowhere to go.
	destination func(sent *envelope.Envelope) (to message.Destination, addressName string)
	progress    report.Progress
}

// picked is a message that a repair has taken hold of.
type picked struct {
	entry
	leaves bool
	to     string
	// group, unless nil, rests until the message has left or is back in its place.
	group *group
}

// Purge drops messages.
func (o Operator) Purge(ctx context.Context, chosen Selection, progress func(report.Progress)) (report.Progress, error) {
	return (&repair{Operator: o, Selection: chosen}).run(ctx, progress)
}

// Move puts messages into a queue or an address that exists, each in one atomic step.
func (o Operator) Move(ctx context.Context, chosen Selection, to string, progress func(report.Progress)) (report.Progress, error) {
	if _, err := o.queue(chosen.Queue, access.Edit); err != nil {
		return report.Progress{}, err
	}
	target, addressName := message.Destination{Name: to}, to
	if q, err := o.find(to); err == nil {
		target, addressName = q.destination(), q.Address
	} else if o.broker.registry.address(to) == nil {
		return report.Progress{}, fmt.Errorf("%w: there is no queue or address %.200q to move to", ErrNotFound, to)
	}
	fixed := func(*envelope.Envelope) (message.Destination, string) { return target, addressName }
	return (&repair{Operator: o, Selection: chosen, destination: fixed}).run(ctx, progress)
}

// Replay moves dead and expired messages back to the queues that they came from.
func (o Operator) Replay(ctx context.Context, chosen Selection, progress func(report.Progress)) (report.Progress, error) {
	return (&repair{Operator: o, Selection: chosen, destination: o.origin}).run(ctx, progress)
}

func (q *queue) destination() message.Destination {
	return message.Destination{Name: q.Address + "::" + q.Name, Kind: q.kind()}
}

func (o Operator) origin(sent *envelope.Envelope) (to message.Destination, addressName string) {
	marks := sent.Fields().Properties
	text := func(name string) string {
		value, _ := marks.Get(name)
		text, _ := value.(string)
		return text
	}
	queueName, addressName := text(envelope.OriginalQueueProperty), text(envelope.OriginalAddressProperty)
	if isInternal(queueName) {
		// It died between two nodes, and no longer says whether it was for a queue or for subscriptions.
		if !o.broker.remote.hasQueue(addressName) || o.broker.remote.mayBeForTopic(queueName, addressName) {
			return to, ""
		}
		return message.Destination{Name: addressName, Kind: message.Queue}, addressName
	}
	if q, err := o.find(queueName); err == nil {
		return q.destination(), cmp.Or(addressName, q.Address)
	}
	if queueName == addressName {
		// An auto-created queue is deleted once its last message has died.
		return message.Destination{Name: queueName, Kind: message.Queue}, addressName
	}
	return to, ""
}

// mayBeForTopic locks, and reports whether a message in one of the cluster's queues could have been a subscription's.
func (r *Remote) mayBeForTopic(queueName, addressName string) bool {
	if queueName == stagingPrefix+addressName {
		// Only the address's own anycast queue has a staging queue of this name.
		return false
	}
	// After the prefix and the node comes the address, or else the pattern of a wildcard subscription.
	rest, moved := strings.CutPrefix(strings.TrimPrefix(queueName, forwardPrefix), movePrefix)
	node, _, _ := strings.Cut(rest, ".")
	if queueName != forwardingName(moved, node, addressName) && !strings.HasPrefix(queueName, stagingPrefix+addressName+"::") {
		return true
	}
	all := &r.broker.registry
	all.mutex.RLock()
	defer all.mutex.RUnlock()
	a := all.addresses[addressName]
	return a != nil && a.multicast || r.kindsOf(addressName).multicast
}

func (r *repair) run(ctx context.Context, tell func(report.Progress)) (report.Progress, error) {
	q, err := r.Operator.queue(r.Selection.Queue, access.Edit)
	if err != nil {
		return r.progress, err
	}
	if err := checkNotInternal(q.Name); err != nil && r.destination != nil {
		return r.progress, err
	}
	if r.filter, err = parseSelector(r.Filter); err != nil {
		return r.progress, err
	}
	r.ids, r.system = map[uint64]bool{}, access.System()
	for _, id := range r.IDs {
		r.ids[id] = true
	}
	if len(r.ids) > 0 {
		r.Limit = min(cmp.Or(max(r.Limit, 0), never), int64(len(r.ids)))
	}
	r.sweep, r.progress.Total = q.newSweep()
	for started := time.Now(); err == nil && !r.done && r.room() > 0; {
		if r.inLanes() {
			err = r.takeWaiting(ctx)
		} else {
			err = r.takeScheduled(ctx)
		}
		if tell != nil {
			sofar := r.progress
			sofar.Destinations = maps.Clone(sofar.Destinations)
			tell(sofar)
		}
		if err == nil && r.PerSecond > 0 && !r.Preview && r.room() > 0 && r.progress.Scanned < r.progress.Total {
			due := started.Add(time.Duration(min(float64(r.progress.Matched)/r.PerSecond, 1e9) * float64(time.Second)))
			err = r.broker.rest(ctx, time.Until(due), nil)
		}
	}
	return r.progress, cmp.Or(err, r.broker.barrier())
}

// room is how many messages the next batch may have.
func (r *repair) room() int {
	room := int64(maxRepairMessages)
	if r.PerSecond > 0 && !r.Preview {
		room = int64(max(min(r.PerSecond/10, maxRepairMessages), 1))
	}
	if r.Limit > 0 {
		room = min(room, r.Limit-r.progress.Matched)
	}
	return int(room)
}

// picker returns a function that adds a message to a batch if it is selected.
func (r *repair) picker(batch *[]picked) func(one entry) (taken, more bool) {
	room, bytes := r.room(), int64(0)
	return func(one entry) (taken, more bool) {
		r.progress.Scanned++
		offered := candidate{envelope: one.content.envelope}
		if len(r.ids) > 0 && !r.ids[offered.envelope.ID] || !offered.matches(r.filter) {
			return false, true
		}
		*batch, bytes = append(*batch, picked{entry: one}), bytes+offered.envelope.Bytes()
		return true, len(*batch) < room && bytes < maxRepairBytes
	}
}

func (r *repair) takeWaiting(ctx context.Context) error {
	q := r.sweep.queue
	var batch []picked
	pick := r.picker(&batch)
	err := r.stepLanes(ctx, func(at place) bool {
		if !at.isReady() {
			return true
		}
		taken, more := pick(entry{at.ticket().key(), *at.slot()})
		if taken && !r.Preview {
			q.markBusy(at)
			batch[len(batch)-1].group = q.holdGroup(at.slot().envelope)
		}
		return more
	})
	if err == nil {
		err = r.dispose(ctx, batch)
	}
	q.lock()
	defer q.unlock()
	if q.deleted || r.Preview {
		return err
	}
	for _, one := range batch {
		if at, _ := q.find(ticketOf(one.key)); one.leaves {
			q.retire(at)
		} else {
			q.requeue(at, 0)
		}
		q.releaseGroup(one.content.envelope, one.group)
	}
	q.dispatch()
	return err
}

func (r *repair) takeScheduled(ctx context.Context) error {
	q := r.sweep.queue
	// No message may fall due between being read and being removed.
	q.lock()
	busy := q.schedule.promoting
	q.schedule.promoting = true
	q.unlock()
	if busy {
		return r.broker.rest(ctx, sweepRetry, nil)
	}
	var batch []picked
	pick := r.picker(&batch)
	err := r.stepScheduled(func(one entry) bool {
		_, more := pick(one)
		return more
	})
	if err == nil {
		err = r.dispose(ctx, batch)
	}
	var gone []entry
	for _, one := range batch {
		if one.leaves && !r.Preview {
			gone = append(gone, one.entry)
		}
	}
	q.forgetPromoted(gone)

	q.lock()
	defer q.unlock()
	q.schedule.promoting = false
	if q.deleted {
		return cmp.Or(err, q.errDeleted())
	}
	q.promoteWhenDue()
	return cmp.Or(err, ctx.Err())
}

// dispose decides which messages leave, and takes those out of the durable store in
// the same atomic batch that has them arrive elsewhere. Some may leave despite an error.
func (r *repair) dispose(ctx context.Context, batch []picked) (stopped error) {
	q, changes := r.sweep.queue, r.broker.newPlan()
	changes.atomic = true
	var path route
	for index := range batch {
		one := &batch[index]
		if r.destination == nil {
			one.leaves = true
		} else if stopped = r.forward(ctx, changes, &path, one); stopped != nil {
			batch = batch[:index]
			break
		}
		if one.leaves && !r.Preview && one.content.flags&storedFlag != 0 {
			changes.batch.Removals = append(changes.batch.Removals, q.position(one.key))
		}
	}
	if err := changes.executeAndWait(); err != nil {
		for index := range batch {
			batch[index].leaves = false
		}
		return err
	}
	before := r.progress.Matched
	for _, one := range batch {
		r.count(one)
	}
	if dropped := r.progress.Matched - before; r.destination == nil && !r.Preview {
		r.broker.drops[purged].Add(dropped)
		q.lock()
		q.counters.Dropped += dropped
		q.unlock()
	}
	return stopped
}

// forward adds a message to the plan, if it has somewhere to go.
func (r *repair) forward(ctx context.Context, changes *plan, path *route, one *picked) error {
	sent := one.content.envelope
	to, addressName := r.destination(sent)
	targetAddress, targetQueue, err := parseName(to.Name)
	if err != nil {
		return nil //nolint:nilerr // it has no origin, and is skipped
	}
	sender := r.who
	if r.manages(targetAddress, targetQueue) {
		sender = r.system
	}
	if one.to = cmp.Or(targetQueue, targetAddress); r.Preview {
		one.leaves = true
		return r.broker.permit(sender, access.Send, targetAddress, targetQueue)
	}
	switch err := r.broker.registry.resolve(path, sender, to, false); {
	case errors.Is(err, ErrForbidden):
		return err
	case err != nil:
		return nil //nolint:nilerr // its origin is gone for good, and it is skipped
	}
	for full, action, cause := path.pressure(); full != nil; full, action, cause = path.pressure() {
		if action == settings.Fail || cause != "" {
			return full.fullError(cause)
		}
		if err := r.broker.rest(ctx, sweepRetry, nil); err != nil {
			return err
		}
	}
	if changes.hold(sent) {
		moved := sent.Amended(envelope.Amendment{})
		moved.Address, moved.Sender, moved.ID, moved.ArrivedAt = addressName, "", r.broker.lastMessageID.Add(1), changes.now
		// One that has expired while it waited must not look like the work of a wrong clock.
		moved.ArrivedAt = min(moved.ArrivedAt, cmp.Or(moved.ExpiresAt, never))
		one.leaves = changes.place(moved, path, false)
	}
	return nil
}

func (r *repair) count(one picked) {
	if !one.leaves {
		r.progress.Skipped++
		return
	}
	r.progress.Matched++
	if _, known := r.progress.Destinations[one.to]; one.to != "" && (known || len(r.progress.Destinations) < maxDestinations) {
		if r.progress.Destinations == nil {
			r.progress.Destinations = map[string]int64{}
		}
		r.progress.Destinations[one.to]++
	}
}
