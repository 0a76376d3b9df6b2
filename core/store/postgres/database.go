// Package postgres is the store in a PostgreSQL database. It is a part of the
// broker and not for import.
//
// A Database hands out one Lease at a time (lease.go), whose holder opens the
// Store. Apply copies a batch into a group (intake.go, group.go). The writer reduces each
// group to its net effect (plan.go) and commits that as one transaction, which
// ends by checking the lease's epoch (commit.go). schema.sql has the tables, and
// docs/high-availability.md the guarantees.
package postgres

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	schemaVersion = 1
	// creationLock is the advisory lock of a broker that may create a schema.
	creationLock = 0x7472697669756d
	// connectTimeout applies to each host of a URL that sets no connect_timeout.
	connectTimeout = 5 * time.Second
)

//go:embed schema.sql
var schema string

// Database is one schema, as any broker that shares it may use it. It is safe for concurrent use.
type Database struct {
	settings settings.DatabaseStore
	config   *pgx.ConnConfig
	log      *slog.Logger
	control  *session
}

// Connect reaches the database, and creates the schema if it is not there.
func Connect(ctx context.Context, given settings.DatabaseStore, log *slog.Logger) (*Database, error) {
	config, err := pgx.ParseConfig(given.URL)
	if err != nil {
		return nil, fmt.Errorf("database-store.url: %w", err)
	}
	config.User = cmp.Or(given.User, config.User)
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "trivium")
	d := &Database{settings: settings.DatabaseWithDefaults(given), config: config, log: log}
	d.control = d.newSession()
	if err := d.control.use(ctx, networkTimeout, d.prepare); err != nil {
		return nil, fmt.Errorf("cannot use %s: %w", d, err)
	}
	return d, nil
}

// String names the schema and its database, without any secret.
func (d *Database) String() string {
	return fmt.Sprintf("schema %s of database %q at %s:%d", d.settings.Schema, d.config.Database, d.config.Host, d.config.Port)
}

// Close follows the release of any lease.
func (d *Database) Close() { d.control.close() }

func (d *Database) prepare(ctx context.Context, conn *pgx.Conn) error {
	return pgx.BeginFunc(ctx, conn, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(creationLock)); err != nil {
			return err
		}
		var hasSchema, hasTables, syncs bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
			EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'format'), current_setting('fsync')::boolean`,
			d.settings.Schema).Scan(&hasSchema, &hasTables, &syncs)
		if err != nil {
			return err
		}
		if !syncs {
			d.log.Warn("the database runs with fsync off, so a power loss there can lose confirmed messages", "database", d.String())
		}
		if hasTables {
			return checkFormat(ctx, tx)
		}
		script := schema
		// IF NOT EXISTS would need the right to create schemas even where there is one.
		if !hasSchema {
			script = "CREATE SCHEMA " + pgx.Identifier{d.settings.Schema}.Sanitize() + ";\n" + schema
		}
		_, err = tx.Exec(ctx, script)
		return err
	})
}

func checkFormat(ctx context.Context, tx pgx.Tx) error {
	var version int
	if err := tx.QueryRow(ctx, `SELECT version FROM format`).Scan(&version); err != nil {
		return err
	}
	if version != schemaVersion {
		return fmt.Errorf("its tables are in format version %d, and this Trivium knows only version %d; run a newer one", version, schemaVersion)
	}
	return nil
}

var errReadOnly = errors.New("the server is a read-only replica; list the primary's host in the URL, with target_session_attrs=read-write")

// dial makes a connection whose commits are durable, whatever the server, the role or the URL say.
func (d *Database) dial(ctx context.Context) (*pgx.Conn, error) {
	config := d.config.Copy()
	password, err := d.settings.Password.Read()
	if err != nil {
		return nil, err
	}
	config.Password = cmp.Or(password, config.Password)
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	// synchronous_commit is set even to the value that it has, so that no reload can lower it.
	// A queue's statistics are always stale, so the planner is left no choice but the primary keys.
	var replica bool
	err = conn.QueryRow(ctx, `SELECT pg_is_in_recovery(), set_config('search_path', $1, false),
		set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false),
		set_config('idle_in_transaction_session_timeout', $2, false), set_config('statement_timeout', '0', false),
		set_config('default_transaction_isolation', 'read committed', false),
		set_config('plan_cache_mode', 'force_generic_plan', false), set_config('jit', 'off', false),
		set_config('enable_seqscan', 'off', false), set_config('enable_bitmapscan', 'off', false),
		set_config('enable_hashjoin', 'off', false), set_config('enable_mergejoin', 'off', false),
		set_config('enable_material', 'off', false), set_config('max_parallel_workers_per_gather', '0', false)`,
		pgx.Identifier{d.settings.Schema}.Sanitize(), strconv.FormatInt(networkTimeout.Milliseconds(), 10),
	).Scan(&replica, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil, nil)
	if err == nil && replica {
		err = errReadOnly
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	return conn, nil
}

// Post leaves a broker's note for the others, or with nil removes it.
func (d *Database) Post(ctx context.Context, member string, note []byte) error {
	return d.ask(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if note == nil {
			_, err = conn.Exec(ctx, `DELETE FROM members WHERE id = $1`, member)
		} else {
			_, err = conn.Exec(ctx, `INSERT INTO members VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET note = excluded.note`, member, string(note))
		}
		return err
	})
}

// Notes returns what each broker posted last.
func (d *Database) Notes(ctx context.Context) (map[string][]byte, error) {
	notes := map[string][]byte{}
	return notes, d.ask(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var member, note string
		return each(ctx, conn, `SELECT id, note FROM members`, []any{&member, &note}, func() { notes[member] = []byte(note) })
	})
}

// ask runs work that may be repeated. The first try may meet a connection that has died, or
// lose its answer, so the second has a new connection and more time.
func (d *Database) ask(ctx context.Context, work func(context.Context, *pgx.Conn) error) error {
	err := d.control.use(ctx, d.controlTimeout(), work)
	if err != nil && mayPass(err) && ctx.Err() == nil {
		err = d.control.use(ctx, networkTimeout, work)
	}
	return err
}

// controlTimeout leaves time for a second try on a new connection before a lease ends.
func (d *Database) controlTimeout() time.Duration {
	return min(max(d.settings.LockExpiration/3, 2*time.Second), networkTimeout)
}
