// Package tokens checks the access tokens of OpenID Connect issuers. It is a
// part of the broker and not for import.
package tokens

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates"
)

const (
	// refreshPeriod bounds how long a withdrawn key stays good while the issuer is up.
	refreshPeriod = 5 * time.Minute
	// minFetchGap bounds the requests that tokens with unknown keys can cause.
	minFetchGap      = time.Second
	retryPeriod      = 10 * time.Second
	fetchTimeout     = 5 * time.Second
	maxDocumentBytes = 1 << 20
	maxWaiters       = 8192
)

// Endpoints is what discovery says of an issuer.
type Endpoints struct {
	Issuer        string `json:"issuer"`
	Keys          string `json:"jwks_uri"`
	Authorization string `json:"authorization_endpoint"`
	Token         string `json:"token_endpoint"`
}

// published is the last that the issuer said. It stays through any outage.
type published struct {
	endpoints Endpoints
	keys      []jose.JSONWebKey
}

// Issuer follows one issuer's keys in the background.
type Issuer struct {
	Settings settings.OIDC

	log       *slog.Logger
	trust     *certificates.Source
	published atomic.Pointer[published]
	wanted    chan struct{}
	cancel    context.CancelFunc
	running   sync.WaitGroup

	mutex   sync.Mutex
	waiters []func(error)
	closed  bool
}

// NewIssuer asks nothing of the issuer before Start.
func NewIssuer(given settings.OIDC, log *slog.Logger) (*Issuer, error) {
	log = log.With("issuer", given.Issuer)
	trust, err := certificates.Open(settings.TLS{CAFile: given.CAFile}, log)
	if err != nil {
		return nil, err
	}
	issuer := &Issuer{Settings: given, log: log, trust: trust, wanted: make(chan struct{}, 1), cancel: func() {}}
	issuer.published.Store(&published{})
	return issuer, nil
}

// Start begins to fetch, and does not wait for an answer.
func (issuer *Issuer) Start() {
	var ctx context.Context
	ctx, issuer.cancel = context.WithCancel(context.Background())
	issuer.running.Go(func() { issuer.follow(ctx) })
}

// Close answers those who still wait.
func (issuer *Issuer) Close() {
	issuer.cancel()
	issuer.running.Wait()
	issuer.trust.Close()
	issuer.mutex.Lock()
	issuer.closed = true
	issuer.mutex.Unlock()
	for _, waiter := range issuer.takeWaiters() {
		waiter(context.Canceled)
	}
}

// Endpoints is zero until the issuer has been reached.
func (issuer *Issuer) Endpoints() Endpoints { return issuer.published.Load().endpoints }

// Refresh calls done once a fetch that began after this call has ended. It never waits.
func (issuer *Issuer) Refresh(done func(error)) {
	issuer.mutex.Lock()
	room := !issuer.closed && len(issuer.waiters) < maxWaiters
	if room {
		issuer.waiters = append(issuer.waiters, done)
		select {
		case issuer.wanted <- struct{}{}:
		default:
		}
	}
	issuer.mutex.Unlock()
	if !room {
		done(errors.New("too many logins wait for the issuer"))
	}
}

func (issuer *Issuer) takeWaiters() []func(error) {
	issuer.mutex.Lock()
	defer issuer.mutex.Unlock()
	select {
	case <-issuer.wanted:
	default:
	}
	waiters := issuer.waiters
	issuer.waiters = nil
	return waiters
}

func (issuer *Issuer) follow(ctx context.Context) {
	for reached, first := false, true; ctx.Err() == nil; first = false {
		waiters := issuer.takeWaiters()
		bounded, cancel := context.WithTimeout(ctx, fetchTimeout)
		err := issuer.fetch(bounded)
		cancel()
		next, keys := refreshPeriod, len(issuer.published.Load().keys)
		if err != nil {
			next = retryPeriod
		}
		if err != nil && (reached || first) && ctx.Err() == nil {
			issuer.log.Error("cannot fetch a token issuer's keys; the cached ones stay in use, and the broker keeps trying", "cached", keys, "error", err)
		} else if err == nil && !reached {
			issuer.log.Info("fetched a token issuer's keys", "keys", keys)
		}
		reached = err == nil
		for _, waiter := range waiters {
			waiter(err)
		}
		// The first login may well come while the first fetch is under way, and should not have to wait.
		if !first {
			sleep(ctx, minFetchGap, nil)
		}
		sleep(ctx, next, issuer.wanted)
	}
}

func sleep(ctx context.Context, length time.Duration, wake <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-wake:
	case <-time.After(length):
	}
}

func (issuer *Issuer) fetch(ctx context.Context) error {
	var fresh published
	if err := issuer.get(ctx, strings.TrimSuffix(issuer.Settings.Issuer, "/")+"/.well-known/openid-configuration", &fresh.endpoints); err != nil {
		return err
	}
	if fresh.endpoints.Issuer != issuer.Settings.Issuer {
		return fmt.Errorf("the issuer calls itself %.200q; write that as issuer, letter for letter", fresh.endpoints.Issuer)
	}
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	if err := issuer.get(ctx, fresh.endpoints.Keys, &set); err != nil {
		return err
	}
	for _, encoded := range set.Keys {
		// Keycloak lists its encryption keys too, and a kind that we do not know must not spoil the rest.
		var key jose.JSONWebKey
		if key.UnmarshalJSON(encoded) == nil && key.IsPublic() && (key.Use == "" || key.Use == "sig") {
			fresh.keys = append(fresh.keys, key)
		}
	}
	if len(fresh.keys) == 0 {
		return errors.New("the issuer lists no public signing key")
	}
	issuer.published.Store(&fresh)
	return nil
}

func (issuer *Issuer) get(ctx context.Context, address string, document any) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := issuer.RoundTrip(request)
	if err == nil {
		defer response.Body.Close()
		if response.StatusCode != http.StatusOK {
			err = fmt.Errorf("status %d", response.StatusCode)
		} else {
			err = json.NewDecoder(io.LimitReader(response.Body, maxDocumentBytes)).Decode(document)
		}
	}
	if err != nil {
		return &url.Error{Op: http.MethodGet, URL: address, Err: err}
	}
	return nil
}

// RoundTrip sends a request with the issuer's ca-file, and never in clear for an issuer on HTTPS.
func (issuer *Issuer) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "https" && strings.HasPrefix(strings.ToLower(issuer.Settings.Issuer), "https://") {
		return nil, errors.New("the issuer is on HTTPS, and this endpoint of it is not")
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: issuer.trust.Client(request.URL.Hostname()), DisableKeepAlives: true}
	return transport.RoundTrip(request)
}
