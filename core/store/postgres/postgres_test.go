//go:build interop

package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/storetest"
	"github.com/trivium-mq/trivium/internal/postgrestest"
)

var (
	server  *postgrestest.Server
	schemas atomic.Int32
)

func TestMain(m *testing.M) {
	var err error
	// The store must turn this on for itself, or the crash below loses messages.
	if server, err = postgrestest.New("", append([]string{"synchronous_commit=off", "wal_writer_delay=10s"}, postgrestest.Unhurried...)...); err != nil {
		log.Fatal(err)
	}
	status := m.Run()
	server.Close()
	os.Exit(status)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// site is one schema.
type site struct {
	testing.TB
	schema string
}

func newSite(t testing.TB) site { return site{t, fmt.Sprint("test", schemas.Add(1))} }

func (at site) connect(url string) (*Database, error) {
	return Connect(context.Background(), settings.DatabaseStore{URL: url + "&connect_timeout=120", Schema: at.schema, LockExpiration: time.Hour}, slog.New(slog.DiscardHandler))
}

func (at site) database(url string) *Database {
	at.Helper()
	database, err := at.connect(url)
	must(at, err)
	at.Cleanup(database.Close)
	return database
}

// open takes the lease, which its last holder must have lost unless it has the same name.
func (at site) open(url, holder string) *Store {
	at.Helper()
	lease, err := at.database(url).Acquire(context.Background(), holder, true)
	if err != nil || lease == nil {
		at.Fatalf("the lease is %v, with %v", lease, err)
	}
	s, err := Open(context.Background(), lease, Options{})
	must(at, err)
	at.Cleanup(func() {
		_ = s.Close()
		_ = lease.Release(false)
	})
	return s
}

func (at site) relay() *postgrestest.Relay {
	relay, err := server.NewRelay()
	must(at, err)
	at.Cleanup(relay.Close)
	return relay
}

func (at site) exec(statement string) {
	at.Helper()
	must(at, server.Exec("SET search_path = "+at.schema+"; "+statement))
}

func (at site) count(table string) int64 {
	at.Helper()
	count, err := server.Number("SELECT count(*) FROM " + at.schema + "." + table)
	must(at, err)
	return count
}

func (at site) awaitEmpty(tables ...string) {
	at.Helper()
	for _, table := range tables {
		storetest.Eventually(at, table+" is empty", func() bool { return at.count(table) == 0 })
	}
}

func send(s *Store, data string, sequence uint64) <-chan error {
	answer := make(chan error, 1)
	s.Apply(&store.Batch{CreatedQueues: []store.QueueID{1}, Messages: []store.Message{storetest.Message(data, storetest.At(1, sequence))}}, func(err error) { answer <- err })
	return answer
}

func expect(t *testing.T, s *Store, want string) {
	t.Helper()
	var got []string
	for _, entry := range storetest.ScanAll(t, s, 1) {
		got = append(got, string(entry.Data))
	}
	if count := s.Queues()[1].Ranks[4].Count; strings.Join(got, " ") != want || count != int64(len(got)) {
		t.Fatalf("the queue holds %q and counts %d, want %q", got, count, want)
	}
}

func TestContract(t *testing.T) {
	storetest.Run(t, storetest.Kind{New: func(t *testing.T) (store.Store, func() store.Store) {
		at := newSite(t)
		reopen := func() store.Store { return at.open(server.URL(), "a") }
		return reopen(), reopen
	}})
}

func TestEverySizeComesBackAndLeavesNoRow(t *testing.T) {
	at := newSite(t)
	s := at.open(server.URL(), "a")
	batch := store.Batch{CreatedQueues: []store.QueueID{1, 2, 3}}
	var want []string
	for index, size := range []int{0, copiedBytes, copiedBytes + 1, chunkBytes - 1, chunkBytes, chunkBytes + 1, 3 * chunkBytes, fullGroupBytes + 5} {
		data := strings.Repeat(fmt.Sprint("size ", size), size)[:size]
		want = append(want, data)
		sequence := uint64(index)
		batch.Messages = append(batch.Messages,
			storetest.Message(data, storetest.At(1, sequence)), storetest.Message(data, storetest.At(2, sequence), storetest.At(3, sequence)))
	}
	storetest.Commit(t, s, batch)
	if copies := at.count("chunks WHERE position = 100"); copies != 2 {
		t.Errorf("two messages in three queues were written %d times", copies)
	}
	for _, queue := range batch.CreatedQueues {
		var removals store.Batch
		entries := storetest.ScanAll(t, s, queue)
		for index, data := range want {
			if string(entries[index].Data) != data {
				t.Fatalf("queue %d changed the message of %d bytes", queue, len(data))
			}
			removals.Removals = append(removals.Removals, store.Position{Queue: queue, Key: entries[index].Key})
		}
		storetest.Commit(t, s, removals)
	}
	at.awaitEmpty("entries", "chunks", "shares")
}

func TestADroppedQueueIsSweptAlsoAfterARestart(t *testing.T) {
	at := newSite(t)
	s := at.open(server.URL(), "a")
	batch := store.Batch{CreatedQueues: []store.QueueID{1}}
	for sequence := range uint64(3 * sweptEntries) {
		batch.Messages = append(batch.Messages, storetest.Message("old", storetest.At(1, sequence)))
	}
	large := storetest.WriteBody(t, s, make([]byte, (sweptChunks+10)*chunkBytes))
	batch.Messages[len(batch.Messages)-1].Body = large
	storetest.Commit(t, s, batch)
	large.Release()
	s.Apply(&store.Batch{DroppedQueues: []store.QueueID{1}}, nil)
	send(s, "new", 7)
	must(t, s.Close())

	s = at.open(server.URL(), "a")
	expect(t, s, "new")
	at.awaitEmpty("entries WHERE tail = 'old'", "chunks", "bodies", "queues WHERE dropped")
}

func TestACrashLeavesNoOrphan(t *testing.T) {
	at := newSite(t)
	s := at.open(server.URL(), "a")
	content := bytes.Repeat([]byte("kept"), 5000)
	kept := storetest.Message("head", storetest.At(1, 1))
	kept.Body = storetest.WriteBody(t, s, content)
	storetest.WriteBody(t, s, make([]byte, 100_000))
	unfinished, err := s.CreateBody()
	must(t, err)
	_, err = unfinished.Write(make([]byte, 100_000))
	must(t, err)
	storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1}, Messages: []store.Message{kept}})
	if bodies := at.count("bodies"); bodies != 3 {
		t.Fatalf("%d bodies before the crash", bodies)
	}
	s.Fail(errors.New("a crash"))

	s = at.open(server.URL(), "a")
	storetest.Eventually(t, "the orphans are gone", func() bool { return at.count("bodies") == 1 && at.count("chunks") == 3 })
	if !bytes.Equal(storetest.ReadBody(t, storetest.ScanAll(t, s, 1)[0].Body), content) {
		t.Error("the body with an entry has changed")
	}
}

