package tokens

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

const (
	// MaxBytes bounds a token.
	MaxBytes = 32 << 10
	// clockSkew lets a token be fresh from an issuer whose clock is ahead.
	clockSkew = time.Minute
)

// ErrSignature says that no cached key has signed a token, which a Refresh may change.
var ErrSignature = errors.New("none of the issuer's keys has signed the token")

// algorithms leaves out "none", and those whose key is a shared secret.
var algorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Resembles reports whether a password has the shape of a token.
func Resembles(password string) bool {
	return strings.HasPrefix(password, "eyJ") && len(password) > 32 && strings.Count(password, ".") == 2
}

// Token has been taken apart, and not yet verified.
type Token struct {
	// Issuer is the one that the token names.
	Issuer *Issuer
	signed *jwt.JSONWebToken
}

// Parse finds a token's issuer. Errors, here and in Verify, are fit to show to its bearer.
func Parse(text string, issuers []*Issuer) (*Token, error) {
	if len(text) > MaxBytes {
		return nil, fmt.Errorf("the token is longer than %d bytes", MaxBytes)
	}
	signed, err := jwt.ParseSigned(text, algorithms)
	var claims jwt.Claims
	if err != nil || signed.UnsafeClaimsWithoutVerification(&claims) != nil {
		return nil, errors.New("the token is malformed, or not signed with a public-key algorithm")
	}
	for _, issuer := range issuers {
		if issuer.Settings.Issuer == claims.Issuer {
			return &Token{issuer, signed}, nil
		}
	}
	return nil, fmt.Errorf("the token's issuer %.200q is not trusted", claims.Issuer)
}

// KeyKnown reports whether the key that the token names is among the cached ones.
func (token *Token) KeyKnown() bool {
	return slices.ContainsFunc(token.Issuer.published.Load().keys, token.names)
}

func (token *Token) names(key jose.JSONWebKey) bool {
	id := token.signed.Headers[0].KeyID
	return id == "" || id == key.KeyID
}

// Verify returns the identity that the token vouches for.
func (token *Token) Verify(now time.Time) (*access.Identity, error) {
	var standard jwt.Claims
	var claims map[string]any
	if !slices.ContainsFunc(token.Issuer.published.Load().keys, func(key jose.JSONWebKey) bool {
		fits := token.names(key) && (key.Algorithm == "" || key.Algorithm == token.signed.Headers[0].Algorithm)
		return fits && token.signed.Claims(key.Key, &standard, &claims) == nil
	}) {
		return nil, ErrSignature
	}
	given := token.Issuer.Settings
	kind, _ := claims["typ"].(string)
	switch {
	case standard.Expiry == nil:
		return nil, errors.New("the token has no expiry")
	case !now.Before(standard.Expiry.Time()):
		return nil, fmt.Errorf("the token expired at %s", standard.Expiry.Time().UTC().Format(time.RFC3339))
	case standard.NotBefore != nil && now.Add(clockSkew).Before(standard.NotBefore.Time()):
		return nil, errors.New("the token is not valid yet")
	case !standard.Audience.Contains(given.Audience):
		return nil, fmt.Errorf("the token's audience does not include %q", given.Audience)
	case slices.Contains([]string{"ID", "Refresh", "Offline", "Logout"}, kind):
		return nil, fmt.Errorf("the token is of type %s, and not an access token", kind)
	}
	userClaim := cmp.Or(given.UserClaim, "preferred_username")
	user, _ := lookUp(claims, userClaim).(string)
	if userfile.CheckName(user) != nil {
		return nil, fmt.Errorf("the token has no usable name in its claim %q", userClaim)
	}
	roleClaims := given.RoleClaims
	if roleClaims == nil {
		roleClaims = []string{"realm_access.roles", "resource_access." + given.Audience + ".roles"}
	}
	return &access.Identity{User: user, Roles: roles(claims, roleClaims), Expires: standard.Expiry.Time()}, nil
}

func roles(claims map[string]any, paths []string) []string {
	var found []string
	for _, path := range paths {
		switch value := lookUp(claims, path).(type) {
		case string:
			// As in the claim scope.
			found = append(found, strings.Fields(value)...)
		case []any:
			for _, item := range value {
				if role, ok := item.(string); ok {
					found = append(found, role)
				}
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// lookUp follows a dotted path whose keys may have dots too, as client ids and URLs do.
func lookUp(claims map[string]any, path string) any {
	if value, found := claims[path]; found {
		return value
	}
	for index, letter := range path {
		if inner, ok := claims[path[:index]].(map[string]any); ok && letter == '.' {
			if value := lookUp(inner, path[index+1:]); value != nil {
				return value
			}
		}
	}
	return nil
}
