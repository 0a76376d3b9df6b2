// Package issuertest is an OpenID Connect issuer on loopback whose paths, keys
// and tokens have Keycloak's shape. It is a part of the broker and not for import.
package issuertest

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/trivium-mq/trivium/core/settings"
)

// The clients that the realm knows.
const (
	Audience        = "trivium"
	ConsoleClientID = "trivium-console"
)

const (
	realmPath    = "/realms/test"
	protocolPath = "/protocol/openid-connect"
)

// Keys are slow to make, so all issuers begin with the same.
var firstKey, strangeKey = sync.OnceValue(newKey), sync.OnceValue(newKey)

func newKey() jose.JSONWebKey {
	return jose.JSONWebKey{Key: must(rsa.GenerateKey(rand.Reader, 2048)), KeyID: rand.Text(), Algorithm: string(jose.RS256), Use: "sig"}
}

// Claims is the content of a token.
type Claims = map[string]any

// Issuer serves until its test ends.
type Issuer struct {
	// URL is the issuer's name, as in its tokens.
	URL string

	mutex sync.Mutex
	// keys has the one that signs last.
	keys    []jose.JSONWebKey
	down    bool
	fetches int
	users   map[string]user
	grants  map[string]grant
}

// Start returns an issuer that is up.
func Start(t testing.TB) *Issuer {
	issuer := &Issuer{keys: []jose.JSONWebKey{firstKey()}, users: map[string]user{}, grants: map[string]grant{}}
	routes := http.NewServeMux()
	routes.HandleFunc("GET "+realmPath+"/.well-known/openid-configuration", issuer.serveDiscovery)
	routes.HandleFunc("GET "+realmPath+protocolPath+"/certs", issuer.serveKeys)
	routes.HandleFunc(realmPath+protocolPath+"/auth", issuer.serveAuthorization)
	routes.HandleFunc("POST "+realmPath+protocolPath+"/token", issuer.serveToken)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		issuer.mutex.Lock()
		down := issuer.down
		issuer.mutex.Unlock()
		if down {
			panic(http.ErrAbortHandler)
		}
		response.Header().Set("Access-Control-Allow-Origin", "*")
		routes.ServeHTTP(response, request)
	}))
	issuer.URL = "http://" + server.Listener.Addr().String() + realmPath
	server.Start()
	t.Cleanup(server.Close)
	return issuer
}

// Settings make a broker trust the issuer.
func (issuer *Issuer) Settings() settings.OIDC {
	return settings.OIDC{Issuer: issuer.URL, Audience: Audience, ConsoleClientID: ConsoleClientID}
}

// Claims returns those of an access token with these realm roles, good for an hour.
func (issuer *Issuer) Claims(name string, roles ...string) Claims {
	return Claims{
		"iss": issuer.URL, "aud": []string{Audience, "account"}, "azp": ConsoleClientID, "typ": "Bearer",
		"iat": time.Now().Unix(), "exp": time.Now().Add(time.Hour).Unix(), "jti": rand.Text(),
		"sub": "id-of-" + name, "preferred_username": name, "scope": "openid profile email",
		"realm_access":    Claims{"roles": append([]string{}, roles...)},
		"resource_access": Claims{"account": Claims{"roles": []string{"manage-account", "view-profile"}}},
	}
}

// Token is Sign of Claims.
func (issuer *Issuer) Token(name string, roles ...string) string {
	return issuer.Sign(issuer.Claims(name, roles...))
}

// TokenUntil is Token with an expiry, which is cut to whole seconds.
func (issuer *Issuer) TokenUntil(expiry time.Time, name string, roles ...string) string {
	claims := issuer.Claims(name, roles...)
	claims["exp"] = expiry.Unix()
	return issuer.Sign(claims)
}

// Sign makes a token with the current key.
func (issuer *Issuer) Sign(claims Claims) string { return sign(issuer.currentKey(), claims) }

// Forge makes a token that names the current key and is signed by another.
func (issuer *Issuer) Forge(claims Claims) string {
	key := strangeKey()
	key.KeyID = issuer.currentKey().KeyID
	return sign(key, claims)
}

// Unsigned makes a token with the algorithm "none".
func Unsigned(claims Claims) string {
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"none","typ":"JWT"}`)) + "." + encode(must(json.Marshal(claims))) + "."
}

func (issuer *Issuer) currentKey() jose.JSONWebKey {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	return issuer.keys[len(issuer.keys)-1]
}

func sign(key jose.JSONWebKey, claims Claims) string {
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.RS256, Key: key}, new(jose.SignerOptions).WithType("JWT")))
	return must(jwt.Signed(signer).Claims(claims).Serialize())
}

// Rotate signs with a new key from now on. The old ones stay listed until Retire.
func (issuer *Issuer) Rotate() {
	key := newKey()
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	issuer.keys = append(issuer.keys, key)
}

// Retire withdraws every key but the current one.
func (issuer *Issuer) Retire() {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	issuer.keys = issuer.keys[len(issuer.keys)-1:]
}

// SetDown begins or ends an outage, in which every connection is cut.
func (issuer *Issuer) SetDown(down bool) {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	issuer.down = down
}

// Fetches counts the requests for the keys.
func (issuer *Issuer) Fetches() int {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	return issuer.fetches
}

func (issuer *Issuer) serveDiscovery(response http.ResponseWriter, _ *http.Request) {
	base := issuer.URL + protocolPath
	answer(response, http.StatusOK, Claims{
		"issuer": issuer.URL, "jwks_uri": base + "/certs", "authorization_endpoint": base + "/auth",
		"token_endpoint":                        base + "/token",
		"id_token_signing_alg_values_supported": []string{"RS256"}, "code_challenge_methods_supported": []string{"S256"},
	})
}

func (issuer *Issuer) serveKeys(response http.ResponseWriter, _ *http.Request) {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	issuer.fetches++
	encrypting := issuer.keys[0].Public()
	encrypting.KeyID, encrypting.Use, encrypting.Algorithm = "encrypting", "enc", string(jose.RSA_OAEP)
	set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{encrypting}}
	for _, key := range issuer.keys {
		set.Keys = append(set.Keys, key.Public())
	}
	answer(response, http.StatusOK, set)
}

func answer(response http.ResponseWriter, status int, document any) {
	response.Header().Set("Content-Type", "application/json")
	response.WriteHeader(status)
	_ = json.NewEncoder(response).Encode(document)
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}
