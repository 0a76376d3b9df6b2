package postgres

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const (
	// networkTimeout is how long a silent connection is waited for before another is tried.
	networkTimeout = 20 * time.Second
	retryDelay     = 100 * time.Millisecond
)

// session is a connection that is made when needed and dropped after any error.
// pgxpool would keep a dead connection's place for as long as it takes to say goodbye.
type session struct {
	database *Database
	// turn holds the connection, or nil, while nobody uses it.
	turn chan *pgx.Conn
}

func (d *Database) newSession() *session { return d.newSessions(1) }

// newSessions makes a session that so many goroutines can use at once.
func (d *Database) newSessions(count int) *session {
	s := &session{database: d, turn: make(chan *pgx.Conn, count)}
	for range count {
		s.turn <- nil
	}
	return s
}

func (s *session) use(ctx context.Context, timeout time.Duration, work func(context.Context, *pgx.Conn) error) (err error) {
	var conn *pgx.Conn
	select {
	case conn = <-s.turn:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	defer func() { s.turn <- conn }()
	if conn == nil {
		// Each host has a timeout of its own, so that a dead one does not hide the next.
		dialing, cancel := context.WithTimeout(ctx, timeout+time.Duration(len(s.database.config.Fallbacks))*s.database.config.ConnectTimeout)
		defer cancel()
		if conn, err = s.database.dial(dialing); err != nil {
			return err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err = work(ctx, conn); err != nil {
		hangUp(conn)
		conn = nil
	}
	return err
}

// close waits for those who use the session, whose contexts have ended.
func (s *session) close() {
	for range cap(s.turn) {
		if conn := <-s.turn; conn != nil {
			hangUp(conn)
		}
	}
	for range cap(s.turn) {
		s.turn <- nil
	}
}

func hangUp(conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), retryDelay)
	defer cancel()
	_ = conn.Close(ctx)
}

// each scans every row of a query into targets, and calls visit.
func each(ctx context.Context, conn *pgx.Conn, query string, targets []any, visit func(), arguments ...any) error {
	rows, _ := conn.Query(ctx, query, arguments...)
	_, err := pgx.ForEachRow(rows, targets, func() error { visit(); return nil })
	return err
}

// finalError is one that no second try can mend.
type finalError struct{ error }

func (final finalError) Unwrap() error { return final.error }

// mayPass reports whether waiting can help: the server is away, starting, read-only,
// or short of a resource. It does not when the server refuses the statement itself.
func mayPass(err error) bool {
	if _, final := errors.AsType[finalError](err); final {
		return false
	}
	if _, connecting := errors.AsType[*pgconn.ConnectError](err); connecting {
		return true
	}
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	return !refused || isFenced(refusal) || slices.Contains([]string{"08", "25", "40", "53", "55", "57", "58"}, refusal.Code[:min(2, len(refusal.Code))])
}

// isFenced knows the error by which fenceStatement stops a transaction.
func isFenced(refusal *pgconn.PgError) bool {
	return refusal.Code == "23502" && refusal.ColumnName == "commits"
}

func pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}

// signed maps an unsigned number to a bigint of the same order.
func signed(number uint64) int64 { return int64(number ^ 1<<63) }

func unsigned(number int64) uint64 { return uint64(number) ^ 1<<63 }
