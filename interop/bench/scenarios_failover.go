//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
	"github.com/trivium-mq/trivium/internal/postgrestest"
)

const jdbcDriverVersion = "42.7.5"

// startDatabase runs PostgreSQL on both cores, with the log and the buffers of a small production server.
func (s *stage) startDatabase() (*postgrestest.Server, error) {
	// Not in the temporary directory, which may be in memory, nor under build/, which its user may not reach.
	server, err := postgrestest.New("/var/tmp", "shared_buffers=512MB", "min_wal_size=1GB", "max_wal_size=4GB")
	if err != nil {
		return nil, err
	}
	var cores unix.CPUSet
	cores.Set(s.bench.brokerCore)
	cores.Set(s.bench.generatorCore)
	if err := unix.SchedSetaffinity(server.PID(), &cores); err != nil {
		server.Close()
		return nil, err
	}
	return server, nil
}

func (s *stage) failoverOnFiles(ctx context.Context) error {
	return s.failOver(ctx, "", "Backup's first delivery after kill -9", func() (time.Time, error) { return time.Now(), nil })
}

func (s *stage) failoverOnDatabase(ctx context.Context) error {
	server, err := s.startDatabase()
	if err != nil {
		return err
	}
	defer server.Close()
	store := fmt.Sprintf("database-store: {url: %q, lock-expiration: 10s}", server.URL())
	return s.failOver(ctx, store, "Backup's first delivery after the lease's end", func() (time.Time, error) {
		// The database's clock is this machine's.
		end, err := server.Number("SELECT (extract(epoch FROM expires) * 1e6)::bigint FROM trivium.lease")
		return time.UnixMicro(end), err
	})
}

// failOver kills a primary with a backlog. lockFree, called just after that, says from when the backup could take over.
func (s *stage) failOver(ctx context.Context, store, what string, lockFree func() (time.Time, error)) error {
	if err := s.open(ctx, store+"\nha-policy: {role: primary}", 0); err != nil {
		return err
	}
	backup, err := s.bench.configure(ctx, trivium)
	if err != nil {
		return err
	}
	file, err := backup.write("trivium.yaml", "name: backup\nha-policy: {role: backup}\n"+store+"\n")
	if err != nil {
		return err
	}
	if store == "" {
		backup.command[slices.Index(backup.command, "--data")+1] = s.data()
	}
	standby, err := backup.spawn(slices.Concat([]string{"taskset", "--cpu-list", fmt.Sprint(s.bench.brokerCore)}, backup.command, []string{"--config", file}))
	if err != nil {
		return err
	}
	defer standby.kill()
	if err := eventually(ctx, patience, "the backup to stand by", func() bool { return strings.Contains(backup.lastOutput(), "stand") }); err != nil {
		return err
	}
	count := s.bench.scaled(1_000_000)
	queue := s.queue(wire.AMQP, "backlog")
	if _, err := perf.Run(ctx, filling(queue, count)); err != nil {
		return err
	}

	s.kill()
	free, err := lockFree()
	if err != nil {
		return err
	}
	queue.Endpoint = backup.endpoint(wire.AMQP)
	if err := (&process{setup: backup, main: standby}).awaitHandshake(ctx, free); err != nil {
		return fmt.Errorf("%w; its output ends with %q", err, backup.lastOutput())
	}
	options := draining(queue, count)
	options.Progress = new(perf.Progress)
	drainer := runInBackground(ctx, options)
	if err := eventually(ctx, patience, "the first delivery", func() bool { return drainer.finished() || options.Progress.Received.Load() > 0 }); err != nil {
		return err
	}
	served := time.Since(free)
	drained, err := drainer.wait()
	if err != nil {
		return err
	}
	s.report(what+", with "+figure(float64(count))+" of 1 KiB queued", "%s", rounded(served))
	s.report("Draining them all from the backup", "%s/s", figure(drained.PerSecond()))
	return nil
}

