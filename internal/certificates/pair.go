package certificates

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

// clockSkew lets a certificate be fresh from an authority whose clock is ahead.
const clockSkew = 5 * time.Minute

func loadPair(given settings.TLS) (*tls.Certificate, error) {
	if given.KeyStorePath != "" {
		return loadKeyStore(given)
	}
	if given.CertificateFile == "" {
		return nil, nil
	}
	keyFile := cmp.Or(given.KeyFile, given.CertificateFile)
	certificate, certificateErr := readText(given.CertificateFile)
	key, keyErr := readText(keyFile)
	err := cmp.Or(certificateErr, keyErr)
	var pair tls.Certificate
	if err == nil {
		pair, err = tls.X509KeyPair(certificate, key)
	}
	if err == nil {
		// X509KeyPair passes over a damaged block, and parses only the first certificate.
		var chain []*x509.Certificate
		if chain, err = parseCertificates(certificate); err == nil {
			pair.Leaf = chain[0]
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot load certificate-file %q and key-file %q: %w; both must be PEM, the key without a password",
			given.CertificateFile, keyFile, err)
	}
	return &pair, nil
}

// checkReplacement keeps a certificate that works from giving way to one that no client would take.
func checkReplacement(old, next *x509.Certificate, now time.Time) error {
	if now.After(old.NotAfter) || (now.Before(next.NotAfter) && now.Add(clockSkew).After(next.NotBefore)) {
		return nil
	}
	return fmt.Errorf("the certificate of %q is valid only from %s to %s",
		next.Subject, next.NotBefore.Format(time.RFC3339), next.NotAfter.Format(time.RFC3339))
}
