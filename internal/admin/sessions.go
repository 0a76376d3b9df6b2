package admin

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/access"
)

const (
	sessionLifetime    = 12 * time.Hour
	maxSessions        = 1024
	maxSessionsPerUser = 32
)

// session is a browser's login.
type session struct {
	user string
	ends time.Time
	// lastUsed is guarded by the mutex of sessions.
	lastUsed time.Time

	// mutex lets one request renew the login while the others wait.
	mutex    sync.Mutex
	identity *access.Identity
	// grant is nil unless an issuer can renew the login.
	grant *grant
}

type sessions struct {
	cookie   string
	mutex    sync.Mutex
	bySecret map[string]*session
}

// add makes room at a limit by ending the session that has gone unused longest.
func (all *sessions) add(identity *access.Identity, renewal *grant) (secret string) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if all.bySecret == nil {
		all.bySecret = map[string]*session{}
	}
	all.trim(maxSessionsPerUser, func(other *session) bool { return other.user == identity.User })
	all.trim(maxSessions, func(*session) bool { return true })
	secret, now := rand.Text(), time.Now()
	all.bySecret[secret] = &session{user: identity.User, ends: now.Add(sessionLifetime), lastUsed: now, identity: identity, grant: renewal}
	return secret
}

func (all *sessions) trim(limit int, counts func(*session) bool) {
	count, stalest := 0, ""
	for secret, other := range all.bySecret {
		if counts(other) {
			if count++; stalest == "" || other.lastUsed.Before(all.bySecret[stalest].lastUsed) {
				stalest = secret
			}
		}
	}
	if count >= limit {
		delete(all.bySecret, stalest)
	}
}

func (all *sessions) find(secret string) *session {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	found, now := all.bySecret[secret], time.Now()
	if found == nil || now.After(found.ends) {
		delete(all.bySecret, secret)
		return nil
	}
	found.lastUsed = now
	return found
}

func (all *sessions) remove(secret string) *session {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	found := all.bySecret[secret]
	delete(all.bySecret, secret)
	return found
}

func (c *call) sessionSecret() string {
	cookie, err := c.request.Cookie(c.server.sessions.cookie)
	if err != nil {
		return ""
	}
	return cookie.Value
}

// resumeSession returns who the cookie's user is now, or nil.
func (c *call) resumeSession() *access.Identity {
	found := c.server.sessions.find(c.sessionSecret())
	if found == nil {
		return nil
	}
	found.mutex.Lock()
	defer found.mutex.Unlock()
	if found.grant != nil {
		found.identity = found.grant.renew(c, found.identity)
	}
	identity, err := c.server.review(found.identity)
	if err != nil {
		if c.server.sessions.remove(c.sessionSecret()) != nil {
			c.server.audit.Info("A console session has ended", "user", found.user, "reason", err)
		}
		return nil
	}
	found.identity = identity
	return identity
}

// review returns what an earlier login is now.
func (server *Server) review(identity *access.Identity) (*access.Identity, error) {
	if !identity.Expires.IsZero() && time.Now().After(identity.Expires) {
		return nil, fmt.Errorf("%w: the token has expired", errUnauthorized)
	}
	identity, err := server.authenticator.Review(identity)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnauthorized, err)
	}
	return identity, nil
}

func (c *call) beginSession(identity *access.Identity, renewal *grant) {
	c.server.sessions.remove(c.sessionSecret())
	c.identity = identity
	c.setCookie(c.server.sessions.cookie, c.server.sessions.add(identity, renewal), sessionLifetime, http.SameSiteStrictMode)
	c.server.audit.Info("A user has logged in to the console", "user", identity.User, "remote", c.request.RemoteAddr)
}

// setCookie with an empty value removes the cookie.
func (c *call) setCookie(name, value string, lifetime time.Duration, sameSite http.SameSite) {
	cookie := &http.Cookie{Name: name, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, Secure: c.secure(), SameSite: sameSite}
	if value == "" {
		cookie.MaxAge = -1
	}
	http.SetCookie(c.response, cookie)
}

// secure reports whether the browser speaks HTTPS. A caller who forges the proxy's
// header only makes their own cookie stricter.
func (c *call) secure() bool {
	return c.request.TLS != nil || strings.EqualFold(c.request.Header.Get("X-Forwarded-Proto"), "https")
}

type sessionView struct {
	Authenticated bool      `json:"authenticated"`
	User          string    `json:"user,omitempty"`
	Roles         []string  `json:"roles"`
	ExpiresAt     time.Time `json:"expiresAt,omitzero"`
	Password      bool      `json:"password"`
	Issuer        string    `json:"issuer,omitempty"`
}

func showSession(c *call) error {
	if err := c.identify(); err != nil && !errors.Is(err, errUnauthorized) && !errors.Is(err, access.ErrRefused) {
		return err
	}
	return c.describeSession()
}

func (c *call) describeSession() error {
	view := sessionView{Password: c.server.authenticator.Counts().Users > 0, Roles: []string{}, Issuer: c.server.consoleIssuer()}
	if who := c.identity; who != nil {
		view.Authenticated, view.User, view.Roles, view.ExpiresAt = true, who.User, append(view.Roles, who.Roles...), who.Expires
	}
	return c.reply(view, nil)
}

func logIn(c *call) error {
	var given struct {
		User     string `json:"user"`
		Password string `json:"password"`
	}
	// Before a login, a body gets no more memory than a header.
	c.request.Body = http.MaxBytesReader(c.response, c.request.Body, maxHeaderBytes)
	if err := c.read(&given); err != nil {
		return err
	}
	if given.Password == "" {
		return access.ErrRefused
	}
	identity, err := c.authenticate(given.User, given.Password)
	if err != nil {
		return err
	}
	// A broker without users lets anyone in as anonymous, who needs no cookie.
	if c.identity = identity; identity.User != "" {
		c.beginSession(identity, nil)
	}
	return c.describeSession()
}

func logOut(c *call) error {
	if ended := c.server.sessions.remove(c.sessionSecret()); ended != nil {
		c.server.audit.Info("A user has logged out of the console", "user", ended.user, "remote", c.request.RemoteAddr)
	}
	c.setCookie(c.server.sessions.cookie, "", 0, http.SameSiteStrictMode)
	return nil
}
