package postgres

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	// A statement is sent off once it has this much, so that the server works on it
	// while the next is made, and neither side needs a large buffer.
	statementBytes = 256 << 10
	statementRows  = 10_000
)

// Each statement takes an array for each column. Those that write bytes take them
// as one more value, from which the rows cut theirs: that is far cheaper than an
// array of bytea, and unlike COPY costs no round trip.
const (
	deletedColumns = ` RETURNING entries.queue, entries.rank, data_bytes, item, body`
	// A subquery finds each row by its key. A join might be planned for the empty table, and kept for the full one.
	givenEntry    = `(SELECT ctid FROM entries WHERE (queue, rank, sequence) = (given.queue, given.rank, given.sequence))`
	deleteEntries = `DELETE FROM entries WHERE ctid = ANY (ARRAY(SELECT ` + givenEntry + `
		FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS given (queue, rank, sequence)))` + deletedColumns
	sweepEntries = `DELETE FROM entries WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM entries WHERE queue = $1 ORDER BY rank, sequence LIMIT $2))` + deletedColumns
	updateAttempts = `UPDATE entries SET attempts = found.attempts FROM (SELECT ` + givenEntry + ` AS tuple, attempts
		FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]) AS given (queue, rank, sequence, attempts) OFFSET 0) AS found
		WHERE entries.ctid = found.tuple`
	insertMessages = `WITH written AS (INSERT INTO chunks SELECT item, position, substr($1::bytea, (start - $2::bigint + 1)::int, length::int)
			FROM unnest($3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[]) AS given (item, position, start, length))
		INSERT INTO entries SELECT queue, rank, sequence, attempts, data_bytes, item, body, substr($1::bytea, (start - $2::bigint + 1)::int, length::int)
		FROM unnest($7::bigint[], $8::bigint[], $9::bigint[], $10::bigint[], $11::bigint[], $12::bigint[], $13::bigint[], $14::bigint[], $15::bigint[])
		AS given (queue, rank, sequence, attempts, data_bytes, item, body, start, length)`
	deleteItems   = `DELETE FROM chunks WHERE item = ANY ($1::bigint[])`
	insertShares  = `INSERT INTO shares SELECT * FROM unnest($1::bigint[], $2::bigint[])`
	releaseShares = `WITH found AS (SELECT share.* FROM unnest($1::bigint[], $2::bigint[]) AS given (item, entries),
			LATERAL (SELECT ctid AS tuple, item, entries - given.entries AS entries FROM shares WHERE item = given.item OFFSET 0) AS share),
		kept AS (UPDATE shares SET entries = found.entries FROM found WHERE shares.ctid = found.tuple AND found.entries > 0),
		gone AS (DELETE FROM shares WHERE ctid = ANY (ARRAY(SELECT tuple FROM found WHERE entries <= 0)))
		DELETE FROM chunks WHERE item = ANY (ARRAY(SELECT item FROM found WHERE entries <= 0))`
	writeQueues = `INSERT INTO queues SELECT DISTINCT number, id, dropped = 1 FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS given (number, id, dropped)
		ON CONFLICT (number) DO UPDATE SET dropped = excluded.dropped`
	deleteQueues = `WITH counts AS (DELETE FROM ranks WHERE queue = ANY ($1::bigint[])) DELETE FROM queues WHERE number = ANY ($1::bigint[])`
	writeRanks   = `INSERT INTO ranks SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[], $6::bigint[])
		ON CONFLICT (queue, rank) DO UPDATE SET count = excluded.count, data_bytes = excluded.data_bytes,
		body_bytes = excluded.body_bytes, next_sequence = excluded.next_sequence`
	writeBodies = `INSERT INTO bodies SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bigint[])
		ON CONFLICT (number) DO UPDATE SET bytes = excluded.bytes, entries = excluded.entries`
	sweepChunks  = `DELETE FROM chunks WHERE item = $1 AND position >= $2 AND position < $3`
	deleteBodies = `DELETE FROM bodies WHERE number = ANY ($1::bigint[])`
	// A record's bytes are its digest, its key and its value.
	writeRecords = `INSERT INTO records SELECT space, substr($5::bytea, start::int, 32), substr($5::bytea, start::int + 32, key_bytes::int),
		substr($5::bytea, (start + 32 + key_bytes)::int, (length - 32 - key_bytes)::int)
		FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::bigint[]) AS given (space, key_bytes, start, length)
		ON CONFLICT (space, digest) DO UPDATE SET value = excluded.value`
	deleteRecords = `DELETE FROM records WHERE ctid = ANY (ARRAY(
		SELECT (SELECT ctid FROM records WHERE space = given.space AND digest = substr($4::bytea, start::int, length::int))
		FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) AS given (space, start, length)))`
	// A null breaks the column's constraint, which stops the COMMIT that is already on its way.
	fenceStatement = `UPDATE lease SET commits = CASE WHEN epoch = $1 AND holder = $2 AND writer = $3 THEN $4::bigint END, last_number = $5`
)

// rows gathers the arguments of a statement, and queues it as often as it takes.
type rows struct {
	batch     *pgx.Batch
	statement string
	columns   [][]int64
	data      []byte
}

