package core

import (
	"crypto/x509"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
)

// roster lists the connections that have logged in.
type roster struct {
	mutex   sync.Mutex
	clients map[uint64]*Client
	perUser map[string]int
}

// login is what a client's own goroutine knows of its login.
type login struct {
	// who is nil before the login and after it was revoked.
	who    *access.Identity
	listed bool
	// predecessor is the id of the connection that this one is about to end, if any.
	predecessor uint64
	expiry      *time.Timer
}

// label is what other goroutines may know of a client.
type label struct {
	user, clientID string
}

// Replace, before the login, says that this connection will end another or else itself.
// If both are one user's, max-connections lets them overlap.
func (c *Client) Replace(previous *Client) { c.predecessor = previous.id }

// Login has credentials judged, and calls done in Run. A second one renews the first.
func (c *Client) Login(credentials access.Credentials, done func(error)) {
	credentials.RemoteAddress = c.options.RemoteAddress
	answer := func(identity *access.Identity, err error) {
		c.Post(func() {
			if err == nil {
				err = c.Assume(identity)
			}
			// The users may have changed since the verdict, unseen by a client that was not listed yet.
			if err == nil {
				err = c.recheck()
			}
			done(err)
		})
	}
	if c.broker.authenticator == nil {
		answer(access.System(), nil)
		return
	}
	c.broker.authenticator.Authenticate(credentials, c.mailbox.isClosed, answer)
}

// Assume gives the client an identity that was established elsewhere. A client that
// cannot be killed is not listed as a connection, and its login does not end.
func (c *Client) Assume(identity *access.Identity) error {
	if !c.flush() {
		return ErrStopped
	}
	known := *c.label.Load()
	if c.listed && known.user != identity.User {
		return fmt.Errorf("%w: a login can be renewed only as the same user", access.ErrRefused)
	}
	c.label.Store(&label{identity.User, known.clientID})
	if c.options.Kill != nil && !c.listed {
		if err := c.broker.remote.refusesLogin(identity); err != nil {
			return err
		}
		if err := c.broker.roster.enter(c, identity); err != nil {
			c.broker.log.Warn("A login was refused, as its user has max-connections", c.logAttributes()...)
			return err
		}
		c.listed = true
	}
	c.become(identity)
	return nil
}

func (c *Client) become(identity *access.Identity) {
	c.who = identity
	if c.expiry != nil {
		c.expiry.Stop()
	}
	if c.listed && !identity.Expires.IsZero() {
		c.expiry = time.AfterFunc(time.Until(identity.Expires), func() {
			c.Post(func() {
				if c.who == identity {
					c.endLogin(fmt.Errorf("%w: its token or certificate expired at %s", ErrLoginEnded, identity.Expires.UTC().Format(time.RFC3339)))
				}
			})
		})
	}
	c.endForbiddenConsumers()
}

func (c *Client) endLogin(reason error) {
	c.broker.log.Info("A connection is closed, as its login has ended", append(c.logAttributes(), "reason", reason)...)
	c.options.Kill(reason)
}

// Identity is nil unless the client is logged in.
func (c *Client) Identity() *access.Identity { return c.who }

// Identify names the client id, for no-local, for stamps and for the log.
func (c *Client) Identify(clientID string) {
	c.label.Store(&label{c.label.Load().user, clientID})
}

// ReviewLogins holds every connection to the users and permissions as they are now.
func (b *Broker) ReviewLogins() {
	for _, c := range b.roster.all() {
		c.Post(c.review)
	}
}

func (c *Client) review() {
	if err := c.recheck(); err != nil {
		c.endLogin(err)
	}
}

func (c *Client) recheck() (err error) {
	identity := c.who
	if identity == nil || !c.listed {
		return nil
	}
	if judge := c.broker.authenticator; judge != nil && (!identity.Trusted || identity.Proof != nil) {
		if identity, err = judge.Review(identity); err != nil {
			c.who = nil
			return fmt.Errorf("%w: %w", ErrLoginEnded, err)
		}
	}
	c.become(identity)
	return nil
}

// Recall returns the identity of a user who is not connected.
func (b *Broker) Recall(user string, roles []string) (*access.Identity, error) {
	if b.authenticator == nil {
		return access.System(), nil
	}
	return b.authenticator.Recall(user, roles)
}

// NamesUser reports whether a verified chain is enough to log in with. It never waits.
func (b *Broker) NamesUser(chain []*x509.Certificate) bool {
	judge, knows := b.authenticator.(interface {
		NamesUser(chain []*x509.Certificate) bool
	})
	return knows && len(chain) > 0 && judge.NamesUser(chain)
}

// LogOut takes a client whose connection has ended off the list, ahead of its Close.
func (c *Client) LogOut() {
	if c.expiry != nil {
		c.expiry.Stop()
	}
	if c.listed {
		c.listed = false
		c.broker.roster.leave(c)
	}
}

func (all *roster) enter(c *Client, identity *access.Identity) error {
	limit := c.broker.guard.Load().limitOf(identity).connections
	all.mutex.Lock()
	defer all.mutex.Unlock()
	previous := all.clients[c.predecessor]
	replaces := previous != nil && previous.label.Load().user == identity.User
	// Even so, no more connections may be on their way out than may stay.
	if count := all.perUser[identity.User]; count >= limit && (!replaces || count-limit >= limit) {
		return fmt.Errorf("%w: the user has %d connections, which is max-connections", ErrLimit, count)
	}
	if all.clients == nil {
		all.clients, all.perUser = map[uint64]*Client{}, map[string]int{}
	}
	all.clients[c.id] = c
	all.perUser[identity.User]++
	return nil
}

func (all *roster) leave(c *Client) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	delete(all.clients, c.id)
	countDown(all.perUser, c.label.Load().user)
}

func countDown(counts map[string]int, key string) {
	if counts[key]--; counts[key] <= 0 {
		delete(counts, key)
	}
}

func (all *roster) all() []*Client {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	return slices.Collect(maps.Values(all.clients))
}

// describe may be called from any goroutine.
func (c *Client) describe() report.Connection {
	known := c.label.Load()
	return report.Connection{
		ID: c.id, Protocol: c.options.Protocol, RemoteAddress: c.options.RemoteAddress,
		User: known.user, ClientID: known.clientID, ConnectedAt: time.UnixMilli(c.connectedAt).UTC(),
	}
}
