package links

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// target is the receiving end of a mirror's connection. Each call has a goroutine,
// and one call at a time has a queue.
type target struct {
	links *Links
	peer  *Peer
	// callers bounds the goroutines.
	callers chan struct{}
	working sync.WaitGroup

	mutex sync.Mutex
	// uploads holds, by queue, the large messages that await their update.
	uploads map[string]uploads
}

func (links *Links) acceptMirror(peer *Peer) (Handler, error) {
	if peer.NodeID() == links.broker.NodeID() {
		return Handler{}, errors.New("the mirror has the source's node id: it is the same broker, or was started on a copy of its data")
	}
	accepted := &target{links: links, peer: peer, callers: make(chan struct{}, 2*mirrorWorkers), uploads: map[string]uploads{}}
	return Handler{Received: accepted.receive, Closed: accepted.closed}, accepted.permit()
}

func (target *target) permit() error {
	if !target.peer.Manages() {
		return fmt.Errorf("%w: a mirror's user needs the permission to manage the broker", core.ErrForbidden)
	}
	return nil
}

func (target *target) receive(call []byte, reply func([]byte, error)) {
	if reply == nil {
		return
	}
	select {
	case target.callers <- struct{}{}:
		target.working.Go(func() {
			answer, err := target.answer(&fields{rest: call})
			<-target.callers
			reply(answer, err)
		})
	default:
		reply(nil, fmt.Errorf("%w: a mirror may make %d calls at once", core.ErrLimit, cap(target.callers)))
	}
}

// closed may wait, as the peer has nothing left to do.
func (target *target) closed(error) {
	target.working.Wait()
	for _, left := range target.uploads {
		left.release()
	}
}

func (target *target) answer(in *fields) ([]byte, error) {
	links, source := target.links, target.peer.NodeID()
	if err := target.permit(); err != nil {
		return nil, err
	}
	call := in.number()
	if call == runCall {
		for _, name := range links.store.copiedFrom(source) {
			if err := target.peer.Notify([]byte(name)); err != nil {
				return nil, err
			}
		}
		return []byte(links.run), nil
	}
	name := string(in.bytes())
	release := links.claim(mirrorService + strconv.Quote(source) + name)
	if release == nil {
		return nil, fmt.Errorf("%w: an earlier connection is still at work on this queue", core.ErrInUse)
	}
	defer release()
	switch call {
	case updateCall:
		got, err := in.update()
		if err != nil {
			return nil, err
		}
		return target.update(name, &got)
	case bodyCall:
		return nil, target.receiveBody(name, in)
	case dropCall:
		target.takeUploads(name).release()
		if err := target.drop(name); err != nil {
			return nil, err
		}
		return nil, links.broker.Barrier()
	}
	return nil, errMalformed
}

// provide returns the index of a queue.
func (target *target) provide(name string, definition []byte) (*index, error) {
	links, source := target.links, target.peer.NodeID()
	id, likeness, err := links.broker.ProvideCopy(name, definition)
	if err != nil {
		return nil, err
	}
	found := indexFrom(source, links.store.indexesOf(id))
	switch {
	case found == nil:
		found = &index{Source: source, Name: name, Queue: id, Created: likeness == core.Created}
		links.store.addIndex(found)
	case found.Created && likeness == core.Unlike:
		// The source has made it anew.
		if err := target.drop(name); err != nil {
			return nil, err
		}
		return target.provide(name, definition)
	}
	return found, nil
}

// update makes the copies within some spans equal to what the source holds there. Its
// answer has the id of the index, how many were placed, and which offers it needs first.
func (target *target) update(name string, got *update) ([]byte, error) {
	broker := target.links.broker
	large := target.takeUploads(name)
	defer large.release()
	// A queue that was deleted here must not come back for the sake of its own copy.
	if _, found := broker.FindStoredQueue(name); !found && got.borrowed && len(got.offers) == 0 {
		return appendNumbers(nil, 0, 0), nil
	}
	kept, err := target.provide(name, got.definition)
	if err != nil {
		return nil, err
	}
	missing := make(map[core.Mark]bool, len(got.offers))
	for _, one := range got.offers {
		missing[one.mark] = true
	}
	for _, part := range got.spans {
		if err := target.compare(kept, part, missing); err != nil {
			return nil, err
		}
	}
	var wanted []byte
	for at, one := range got.offers {
		if missing[one.mark] && len(one.stored) == 0 && !large.has(one.mark) {
			wanted = appendNumbers(wanted, uint64(at))
		}
	}
	// None is placed before all are here, so that they keep their order.
	if len(wanted) > 0 {
		return append(appendNumbers(nil, uint64(kept.Forward), 0), wanted...), nil
	}
	if err := broker.RemoveMarked(name, got.taken); err != nil {
		return nil, err
	}
	copies, err := target.copies(kept, got.offers, missing, large)
	if err != nil {
		return nil, err
	}
	if len(copies) > 0 {
		err = broker.PlaceCopies(name, kept.Queue, copies)
	} else {
		err = broker.Barrier()
	}
	return appendNumbers(nil, uint64(kept.Forward), uint64(len(copies))), err
}