func TestOpeningReadsNoMessage(t *testing.T) {
	at := newSite(t)
	s := at.open(server.URL(), "a")
	must(t, storetest.Receive(t, send(s, "one", 1)))
	must(t, s.Close())
	at.exec("ALTER TABLE entries RENAME TO hidden; ALTER TABLE chunks RENAME TO hidden_too")
	if counts := at.open(server.URL(), "a").Queues()[1].Ranks[4]; counts != (store.RankSummary{Count: 1, DataBytes: 3, NextSequence: 2}) {
		t.Errorf("the counts are %+v", counts)
	}
}

func TestProducersWaitThroughADatabaseCrash(t *testing.T) {
	at := newSite(t)
	s := at.open(server.URL(), "a")
	must(t, storetest.Receive(t, send(s, "before", 1)))
	server.Crash()
	during := send(s, "during", 2)
	storetest.Eventually(t, "the database counts as away", s.Away)
	if len(during) > 0 {
		t.Errorf("a batch was answered without the database: %v", <-during)
	}
	must(t, server.Restart())
	must(t, storetest.Receive(t, during))
	expect(t, s, "before during")
}

func TestTheStoreIsFullWhileTooMuchWaitsForTheDatabase(t *testing.T) {
	at := newSite(t)
	relay := at.relay()
	s := at.open(relay.URL(), "a")
	storetest.WriteBody(t, s, make([]byte, 100))
	relay.Cut()
	// One key, so that little is left to write once the database is back.
	batch := store.Batch{Records: []store.Record{{Space: store.MQTTRetainedSpace, Key: "key", Value: make([]byte, 64<<10)}}}
	s.Apply(&batch, nil)
	storetest.Eventually(t, "the database counts as away", s.Away)
	for range maxWaitingBytes/len(batch.Records[0].Value) - 1 {
		if s.Full() {
			t.Fatal("the store is full below its limit")
		}
		s.Apply(&batch, nil)
	}
	storetest.Eventually(t, "the store is full", s.Full)
	relay.Mend()
	storetest.Eventually(t, "nothing waits", func() bool { return !s.Full() && s.inbox.waitingBytes.Load() == 0 })
}

