package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"golang.org/x/oauth2"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
)

const (
	callbackPath = apiPrefix + "/session/oidc/callback"
	// flowLifetime is how long a user may take at the issuer.
	flowLifetime = 10 * time.Minute
	// renewalLead before a token's end its renewal is tried, and after a failure again in renewalPause.
	renewalLead   = 30 * time.Second
	renewalPause  = 5 * time.Second
	issuerTimeout = 10 * time.Second
)

// consoleIssuer names the issuer at which the console logs in, if there is one.
func (server *Server) consoleIssuer() string {
	for _, given := range server.config.Logins.OIDC {
		if given.ConsoleClientID != "" {
			return given.Issuer
		}
	}
	return ""
}

// issuer is the console's public client at an OIDC issuer.
type issuer struct {
	oauth2.Config
	name   string
	client *http.Client
}

func (c *call) findIssuer() (*issuer, error) {
	if c.server.consoleIssuer() == "" {
		return nil, fmt.Errorf("%w: no OIDC issuer has a console-client-id", core.ErrNotFound)
	}
	found, reached := c.server.authenticator.Browser()
	if !reached {
		return nil, fmt.Errorf("%w: the broker has not reached the issuer yet; see its log", errUnavailable)
	}
	back := url.URL{Scheme: "http", Host: c.request.Host, Path: callbackPath}
	if c.secure() {
		back.Scheme = "https"
	}
	return &issuer{name: found.Issuer, client: found.Client, Config: oauth2.Config{
		ClientID: found.ClientID, RedirectURL: back.String(), Scopes: []string{"openid", "profile"},
		Endpoint: oauth2.Endpoint{AuthURL: found.AuthorizationEndpoint, TokenURL: found.TokenEndpoint, AuthStyle: oauth2.AuthStyleInParams},
	}}, nil
}

// context has package oauth2 trust the issuer's ca-file.
func (i *issuer) context(ctx context.Context) context.Context {
	return context.WithValue(ctx, oauth2.HTTPClient, i.client)
}

func (c *call) flowCookie() string { return c.server.sessions.cookie + "-flow" }

// leaveForIssuer keeps the flow's secrets in a cookie, so that those who have not
// logged in cost no memory. It is Lax, since the way back starts at another site.
func leaveForIssuer(c *call) error {
	chosen, err := c.findIssuer()
	if err != nil {
		return c.backToConsole(err)
	}
	state, verifier := rand.Text(), oauth2.GenerateVerifier()
	flow := url.Values{"state": {state}, "verifier": {verifier}}
	c.setCookie(c.flowCookie(), flow.Encode(), flowLifetime, http.SameSiteLaxMode)
	http.Redirect(c.response, c.request, chosen.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier)), http.StatusSeeOther)
	return nil
}

func returnFromIssuer(c *call) error {
	return c.backToConsole(c.redeemCode())
}

func (c *call) backToConsole(err error) error {
	target := "/"
	if err != nil {
		target += "?" + url.Values{"login-error": {err.Error()}}.Encode()
	}
	http.Redirect(c.response, c.request, target, http.StatusSeeOther)
	return nil
}

func (c *call) redeemCode() error {
	var flow url.Values
	if cookie, err := c.request.Cookie(c.flowCookie()); err == nil {
		flow, _ = url.ParseQuery(cookie.Value)
	}
	if flow.Get("state") == "" || flow.Get("state") != c.query.Get("state") {
		return invalid("this login did not start in this browser, or took too long; try again")
	}
	c.setCookie(c.flowCookie(), "", 0, http.SameSiteLaxMode)
	chosen, err := c.findIssuer()
	if err != nil {
		return err
	}
	// RFC 9207: one issuer's code must not be taken to another.
	if c.query.Has("iss") && c.query.Get("iss") != chosen.name {
		return invalid("the answer came from another issuer")
	}
	if c.query.Has("error") {
		return fmt.Errorf("the issuer refused the login: %.200s", cmp.Or(c.query.Get("error_description"), c.query.Get("error")))
	}
	token, err := chosen.Exchange(chosen.context(c.ctx), c.query.Get("code"), oauth2.VerifierOption(flow.Get("verifier")))
	if err != nil {
		// The details are for the log, as the caller has not logged in.
		c.server.log.Warn("A console login failed at its issuer", "issuer", chosen.name, "error", clipped(err.Error()))
		return fmt.Errorf("%w: the issuer gave no token; see the broker's log", errUnavailable)
	}
	// The access token is judged as any client's is, and never reaches the browser.
	identity, err := c.authenticate("", token.AccessToken)
	if err != nil {
		return err
	}
	var renewal *grant
	if token.RefreshToken != "" {
		renewal = &grant{issuer: chosen, refreshToken: token.RefreshToken}
	}
	c.beginSession(identity, renewal)
	return nil
}

// grant renews a session, whose tokens last minutes. The session's mutex guards it.
type grant struct {
	issuer       *issuer
	refreshToken string
	failedAt     time.Time
}

// renew returns a fresh identity if one is due and can be had, and otherwise the old.
func (g *grant) renew(c *call, old *access.Identity) *access.Identity {
	if time.Until(old.Expires) > renewalLead || time.Since(g.failedAt) < renewalPause {
		return old
	}
	fresh, err := g.refresh(c)
	if err == nil && fresh.User != old.User {
		err = errors.New("the new token names another user")
	}
	if err != nil {
		g.failedAt = time.Now()
		c.server.log.Warn("A console session could not be renewed", "user", old.User, "error", clipped(err.Error()))
		return old
	}
	return fresh
}

func (g *grant) refresh(c *call) (*access.Identity, error) {
	// An issuer may honour a refresh token only once, so a hang-up must not lose its answer.
	ctx, cancel := context.WithTimeout(c.server.stopping, issuerTimeout)
	defer cancel()
	token, err := g.issuer.TokenSource(g.issuer.context(ctx), &oauth2.Token{RefreshToken: g.refreshToken}).Token()
	if err != nil {
		return nil, err
	}
	g.refreshToken = token.RefreshToken
	return c.server.authenticator.Check(ctx, access.Credentials{Password: token.AccessToken, RemoteAddress: c.request.RemoteAddr})
}
