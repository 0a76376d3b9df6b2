package login

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// The times in this file are those of a bubble's clock, on which work takes none.

// fleet starts a service whose users u0, u1 and so on have the password "right".
func fleet(t *testing.T, size int) *rig {
	r, lines := newRig(t), ""
	for index := range size {
		lines += fmt.Sprintf("u%d = right\n", index)
	}
	r.config.Logins.UsersProperties = r.file("users", lines)
	return r.start()
}

func (r *rig) timed(remote, user, secret string) (time.Duration, error) {
	began := time.Now()
	_, err := r.from(remote, user, secret)
	return time.Since(began), err
}

func (r *rig) expectIn(most time.Duration, remote, user string) {
	r.t.Helper()
	if took, err := r.timed(remote, user, "right"); err != nil || took > most {
		r.t.Errorf("%s from %s got %v after %s, want a login within %s", user, remote, err, took, most)
	}
}

// attack has each of some clients guess again and again, and returns how many guesses were judged.
func (r *rig) attack(clients int, length time.Duration, aim func(client, round int) (remote, user string)) (wait func() int) {
	var running sync.WaitGroup
	var judged atomic.Int32
	end := time.Now().Add(length)
	for client := range clients {
		running.Go(func() {
			for round := 0; time.Now().Before(end); round++ {
				remote, user := aim(client, round)
				if _, err := r.from(remote, user, fmt.Sprint(client, "-", round)); errors.Is(err, access.ErrRefused) {
					judged.Add(1)
				}
			}
		})
	}
	return func() int {
		running.Wait()
		return int(judged.Load())
	}
}

func TestUnknownUserLooksLikeWrongPassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fleet(t, 1)
		history := func(remote, user string) (seen []string) {
			for round := range 3 * pairBurst {
				took, err := r.timed(remote, user, fmt.Sprint(round%(2*pairBurst)))
				seen = append(seen, fmt.Sprint(took, err))
			}
			return seen
		}
		if known, unknown := history("192.0.2.1", "u0"), history("192.0.2.2", "nobody"); !slices.Equal(known, unknown) || known[0] != fmt.Sprint(refusalDelay, access.ErrRefused) {
			t.Errorf("a user gets\n%q\nand a stranger\n%q", known, unknown)
		}
		// The decoy is a real user's hash, whose password must open no other name.
		r.expect(refused)(r.login("nobody", "right"))
	})
}

func TestGuessesAtOneUserFromOneAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fleet(t, 2)
		r.expectIn(0, "192.0.2.1", "u0")
		wait := r.attack(50, 20*time.Second, func(int, int) (string, string) { return "192.0.2.1", "u0" })
		time.Sleep(10*time.Second + time.Millisecond)
		r.expectIn(0, "192.0.2.2", "u0")
		r.expectIn(originHold, "192.0.2.1", "u1")
		if took, err := r.timed("192.0.2.1", "u0", "right"); err == nil && took < guessInterval {
			t.Error("a remembered password can be guessed without a turn")
		}
		if judged := wait(); judged > pairBurst+25 {
			t.Errorf("%d guesses were judged in 20 s", judged)
		}
		r.expectIn(maxHold, "192.0.2.1", "u0")
	})
}

func TestOneBadClientLocksOutNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fleet(t, 1)
		for range 100 {
			r.expect(refused)(r.login("u0", "outdated"))
		}
		r.expectIn(0, "192.0.2.1", "u0")
		wait := r.attack(1, time.Minute, func(int, int) (string, string) { return "192.0.2.1", "u0" })
		time.Sleep(30 * time.Second)
		r.expectIn(3*guessInterval, "192.0.2.1", "u0")
		wait()
	})
}

func TestGuessesAtOneUserFromManyAddresses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fleet(t, 1)
		r.expectIn(0, "198.51.100.1", "u0")
		const addresses = 100
		wait := r.attack(addresses, 20*time.Second, func(client, round int) (string, string) { return fmt.Sprintf("[2001:db8:%x::%x]", client, round), "u0" })
		time.Sleep(10 * time.Second)
		r.expect(refused)(r.from("198.51.100.1", "u0", "a slip"))
		r.expectIn(0, "198.51.100.1", "u0")
		r.expectIn(0, "198.51.100.2", "u0")
		if judged := wait(); judged > addresses+userBurst+25 {
			t.Errorf("%d guesses were judged in 20 s", judged)
		}
	})
}

func TestGuessesAtManyUsersFromOneAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fleet(t, 2)
		r.expectIn(0, "192.0.2.1", "u0")
		wait := r.attack(10, 20*time.Second, func(client, round int) (string, string) { return "192.0.2.1", fmt.Sprint(client, "/", round) })
		time.Sleep(10 * time.Second)
		r.expectIn(0, "192.0.2.1", "u0")
		r.expectIn(originHold, "192.0.2.1", "u1")
		if judged := wait(); judged > 2*originBurst+10*20 {
			t.Errorf("%d guesses were judged in 20 s", judged)
		}
	})
}

func TestACrowdWithOneGoodPasswordIsNotThrottled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t).setUsers(userfile.User{Name: "shared", Password: password.Cheap("right")}).start()
		var crowd sync.WaitGroup
		for index := range 1000 {
			crowd.Go(func() { r.expectIn(0, fmt.Sprint("192.0.2.", index%3), "shared") })
		}
		crowd.Wait()
		// With no worker left, only the memory of the password can answer.
		r.pool.close()
		r.expectIn(0, "192.0.2.9", "shared")
		r.expect(access.ErrBusy.Error())(r.login("shared", "wrong"))
	})
}

func TestAFleetRecoversFromAnOutdatedSharedPassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := fleet(t, 1)
		for index := range 100 {
			r.expect(refused)(r.from(fmt.Sprint("192.0.2.", index), "u0", "outdated"))
		}
		time.Sleep(time.Minute)
		for index := range 100 {
			r.expectIn(0, fmt.Sprint("192.0.2.", index), "u0")
		}
	})
}

func TestTheThrottleForgets(t *testing.T) {
	var table recent[int, bool]
	for key := range 3 * generationSize {
		table.put(key, true)
	}
	if len(table.young)+len(table.old) > 2*generationSize || table.get(0) || !table.get(2*generationSize-1) {
		t.Errorf("it holds %d and %d", len(table.young), len(table.old))
	}
}

func TestPoolIsBoundedAndFair(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := startPool(1)
		var done, slow, putOff atomic.Int32
		costing := func(cost time.Duration, finished *atomic.Int32) task {
			return func(err error) {
				if err != nil {
					putOff.Add(1)
					return
				}
				time.Sleep(cost)
				finished.Add(1)
			}
		}
		for range maxQueued + 10 {
			p.submit(suspectLane, costing(20*time.Millisecond, &slow))
		}
		if putOff.Load() < 9 {
			t.Errorf("%d were put off", putOff.Load())
		}
		for range 2000 {
			p.submit(quickLane, costing(time.Millisecond, &done))
		}
		// Half of the processor, and half of that for each lane.
		time.Sleep(4 * time.Second)
		if count := done.Load(); count < 900 || count > 1100 {
			t.Errorf("%d quick tasks were done in 4 s", count)
		}
		p.after(time.Hour, costing(0, &done))
		p.close()
		if answered, want := done.Load()+slow.Load()+putOff.Load(), int32(maxQueued+10+2000+1); answered != want {
			t.Errorf("%d of %d were answered", answered, want)
		}
	})
}
