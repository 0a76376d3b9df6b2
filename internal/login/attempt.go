package login

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/login/password"
)

// refusalDelay is longer than any of our hashes takes, and so hides which was used.
const refusalDelay = 250 * time.Millisecond

var errThrottled = fmt.Errorf("%w: too many have failed for this name or from this address", access.ErrBusy)

type digest [sha256.Size]byte

// waiter is a client that awaits its answer.
type waiter struct {
	abandoned func() bool
	answer    func(*access.Identity, error)
}

// passwords checks names and passwords.
type passwords struct {
	pool *pool
	// secret keys the digests, so that they mean nothing outside this process.
	secret []byte
	seed   maphash.Seed

	mutex    sync.Mutex
	throttle throttle
	underWay map[attemptKey]*attempt
	// refused has the wrong passwords. To repeat one is no new guess, so a client
	// with an outdated password costs no hash and holds up nobody.
	refused recent[attemptKey, bool]
}

type attemptKey struct {
	origin origin
	digest digest
}

// attempt is one password under check, for all who present it from one origin meanwhile.
type attempt struct {
	*passwords
	key  attemptKey
	who  pair
	turn turn
	// account is nil if no user of that name has a password, and hash is then a decoy.
	account  *account
	hash     *password.Hash
	password string
	// began is when the throttle let it go.
	began   time.Time
	waiters []waiter
}

func newPasswords(pool *pool) *passwords {
	return &passwords{
		pool: pool, secret: []byte(rand.Text()), seed: maphash.MakeSeed(),
		throttle: throttle{held: map[origin]int{}}, underWay: map[attemptKey]*attempt{},
	}
}

func (p *passwords) check(users *directory, credentials access.Credentials, client waiter) {
	if len(credentials.Password) > password.MaxBytes {
		client.answer(nil, refusal{"the password is too long; if it is a token, set logins.oidc"})
		return
	}
	a := &attempt{passwords: p, password: credentials.Password, hash: users.decoy(credentials.User), waiters: []waiter{client}}
	var stored passwordProof
	if known := users.accounts[credentials.User]; known != nil && known.hash != nil {
		a.account, a.hash, stored = known, known.hash, known.identity.Proof.(passwordProof)
	}
	a.who = pair{originOf(credentials.RemoteAddress), maphash.String(p.seed, credentials.User)}
	a.key = attemptKey{a.who.origin, p.digest(stored, credentials)}

	p.mutex.Lock()
	if same := p.underWay[a.key]; same != nil && len(same.waiters) < maxQueued {
		same.waiters = append(same.waiters, client)
		p.mutex.Unlock()
		return
	}
	repeated, allowed := p.refused.get(a.key), false
	if !repeated && p.underWay[a.key] == nil {
		if a.turn, allowed = p.throttle.begin(a.who, time.Now()); allowed {
			p.underWay[a.key] = a
		}
	}
	p.mutex.Unlock()
	switch {
	case repeated:
		p.pool.after(refusalDelay, func(error) { client.answer(nil, a.refusal()) })
	case !allowed:
		p.pool.after(refusalDelay, func(error) { client.answer(nil, errThrottled) })
	default:
		p.pool.after(a.turn.wait, a.start)
	}
}

func (p *passwords) digest(stored passwordProof, credentials access.Credentials) digest {
	mac := hmac.New(sha256.New, p.secret)
	mac.Write(binary.BigEndian.AppendUint64(stored[:], uint64(len(credentials.User))))
	mac.Write([]byte(credentials.User + credentials.Password))
	return digest(mac.Sum(nil))
}

func (p *passwords) suspects(from origin) bool {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.throttle.suspects(from, time.Now())
}

func (p *passwords) blame(from origin) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.throttle.blame(from, time.Now())
}

// start comes after the throttle, or a remembered password could be guessed at any rate.
func (a *attempt) start(err error) {
	a.began = time.Now()
	switch {
	case err != nil:
		a.finish(unjudged, err)
	case a.remembered():
		a.finish(right, nil)
	case a.turn.suspect:
		a.pool.submit(suspectLane, a.judge)
	case a.hash.Slow:
		a.pool.submit(slowLane, a.judge)
	default:
		a.pool.submit(quickLane, a.judge)
	}
}

func (a *attempt) remembered() bool {
	if a.account == nil {
		return false
	}
	verified := a.account.verified.Load()
	return verified != nil && hmac.Equal(verified[:], a.key.digest[:])
}

func (a *attempt) judge(err error) {
	switch {
	case err != nil:
		a.finish(unjudged, err)
	case a.remembered():
		a.finish(right, nil)
	case !a.wanted():
		a.finish(unjudged, errAbandoned)
	case a.hash.Matches(a.password) && a.account != nil:
		a.account.verified.Store(new(a.key.digest))
		a.finish(right, nil)
	default:
		a.finish(wrong, a.refusal())
	}
}

func (a *attempt) wanted() bool {
	a.mutex.Lock()
	waiters := a.waiters
	a.mutex.Unlock()
	return slices.ContainsFunc(waiters, func(client waiter) bool { return !client.abandoned() })
}

func (a *attempt) refusal() error {
	if a.account == nil {
		return refusal{"no user of that name has a password"}
	}
	return refusal{"the password is wrong"}
}

func (a *attempt) finish(result outcome, err error) {
	a.mutex.Lock()
	delete(a.underWay, a.key)
	a.throttle.end(a.who, a.turn, result, time.Now())
	if result == wrong {
		a.refused.put(a.key, true)
	}
	a.mutex.Unlock()
	var identity *access.Identity
	var delay time.Duration
	switch result {
	case right:
		identity = a.account.identity
	case wrong:
		delay = refusalDelay - time.Since(a.began)
	}
	a.pool.after(delay, func(error) {
		for _, client := range a.waiters {
			client.answer(identity, err)
		}
	})
}
