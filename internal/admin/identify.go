package admin

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/trivium-mq/trivium/core/access"
)

// identify finds the caller: by the Authorization header, else by the console's
// cookie, else by the client certificate or as anonymous.
func (c *call) identify() (err error) {
	var user, password string
	authorization := c.request.Header.Get("Authorization")
	switch scheme, token, _ := strings.Cut(authorization, " "); {
	case authorization == "":
		if c.identity = c.resumeSession(); c.identity != nil {
			c.fromConsole = true
			return nil
		}
	case strings.EqualFold(scheme, "Bearer"):
		password = strings.TrimSpace(token)
	default:
		var valid bool
		if user, password, valid = c.request.BasicAuth(); !valid {
			return fmt.Errorf("%w: the Authorization header is neither Basic nor Bearer", errUnauthorized)
		}
	}
	c.identity, err = c.authenticate(user, password)
	if authorization == "" && errors.Is(err, access.ErrRefused) {
		return fmt.Errorf("%w; give a user and a password, or a token", errUnauthorized)
	}
	return err
}

func (c *call) authenticate(user, password string) (*access.Identity, error) {
	credentials := access.Credentials{User: user, Password: password, RemoteAddress: c.request.RemoteAddr}
	if state := c.request.TLS; state != nil && len(state.VerifiedChains) > 0 {
		credentials.Certificates = state.VerifiedChains[0]
		// The connection may be older than the expiry, or than the revocation.
		if slices.ContainsFunc(credentials.Certificates, func(one *x509.Certificate) bool { return time.Now().After(one.NotAfter) }) {
			return nil, fmt.Errorf("%w: the client certificate, or one that signed it, has expired", errUnauthorized)
		}
		if err := c.server.tls.Revoked(credentials.Certificates); err != nil {
			return nil, fmt.Errorf("%w: %w", errUnauthorized, err)
		}
	}
	if password == "" && credentials.Certificates == nil {
		// Each browser asks like this first, which is no failed login to log.
		return c.server.authenticator.Recall("", nil)
	}
	return c.server.authenticator.Check(c.ctx, credentials)
}

// permit checks a permission for the whole broker.
func (c *call) permit(permission access.Permission) error {
	return c.server.node.Permit(c.identity, permission)
}
