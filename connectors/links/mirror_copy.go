package links

import (
	"bytes"
	"context"
	"io"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// copying is one worker's turn at one queue of a mirror's source.
type copying struct {
	mirror *mirror
	peer   *Peer
	queue  *changedQueue
	// left is what the target has not confirmed.
	left  spans
	whole bool

	stored  core.StoredQueue
	indexes []*index
	// fromTarget is the index of the copies that came the other way, if any.
	fromTarget *index
}

// round is an update with the entries behind its offers.
type round struct {
	update
	entries []store.Entry
	// scanned counts also the entries that are not on offer.
	scanned, bytes int
	bodyBytes      int64
	rest           spans
}

func (job *copying) run(ctx context.Context) error {
	links, name := job.mirror.links, job.queue.name
	var found bool
	if job.stored, found = links.broker.FindStoredQueue(name); !found || !job.mirror.changes.wants(name, job.stored.Address) {
		_, err := job.peer.Call(ctx, mirrorCall(dropCall, name))
		return err
	}
	for len(job.left) > 0 {
		next, err := job.gather()
		if err == nil {
			err = job.send(ctx, next)
		}
		if err != nil {
			return err
		}
		job.left = next.rest
	}
	return nil
}

// gather reads the first of what is left.
func (job *copying) gather() (*round, error) {
	next := &round{update: update{definition: job.stored.Definition}, rest: slices.Clone(job.left)}
	for len(next.rest) > 0 && max(next.scanned, len(next.taken)) < updateMessages && next.bytes < updateBytes && next.bodyBytes < updateBodyBytes {
		read, err := job.read(next, next.rest[0])
		if err != nil {
			return nil, err
		}
		if next.spans = append(next.spans, read); read == next.rest[0] {
			next.rest = next.rest[1:]
			continue
		}
		next.rest[0].from = read.to
		break
	}
	next.borrowed = job.fromTarget != nil && job.fromTarget.Created
	return next, nil
}

// read adds the start of a span to a round, and returns that part.
func (job *copying) read(next *round, part span) (span, error) {
	tracked := job.mirror.links.store
	job.fromTarget = indexFrom(job.peer.NodeID(), tracked.indexesOf(job.stored.ID))
	copies, err := job.copiesFromTarget(&part, updateMessages-len(next.taken))
	if err != nil {
		return part, err
	}
	entries, err := tracked.scan(job.stored.ID, &part, store.Limit{Count: updateMessages - next.scanned, Bytes: updateBytes - next.bytes})
	if err != nil {
		return part, err
	}
	// After the scan, as the first copy may have come during it.
	job.indexes = tracked.indexesOf(job.stored.ID)
	target := trailStep(job.peer.NodeID())
	for _, entry := range entries {
		if next.bodyBytes >= updateBodyBytes {
			part.to = entry.Key
			break
		}
		id, sender := envelope.Peek(entry.Data)
		mark, trail := core.Mark{Key: entry.Key, ID: id}, readOrigin(sender, job.indexes).trail
		delete(copies, mark)
		next.scanned, next.bytes = next.scanned+1, next.bytes+len(entry.Data)
		if hasBeenOn(trail, target) || len(trail) >= maxTrailBytes {
			continue
		}
		offered := offer{mark: mark, trail: trail}
		if entry.Body != nil {
			next.bodyBytes += entry.Body.Size()
		} else if !job.whole && id > job.queue.newestID && !isLarge(entry) {
			offered.stored = entry.Data
		}
		next.offers, next.entries = append(next.offers, offered), append(next.entries, entry)
	}
	if len(copies) == 0 {
		return part, nil
	}
	return job.addTaken(next, part, copies)
}

// addTaken adds to a round those missing copies that were acked here, and may shorten the span.
// They are in the index both before and after the scan: an entry comes with its copy, and goes
// ahead of it when the target removes that.
func (job *copying) addTaken(next *round, part span, missing map[core.Mark]core.Mark) (span, error) {
	still, err := job.copiesFromTarget(&part, 2*updateMessages)
	for here, there := range missing {
		if _, found := still[here]; found {
			next.taken = append(next.taken, there)
		}
	}
	for len(next.offers) > 0 && !next.offers[len(next.offers)-1].mark.Key.Less(part.to) {
		next.offers, next.entries = next.offers[:len(next.offers)-1], next.entries[:len(next.entries)-1]
	}
	return part, err
}

// copiesFromTarget maps the marks here to those there. It may shorten the span.
func (job *copying) copiesFromTarget(part *span, most int) (map[core.Mark]core.Mark, error) {
	copies := map[core.Mark]core.Mark{}
	if job.fromTarget == nil {
		return copies, nil
	}
	entries, err := job.mirror.links.store.scan(job.fromTarget.backward(), part, store.Limit{Count: most, Bytes: updateBytes})
	for _, entry := range entries {
		paired := readPairing(entry, false)
		copies[paired.here] = paired.there
	}
	return copies, err
}

// scan shortens the span to the part of which it returns all entries.
func (tracked *TrackedStore) scan(queue store.QueueID, part *span, limit store.Limit) ([]store.Entry, error) {
	entries, more, err := tracked.Scan(queue, part.from, part.to, limit)
	if more && len(entries) > 0 {
		part.to = after(entries[len(entries)-1].Key)
	}
	return entries, err
}

func isLarge(entry store.Entry) bool { return entry.Body != nil || len(entry.Data) > bodyCallBytes }

// send makes an update, and makes it again with the messages that the target asks for.
func (job *copying) send(ctx context.Context, next *round) error {
	changes, q := job.mirror.changes, job.queue
	for asked := false; ; asked = true {
		answer, err := job.peer.Call(ctx, next.append(mirrorCall(updateCall, q.name)))
		if err != nil {
			return err
		}
		in := fields{rest: answer}
		// Every answer names the index, so the news of a new one cannot be lost with a connection.
		if there := in.number(); there != 0 && there != q.targetIndex {
			if q.targetIndex = there; job.left[0] != everything {
				job.doubt()
			}
		}
		if placed := int(min(in.number(), updateMessages)); len(in.rest) == 0 {
			job.mirror.copied.Add(int64(placed))
			if job.whole {
				placed = next.scanned
			}
			changes.advance(q, placed)
			for _, one := range next.offers {
				q.newestID = max(q.newestID, one.mark.ID)
			}
			return in.err()
		}
		if asked {
			return errMalformed
		}
		if err := job.supply(ctx, next, &in); err != nil {
			return err
		}
	}
}

// doubt follows the news that the target has lost the queue.
func (job *copying) doubt() {
	facts, _ := job.mirror.links.broker.FindQueue(job.queue.name)
	changes := job.mirror.changes
	changes.mutex.Lock()
	defer changes.mutex.Unlock()
	changes.markWhole(job.queue, facts.Messages)
}

func (job *copying) supply(ctx context.Context, next *round, wanted *fields) error {
	gone := map[store.Key]bool{}
	for len(wanted.rest) > 0 {
		at := wanted.number()
		if at >= uint64(len(next.entries)) {
			return errMalformed
		}
		entry := next.entries[at]
		if !isLarge(entry) {
			next.offers[at].stored = entry.Data
		} else if sent, err := job.sendLarge(ctx, entry); err != nil {
			return err
		} else if !sent {
			gone[entry.Key] = true
		}
	}
	next.offers = slices.DeleteFunc(next.offers, func(one offer) bool { return gone[one.mark.Key] })
	return wanted.err()
}

// sendLarge sends a message ahead of its update, unless it has been acked meanwhile.
func (job *copying) sendLarge(ctx context.Context, entry store.Entry) (sent bool, err error) {
	loaded, err := (&envelope.Loader{Codecs: job.mirror.links.codecs}).Load(entry.Data)
	if err != nil {
		return false, err
	}
	parts, _ := loaded.Stored(nil)
	head, body := slices.Concat(parts[0], parts[1]), io.NewSectionReader(bytes.NewReader(parts[2]), 0, int64(len(parts[2])))
	if len(head) > MaxBodyBytes/2 {
		job.mirror.links.log.Warn("A message has too many properties to be mirrored", "queue", job.queue.name, "bytes", len(head))
		return false, nil
	}
	if entry.Body != nil {
		if !entry.Body.Hold() {
			return false, nil
		}
		defer entry.Body.Release()
		body = io.NewSectionReader(entry.Body, 0, entry.Body.Size())
	}
	for left := body.Size(); head != nil || left > 0; head = nil {
		size := int(min(left, bodyCallBytes))
		left -= int64(size)
		call := appendBytes(appendNumbers(mirrorCall(bodyCall, job.queue.name), entry.Key.Rank, entry.Key.Sequence, uint64(left)), head)
		call = slices.Grow(call, size)[:len(call)+size]
		if _, err := io.ReadFull(body, call[len(call)-size:]); err != nil {
			return false, err
		}
		if _, err := job.peer.Call(ctx, call); err != nil {
			return false, err
		}
	}
	return true, nil
}
