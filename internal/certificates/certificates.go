// Package certificates turns TLS settings into a tls.Config that follows its
// files as they change. It is a part of the broker and not for import.
package certificates

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/filewatch"
)

// Source holds one end's certificate and what it trusts. The two are reloaded
// apart, so that a bad certificate does not hold up a revocation.
type Source struct {
	given    settings.TLS
	log      *slog.Logger
	watchers []*filewatch.Watcher

	// pair is nil for a client without a certificate.
	pair  atomic.Pointer[tls.Certificate]
	trust atomic.Pointer[trust]

	mutex     sync.Mutex
	listeners []func()
}

// Expiry says when something that TLS relies on runs out.
type Expiry struct {
	// Kind is "certificate", "authority" or "revocation-list".
	Kind string
	// Subject is the certificate's own name, or that of the list's issuer.
	Subject string
	Time    time.Time
}

// Open loads the files, and watches them until Close.
func Open(given settings.TLS, log *slog.Logger) (*Source, error) {
	source := &Source{given: given, log: log}
	pairFiles := filewatch.New(given.CertificateFile, given.KeyFile, given.KeyStorePath, given.KeyStorePassword.File)
	trustFiles := filewatch.New(given.CAFile, given.TrustStorePath, given.TrustStorePassword.File, given.CRLPath)
	source.watchers = []*filewatch.Watcher{pairFiles, trustFiles}
	pair, err := loadPair(given)
	if err != nil {
		return nil, err
	}
	trusted, err := loadTrust(given)
	if err != nil {
		return nil, err
	}
	source.pair.Store(pair)
	source.trust.Store(trusted)
	source.warnOfExpired()
	if pair != nil {
		pairFiles.Start(source.reloadPair)
	}
	trustFiles.Start(source.reloadTrust)
	return source, nil
}

// Close ends the watching. The configurations go on working with what was loaded last.
func (source *Source) Close() {
	for _, watcher := range source.watchers {
		watcher.Close()
	}
}

func (source *Source) reloadPair() {
	pair, err := loadPair(source.given)
	if err == nil {
		err = checkReplacement(source.pair.Load().Leaf, pair.Leaf, time.Now())
	}
	if err != nil {
		source.log.Error("refused a new certificate or key, and kept the old pair; correct the files", "error", err)
		return
	}
	source.pair.Store(pair)
	source.log.Info("loaded a new certificate", "subject", pair.Leaf.Subject.String(), "expires", pair.Leaf.NotAfter)
}

func (source *Source) reloadTrust() {
	trusted, err := loadTrust(source.given)
	if err != nil {
		source.log.Error("refused new authorities or revocation lists, and kept the old ones; correct the files", "error", err)
		return
	}
	source.trust.Store(trusted)
	source.log.Info("loaded new authorities and revocation lists", "authorities", len(trusted.authorities), "revoked", len(trusted.revoked))
	source.warnOfExpired()
	source.mutex.Lock()
	listeners := slices.Clone(source.listeners)
	source.mutex.Unlock()
	for _, listener := range listeners {
		listener()
	}
}

func (source *Source) warnOfExpired() {
	for _, expiry := range source.Expiries() {
		if time.Now().After(expiry.Time) && expiry.Kind != "authority" {
			source.log.Warn("a certificate or revocation list is out of date; renew it", "kind", expiry.Kind, "subject", expiry.Subject, "since", expiry.Time)
		}
	}
}

// OnRevocation has listener called after each new set of revocation lists, to
// pass the open connections through Revoked.
func (source *Source) OnRevocation(listener func()) {
	source.mutex.Lock()
	defer source.mutex.Unlock()
	source.listeners = append(source.listeners, listener)
}

// Revoked returns an error if a list names a certificate of the chain. It is cheap.
func (source *Source) Revoked(chain []*x509.Certificate) error {
	return source.trust.Load().check(chain)
}

// Expiries lists what is loaded now. Of several with one kind and subject it gives the last to expire.
func (source *Source) Expiries() []Expiry {
	var all []Expiry
	if pair := source.pair.Load(); pair != nil {
		all = append(all, Expiry{"certificate", pair.Leaf.Subject.String(), pair.Leaf.NotAfter})
	}
	return append(all, source.trust.Load().expiries...)
}

// ExpiriesOf reads the files as they are now, as a link does each time that it dials.
// It leaves out what cannot be read, which the link reports.
func ExpiriesOf(given settings.TLS) []Expiry {
	var source Source
	source.trust.Store(&trust{})
	if pair, err := loadPair(given); err == nil {
		source.pair.Store(pair)
	}
	if trusted, err := loadTrust(given); err == nil {
		source.trust.Store(trusted)
	}
	return source.Expiries()
}

// Server returns the configuration of a port.
func (source *Source) Server() *tls.Config {
	asking := tls.NoClientCert
	if source.given.NeedClientAuth {
		asking = tls.RequireAndVerifyClientCert
	} else if source.given.WantClientAuth {
		asking = tls.VerifyClientCertIfGiven
	}
	certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		if pair := source.pair.Load(); pair != nil {
			return pair, nil
		}
		return nil, errors.New("the port has no certificate")
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate}
	if asking == tls.NoClientCert {
		return config
	}
	// Session tickets stay those of the outer configuration, and so outlast a reload.
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		pool := source.trust.Load().pool
		if pool == nil {
			// Nil would mean the system's authorities, which vouch for anyone.
			pool = x509.NewCertPool()
		}
		return &tls.Config{
			MinVersion: tls.VersionTLS12, GetCertificate: certificate, ClientAuth: asking, ClientCAs: pool,
			// Unlike VerifyPeerCertificate, this runs for a resumed session too.
			VerifyConnection: func(state tls.ConnectionState) error {
				return source.Revoked(slices.Concat(state.VerifiedChains...))
			},
		}, nil
	}
	return config
}

// Client returns the configuration for dialling host, a name or an IP address.
// Without authorities in the settings it trusts the system's.
func (source *Source) Client(host string) *tls.Config {
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		ServerName: host,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if pair := source.pair.Load(); pair != nil {
				return pair, nil
			}
			return &tls.Certificate{}, nil
		},
		// RootCAs cannot change, so VerifyConnection does that check in its place.
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			return source.trust.Load().verifyServer(host, state.PeerCertificates)
		},
	}
}