func TestACommitWhoseAnswerIsLostHappensOnce(t *testing.T) {
	at := newSite(t)
	relay := at.relay()
	s := at.open(relay.URL(), "a")
	must(t, storetest.Receive(t, send(s, "first", 1)))

	// The statements are prepared by now, so the transaction needs no answer to reach its commit.
	relay.HoldAnswers()
	committed := send(s, "committed", 2)
	storetest.Eventually(t, "the database has committed", func() bool { return at.count("entries") == 2 })
	relay.Cut()
	relay.Mend()
	must(t, storetest.Receive(t, committed))

	relay.Silence()
	s.Apply(&store.Batch{Removals: []store.Position{storetest.At(1, 1)}}, nil)
	lost := send(s, "repeated", 3)
	storetest.Eventually(t, "the database counts as away", s.Away)
	relay.Cut()
	relay.Mend()
	must(t, storetest.Receive(t, lost))
	expect(t, s, "committed repeated")
	must(t, s.Close())
	expect(t, at.open(server.URL(), "a"), "committed repeated")
}

func TestTheModelHoldsWhileTheLinkKeepsFailing(t *testing.T) {
	at := newSite(t)
	relay := at.relay()
	s := at.open(relay.URL(), "a")
	workload := storetest.NewWorkload(7)
	for step := range 120 {
		answer := make(chan error, 1)
		workload.Next().ApplyTo(t, s, func(err error) { answer <- err })
		if step%4 == 0 {
			// The delay only moves the cut through the transaction's steps.
			time.Sleep(time.Duration(step) * 20 * time.Microsecond)
			relay.Cut()
			relay.Mend()
		}
		must(t, storetest.Receive(t, answer))
	}
	for _, when := range []string{"before", "after"} {
		if difference := workload.Model.Difference(storetest.Read(t, s)); difference != "" {
			t.Fatalf("%s a restart: %s", when, difference)
		}
		must(t, s.Close())
		s = at.open(server.URL(), "a")
	}
}

func TestTheEpochFencesAFormerHolder(t *testing.T) {
	at := newSite(t)
	former := at.open(server.URL(), "a")
	must(t, storetest.Receive(t, send(former, "kept", 1)))
	if lease, err := at.database(server.URL()).Acquire(t.Context(), "b", true); lease != nil || err != nil {
		t.Fatalf("a lease that is held was taken, or %v", err)
	}
	// Its connection stays, and it has not yet tried to renew.
	at.exec("UPDATE lease SET expires = now(), writer_pid = NULL")
	next := at.open(server.URL(), "b")
	for sequence := range uint64(2) {
		if err := storetest.Receive(t, send(former, "fenced", 2+sequence)); !errors.Is(err, ErrLeaseLost) {
			t.Fatalf("the former holder's batch got %v", err)
		}
	}
	if err := storetest.Try(t, former, store.Batch{}); !errors.Is(err, ErrLeaseLost) {
		t.Errorf("the former holder's barrier got %v", err)
	}
	expect(t, next, "kept")
}

func TestAHolderFrozenInATransactionHoldsUpNobody(t *testing.T) {
	at := newSite(t)
	relay := at.relay()
	frozen := at.open(relay.URL(), "a")
	removal := store.Batch{Removals: []store.Position{storetest.At(1, 1)}}
	storetest.Commit(t, frozen, removal)
	must(t, storetest.Receive(t, send(frozen, "gone", 1)))
	storetest.Commit(t, frozen, removal)
	must(t, storetest.Receive(t, send(frozen, "locked", 1)))
	relay.HoldAnswers()
	answer := make(chan error, 1)
	frozen.Apply(&removal, func(err error) { answer <- err })
	inTransaction := func() bool {
		return at.count("lease JOIN pg_stat_activity ON pid = writer_pid AND state = 'idle in transaction'") == 1
	}
	storetest.Eventually(t, "the row is locked", inTransaction)
	process, err := server.Number("SELECT writer_pid FROM " + at.schema + ".lease")
	must(t, err)

	at.exec("UPDATE lease SET expires = now()")
	next := at.open(server.URL(), "b")
	expect(t, next, "locked")
	storetest.Commit(t, next, removal)
	if !strings.Contains(server.Log(), fmt.Sprintf("[%d] FATAL:  terminating connection due to administrator command", process)) {
		t.Error("the frozen holder's connection was not ended")
	}
	relay.Mend()
	if err := storetest.Receive(t, answer); !errors.Is(err, ErrLeaseLost) {
		t.Errorf("the frozen holder's batch got %v", err)
	}
}