// databaseRate runs one row on both brokers, each with its store in the same database.
func (s *stage) databaseRate(ctx context.Context) error {
	server, err := s.startDatabase()
	if err != nil {
		return err
	}
	defer server.Close()
	// A server in use recycles its log's files. Without this, whoever comes first would pay for making them.
	fillLog := fmt.Sprintf(`DO $$ BEGIN FOR segment IN 1..%d LOOP
		PERFORM pg_logical_emit_message(false, 'bench', ''); PERFORM pg_switch_wal(); END LOOP; END $$`, s.bench.scaled(64))
	if err := errors.Join(server.Exec(fillLog), server.Exec("CHECKPOINT")); err != nil {
		return err
	}
	if err := s.open(ctx, fmt.Sprintf("database-store: {url: %q}", server.URL()), 0); err != nil {
		return err
	}
	r := allRows[slices.IndexFunc(allRows, func(r *row) bool { return r.name == "durable-10k" })]
	ours := cell{broker: trivium}
	ours.samples, ours.err = s.measure(ctx, r)
	s.kill()
	// Neither broker pays for the other's vacuum or checkpoint.
	if err := errors.Join(ours.err, server.Exec("DROP SCHEMA trivium CASCADE"), server.Exec("CHECKPOINT")); err != nil {
		return err
	}
	s.report(r.title+", PostgreSQL store", "%s", ours.summary(r))

	peer := trial{broker: artemis, bench: s.bench}
	if peer.configured, err = s.configureArtemisOn(ctx, server); err != nil {
		return err
	}
	defer func() { peer.kill() }()
	theirs := cell{broker: artemis}
	if theirs.samples, theirs.err = peer.measure(ctx, r); theirs.err != nil {
		return fmt.Errorf("on Artemis: %w", theirs.err)
	}
	if written, err := server.Number("SELECT pg_total_relation_size('messages') - 64 * 1024"); err != nil || written <= 0 {
		return errors.Join(errors.New("the database has none of Artemis's messages"), err)
	}
	s.report("The same on Artemis's JDBC store", "%s", theirs.summary(r))
	s.report("Trivium against Artemis", "**%s×**", figure(ours.merit(r)/theirs.merit(r)))
	return nil
}

func (s *stage) configureArtemisOn(ctx context.Context, server *postgrestest.Server) (*setup, error) {
	driver := filepath.Join(s.bench.build, "peers", "postgresql-"+jdbcDriverVersion+".jar")
	err := s.bench.ensure(ctx, driver, nil, "mvn", "--batch-mode", "--quiet", "dependency:copy",
		"-Dartifact=org.postgresql:postgresql:"+jdbcDriverVersion, "-DoutputDirectory="+filepath.Dir(driver))
	if err != nil {
		return nil, err
	}
	configured, err := s.bench.configure(ctx, artemis)
	if err != nil {
		return nil, err
	}
	created, err := os.ReadFile(filepath.Join(configured.directory, "etc", "broker.xml"))
	if err != nil {
		return nil, err
	}
	store := fmt.Sprintf(`<store><database-store><jdbc-driver-class-name>org.postgresql.Driver</jdbc-driver-class-name>
<jdbc-connection-url>jdbc:postgresql://%s/postgres?user=%s</jdbc-connection-url>
<message-table-name>MESSAGES</message-table-name><bindings-table-name>BINDINGS</bindings-table-name>
<large-message-table-name>LARGE_MESSAGES</large-message-table-name><page-store-table-name>PAGE_STORE</page-store-table-name>
</database-store></store>`, server.Address, postgrestest.User)
	_, err = configured.write("etc/broker.xml", strings.Replace(string(created), "<acceptors>", store+"<acceptors>", 1))
	return configured, errors.Join(err, os.Symlink(driver, filepath.Join(configured.directory, "lib", filepath.Base(driver))))
}
