package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
)

// ErrLeaseLost says that another broker has taken the lease.
var ErrLeaseLost = errors.New("another broker has taken the lease on the database")

// LeaseState is the lease as anyone can see it.
type LeaseState struct {
	// Held says that it has neither run out nor been released.
	Held, Released, Paused bool
	Expires                time.Time
}

// Look reads the lease.
func (d *Database) Look(ctx context.Context) (state LeaseState, err error) {
	err = d.ask(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `SELECT expires > clock_timestamp(), holder = '', paused, expires FROM lease`).
			Scan(&state.Held, &state.Released, &state.Paused, &state.Expires)
	})
	return state, err
}

// Lease is the right to write. It renews itself until it is released or lost.
type Lease struct {
	database *Database
	session  *session
	holder   string
	epoch    int64
	// ends is no later than the end on the database's clock.
	ends atomic.Pointer[time.Time]

	ctx      context.Context
	end      context.CancelCauseFunc
	renewing sync.WaitGroup
}

// Acquire takes the lease for holder, or returns nil if another has it. A paused
// lease is taken only if evenPaused.
func (d *Database) Acquire(ctx context.Context, holder string, evenPaused bool) (*Lease, error) {
	const available = `(expires <= clock_timestamp() OR holder = $1) AND ($2 OR NOT paused)`
	lease := &Lease{database: d, session: d.newSession(), holder: holder}
	var asked time.Time
	err := d.ask(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		if err := endWriter(ctx, conn, available, holder, evenPaused); err != nil {
			return err
		}
		asked = time.Now()
		return each(ctx, conn, `UPDATE lease SET epoch = epoch + 1, holder = $1, paused = false, expires = clock_timestamp() + $3::interval
			WHERE `+available+` RETURNING epoch`, []any{&lease.epoch}, func() {}, holder, evenPaused, d.settings.LockExpiration)
	})
	if err != nil || lease.epoch == 0 {
		return nil, err
	}
	lease.ends.Store(new(asked.Add(d.settings.LockExpiration)))
	lease.ctx, lease.end = context.WithCancelCause(context.Background())
	lease.renewing.Go(lease.keep)
	return lease, nil
}

// endWriter ends the last connection that wrote, if the lease meets a condition. Its broker
// may be frozen or cut off inside a transaction, whose row locks would hold up the next.
// Another role's connection cannot be seen here, and is left to its idle timeout.
func endWriter(ctx context.Context, conn *pgx.Conn, condition string, arguments ...any) error {
	_, err := conn.Exec(ctx, `SELECT pg_terminate_backend(pid) FROM lease, pg_stat_get_activity(writer_pid)
		WHERE pid = writer_pid AND backend_start = writer_since AND pid <> pg_backend_pid()
		AND usesysid = (SELECT oid FROM pg_roles WHERE rolname = current_user) AND `+condition, arguments...)
	return err
}

func (l *Lease) keep() {
	settings := &l.database.settings
	for delay := settings.LockRenewPeriod; pause(l.ctx, delay); {
		delay = min(retryDelay, settings.LockRenewPeriod)
		_ = l.session.use(l.ctx, l.database.controlTimeout(), func(ctx context.Context, conn *pgx.Conn) error {
			asked := time.Now()
			tag, err := conn.Exec(ctx, `UPDATE lease SET expires = clock_timestamp() + $3::interval WHERE epoch = $1 AND holder = $2`,
				l.epoch, l.holder, settings.LockExpiration)
			switch {
			case err != nil:
			case tag.RowsAffected() == 0:
				l.end(ErrLeaseLost)
			default:
				l.ends.Store(new(asked.Add(settings.LockExpiration)))
				delay = settings.LockRenewPeriod
			}
			return err
		})
	}
}

// Lapsed reports that the last renewal is so long ago that another may have the lease.
// If none has taken it, the next renewal mends that.
func (l *Lease) Lapsed() bool { return time.Now().After(*l.ends.Load()) }

// Err is ErrLeaseLost once that is known.
func (l *Lease) Err() error { return context.Cause(l.ctx) }

// Release lets another take the lease at once, or if paused only a primary. It follows the store's Close.
func (l *Lease) Release(paused bool) error {
	l.end(errors.New("the lease was released"))
	l.renewing.Wait()
	defer l.session.close()
	if l.Lapsed() || errors.Is(l.Err(), ErrLeaseLost) {
		return nil
	}
	release := func() error {
		ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
		defer cancel()
		return l.session.use(ctx, partingTimeout, func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, `UPDATE lease SET holder = '', expires = 'epoch', paused = $3 WHERE epoch = $1 AND holder = $2`, l.epoch, l.holder, paused)
			return err
		})
	}
	// The first try may meet a connection that has died since the last renewal.
	if release() == nil {
		return nil
	}
	if err := release(); err != nil {
		return fmt.Errorf("cannot release the lease, which will end by itself: %w", err)
	}
	return nil
}
