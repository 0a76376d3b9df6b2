package admin

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
)

func TestASessionIsRenewedUntilTheIssuerSaysNo(t *testing.T) {
	source := issuertest.Start(t)
	source.AddUser("ann", "secret", "admin")
	p := listen(t, source.Settings())
	c := &call{server: p.Server, ctx: t.Context(), request: httptest.NewRequest(http.MethodGet, p.URL(), nil), query: url.Values{}}
	identity, err := c.authenticate("", source.Token("ann", "admin"))
	// A stalled machine can make the first fetch of the keys time out.
	for tries := 0; errors.Is(err, access.ErrBusy) && tries < 10; tries++ {
		identity, err = c.authenticate("", source.Token("ann", "admin"))
	}
	if err != nil {
		t.Fatal(err)
	}
	chosen, err := c.findIssuer()
	if err != nil {
		t.Fatal(err)
	}
	token, err := chosen.PasswordCredentialsToken(chosen.context(t.Context()), "ann", "secret")
	if err != nil {
		t.Fatal(err)
	}
	secret := p.sessions.add(identity, &grant{issuer: chosen, refreshToken: token.RefreshToken})
	c.request.AddCookie(&http.Cookie{Name: p.sessions.cookie, Value: secret})
	expire := func() {
		expired := *identity
		expired.Expires = time.Now().Add(-time.Second)
		p.sessions.find(secret).identity = &expired
	}
	// The issuer honours each refresh token once.
	for _, role := range []string{"first", "second"} {
		source.AddUser("ann", "secret", role)
		expire()
		if renewed := c.resumeSession(); renewed == nil || !slices.Contains(renewed.Roles, role) {
			t.Fatalf("the session is %+v, want the role %s", renewed, role)
		}
	}
	source.SetDown(true)
	if c.resumeSession() == nil {
		t.Fatal("an outage ended a session whose token is good")
	}
	expire()
	if c.resumeSession() != nil {
		t.Fatal("the session outlived its token")
	}
}
