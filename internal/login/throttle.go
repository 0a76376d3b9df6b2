package login

import (
	"net/netip"
	"time"
)

const (
	// A budget holds some failures, and regains one in each guessInterval.
	guessInterval = time.Second
	pairBurst     = 10
	userBurst     = 20
	originBurst   = 30
	// maxHold is the longest wait for a turn. A login that would wait longer is put off.
	maxHold = 4 * time.Second
	// An origin past its budget has each stranger wait originHold, and at most maxHeld at a time.
	originHold = time.Second
	maxHeld    = 1024
	// A failure is held against its pair for this long.
	failureMemory = 10 * time.Minute
	// Each table remembers between this many entries and twice as many.
	generationSize = 32768
)

// origin is a client's IPv4 address, or the /64 that one IPv6 site has to itself.
type origin netip.Prefix

func originOf(remote string) origin {
	parsed, _ := netip.ParseAddrPort(remote)
	address := parsed.Addr().Unmap()
	network, _ := address.Prefix(min(address.BitLen(), 64))
	return origin(network)
}

// pair is one name, by its hash, as tried from one origin.
type pair struct {
	origin origin
	user   uint64
}

type pairRecord struct {
	budget     budget
	lastFailed time.Time
	// familiar says that the user has logged in from there.
	familiar bool
}

// budget is the time at which all that was spent has been regained.
type budget struct{ whole time.Time }

func (b budget) wait(now time.Time, burst int) time.Duration {
	if b.whole.Before(now) {
		return 0
	}
	return max(0, b.whole.Sub(now)-time.Duration(burst-1)*guessInterval)
}

// spend runs up no more debt than a login would wait for, so that an attack's end is soon felt.
func (b budget) spend(now time.Time, burst int) budget {
	if b.wait(now, burst) > maxHold {
		return b
	}
	if b.whole.Before(now) {
		b.whole = now
	}
	return budget{b.whole.Add(guessInterval)}
}

func (b budget) refund() budget { return budget{b.whole.Add(-guessInterval)} }

// throttle slows guessing so that its cost falls on the guesser. A pair has a
// budget of its own. A user's budget binds only the origins that have failed at
// that name, and an origin's only delays. Neither binds a familiar pair.
//
// It does not know which users exist, and so cannot give that away.
type throttle struct {
	pairs   recent[pair, pairRecord]
	users   recent[uint64, budget]
	origins recent[origin, budget]
	held    map[origin]int
}

// turn is the throttle's leave for one attempt.
type turn struct {
	wait time.Duration
	// suspect attempts are hashed in a lane of their own.
	suspect bool
	// held counts toward maxHeld, and userPaid says that the user's budget has been charged.
	held, userPaid bool
}

// begin charges the pair in advance, or many guesses at once would all get in before the first had failed.
func (t *throttle) begin(who pair, now time.Time) (granted turn, ok bool) {
	record, user := t.pairs.get(who), t.users.get(who.user)
	granted.wait = record.budget.wait(now, pairBurst)
	if !record.familiar {
		if granted.userPaid = now.Sub(record.lastFailed) < failureMemory || record.budget.whole.After(now); granted.userPaid {
			granted.wait = max(granted.wait, user.wait(now, userBurst))
		}
		if granted.held = t.suspects(who.origin, now); granted.held {
			granted.wait = max(granted.wait, originHold)
		}
	}
	if granted.wait > maxHold || (granted.held && t.held[who.origin] >= maxHeld) {
		return turn{}, false
	}
	granted.suspect = granted.wait > 0
	record.budget = record.budget.spend(now, pairBurst)
	t.pairs.put(who, record)
	if granted.userPaid {
		t.users.put(who.user, user.spend(now, userBurst))
	}
	if granted.held {
		t.held[who.origin]++
	}
	return granted, true
}

type outcome uint8

const (
	unjudged outcome = iota
	right
	wrong
)

func (t *throttle) end(who pair, granted turn, result outcome, now time.Time) {
	if granted.held {
		if t.held[who.origin]--; t.held[who.origin] == 0 {
			delete(t.held, who.origin)
		}
	}
	record := t.pairs.get(who)
	switch result {
	case unjudged:
		// To get no answer at once has told the client that this is not the remembered password.
		record.lastFailed = now
	case right:
		record.familiar = true
		record.budget = record.budget.refund()
		if granted.userPaid {
			t.users.put(who.user, t.users.get(who.user).refund())
		}
	case wrong:
		record.lastFailed = now
		t.blame(who.origin, now)
		if !granted.userPaid {
			t.users.put(who.user, t.users.get(who.user).spend(now, userBurst))
		}
	}
	t.pairs.put(who, record)
}

func (t *throttle) blame(from origin, now time.Time) {
	t.origins.put(from, t.origins.get(from).spend(now, originBurst))
}

func (t *throttle) suspects(from origin, now time.Time) bool {
	return t.origins.get(from).wait(now, originBurst) > 0
}

// recent is a map that forgets what has not been put for a generation.
type recent[Key comparable, Value any] struct{ young, old map[Key]Value }

func (r *recent[Key, Value]) get(key Key) Value {
	if value, found := r.young[key]; found {
		return value
	}
	return r.old[key]
}

func (r *recent[Key, Value]) put(key Key, value Value) {
	if r.young == nil || len(r.young) >= generationSize {
		r.young, r.old = map[Key]Value{}, r.young
	}
	r.young[key] = value
}