func (r *rows) add(values ...int64) {
	if r.columns == nil {
		r.columns = make([][]int64, len(values))
	}
	for column, value := range values {
		r.columns[column] = append(r.columns[column], value)
	}
	if len(r.data) >= statementBytes || len(r.columns[0]) >= statementRows {
		r.flush()
	}
}

// cut adds bytes for the next row, and returns where SQL finds them.
func (r *rows) cut(parts ...[]byte) (start, length int64) {
	before := len(r.data)
	for _, part := range parts {
		r.data = append(r.data, part...)
	}
	return int64(before + 1), int64(len(r.data) - before)
}

func (r *rows) flush() {
	if r.columns == nil {
		return
	}
	arguments := make([]any, 0, len(r.columns)+1)
	for _, column := range r.columns {
		arguments = append(arguments, column)
	}
	if r.data != nil {
		arguments = append(arguments, r.data)
	}
	r.batch.Queue(r.statement, arguments...)
	r.columns, r.data = nil, nil
}

func (p *plan) queueRemovals(batch *pgx.Batch) {
	removals := rows{batch: batch, statement: deleteEntries}
	for _, changed := range p.changes {
		if changed.removesOld {
			removals.add(changed.queue.number, signed(changed.key.Rank), signed(changed.key.Sequence))
		}
	}
	removals.flush()
}

func (p *plan) queueRecords(batch *pgx.Batch) {
	type name struct {
		space store.Space
		key   string
	}
	last := make(map[name]int, len(p.group.records))
	for index, given := range p.group.records {
		last[name{given.space, given.key}] = index
	}
	written := rows{batch: batch, statement: writeRecords}
	deleted := rows{batch: batch, statement: deleteRecords}
	for _, index := range last {
		given := p.group.records[index]
		key := []byte(given.key)
		digest := sha256.Sum256(key)
		if given.deleted {
			start, length := deleted.cut(digest[:])
			deleted.add(int64(given.space), start, length)
		} else {
			start, length := written.cut(digest[:], key, p.group.data[given.value.start:given.value.end])
			written.add(int64(given.space), int64(len(key)), start, length)
		}
	}
	written.flush()
	deleted.flush()
}

// queueCounts writes what the writer keeps count of, and frees what the deleted rows referred to.
func (p *plan) queueCounts(batch *pgx.Batch) {
	write := func(statement string, fill func(*rows)) {
		gathered := rows{batch: batch, statement: statement}
		fill(&gathered)
		gathered.flush()
	}
	write(writeQueues, func(r *rows) {
		for _, q := range p.queues {
			var dropped int64
			if q.dropped {
				dropped = 1
			}
			r.add(q.number, signed(uint64(q.id)), dropped)
		}
	})
	write(writeRanks, func(r *rows) {
		for changed := range p.ranks {
			counts := changed.queue.summary.Ranks[changed.rank]
			r.add(changed.queue.number, int64(changed.rank), counts.Count, counts.DataBytes, counts.BodyBytes, signed(counts.NextSequence))
		}
	})
	write(writeBodies, func(r *rows) {
		for large := range p.bodies {
			r.add(large.number, large.storedBytes, large.entries)
		}
	})
	write(releaseShares, func(r *rows) {
		for item, entries := range p.freedShares {
			r.add(item, entries)
		}
	})
	if len(p.freedItems) > 0 {
		batch.Queue(deleteItems, p.freedItems)
	}
	if len(p.sweptQueues) > 0 {
		batch.Queue(deleteQueues, p.sweptQueues)
	}
}

// pipe runs a batch that returns no rows, in one round trip, and returns the statements' tags.
// SendBatch would copy all the bytes into one buffer, several times over, before it sent any.
// After an error the connection is of no more use.
func pipe(ctx context.Context, conn *pgx.Conn, batch []*pgx.QueuedQuery) (tags []pgconn.CommandTag, err error) {
	prepared := make([]*pgconn.StatementDescription, len(batch))
	for index, query := range batch {
		// The connection remembers what it has prepared.
		if prepared[index], err = conn.Prepare(ctx, query.SQL, query.SQL); err != nil {
			return nil, err
		}
	}
	pipeline := conn.PgConn().StartPipeline(ctx)
	for index, query := range batch {
		values, hasBytes := make([][]byte, len(query.Arguments)), false
		for position, argument := range query.Arguments {
			if data, isBytes := argument.([]byte); isBytes {
				values[position], hasBytes = data, len(data) >= statementBytes/2
			} else if values[position], err = conn.TypeMap().Encode(prepared[index].ParamOIDs[position], pgx.BinaryFormatCode, argument, []byte{}); err != nil {
				return nil, finalError{err}
			}
		}
		if pipeline.SendQueryPrepared(prepared[index].Name, values, []int16{pgx.BinaryFormatCode}, nil); hasBytes {
			if err := pipeline.Flush(); err != nil {
				return nil, err
			}
		}
	}
	if err := pipeline.Sync(); err != nil {
		return nil, err
	}
	for range batch {
		results, err := pipeline.GetResults()
		reader, isResult := results.(*pgconn.ResultReader)
		if err != nil || !isResult {
			return nil, cmp.Or(err, errors.New("a statement got no result"))
		}
		tag, err := reader.Close()
		if err != nil {
			return nil, err
		}
		tags = append(tags, tag)
	}
	return tags, pipeline.Close()
}
