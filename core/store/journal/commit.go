package journal

import (
	"errors"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
)

// answer is a batch's callback, with the reason if the batch was not taken.
type answer struct {
	done func(error)
	err  error
}

// runWriter is group commit: whatever arrives during one round makes the next.
func (s *Store) runWriter() {
	defer s.inbox.Finish()
	var answers []answer
	for {
		closed := s.inbox.awaitRound()

		s.mutex.Lock()
		staged := s.stage()
		if closed && !staged {
			s.refuseRest()
		}
		answers, s.answers = s.answers, answers[:0]
		unused := s.index.takeUnusedBodies()
		list, end := s.log.segments, s.batchesEnd
		s.mutex.Unlock()

		err := s.log.sync(list, end)
		for _, body := range unused {
			body.Release()
		}
		for _, answer := range answers {
			if answer.err == nil {
				answer.err = err
			}
			answer.done(answer.err)
		}
		clear(answers)

		if closed {
			return
		}
		if !staged {
			s.pause()
			s.inbox.Wake()
		}
	}
}

// stage puts every waiting batch into the log and the index, short of the sync.
// Scans call it too, so that they need not wait for the writer. It reports false
// if even the reserve has run out: the batches then wait for space.
func (s *Store) stage() bool {
	if !s.stageGroup() {
		return false
	}
	s.inbox.exchange(&s.group)
	return s.stageGroup()
}

func (s *Store) stageGroup() bool {
	g := &s.group
	if g.next == len(g.batches) {
		return true
	}
	defer s.reviewLog()
	for _, body := range g.bodies {
		if err := body.makeDurable(); err != nil {
			_ = s.fail(err) // every batch below is answered with it
		}
	}
	if rest := g.batches[g.next:]; !slices.ContainsFunc(rest, func(b pendingBatch) bool { return b.tooLarge }) {
		if err := s.commit(rest); !errors.Is(err, errNoRoom) {
			s.answer(len(rest), err)
		}
	}
	// Short of room, each batch is judged by itself.
	for g.next < len(g.batches) {
		batch, err := g.batches[g.next], errTooLarge
		if !batch.tooLarge {
			err = s.commit(g.batches[g.next : g.next+1])
		}
		if errors.Is(err, errNoRoom) {
			if !batch.hasMessages {
				signal(s.maintenanceWake)
				return false
			}
			err = store.ErrFull
		}
		s.answer(1, err)
	}
	g.reset()
	return true
}

// commit writes the group's next batches as one frame, and applies them. The
// frame's header goes over bytes of the batches before, which are done with.
func (s *Store) commit(batches []pendingBatch) error {
	if err := s.failure(); err != nil {
		return err
	}
	frame := s.group.frame[batches[0].start-frameHeaderBytes : batches[len(batches)-1].end]
	payload, address := frame[frameHeaderBytes:], s.log.head+frameHeaderBytes
	if len(payload) == 0 {
		return nil
	}
	hasMessages := slices.ContainsFunc(batches, func(b pendingBatch) bool { return b.hasMessages })
	// A volatile log is never replayed, so it needs only the bytes that will be read.
	if !s.options.Volatile || hasMessages || slices.ContainsFunc(batches, func(b pendingBatch) bool { return b.hasRecords }) {
		spareBytes := s.index.checkpointBytes()
		if hasMessages {
			spareBytes = s.reserveBytes()
		}
		if err := s.log.makeRoom(uint64(len(frame)) + spareBytes); err != nil {
			return err
		}
		if err := s.log.append(batchFrame, frame); err != nil {
			return err
		}
		s.batchesEnd, s.frameBytes = s.log.head, uint64(len(frame))
	}
	if err := s.index.apply(payload, address); err != nil {
		return s.fail(err)
	}
	return nil
}

func (s *Store) answer(count int, err error) {
	for _, batch := range s.group.batches[s.group.next:][:count] {
		if batch.done != nil {
			s.answers = append(s.answers, answer{batch.done, err})
		}
	}
	s.group.next += count
}

// refuseRest gives up on the batches that were still waiting for space at Close.
func (s *Store) refuseRest() {
	for range 2 {
		s.answer(len(s.group.batches)-s.group.next, store.ErrClosed)
		s.group.reset()
		s.inbox.exchange(&s.group)
	}
}

// reserveBytes is the room that messages must leave: for acks, for compacting a
// segment, for the checkpoints that then free it, and for the one after a crash.
func (s *Store) reserveBytes() uint64 {
	return s.segmentSized(s.log.usedBytes()/2) + 2*s.index.checkpointBytes() + s.index.recoveryBytes()
}

func (s *Store) segmentSized(size uint64) uint64 {
	return min(max(size, s.limits.minSegmentBytes), s.limits.maxSegmentBytes)
}

// reviewLog sets the other goroutines to work after the head has moved.
func (s *Store) reviewLog() {
	if !s.options.Volatile || s.log.head > 0 {
		activity := max(s.log.usedBytes(), s.log.head-s.log.openingHead)
		s.allocator.expect(s.log.head+s.reserveBytes(), s.segmentSized(activity/4), s.frameBytes)
	}
	if s.checkpointOverdue() || len(s.index.dropped) > 0 {
		signal(s.maintenanceWake)
	}
}
