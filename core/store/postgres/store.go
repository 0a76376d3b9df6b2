package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trivium-mq/trivium/core/store"
)

const (
	readers = 4
	// A call that takes slowCall may have met a busy database. After silentCall that counts as away.
	slowCall, silentCall = 250 * time.Millisecond, 3 * time.Second
	// partingTimeout is how long a broker that stops waits for a database that is away.
	partingTimeout = 4 * time.Second
)

// Options are a store's hooks. Either may be nil.
type Options struct {
	// OnFailure runs once, on a goroutine of its own, if the store fails for good.
	OnFailure func(error)
	// OnSync is told how long each commit took. It must not wait.
	OnSync func(time.Duration)
}

// Store implements store.Store.
type Store struct {
	lease   *Lease
	options Options
	// ctx ends when the store fails or has closed, with that as its cause.
	ctx     context.Context
	end     context.CancelCauseFunc
	inbox   inbox
	writer  writer
	readers *session

	lastNumber             atomic.Int64
	slowCalls, silentCalls atomic.Int32
	// failing lasts from a call's second error until one succeeds.
	failing atomic.Bool
	// parting ends when the store should wait for the database no longer.
	parting context.Context
	part    context.CancelFunc

	// mutex guards the maps and the queues' summaries, which only the writer changes.
	mutex  sync.Mutex
	queues map[store.QueueID]*queue
	bodies map[int64]*body

	writing   sync.WaitGroup
	closeOnce func() error
}

var _ store.Store = (*Store)(nil)

type queue struct {
	// number stands for the queue in the tables. Unlike its id, it is never used again.
	number  int64
	id      store.QueueID
	summary store.Summary
	dropped bool
}

// Open reads the queues' counts and the list of large bodies, but no message. It waits
// for a database that is away until ctx ends.
func Open(ctx context.Context, lease *Lease, options Options) (*Store, error) {
	s := &Store{lease: lease, options: options, readers: lease.database.newSessions(readers)}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	s.parting, s.part = context.WithCancel(context.Background())
	s.writer.session = lease.database.newSession()
	s.inbox.prepare()
	stopOpening := context.AfterFunc(ctx, func() { s.end(context.Cause(ctx)) })
	defer stopOpening()
	if err := s.persist(s.writer.session, networkTimeout, s.load); err != nil {
		s.end(err)
		s.part()
		return nil, fmt.Errorf("cannot open the store in %s: %w", lease.database, err)
	}
	stopWatching := context.AfterFunc(lease.ctx, func() { s.Fail(lease.Err()) })
	s.closeOnce = sync.OnceValue(func() error {
		defer stopWatching()
		return s.close()
	})
	s.writing.Go(s.runWriter)
	return s, nil
}

func (s *Store) load(ctx context.Context, conn *pgx.Conn) (err error) {
	var lastNumber int64
	if s.writer.commits, lastNumber, err = s.claim(ctx, conn); err != nil {
		return err
	}
	s.lastNumber.Store(lastNumber)
	s.queues, s.bodies, s.writer.droppedQueues, s.writer.deadBodies = map[store.QueueID]*queue{}, map[int64]*body{}, nil, nil

	var number, id, rank, nextSequence, bytes, entries int64
	var dropped bool
	var counts store.RankSummary
	numbered := map[int64]*queue{}
	err = each(ctx, conn, `SELECT number, id, dropped FROM queues`, []any{&number, &id, &dropped}, func() {
		found := &queue{number: number, id: store.QueueID(unsigned(id)), dropped: dropped}
		if dropped {
			s.writer.droppedQueues = append(s.writer.droppedQueues, found)
		} else {
			s.queues[found.id], numbered[number] = found, found
		}
	})
	if err != nil {
		return err
	}
	err = each(ctx, conn, `SELECT queue, rank, count, data_bytes, body_bytes, next_sequence FROM ranks`,
		[]any{&number, &rank, &counts.Count, &counts.DataBytes, &counts.BodyBytes, &nextSequence}, func() {
			if found := numbered[number]; found != nil && uint64(rank) <= store.Priorities {
				counts.NextSequence = unsigned(nextSequence)
				found.summary.Ranks[rank] = counts
			}
		})
	if err != nil {
		return err
	}
	return each(ctx, conn, `SELECT number, bytes, entries FROM bodies`, []any{&number, &bytes, &entries}, func() {
		found := &body{store: s, number: number, size: bytes, storedBytes: bytes, entries: entries}
		if found.references.Store(entries); entries > 0 {
			s.bodies[number] = found
		} else {
			s.writer.deadBodies = append(s.writer.deadBodies, found)
		}
	})
}

