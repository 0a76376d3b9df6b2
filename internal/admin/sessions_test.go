package admin_test

import (
	"fmt"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

type sessionView struct {
	Authenticated, Password bool
	User, Issuer            string
	Roles                   []string
}

// browser keeps cookies, and leaves redirects to the test.
func (c caller) browser() caller {
	jar, err := cookiejar.New(nil)
	must(c.t, err)
	c.client = &http.Client{
		Transport: c.client.Transport, Jar: jar, Timeout: patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return c
}

func (c caller) logIn(name string) (cookie string) {
	c.t.Helper()
	header := c.expect(http.StatusOK, "POST session", `{"user": "`+name+`", "password": "secret"}`).header.Get("Set-Cookie")
	contains(c.t, header, "HttpOnly", "SameSite=Strict", "Max-Age=43200")
	cookie, _, _ = strings.Cut(header, ";")
	return cookie
}

func TestAnOpenBrokerNeedsNoSession(t *testing.T) {
	t.Parallel()
	view := get[sessionView](start(t, settings.Config{}), "session")
	equal(t, "the session", fmt.Sprintf("%v %v %q", view.Authenticated, view.Password, view.User), `true false ""`)
}

func TestPasswordSessions(t *testing.T) {
	t.Parallel()
	path := usersFile(t, user("root", "admin"), user("ann", "admin"), user("bob", "admin"))
	c := start(t, settings.Config{Logins: settings.Logins{UsersFile: path}})
	view := get[sessionView](c, "session")
	equal(t, "a stranger's session", fmt.Sprint(view.Authenticated, view.Password), "false true")
	c.expect(http.StatusUnauthorized, "POST session", `{"user": "root", "password": "wrong"}`)
	c.expect(http.StatusUnauthorized, "POST session", `{"user": "root"}`)

	root, ann, bob := c.with("Cookie", c.logIn("root")), c.with("Cookie", c.logIn("ann")), c.with("Cookie", c.logIn("bob"))
	equal(t, "the user", get[sessionView](root, "session").User, "root")
	root.send("orders", "by hand")
	c.awaitLog("component=audit", "action=send", "user=root", "name=orders")
	root.expect(http.StatusNoContent, "DELETE session", "")
	root.expect(http.StatusUnauthorized, "GET overview", "")

	oldest := c.with("Cookie", c.logIn("root"))
	for range 32 {
		root = c.with("Cookie", c.logIn("root"))
	}
	oldest.expect(http.StatusUnauthorized, "GET overview", "")
	root.expect(http.StatusOK, "GET overview", "")
	ann.expect(http.StatusOK, "GET overview", "")

	must(t, userfile.Update(path, func(users []userfile.User) (left []userfile.User, _ error) {
		for _, one := range users {
			if one.Name == "bob" {
				one.Roles = nil
				left = append(left, one)
			}
		}
		return left, nil
	}))
	brokertest.Eventually(t, "a removed user's session to end", func() bool {
		time.Sleep(20 * time.Millisecond)
		return ann.call("GET overview", "").status == http.StatusUnauthorized
	})
	bob.expect(http.StatusForbidden, "GET overview", "")
}

// signIn goes to the issuer and through its form, and returns the way back.
func (c caller) signIn(issuer *issuertest.Issuer) (callback string) {
	c.t.Helper()
	var target string
	brokertest.Eventually(c.t, "the broker to reach the issuer", func() bool {
		target = c.expect(http.StatusSeeOther, "GET session/oidc", "").header.Get("Location")
		return strings.HasPrefix(target, issuer.URL)
	})
	response, err := c.client.PostForm(target, url.Values{"username": {"ann"}, "password": {"secret"}})
	must(c.t, err)
	defer response.Body.Close()
	return "GET " + strings.TrimPrefix(response.Header.Get("Location"), c.broker.AdminURL)
}

func TestOIDCSessions(t *testing.T) {
	t.Parallel()
	issuer := issuertest.Start(t)
	issuer.AddUser("ann", "secret", "admin")
	c := start(t, settings.Config{Logins: settings.Logins{OIDC: []settings.OIDC{issuer.Settings()}}})
	view := get[sessionView](c, "session")
	equal(t, "a stranger's session", fmt.Sprint(view.Authenticated, view.Password, view.Issuer), fmt.Sprint(false, false, issuer.URL))
	refused := func(victim caller, callback string) {
		t.Helper()
		contains(t, victim.expect(http.StatusSeeOther, callback, "").header.Get("Location"), "/?login-error=")
		victim.expect(http.StatusUnauthorized, "GET overview", "")
	}

	ann, other := c.browser(), c.browser()
	callback := ann.signIn(issuer)
	refused(other, callback)
	others := other.signIn(issuer)
	refused(other, callback)
	refused(other, strings.Replace(others, "iss=", "iss=x", 1))
	equal(t, "the way on", ann.with("Sec-Fetch-Site", "cross-site").expect(http.StatusSeeOther, callback, "").header.Get("Location"), "/")
	equal(t, "the user", get[sessionView](ann, "session").User, "ann")
	ann.expect(http.StatusOK, "GET overview", "")

	// A stolen code is of no use without its verifier.
	stolen, err := url.Parse(c.browser().signIn(issuer)[len("GET "):])
	must(t, err)
	refused(other, strings.Replace(other.signIn(issuer), "code=", "code="+stolen.Query().Get("code")+"&unused=", 1))
}
