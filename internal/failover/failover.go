// Package failover decides which of the brokers that share a store may use it. It is
// a part of the broker and not for import.
//
// Each broker has a Seat. The one that holds the store's lock has a Term, and the
// others stand by. The lock is a file's (directory.go) or a lease in the database
// (database.go). Beside it, the brokers of a pair leave notes for each other (members.go).
package failover

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/ratelog"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/postgres"
)

// pollPeriod is how often a standby tries the lock, and the holder checks it when idle.
const pollPeriod = 50 * time.Millisecond

// ErrFailback ends the term of a backup whose primary has returned.
var ErrFailback = errors.New("the primary has returned")

// ErrLockLost ends the term of a broker that can no longer be sure of its lock.
var ErrLockLost = errors.New("the broker has lost its lock on the store")

// medium is what the brokers share.
type medium interface {
	look(ctx context.Context) (lockState, error)
	// take returns nil if another has the lock, or if it is paused and evenPaused is false.
	take(ctx context.Context, holder string, evenPaused bool) (*Term, error)
	// takeAlone is for a broker without a partner, which is refused if another uses the store.
	takeAlone(ctx context.Context, holder string) (*Term, error)
	// post leaves a member's note, or with nil removes it.
	post(ctx context.Context, member string, note []byte) error
	notes(ctx context.Context) (map[string][]byte, error)
	close()
}

type lockState struct {
	// held may be false although another has the lock. Only take is sure.
	held bool
	// paused says that the store is new, or that its primary stopped without failover-on-shutdown.
	paused bool
	// replaced and lapsed say that the last holder never gave the lock up, and may still be running.
	replaced, lapsed bool
}

// Seat is one broker's place at a store.
type Seat struct {
	policy settings.HAPolicy
	log    *slog.Logger
	medium medium
	roster roster

	leave   context.CancelFunc
	beating sync.WaitGroup
}

// Join reaches the store of a configuration that has been checked and has its defaults.
func Join(ctx context.Context, config *settings.Config) (seat *Seat, err error) {
	log := config.Logger.With("component", "failover")
	seat = &Seat{policy: config.HAPolicy, log: ratelog.New(log), medium: newDirectory(config.DataDirectory)}
	if config.DatabaseStore.URL != "" {
		reached, err := postgres.Connect(ctx, config.DatabaseStore, config.Logger.With("component", "store"))
		if err != nil {
			return nil, err
		}
		seat.medium = &database{reached, log}
	}
	seat.roster.prepare(uuid.NewString(), config)
	beats, leave := context.WithCancel(context.Background())
	seat.leave = leave
	if seat.paired() {
		if err := seat.exchangeNotes(ctx); err != nil {
			seat.Leave()
			return nil, fmt.Errorf("cannot use the shared store: %w", err)
		}
		seat.beating.Go(func() { seat.beat(beats) })
	}
	return seat, nil
}

func (s *Seat) paired() bool { return s.policy.Role != "" }

func enabled(setting *bool) bool { return setting == nil || *setting }

// Leave follows the release of any term.
func (s *Seat) Leave() {
	s.leave()
	s.beating.Wait()
	if s.paired() {
		ctx, cancel := context.WithTimeout(context.Background(), beatPeriod)
		defer cancel()
		s.Announce(ctx, Unreachable)
	}
	s.medium.close()
}

// Try returns a term, or nil if the broker has to stand by. A broker without a
// partner never stands by: it gets an error instead.
func (s *Seat) Try(ctx context.Context) (term *Term, err error) {
	if !s.paired() {
		term, err = s.medium.takeAlone(ctx, s.roster.id)
	} else if state, lookErr := s.medium.look(ctx); lookErr != nil || !s.mayTake(state) {
		return nil, lookErr
	} else {
		term, err = s.medium.take(ctx, s.roster.id, s.policy.Role == settings.Primary)
	}
	if term == nil {
		return nil, err
	}
	term.seat = s
	term.ctx, term.end = context.WithCancelCause(context.Background())
	term.watching.Go(term.watch)
	s.Announce(ctx, Starting)
	return term, nil
}

func (s *Seat) mayTake(state lockState) bool {
	switch {
	case state.held:
		return false
	case s.policy.Role == settings.Primary:
		return !enabled(s.policy.CheckForLiveServer) || !state.replaced && !state.lapsed || !s.roster.anotherIsActive()
	default:
		return !state.paused && !s.primaryIsDue() && (!state.replaced || !s.roster.anotherIsActive())
	}
}

func (s *Seat) primaryIsDue() bool {
	return s.policy.Role == settings.Backup && enabled(s.policy.AllowFailback) && s.roster.primaryStandsBy()
}

// Await stands by until the broker has a term. It returns nil once ctx has ended.
func (s *Seat) Await(ctx context.Context) *Term {
	for announced := ""; pause(ctx, pollPeriod); {
		term, err := s.Try(ctx)
		if term != nil {
			return term
		}
		// Nobody should give way to a broker that cannot take the lock.
		state := Standby
		if err != nil && ctx.Err() == nil {
			if state = Unreachable; announced != Unreachable {
				s.log.Warn("cannot try the store's lock; the broker stands by and tries again", "error", err)
			}
		}
		if state != announced {
			announced = state
			s.roster.change(func(own *note) { own.State = state })
		}
	}
	return nil
}

func pause(ctx context.Context, delay time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(delay):
		return true
	}
}

// Term is the time for which a broker holds the lock.
type Term struct {
	// Files is what journals are opened on. In a directory, it refuses to write once the lock is lost.
	Files filesystem.FileSystem
	// Lease is nil unless the store is in a database.
	Lease *postgres.Lease

	seat     *Seat
	check    func(paired bool) error
	unlock   func(paused bool) error
	ctx      context.Context
	end      context.CancelCauseFunc
	watching sync.WaitGroup
}

// Context ends when the broker must stop serving. Its cause wraps ErrFailback or ErrLockLost.
func (t *Term) Context() context.Context { return t.ctx }

// Lost checks the lock now, and returns an error that wraps ErrLockLost if it is not sure.
func (t *Term) Lost() error {
	if err := t.check(t.seat.paired()); err != nil {
		t.end(err)
	}
	if err := context.Cause(t.ctx); errors.Is(err, ErrLockLost) {
		return err
	}
	return nil
}

func (t *Term) watch() {
	// Alone, a broker has nobody to make way for in a hurry.
	period := time.Second
	if t.seat.paired() {
		period = pollPeriod
	}
	for pause(t.ctx, period) && t.Lost() == nil {
		if t.seat.primaryIsDue() {
			t.end(ErrFailback)
		}
	}
}

// Release gives the lock up, after the store has been closed. shutdown says that the
// broker was told to stop, which is no reason to fail over unless the policy says so.
func (t *Term) Release(shutdown bool) {
	t.end(context.Canceled)
	t.watching.Wait()
	policy := &t.seat.policy
	if err := t.unlock(shutdown && policy.Role != settings.Backup && !policy.FailoverOnShutdown); err != nil {
		t.seat.log.Warn("cannot give up the store's lock in order", "error", err)
	}
}
