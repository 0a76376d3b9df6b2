package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

// One transaction sweeps away no more than this of dropped queues and of dead
// bodies, so that their size holds up nobody.
const (
	sweptEntries = 1000
	sweptQueues  = 100
	sweptChunks  = 1000
)

// writer belongs to one goroutine.
type writer struct {
	session *session
	// claimed is the connection that has the number in the lease's row.
	claimed *pgx.Conn
	number  int64
	commits int64

	droppedQueues []*queue
	deadBodies    []*body
}

// runWriter is group commit: whatever arrives during one transaction makes the next.
func (s *Store) runWriter() {
	defer s.inbox.Finish()
	w := &s.writer
	for {
		g, dead, closed := s.inbox.next()
		switch {
		case g != nil:
			s.settle(g)
		case closed:
			return
		case len(w.droppedQueues)+len(w.deadBodies) > 0 && s.ctx.Err() == nil:
			s.settle(&group{settled: make(chan struct{})})
		case len(dead) == 0:
			s.inbox.Wait()
		}
		for _, large := range dead {
			s.bury(large)
		}
	}
}

func (s *Store) settle(g *group) {
	w := &s.writer
	// A barrier needs no transaction while the lease is sure.
	if s.ctx.Err() == nil && (!g.empty() || len(w.droppedQueues)+len(w.deadBodies) > 0 || s.lease.Lapsed()) {
		if err := s.commit(s.newPlan(g)); err != nil {
			s.Fail(err)
		}
	}
	for _, written := range g.messages {
		if written.body != nil {
			written.body.Release()
		}
	}
	for _, written := range g.pieces {
		written.body.Release()
	}
	close(g.settled)
	failure := context.Cause(s.ctx)
	for _, answer := range g.answers {
		if answer.err == nil {
			answer.err = failure
		}
		s.inbox.Completions.Post(answer.done, answer.err)
	}
	s.inbox.recycle(g)
}

// commit takes one round trip, or two if entries are deleted. It tries until the
// transaction has been committed exactly once.
func (s *Store) commit(p *plan) error {
	w := &s.writer
	var writes *pgx.Batch
	began := time.Now()
	// A second more for each MiB lets the largest transaction through a slow link.
	timeout := networkTimeout + time.Duration(len(p.group.data)>>20+len(p.changes)>>10)*time.Second
	err := s.persist(w.session, timeout, func(ctx context.Context, conn *pgx.Conn) error {
		if conn != w.claimed {
			if committed, err := s.reclaim(ctx, conn, writes != nil); err != nil || committed {
				return err
			}
		}
		// Each try finds the same rows, since nobody else writes.
		batch, deleted, emptied, err := s.begin(ctx, conn, p)
		if err != nil {
			return err
		}
		if writes == nil {
			p.sweptQueues = emptied
			s.learn(p, deleted)
			writes = new(pgx.Batch)
			s.queueEntries(p, writes)
			p.queueRecords(writes)
			p.queueCounts(writes)
			w.queueBodySweep(writes)
		}
		batch.QueuedQueries = append(batch.QueuedQueries, writes.QueuedQueries...)
		batch.Queue(fenceStatement, s.lease.epoch, s.lease.holder, w.number, w.commits+1, s.lastNumber.Load())
		batch.Queue(`COMMIT`)
		tags, err := pipe(ctx, conn, batch.QueuedQueries)
		if err == nil && tags[len(tags)-2].RowsAffected() != 1 {
			return finalError{ErrLeaseLost}
		}
		return err
	})
	if err != nil {
		return err
	}
	w.commits++
	if s.options.OnSync != nil {
		s.options.OnSync(time.Since(began))
	}
	w.droppedQueues = slices.DeleteFunc(w.droppedQueues, func(q *queue) bool { return slices.Contains(p.sweptQueues, q.number) })
	for _, large := range p.freedBodies {
		large.Release()
	}
	return nil
}

