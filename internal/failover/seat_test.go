package failover

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

// These tests run on a fake clock. A seat that neither beats nor watches stands for a frozen broker.

func join(t *testing.T, directory string, policy settings.HAPolicy) *Seat {
	t.Helper()
	seat, err := Join(t.Context(), &settings.Config{Name: policy.Role, DataDirectory: directory, HAPolicy: policy, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(seat.Leave)
	return seat
}

func (s *Seat) freeze() {
	s.leave()
	s.beating.Wait()
}

// await returns nil if the seat gets no term within patience.
func await(t *testing.T, seat *Seat, patience time.Duration) *Term {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	term := seat.Await(ctx)
	if term != nil {
		seat.Announce(ctx, Active)
	}
	return term
}

// activeBackup has taken over from a primary.
func activeBackup(t *testing.T, directory string, policy settings.HAPolicy) (*Seat, *Term) {
	first := join(t, directory, settings.HAPolicy{Role: settings.Primary})
	await(t, first, time.Second).Release(false)
	first.Leave()
	if err := os.WriteFile(filepath.Join(directory, JournalFolder, "manifest"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	policy.Role = settings.Backup
	second := join(t, directory, policy)
	term := await(t, second, 2*pollPeriod)
	if term == nil {
		t.Fatal("the backup did not take over at once")
	}
	return second, term
}

func TestCheckForLiveServerWaitsForABackupWhoseLockFileIsGone(t *testing.T) {
	for _, check := range []bool{true, false} {
		synctest.Test(t, func(t *testing.T) {
			directory := t.TempDir()
			second, term := activeBackup(t, directory, settings.HAPolicy{AllowFailback: new(false)})
			defer term.Release(false)
			if err := os.Remove(filepath.Join(directory, JournalFolder, "lock")); err != nil {
				t.Fatal(err)
			}
			first := join(t, directory, settings.HAPolicy{Role: settings.Primary, CheckForLiveServer: &check})
			next := await(t, first, time.Minute)
			if (next == nil) != check {
				t.Fatalf("with check-for-live-server %t, the primary got %v", check, next)
			}
			if second.freeze(); next == nil {
				if next = await(t, first, 2*silence); next == nil {
					t.Fatal("the primary waits for a backup that has fallen silent")
				}
			}
			next.Release(false)
		})
	}
}

func TestABackupDoesNotGiveWayToASilentPrimary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory := t.TempDir()
		second, term := activeBackup(t, directory, settings.HAPolicy{})
		first := join(t, directory, settings.HAPolicy{Role: settings.Primary})
		await(t, first, time.Second)
		if cause := context.Cause(term.Context()); !errors.Is(cause, ErrFailback) {
			t.Fatalf("with a primary standing by, the term ends with %v", cause)
		}
		first.freeze()
		term.Release(false)
		if term = await(t, second, silence/2); term != nil {
			t.Fatal("the backup took the lock back before the primary had its turn")
		}
		if term = await(t, second, silence); term == nil {
			t.Fatal("the backup waits for a frozen primary")
		}
		defer term.Release(false)
		time.Sleep(time.Minute)
		if members := second.Members(); term.Context().Err() != nil || len(members) != 2 || members[1].State != Unreachable {
			t.Errorf("the term has %v, and the members are %v", term.Context().Err(), members)
		}
	})
}

func TestAPartnerIsRememberedUntilItIsReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		directory := t.TempDir()
		first := join(t, directory, settings.HAPolicy{Role: settings.Primary})
		told := make(chan []string, 1)
		expect := func(want string) {
			t.Helper()
			time.Sleep(3 * silence)
			synctest.Wait()
			first.OnPartner(func(urls []string) { told <- urls })
			first.OnPartner(nil)
			notes, _ := os.ReadDir(filepath.Join(directory, membersFolder))
			if urls := <-told; !slices.Equal(urls, []string{want}) || len(notes) != 2 {
				t.Fatalf("the partner is at %q with %d notes in all, want %q", urls, len(notes), want)
			}
		}
		for _, url := range []string{"tcp://b:1", "tcp://b:2"} {
			second := join(t, directory, settings.HAPolicy{Role: settings.Backup})
			second.Describe(url, "")
			expect(url)
			second.freeze()
			expect(url)
		}
	})
}

func FuzzStoredForms(f *testing.F) {
	f.Add([]byte(`{"version":1,"epoch":3,"holder":"a","inode":7,"paused":true}   `))
	f.Add([]byte(`{"version":1,"name":"a","role":"backup","state":"standby","url":"tcp://a:1","beat":9}`))
	f.Fuzz(func(t *testing.T, content []byte) {
		if parsed, err := parseClaim(content); err == nil {
			written, _ := json.Marshal(parsed)
			if again, err := parseClaim(written); again != parsed || err != nil {
				t.Errorf("%+v came back as %+v, %v", parsed, again, err)
			}
		}
		if parsed, valid := parseNote(content); valid {
			written, _ := json.Marshal(parsed)
			if again, valid := parseNote(written); again != parsed || !valid {
				t.Errorf("%+v came back as %+v", parsed, again)
			}
		}
	})
}
