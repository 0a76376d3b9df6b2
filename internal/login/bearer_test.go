package login

import (
	"context"
	"encoding/base64"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/oauth2"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
)

func trusting(t *testing.T, issuers ...settings.OIDC) *rig {
	t.Parallel()
	r := newRig(t)
	r.config.Logins.OIDC = issuers
	r.config.ClusterUser, r.config.ClusterPassword.Value = "node", "ours"
	return r.start()
}

// present tries again, as a client would, while a stalled machine makes the broker busy.
func (r *rig) present(token string) (identity *access.Identity, err error) {
	for range 10 {
		if identity, err = r.login("ignored", token); !errors.Is(err, access.ErrBusy) {
			break
		}
	}
	return identity, err
}

func TestKeycloakClaims(t *testing.T) {
	issuer, other := issuertest.Start(t), issuertest.Start(t)
	custom := other.Settings()
	custom.UserClaim, custom.RoleClaims = "sub", []string{"https://acme.test/roles", "resource_access.my.client.roles", "scope"}
	r := trusting(t, issuer.Settings(), custom)

	claims := issuer.Claims("alice", "realm-role")
	claims["resource_access"].(issuertest.Claims)[issuertest.Audience] = issuertest.Claims{"roles": []string{"client-role"}}
	identity := r.expect("alice:client-role,realm-role")(r.present(issuer.Sign(claims)))
	if identity.Expires.Unix() != claims["exp"] {
		t.Errorf("it expires at %s", identity.Expires)
	}
	r.expect("alice:client-role,realm-role")(r.Review(identity))
	r.expect("alice:client-role,realm-role")(r.Recall("alice", identity.ForRecall()))
	r.expect(refused)(r.login("", ""))

	claims = other.Claims("bob", "unread")
	claims["aud"], claims["scope"], claims["https://acme.test/roles"] = issuertest.Audience, "c d", []any{"a", 7}
	claims["resource_access"] = issuertest.Claims{"my.client": issuertest.Claims{"roles": []string{"b"}}}
	r.expect("id-of-bob:a,b,c,d")(r.present(other.Sign(claims)))
}

func TestARemovedUserIsNotRecalledAsATokensUser(t *testing.T) {
	issuer := issuertest.Start(t)
	before := newRig(t).setUsers(alice).start()
	kept := before.expect("alice:admin")(before.login("alice", "wonderland")).ForRecall()
	before.expect("alice:admin")(before.Recall("alice", kept))
	after := trusting(t, issuer.Settings())
	after.expect(refused + ": the user may no longer log in")(after.Recall("alice", kept))
}

func TestBadTokensAreRefused(t *testing.T) {
	issuer := issuertest.Start(t)
	r := trusting(t, issuer.Settings())
	good := issuer.Token("alice")
	r.expect("alice:")(r.present(good))
	with := func(claim string, value any) string {
		claims := issuer.Claims("alice")
		if claims[claim] = value; value == nil {
			delete(claims, claim)
		}
		return issuer.Sign(claims)
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.HS256, Key: make([]byte, 32)}, nil)
	must(t, err)
	symmetric, err := jwt.Signed(signer).Claims(issuer.Claims("alice")).Serialize()
	must(t, err)
	parts := strings.Split(good, ".")
	parts[1] = strings.Split(issuer.Token("alice", "admin"), ".")[1]

	var running sync.WaitGroup
	for token, want := range map[string]string{
		with("iss", issuer.URL+"2"):                   "is not trusted",
		with("aud", "account"):                        `audience does not include "trivium"`,
		with("aud", nil):                              "audience",
		with("exp", time.Now().Unix()-1):              "expired at",
		with("exp", nil):                              "no expiry",
		with("nbf", time.Now().Add(time.Hour).Unix()): "not valid yet",
		with("typ", "ID"):                             "not an access token",
		with("preferred_username", nil):               "no usable name",
		with("preferred_username", "node"):            "reserved",
		with("padding", strings.Repeat("x", 32<<10)):  "longer than",
		issuertest.Unsigned(issuer.Claims("alice")):   "not signed",
		symmetric:                            "not signed",
		issuer.Forge(issuer.Claims("alice")): "none of the issuer's keys",
		strings.Join(parts, "."):             "none of the issuer's keys",
	} {
		running.Go(func() {
			if _, err := r.present(token); !errors.Is(err, access.ErrRefused) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		})
	}
	running.Wait()
	if r.logs(base64.RawURLEncoding.EncodeToString([]byte(`{"alg":`))[:8]) {
		t.Error("a token is in the log")
	}
}

func TestKeysRotate(t *testing.T) {
	issuer := issuertest.Start(t)
	r := trusting(t, issuer.Settings())
	old := issuer.Token("old")
	r.expect("old:")(r.present(old))
	issuer.Rotate()
	r.expect("new:")(r.present(issuer.Token("new")))
	r.expect("old:")(r.present(old))

	issuer.Retire()
	issuer.Rotate()
	r.expect("newest:")(r.present(issuer.Token("newest")))

	// However slow the machine, there is at most one fetch a second.
	began, before := time.Now(), issuer.Fetches()
	var running sync.WaitGroup
	for range 50 {
		running.Go(func() {
			if _, err := r.present(old); !errors.Is(err, access.ErrRefused) {
				t.Errorf("a withdrawn key gave %v", err)
			}
		})
	}
	running.Wait()
	if fetches := issuer.Fetches() - before; fetches > 3+int(time.Since(began).Seconds()) {
		t.Errorf("%d fetches in %s", fetches, time.Since(began))
	}
}

func TestOutages(t *testing.T) {
	issuer := issuertest.Start(t)
	issuer.SetDown(true)
	r := trusting(t, issuer.Settings())
	r.expect(access.ErrBusy.Error())(r.login("", issuer.Token("early")))
	if _, ok := r.Browser(); ok {
		t.Error("endpoints are known of an issuer that was never reached")
	}
	issuer.SetDown(false)
	r.expect("alice:")(r.present(issuer.Token("alice")))

	issuer.SetDown(true)
	// The forgery makes a fetch fail, which must cost no key.
	r.expect(refused + ": none of the issuer's keys has signed the token")(r.present(issuer.Forge(issuer.Claims("mallory"))))
	r.expect("bob:")(r.present(issuer.Token("bob")))
	if !r.logs("cannot fetch a token issuer's keys") {
		t.Error("the outage was not logged")
	}
}

func TestBrowserFlow(t *testing.T) {
	issuer := issuertest.Start(t)
	issuer.AddUser("alice", "wonderland", "admin")
	r := trusting(t, issuer.Settings())
	r.expect("first:")(r.present(issuer.Token("first")))
	browser, _ := r.Browser()
	browser.Client.Timeout = 0
	browser.Client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	flow := oauth2.Config{ClientID: browser.ClientID, RedirectURL: "http://127.0.0.1/console", Endpoint: oauth2.Endpoint{
		AuthURL: browser.AuthorizationEndpoint, TokenURL: browser.TokenEndpoint, AuthStyle: oauth2.AuthStyleInParams,
	}}
	verifier := oauth2.GenerateVerifier()
	response, err := browser.Client.PostForm(flow.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier)), url.Values{"username": {"alice"}, "password": {"wonderland"}})
	must(t, err)
	defer response.Body.Close()
	back, err := response.Location()
	must(t, err)
	granted, err := flow.Exchange(context.WithValue(t.Context(), oauth2.HTTPClient, browser.Client), back.Query().Get("code"), oauth2.VerifierOption(verifier))
	must(t, err)
	r.expect("alice:admin")(r.present(granted.AccessToken))
}