func (target *target) copies(kept *index, offers []offer, missing map[core.Mark]bool, large uploads) (copies []*envelope.Envelope, _ error) {
	loader, step := envelope.Loader{Codecs: target.links.codecs}, trailStep(kept.Source)
	for _, one := range offers {
		if !missing[one.mark] {
			continue
		}
		var loaded *envelope.Envelope
		var err error
		if uploaded := large[one.mark.Key]; len(one.stored) == 0 {
			loaded, err = uploaded.envelope, uploaded.malformed
		} else {
			loaded, err = load(&loader, one.stored, true)
		}
		if missing[one.mark] = false; err != nil {
			target.links.log.Warn("A mirror's source sent a message that cannot be kept", "queue", kept.Name, "peer", target.peer.Name(), "error", err)
			continue
		}
		if err := target.checkSize(uint64(len(loaded.Body))); err != nil {
			return nil, err
		}
		if one.mark.Key.Rank < store.Priorities {
			loaded.DeliverAt = 0
		}
		loaded.Sender = origin{kept, one.mark, append(one.trail, step...)}.sender()
		copies = append(copies, loaded)
	}
	return copies, nil
}

// checkSize has the queue wait, since the lag would not show a message that was left out.
func (target *target) checkSize(bodyBytes uint64) error {
	if limit := uint64(target.links.broker.Config().MaxMessageSize); bodyBytes > limit {
		return fmt.Errorf("%w: a body of %d bytes, and the mirror's max-message-size is %d; raise that, or take the message out of the queue",
			core.ErrTooLarge, bodyBytes, limit)
	}
	return nil
}

// compare removes the copies in a span that are not on offer, and strikes the others from missing.
func (target *target) compare(kept *index, whole span, missing map[core.Mark]bool) error {
	for whole.from.Less(whole.to) {
		part := whole
		entries, err := target.links.store.scan(kept.Forward, &part, store.Limit{Count: updateMessages, Bytes: updateBytes})
		var stale []pairing
		for _, entry := range entries {
			paired := readPairing(entry, true)
			if _, offered := missing[paired.there]; offered {
				missing[paired.there] = false
			} else {
				stale = append(stale, paired)
			}
		}
		if err != nil {
			return err
		}
		if err := target.remove(kept, stale); err != nil {
			return err
		}
		whole.from = part.to
	}
	return nil
}

// remove takes out some copies between their two entries. The backward one goes first,
// so that the removal does not return to the source as an ack, and the forward one
// last, so that after a crash the copy is found again.
func (target *target) remove(kept *index, stale []pairing) error {
	if len(stale) == 0 {
		return nil
	}
	tracked := target.links.store
	var backward, forward store.Batch
	marks := make([]core.Mark, len(stale))
	for at, one := range stale {
		marks[at] = one.here
		backward.Removals = append(backward.Removals, store.Position{Queue: kept.backward(), Key: one.here.Key})
		forward.Removals = append(forward.Removals, store.Position{Queue: kept.Forward, Key: one.there.Key})
	}
	tracked.Store.Apply(&backward, nil)
	if err := target.links.broker.RemoveMarked(kept.Name, marks); err != nil {
		return err
	}
	// A scheduled copy becomes due at the very time that the source's does, and may have moved.
	for _, one := range stale {
		if one.here.Key.Rank < store.Priorities {
			continue
		}
		now, _, err := tracked.Scan(kept.Forward, one.there.Key, after(one.there.Key), store.Limit{Count: 1, Bytes: 1})
		if len(now) > 0 && readPairing(now[0], true) != one {
			err = cmp.Or(err, target.remove(kept, []pairing{readPairing(now[0], true)}))
		}
		if err != nil {
			return err
		}
	}
	tracked.Store.Apply(&forward, nil)
	return nil
}

// drop removes the copies of a queue that the source no longer has.
func (target *target) drop(name string) error {
	links := target.links
	stored, _ := links.broker.FindStoredQueue(name)
	kept := indexFrom(target.peer.NodeID(), links.store.indexesOf(stored.ID))
	if kept == nil {
		return nil
	}
	if err := target.compare(kept, everything, nil); err != nil {
		return err
	}
	if kept.Created {
		links.broker.DeleteCopy(name, kept.Queue)
	}
	links.store.dropIndex(kept)
	return nil
}
