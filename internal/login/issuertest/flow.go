package issuertest

import (
	"crypto/rand"
	"io"
	"net/http"
	"net/url"

	"golang.org/x/oauth2"
)

// loginPage has the ids of Keycloak's form. It posts to its own URL, query and all.
const loginPage = `<!doctype html><title>Sign in to test</title><form id="kc-form-login" method="post">
<input id="username" name="username"> <input id="password" name="password" type="password">
<button id="kc-login">Sign In</button></form>`

type user struct {
	password string
	roles    []string
}

// grant is what a code or a refresh token can be exchanged for, once. A refresh token's has only the name.
type grant struct{ name, challenge, redirect, nonce string }

// AddUser lets someone sign in at the authorization endpoint, or with the password grant.
// The user service-account-CLIENT serves the client credentials grant.
func (issuer *Issuer) AddUser(name, password string, roles ...string) {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	issuer.users[name] = user{password, roles}
}

func (issuer *Issuer) signsIn(request *http.Request) bool {
	return issuer.knows(request.PostFormValue("username"), request.PostFormValue("password"))
}

func (issuer *Issuer) knows(name, password string) bool {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	known, found := issuer.users[name]
	return found && known.password == password
}

func (issuer *Issuer) offer(offered grant) string {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	code := rand.Text()
	issuer.grants[code] = offered
	return code
}

func (issuer *Issuer) redeem(code string) (grant, bool) {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	offered, found := issuer.grants[code]
	delete(issuer.grants, code)
	return offered, found
}

func (issuer *Issuer) serveAuthorization(response http.ResponseWriter, request *http.Request) {
	query := request.URL.Query()
	back, err := url.Parse(query.Get("redirect_uri"))
	if err != nil || !back.IsAbs() || query.Get("client_id") != ConsoleClientID || query.Get("response_type") != "code" ||
		query.Get("code_challenge_method") != "S256" || query.Get("code_challenge") == "" {
		http.Error(response, "This needs client_id, redirect_uri, response_type=code and an S256 code_challenge.", http.StatusBadRequest)
		return
	}
	if !issuer.signsIn(request) {
		response.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(response, loginPage)
		return
	}
	values := back.Query()
	values.Set("code", issuer.offer(grant{request.PostFormValue("username"), query.Get("code_challenge"), query.Get("redirect_uri"), query.Get("nonce")}))
	values.Set("state", query.Get("state"))
	values.Set("iss", issuer.URL)
	back.RawQuery = values.Encode()
	http.Redirect(response, request, back.String(), http.StatusFound)
}

func (issuer *Issuer) serveToken(response http.ResponseWriter, request *http.Request) {
	field := request.PostFormValue
	var granted grant
	var valid bool
	switch field("grant_type") {
	case "authorization_code":
		granted, valid = issuer.redeem(field("code"))
		valid = valid && granted.challenge == oauth2.S256ChallengeFromVerifier(field("code_verifier")) && granted.redirect == field("redirect_uri")
	case "refresh_token":
		granted, valid = issuer.redeem(field("refresh_token"))
		valid = valid && granted.challenge == ""
	case "password":
		granted, valid = grant{name: field("username")}, issuer.signsIn(request)
	case "client_credentials":
		granted = grant{name: "service-account-" + field("client_id")}
		valid = issuer.knows(granted.name, field("client_secret"))
	}
	if !valid || (field("client_id") != ConsoleClientID && field("client_id") != Audience) {
		answer(response, http.StatusBadRequest, Claims{"error": "invalid_grant"})
		return
	}
	issuer.mutex.Lock()
	roles := issuer.users[granted.name].roles
	issuer.mutex.Unlock()
	identity := issuer.Claims(granted.name)
	identity["typ"], identity["aud"], identity["nonce"] = "ID", field("client_id"), granted.nonce
	answer(response, http.StatusOK, Claims{
		"token_type": "Bearer", "expires_in": 3600, "access_token": issuer.Token(granted.name, roles...),
		"id_token": issuer.Sign(identity), "refresh_token": issuer.offer(grant{name: granted.name}),
	})
}