// begin starts the transaction and deletes entries. If there are none to delete,
// BEGIN is left in the batch that it returns.
func (s *Store) begin(ctx context.Context, conn *pgx.Conn, p *plan) (next *pgx.Batch, deleted []deletedRow, emptied []int64, err error) {
	batch := new(pgx.Batch)
	batch.Queue(`BEGIN`)
	p.queueRemovals(batch)
	read := func(found pgx.Rows) error {
		var row deletedRow
		_, err := pgx.ForEachRow(found, []any{&row.queue, &row.rank, &row.dataBytes, &row.item, &row.body}, func() error {
			deleted = append(deleted, row)
			return nil
		})
		return err
	}
	for _, removal := range batch.QueuedQueries[1:] {
		removal.Query(read)
	}
	dropped := s.writer.droppedQueues
	dropped = dropped[:min(len(dropped), sweptQueues)]
	for _, q := range dropped {
		limit := sweptEntries / len(dropped)
		batch.Queue(sweepEntries, q.number, limit).Query(func(found pgx.Rows) error {
			before := len(deleted)
			err := read(found)
			if len(deleted)-before < limit {
				emptied = append(emptied, q.number)
			}
			return err
		})
	}
	if batch.Len() == 1 {
		return batch, nil, nil, nil
	}
	err = conn.SendBatch(ctx, batch).Close()
	return new(pgx.Batch), deleted, emptied, err
}

// queueBodySweep deletes dead bodies from their ends, and each one's row with its first chunk.
func (w *writer) queueBodySweep(batch *pgx.Batch) {
	var gone []int64
	for budget := int64(sweptChunks); budget > 0 && len(w.deadBodies) > 0; {
		large := w.deadBodies[0]
		end := (large.size + chunkBytes - 1) / chunkBytes
		start := max(end-budget, 0)
		batch.Queue(sweepChunks, large.number, start, end)
		if budget -= end - start + 1; start == 0 {
			gone, w.deadBodies = append(gone, large.number), w.deadBodies[1:]
		} else {
			w.deadBodies[0] = &body{number: large.number, size: start * chunkBytes}
		}
	}
	if len(gone) > 0 {
		batch.Queue(deleteBodies, gone)
	}
}

// claim makes a connection the only one that can commit. It waits for a commit that
// is under way, so the number that it returns is final.
func (s *Store) claim(ctx context.Context, conn *pgx.Conn) (commits, lastNumber int64, err error) {
	const ours = `epoch = $1 AND holder = $2`
	if err := endWriter(ctx, conn, ours, s.lease.epoch, s.lease.holder); err != nil {
		return 0, 0, err
	}
	err = conn.QueryRow(ctx, `UPDATE lease SET writer = writer + 1, writer_pid = pg_backend_pid(),
		writer_since = (SELECT backend_start FROM pg_stat_get_activity(pg_backend_pid()))
		WHERE `+ours+` RETURNING writer, commits, last_number`, s.lease.epoch, s.lease.holder).Scan(&s.writer.number, &commits, &lastNumber)
	if errors.Is(err, pgx.ErrNoRows) {
		s.lease.end(ErrLeaseLost)
		return 0, 0, finalError{ErrLeaseLost}
	}
	if err == nil {
		s.writer.claimed = conn
	}
	return commits, lastNumber, err
}

// reclaim reports whether the transaction whose answer never came was committed.
func (s *Store) reclaim(ctx context.Context, conn *pgx.Conn, sent bool) (committed bool, err error) {
	commits, _, err := s.claim(ctx, conn)
	switch known := s.writer.commits; {
	case err != nil || commits == known:
		return false, err
	case sent && commits == known+1:
		return true, nil
	default:
		return false, finalError{fmt.Errorf("the database is at commit %d and the broker at %d: it was restored from a backup, "+
			"or a replica that lagged has taken over; start the broker again to go on with what the database has", commits, known)}
	}
}
