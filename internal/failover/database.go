package failover

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/postgres"
)

// database is the medium whose lock is a lease.
type database struct {
	*postgres.Database
	log *slog.Logger
}

func (d *database) look(ctx context.Context) (lockState, error) {
	state, err := d.Look(ctx)
	return lockState{held: state.Held, paused: state.Paused, lapsed: !state.Held && !state.Released}, err
}

func (d *database) take(ctx context.Context, holder string, evenPaused bool) (*Term, error) {
	lease, err := d.Acquire(ctx, holder, evenPaused)
	if lease == nil {
		return nil, err
	}
	check := func(paired bool) error {
		if err := lease.Err(); err != nil {
			return fmt.Errorf("%w: %w", ErrLockLost, err)
		}
		// The epoch would stop this broker's writes, but its clients would wait here while the other serves.
		if paired && lease.Lapsed() {
			return fmt.Errorf("%w: the lease could not be renewed within lock-expiration; if the database is merely slow, raise that", ErrLockLost)
		}
		return nil
	}
	return &Term{Files: filesystem.Disk{}, Lease: lease, check: check, unlock: lease.Release}, nil
}

// takeAlone waits for the lease of a broker that has died, and refuses one that is being renewed.
func (d *database) takeAlone(ctx context.Context, holder string) (*Term, error) {
	var expires time.Time
	for {
		if term, err := d.take(ctx, holder, true); term != nil || err != nil {
			return term, err
		}
		state, err := d.Look(ctx)
		switch {
		case err != nil:
			return nil, err
		case expires.IsZero():
			expires = state.Expires
			d.log.Info("waiting for the lease of the broker that used the database last", "database", d.String(), "ends", expires)
		case state.Held && state.Expires.After(expires):
			return nil, fmt.Errorf("another broker is using %s; stop it, choose another database-store.schema, or give both an ha-policy", d)
		}
		if !pause(ctx, 2*pollPeriod) {
			return nil, context.Cause(ctx)
		}
	}
}

func (d *database) post(ctx context.Context, member string, note []byte) error {
	return d.Post(ctx, member, note)
}

func (d *database) notes(ctx context.Context) (map[string][]byte, error) { return d.Notes(ctx) }

func (d *database) close() { d.Close() }
