package archive

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/journal"
)

const (
	// The folders of a data directory.
	journalName = "journal"
	partialName = "journal.partial"

	// A batch is applied once it has this much.
	batchBytes = 4 << 20
	batchItems = 8192
)

// Restore makes the journal of a data directory, which must have none, from a
// backup or an export. The journal appears whole or not at all.
func Restore(input io.Reader, dataDirectory string, progress Progress) (Totals, error) {
	return createJournal(fromArchive(input), dataDirectory, progress)
}

func createJournal(from source, dataDirectory string, progress Progress) (Totals, error) {
	final, partial := filepath.Join(dataDirectory, journalName), filepath.Join(dataDirectory, partialName)
	if _, err := os.Lstat(final); err == nil {
		return Totals{}, fmt.Errorf("%s already has a journal, and nothing is ever overwritten; choose a new directory, or stop its broker and move %s away", dataDirectory, final)
	}
	if _, err := os.Lstat(partial); err == nil {
		return Totals{}, fmt.Errorf("%s is another copy that is under way or was killed; wait for it, or remove it", partial)
	}
	target, err := journal.Open(journal.Options{Directory: partial})
	if err != nil {
		return Totals{}, err
	}
	totals, err := transfer(from, &loader{store: target}, progress)
	if err = errors.Join(err, target.Close()); err == nil {
		err = os.Rename(partial, final)
	}
	if err != nil {
		return totals, errors.Join(err, os.RemoveAll(partial))
	}
	return totals, SyncDirectory(dataDirectory)
}

// SyncDirectory makes a rename safe.
func SyncDirectory(path string) error {
	directory, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(directory.Sync(), directory.Close())
}

// loader is the sink that fills an empty store.
type loader struct {
	store        store.Store
	batch        store.Batch
	bytes, items int
	entries      int64
}

func (l *loader) begin(header) error { return nil }

func (l *loader) record(record store.Record) error {
	record.Value = bytes.Clone(record.Value)
	l.batch.Records = append(l.batch.Records, record)
	return l.added(len(record.Key) + len(record.Value))
}

// queue brings each rank to its next sequence with an entry that is removed at
// once, so that the queue never gives out a number that a record still names.
func (l *loader) queue(described queue) error {
	l.batch.CreatedQueues = append(l.batch.CreatedQueues, described.id)
	for rank, next := range described.next {
		if next > 0 {
			last := placement(described.id, uint64(rank), next-1, 0)
			l.batch.Messages = append(l.batch.Messages, store.Message{Placements: []store.Placement{last}})
			l.batch.Removals = append(l.batch.Removals, last.Position)
		}
	}
	return l.added(0)
}

func (l *loader) message(m message) error {
	// Removals come last in a batch, and would take the real entries too.
	if len(l.batch.Removals) > 0 {
		if err := l.flush(); err != nil {
			return err
		}
	}
	stored := store.Message{Parts: [3][]byte{bytes.Clone(m.data)}, Placements: slices.Clone(m.placements)}
	if m.body != nil {
		writer, err := l.store.CreateBody()
		if err != nil {
			return err
		}
		if err = m.eachChunk(func(chunk []byte) error { _, err := writer.Write(chunk); return err }); err == nil {
			stored.Body, err = writer.Finish(true)
		}
		if err != nil {
			writer.Abort()
			return err
		}
	}
	l.entries += int64(len(m.placements))
	l.batch.Messages = append(l.batch.Messages, stored)
	return l.added(len(m.data) + 32*len(m.placements))
}

func (l *loader) added(size int) error {
	if l.bytes, l.items = l.bytes+size, l.items+1; l.bytes < batchBytes && l.items < batchItems {
		return nil
	}
	return l.flush()
}

func (l *loader) flush() error {
	// A store refuses only batches with messages when it is full, and lets others wait for ever.
	l.batch.Messages = append(l.batch.Messages, store.Message{})
	done := make(chan error, 1)
	l.store.Apply(&l.batch, func(err error) { done <- err })
	err := <-done
	for _, stored := range l.batch.Messages {
		if stored.Body != nil {
			stored.Body.Release()
		}
	}
	l.batch.Reset()
	l.bytes, l.items = 0, 0
	return err
}

func (l *loader) end() error {
	if err := l.flush(); err != nil {
		return err
	}
	missing := l.entries
	for _, summary := range l.store.Queues() {
		for _, rank := range summary.Ranks {
			missing -= rank.Count
		}
	}
	if missing != 0 {
		return fmt.Errorf("%w: %d messages have the queue, rank and sequence of another", ErrDamaged, missing)
	}
	return nil
}