func TestADatabaseThatLostCommitsStopsTheStore(t *testing.T) {
	at := newSite(t)
	relay := at.relay()
	s := at.open(relay.URL(), "a")
	must(t, storetest.Receive(t, send(s, "one", 1)))
	relay.Cut()
	at.exec("UPDATE lease SET commits = commits - 1")
	relay.Mend()
	if err := storetest.Receive(t, send(s, "two", 2)); err == nil || !strings.Contains(err.Error(), "restored from a backup") {
		t.Errorf("the batch got %v", err)
	}
}

func TestMissingChunksAreReported(t *testing.T) {
	at := newSite(t)
	s := at.open(server.URL(), "a")
	must(t, storetest.Receive(t, send(s, strings.Repeat("x", 3*chunkBytes), 1)))
	large := storetest.WriteBody(t, s, make([]byte, 3*chunkBytes))
	at.exec("DELETE FROM chunks WHERE position = 1")
	_, _, scanErr := s.Scan(1, store.Key{}, storetest.End, store.Limit{})
	_, readErr := large.ReadAt(make([]byte, large.Size()), 0)
	for _, err := range []error{scanErr, readErr} {
		if err == nil || !strings.Contains(err.Error(), "damaged data") {
			t.Errorf("reading got %v", err)
		}
	}
}

func TestCommitsAreSynchronousWhateverTheURLSays(t *testing.T) {
	for given, want := range map[string]string{"off": "on", "remote_apply": "remote_apply"} {
		var got string
		database := newSite(t).database(server.URL() + "&synchronous_commit=" + given)
		must(t, database.control.use(t.Context(), networkTimeout, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, "SHOW synchronous_commit").Scan(&got)
		}))
		if got != want {
			t.Errorf("%s became %s, want %s", given, got, want)
		}
	}
}

func TestANewerSchemaIsRefused(t *testing.T) {
	at := newSite(t)
	at.database(server.URL())
	at.exec("UPDATE format SET version = 2")
	if _, err := at.connect(server.URL() + "&password=hunter2"); err == nil || !strings.Contains(err.Error(), "format version 2") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("connecting got %v", err)
	}
}

func TestAPausedLeaseIsForAPrimaryOnly(t *testing.T) {
	database := newSite(t).database(server.URL())
	take := func(holder string, evenPaused, want bool) *Lease {
		t.Helper()
		lease, err := database.Acquire(t.Context(), holder, evenPaused)
		if err != nil || (lease != nil) != want {
			t.Fatalf("%s got %v and %v", holder, lease, err)
		}
		return lease
	}
	take("backup", false, false)
	must(t, take("primary", true, true).Release(true))
	take("backup", false, false)
	must(t, take("primary", true, true).Release(false))
	must(t, take("backup", false, true).Release(false))
}

func TestALeaseWhoseAnswerIsLostIsTakenAllTheSame(t *testing.T) {
	at := newSite(t)
	relay := at.relay()
	database := at.database(relay.URL())
	// As far as the database can tell, this is a first try whose answer never came.
	at.exec("UPDATE lease SET epoch = 1, holder = 'a', expires = now() + interval '1 hour'")
	relay.Cut()
	relay.Mend()
	lease, err := database.Acquire(t.Context(), "a", true)
	if lease == nil {
		t.Fatalf("got no lease, and %v", err)
	}
	must(t, lease.Release(false))
}

// BenchmarkCommit has 100 producers send 10 KiB each, and acks what they sent before.
func BenchmarkCommit(b *testing.B) {
	s := newSite(b).open(server.URL(), "a")
	storetest.Commit(b, s, store.Batch{CreatedQueues: []store.QueueID{1}})
	data := strings.Repeat("x", 10<<10)
	b.SetBytes(int64(len(data)))
	window := make(chan struct{}, 100)
	for sequence := uint64(0); b.Loop(); sequence++ {
		window <- struct{}{}
		s.Apply(&store.Batch{Messages: []store.Message{storetest.Message(data, storetest.At(1, sequence))}}, func(error) {
			s.Apply(&store.Batch{Removals: []store.Position{storetest.At(1, sequence)}}, nil)
			<-window
		})
	}
}
