package archive

import (
	"fmt"
	"io"

	"github.com/trivium-mq/trivium/core/store"
)

func transfer(from source, to sink, progress Progress) (Totals, error) {
	counted := &tally{sink: to, progress: progress, queues: map[store.QueueID]bool{}}
	err := from(counted)
	return counted.totals, err
}

// tally counts what passes, and refuses a message that a store would quietly ignore.
type tally struct {
	sink
	progress   Progress
	totals     Totals
	totalBytes int64
	queues     map[store.QueueID]bool
}

func (t *tally) begin(head header) error {
	t.totals.TakenAt, t.totalBytes = head.TakenAt, head.Bytes
	return t.sink.begin(head)
}

func (t *tally) record(record store.Record) error {
	t.totals.Records++
	return t.sink.record(record)
}

func (t *tally) queue(described queue) error {
	if t.queues[described.id] {
		return fmt.Errorf("%w: it has queue %d twice", ErrDamaged, described.id)
	}
	t.queues[described.id] = true
	t.totals.Queues++
	return t.sink.queue(described)
}

func (t *tally) message(m message) error {
	for _, placement := range m.placements {
		if !t.queues[placement.Queue] {
			return fmt.Errorf("%w: a message is in queue %d, which does not come before it", ErrDamaged, placement.Queue)
		}
	}
	copies := int64(len(m.placements))
	t.totals.Messages += copies
	if err := t.add(copies * int64(len(m.data))); err != nil {
		return err
	}
	if m.body != nil {
		m.body = &meteredBody{m.body, t, copies}
	}
	return t.sink.message(m)
}

func (t *tally) add(size int64) error {
	if t.totals.Bytes += size; t.progress == nil {
		return nil
	}
	return t.progress(t.totals.Bytes, t.totalBytes)
}

type meteredBody struct {
	body   io.Reader
	tally  *tally
	copies int64
}

func (m *meteredBody) Read(target []byte) (int, error) {
	read, err := m.body.Read(target)
	if stopped := m.tally.add(m.copies * int64(read)); stopped != nil {
		return 0, stopped
	}
	return read, err
}
