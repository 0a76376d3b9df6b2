package login

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/login/tokens"
)

// Browser is what a web page needs for the authorization code flow with PKCE.
type Browser struct {
	Issuer, ClientID                     string
	AuthorizationEndpoint, TokenEndpoint string
	// Client reaches those endpoints from the broker.
	Client *http.Client
}

// Browser describes the first issuer that has a console-client-id and has been reached.
func (service *Service) Browser() (Browser, bool) {
	for _, issuer := range service.issuers {
		if found := issuer.Endpoints(); issuer.Settings.ConsoleClientID != "" && found.Authorization != "" {
			client := &http.Client{Transport: issuer, Timeout: 10 * time.Second}
			return Browser{found.Issuer, issuer.Settings.ConsoleClientID, found.Authorization, found.Token, client}, true
		}
	}
	return Browser{}, false
}

// bearer is one login with a token. The name beside the token counts for nothing.
type bearer struct {
	waiter
	service *Service
	text    string
	origin  origin
	// refreshed says that the issuer has been asked for this token's sake, and outage how that went.
	refreshed bool
	outage    error
}

func (service *Service) checkToken(credentials access.Credentials, abandoned func() bool, answer func(*access.Identity, error)) {
	login := &bearer{waiter: waiter{abandoned, answer}, service: service, text: credentials.Password, origin: originOf(credentials.RemoteAddress)}
	login.enqueue()
}

func (login *bearer) enqueue() {
	lane := quickLane
	if login.service.passwords.suspects(login.origin) {
		lane = suspectLane
	}
	login.service.pool.submit(lane, login.verify)
}

func (login *bearer) verify(err error) {
	if err == nil && login.abandoned() {
		err = errAbandoned
	}
	if err != nil {
		login.answer(nil, err)
		return
	}
	token, err := tokens.Parse(login.text, login.service.issuers)
	if err != nil {
		login.refuse(err)
		return
	}
	identity, err := token.Verify(time.Now())
	switch {
	case errors.Is(err, tokens.ErrSignature) && !login.refreshed:
		login.refreshed = true
		token.Issuer.Refresh(func(outage error) {
			login.outage = outage
			login.enqueue()
		})
	case login.outage != nil && !token.KeyKnown():
		login.answer(nil, fmt.Errorf("%w: the token's key is not cached, and its issuer cannot be reached: %w", access.ErrBusy, login.outage))
	case err != nil:
		login.refuse(err)
	case login.service.directory.Load().isTrusted(identity.User):
		login.refuse(errors.New("the token's name is reserved"))
	default:
		login.answer(identity, nil)
	}
}

func (login *bearer) refuse(cause error) {
	login.service.passwords.blame(login.origin)
	login.service.pool.after(refusalDelay, func(error) { login.answer(nil, fmt.Errorf("%w: %w", access.ErrRefused, cause)) })
}
