// Package archive copies a store's content: to and from a backup, to and from a
// readable export, and out of a damaged directory. It is a part of the broker and
// not for import.
//
// Every copy joins a source to a sink, and holds one message at a time.
package archive

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/store"
)

// chunkBytes is how much of a large body is moved at a time.
const chunkBytes = 256 << 10

var (
	// ErrNoJournal refuses the backup of a store that has no snapshots.
	ErrNoJournal = errors.New("this broker keeps no journal to back up: back up a PostgreSQL store with pg_dump, and a broker without persistence has nothing to keep")
	// ErrDamaged is wrapped by every report of an archive that is not whole.
	ErrDamaged = errors.New("the archive is damaged")

	errCutShort = fmt.Errorf("%w: it ends too soon, and so is not a whole copy", ErrDamaged)
)

// Progress, unless nil, is told now and then how many of the queues' bytes are done.
// Its error stops the work.
type Progress func(doneBytes, totalBytes int64) error

// Totals describe what was copied. A message counts once for each of its queues.
type Totals struct {
	TakenAt  time.Time `json:"takenAt"`
	Queues   int64     `json:"queues"`
	Messages int64     `json:"messages"`
	Records  int64     `json:"records"`
	Bytes    int64     `json:"bytes"`
}

// A sink gets its calls in the order of these methods.
type sink interface {
	begin(header) error
	record(store.Record) error
	queue(queue) error
	message(message) error
	end() error
}

// A source calls end only if it has given all that it has.
type source func(sink) error

type header struct {
	TakenAt time.Time `json:"takenAt"`
	// Bytes is about what the messages will add up to.
	Bytes int64 `json:"bytes"`
}

type queue struct {
	id store.QueueID
	// next has the NextSequence of each rank.
	next [store.Priorities + 1]uint64
}

// message is valid for the length of a call, which must read body to its end.
type message struct {
	data       []byte
	placements []store.Placement
	body       io.Reader // nil unless the message is large
	bodyBytes  int64
}

// Backup writes a running store's content as it is at this moment. It writes
// nothing until it has its snapshot.
func Backup(output io.Writer, from store.Store) error {
	journal, ok := from.(store.Snapshotter)
	if !ok {
		return ErrNoJournal
	}
	snapshot, err := journal.Snapshot()
	if err != nil {
		return err
	}
	return errors.Join(fromSnapshot(snapshot)(newBackupWriter(output)), snapshot.Close())
}

// Verify reads a backup or an export to its end, and fails unless it is whole.
func Verify(input io.Reader, progress Progress) (Totals, error) {
	return transfer(fromArchive(input), discard{}, progress)
}

func fromSnapshot(snapshot store.Snapshot) source {
	return func(to sink) error {
		head, summaries := header{TakenAt: time.Now().UTC().Truncate(time.Millisecond)}, snapshot.Queues()
		for _, summary := range summaries {
			for _, rank := range summary.Ranks {
				head.Bytes += rank.DataBytes + rank.BodyBytes
			}
		}
		if err := to.begin(head); err != nil {
			return err
		}
		if err := snapshot.Records(to.record); err != nil {
			return err
		}
		for _, id := range slices.Sorted(maps.Keys(summaries)) {
			described := queue{id: id}
			for number, rank := range summaries[id].Ranks {
				described.next[number] = rank.NextSequence
			}
			if err := to.queue(described); err != nil {
				return err
			}
		}
		err := snapshot.Messages(func(stored store.Message) error {
			found := message{data: stored.Parts[0], placements: stored.Placements}
			if stored.Body != nil {
				found.body, found.bodyBytes = io.NewSectionReader(stored.Body, 0, stored.Body.Size()), stored.Body.Size()
			}
			return to.message(found)
		})
		if err != nil {
			return err
		}
		return to.end()
	}
}

// eachChunk reads a large body to its end.
func (m message) eachChunk(use func([]byte) error) error {
	if m.body == nil {
		return nil
	}
	buffer := make([]byte, min(m.bodyBytes, chunkBytes))
	for left := m.bodyBytes; left > 0; left -= chunkBytes {
		chunk := buffer[:min(left, chunkBytes)]
		if _, err := io.ReadFull(m.body, chunk); err != nil {
			return err
		}
		if err := use(chunk); err != nil {
			return err
		}
	}
	return nil
}

// chunkReader is a large body that comes in pieces.
type chunkReader struct {
	next      func() ([]byte, error)
	leftBytes int64
	chunk     []byte
}

func (r *chunkReader) Read(target []byte) (read int, err error) {
	if len(r.chunk) == 0 {
		if r.leftBytes == 0 {
			return 0, io.EOF
		}
		if r.chunk, err = r.next(); err != nil {
			return 0, err
		}
		if r.leftBytes -= int64(len(r.chunk)); r.leftBytes < 0 {
			return 0, fmt.Errorf("%w: a large body is longer than its message says", ErrDamaged)
		}
	}
	read = copy(target, r.chunk)
	r.chunk = r.chunk[read:]
	return read, nil
}

type discard struct{}

func (discard) begin(header) error        { return nil }
func (discard) record(store.Record) error { return nil }
func (discard) queue(queue) error         { return nil }
func (discard) message(m message) error   { return m.eachChunk(func([]byte) error { return nil }) }
func (discard) end() error                { return nil }

// queueNames learns the names of queues from their stored definitions.
type queueNames map[store.QueueID]string

func (names queueNames) learn(record store.Record) {
	var defined struct{ ID store.QueueID }
	if record.Space == store.QueueSpace && json.Unmarshal(record.Value, &defined) == nil {
		names[defined.ID] = record.Key
	}
}