// persist repeats work until it succeeds or the store has failed. An error that
// waiting cannot mend is returned.
func (s *Store) persist(on *session, timeout time.Duration, work func(context.Context, *pgx.Conn) error) error {
	finished := make(chan struct{})
	defer close(finished)
	slow := time.AfterFunc(slowCall, func() { s.watchSlowCall(finished) })
	defer slow.Stop()
	for delay := time.Duration(0); s.ctx.Err() == nil; delay = retryDelay {
		err := on.use(s.ctx, timeout, work)
		if err == nil && s.failing.CompareAndSwap(true, false) {
			s.lease.database.log.Info("the database is back", "database", s.lease.database.String())
		}
		if err == nil || !mayPass(err) {
			return err
		}
		// The first error may only tell of a connection that died long ago.
		if delay > 0 && s.ctx.Err() == nil && s.failing.CompareAndSwap(false, true) {
			s.lease.database.log.Warn("the database is away: producers of durable messages wait until it is back",
				"database", s.lease.database.String(), "error", err)
		}
		pause(s.ctx, delay)
	}
	return context.Cause(s.ctx)
}

func (s *Store) watchSlowCall(finished <-chan struct{}) {
	s.slowCalls.Add(1)
	defer s.slowCalls.Add(-1)
	select {
	case <-finished:
		return
	case <-s.parting.Done():
	case <-time.After(silentCall - slowCall):
		s.silentCalls.Add(1)
		defer s.silentCalls.Add(-1)
	}
	select {
	case <-finished:
		return
	case <-s.parting.Done():
	}
	// In steps, so that a stall of this process is not held against the database.
	for range partingTimeout / retryDelay {
		select {
		case <-finished:
			return
		case <-time.After(retryDelay):
		}
	}
	s.Fail(errors.New("the broker stopped while the database was away"))
}

// Waiting reports that the store is waiting for the database, and so has not hung.
func (s *Store) Waiting() bool { return s.slowCalls.Load() > 0 }

// Away implements store.Store.
func (s *Store) Away() bool {
	return s.Waiting() && s.failing.Load() || s.silentCalls.Load() > 0 || s.Full()
}

// StopWaiting comes before the broker stops. From then on, the store fails if the database stays away.
func (s *Store) StopWaiting() { s.part() }

// Fail ends the store for good, so that nobody waits for it any longer.
func (s *Store) Fail(cause error) {
	err := fmt.Errorf("the store in %s has failed: %w", s.lease.database, cause)
	if s.end(err); errors.Is(context.Cause(s.ctx), err) {
		s.lease.database.log.Error("the store has failed and confirms nothing more", "database", s.lease.database.String(), "error", cause)
		if s.options.OnFailure != nil {
			go s.options.OnFailure(err)
		}
	}
}

// Queues implements store.Store. It counts every batch that has been answered.
func (s *Store) Queues() map[store.QueueID]store.Summary {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	summaries := make(map[store.QueueID]store.Summary, len(s.queues))
	for id, q := range s.queues {
		summaries[id] = q.summary
	}
	return summaries
}

// Full implements store.Store. A database does not tell its free space: once it has none, it counts
// as away. Each connection's share of what waits for it then is bounded, but clients can reconnect.
func (s *Store) Full() bool { return s.Waiting() && s.inbox.waitingBytes.Load() >= maxWaitingBytes }

// Close implements store.Store. It returns the failure, if there was one, and keeps the lease.
func (s *Store) Close() error { return s.closeOnce() }

func (s *Store) close() error {
	s.StopWaiting()
	s.inbox.Close()
	s.writing.Wait()
	s.end(store.ErrClosed)
	s.writer.session.close()
	s.readers.close()
	s.inbox.Completions.Wait()
	if err := context.Cause(s.ctx); !errors.Is(err, store.ErrClosed) {
		return err
	}
	return nil
}
