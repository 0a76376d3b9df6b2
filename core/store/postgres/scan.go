package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	// One query reads no more than this, so that it ends well within the timeout.
	queryEntries = 4096
	queryBytes   = 16 << 20
	queryRecords = 1000
)

// borrowedBytes is valid until the next row.
type borrowedBytes = pgtype.DriverBytes

// A scan reads each entry with its chunks, from one snapshot, until $7 bytes are reached.
// An index scan ends only at the first column of a row comparison, so one rank has a form of its own.
const (
	scanHead = `SELECT rank, sequence, attempts, data_bytes, body, tail,
		CASE WHEN item <> 0 THEN ARRAY(SELECT data FROM chunks WHERE chunks.item = found.item ORDER BY position) END
		FROM (SELECT *, sum(data_bytes) OVER (ORDER BY rank, sequence ROWS UNBOUNDED PRECEDING) - data_bytes AS before
			FROM (SELECT * FROM entries WHERE queue = $1 AND `
	scanTail    = ` ORDER BY rank, sequence LIMIT $6) AS first) AS found WHERE before < $7::bigint ORDER BY rank, sequence`
	scanOneRank = scanHead + `rank = $2 AND sequence >= $3 AND rank = $4 AND sequence < $5` + scanTail
	scanRanks   = scanHead + `(rank, sequence) >= ($2, $3) AND (rank, sequence) < ($4, $5)` + scanTail
)

// catchUp waits until the database has every batch that was applied before the call.
func (s *Store) catchUp() error {
	in := &s.inbox
	in.Lock()
	settled := in.newest
	if len(in.waiting) > 0 {
		in.Wake()
	}
	in.Unlock()
	<-settled
	return context.Cause(s.ctx)
}

// Scan implements store.Store.
func (s *Store) Scan(id store.QueueID, from, to store.Key, limit store.Limit) (entries []store.Entry, more bool, err error) {
	if err := s.catchUp(); err != nil {
		return nil, false, err
	}
	s.mutex.Lock()
	q, usualBytes := s.queues[id], int64(1)
	if q != nil {
		counts := q.summary.Ranks[min(from.Rank, store.Priorities)]
		usualBytes = max(counts.DataBytes/max(counts.Count, 1), 1)
	}
	s.mutex.Unlock()
	if q == nil {
		return nil, false, nil
	}
	for count, bytes := int64(max(limit.Count, 1)), int64(max(limit.Bytes, 1)); from.Less(to); {
		// Rows past the limit on bytes would be read in vain, so their number is guessed.
		askedBytes := min(bytes, queryBytes)
		asked := min(count, askedBytes/usualBytes+8, queryEntries)
		var found []store.Entry
		if err := s.persist(s.readers, networkTimeout, func(ctx context.Context, conn *pgx.Conn) (err error) {
			found, err = s.query(ctx, conn, q.number, from, to, asked, askedBytes)
			return err
		}); err != nil {
			return nil, false, err
		}
		var foundBytes int64
		for _, entry := range found {
			foundBytes += int64(len(entry.Data))
		}
		entries = append(entries, found...)
		if count, bytes = count-int64(len(found)), bytes-foundBytes; count == 0 || bytes <= 0 {
			return entries, true, nil
		}
		if int64(len(found)) < asked && foundBytes < askedBytes {
			break
		}
		from, usualBytes = found[len(found)-1].Key.Next(), max(foundBytes/int64(len(found)), 1)
	}
	return entries, false, nil
}

func (s *Store) query(ctx context.Context, conn *pgx.Conn, queue int64, from, to store.Key, count, bytes int64) (entries []store.Entry, err error) {
	var rank, sequence, attempts, dataBytes, large int64
	var tail borrowedBytes
	var chunks [][]byte
	damage, statement := "", scanRanks
	if from.Rank == to.Rank {
		statement = scanOneRank
	}
	err = each(ctx, conn, statement, []any{&rank, &sequence, &attempts, &dataBytes, &large, &tail, &chunks}, func() {
		entry := store.Entry{
			Key: store.Key{Rank: unsigned(rank), Sequence: unsigned(sequence)}, Attempts: uint32(attempts),
			Data: make([]byte, 0, min(max(dataBytes, 0), maxItemBytes)),
		}
		for _, chunk := range chunks {
			entry.Data = append(entry.Data, chunk...)
		}
		if entry.Data = append(entry.Data, tail...); int64(len(entry.Data)) != dataBytes {
			damage = fmt.Sprintf("entry %v of queue number %d has %d of its %d bytes", entry.Key, queue, len(entry.Data), dataBytes)
		}
		if large != 0 {
			entry.Body = s.bodyNumbered(large)
		}
		entries = append(entries, entry)
	}, queue, signed(from.Rank), signed(from.Sequence), signed(to.Rank), signed(to.Sequence), count, bytes)
	if err == nil && damage != "" {
		err = s.missing(ctx, conn, damage)
	}
	return entries, err
}

// bodyNumbered returns one that cannot be held if its last entry has gone since the query began.
func (s *Store) bodyNumbered(number int64) *body {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if found := s.bodies[number]; found != nil {
		return found
	}
	return &body{store: s, number: number}
}

// missing reports damage, unless the rows are gone because another broker has the store.
func (s *Store) missing(ctx context.Context, conn *pgx.Conn, what string) error {
	var ours bool
	if err := conn.QueryRow(ctx, `SELECT epoch = $1 FROM lease`, s.lease.epoch).Scan(&ours); err != nil {
		return err
	}
	if !ours {
		s.lease.end(ErrLeaseLost)
		return finalError{ErrLeaseLost}
	}
	return finalError{errors.New("damaged data in " + s.lease.database.String() + ": " + what)}
}

// Records implements store.Store.
func (s *Store) Records(space store.Space, visit func(key string, value []byte) error) error {
	if err := s.catchUp(); err != nil {
		return err
	}
	type row struct{ Digest, Key, Value []byte }
	for after := []byte{}; ; {
		var page []row
		if err := s.persist(s.readers, networkTimeout, func(ctx context.Context, conn *pgx.Conn) (err error) {
			found, _ := conn.Query(ctx, `SELECT digest, key, value FROM (
				SELECT *, sum(length(value)) OVER (ORDER BY digest ROWS UNBOUNDED PRECEDING) - length(value) AS before
				FROM (SELECT * FROM records WHERE space = $1 AND digest > $2 ORDER BY digest LIMIT $3) AS first) AS found
				WHERE before < $4 ORDER BY digest`, int64(space), after, queryRecords, queryBytes)
			page, err = pgx.CollectRows(found, pgx.RowToStructByPos[row])
			return err
		}); err != nil || len(page) == 0 {
			return err
		}
		for _, found := range page {
			if err := visit(string(found.Key), found.Value); err != nil {
				return err
			}
		}
		after = page[len(page)-1].Digest
	}
}
