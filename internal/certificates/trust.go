package certificates

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/trivium-mq/trivium/core/settings"
)

// trust is the authorities and what they have revoked. It never changes.
type trust struct {
	authorities []*x509.Certificate
	// pool is nil if the settings name no authority.
	pool     *x509.CertPool
	revoked  map[serial]struct{}
	expiries []Expiry
}

// serial names a certificate as a revocation list does.
type serial struct{ issuer, number string }

func loadTrust(given settings.TLS) (*trust, error) {
	loaded := &trust{revoked: map[serial]struct{}{}}
	if given.CAFile != "" {
		content, err := readText(given.CAFile)
		if err == nil {
			loaded.authorities, err = parseCertificates(content)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot load ca-file %q: %w", given.CAFile, err)
		}
	}
	if given.TrustStorePath != "" {
		stored, err := loadTrustStore(given)
		if err != nil {
			return nil, err
		}
		loaded.authorities = append(loaded.authorities, stored...)
	}
	if len(loaded.authorities) > 0 {
		loaded.pool = x509.NewCertPool()
	}
	for _, authority := range loaded.authorities {
		loaded.pool.AddCert(authority)
		loaded.note(Expiry{"authority", authority.Subject.String(), authority.NotAfter})
	}
	if given.CRLPath != "" {
		content, err := readText(given.CRLPath)
		if err == nil {
			err = loaded.addLists(content)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot load crl-path %q: %w", given.CRLPath, err)
		}
	}
	return loaded, nil
}

func (t *trust) note(expiry Expiry) {
	index := slices.IndexFunc(t.expiries, func(other Expiry) bool { return other.Kind == expiry.Kind && other.Subject == expiry.Subject })
	if index < 0 {
		t.expiries = append(t.expiries, expiry)
	} else if expiry.Time.After(t.expiries[index].Time) {
		t.expiries[index] = expiry
	}
}

func (t *trust) addLists(content []byte) error {
	encoded, err := blocks(content, "X509 CRL")
	if err != nil {
		return err
	}
	for _, der := range encoded {
		list, err := x509.ParseRevocationList(der)
		if err != nil {
			return fmt.Errorf("%w; it must be a version 2 list, which OpenSSL writes when its configuration has crlnumber", err)
		}
		if !slices.ContainsFunc(t.authorities, func(authority *x509.Certificate) bool {
			return bytes.Equal(authority.RawSubject, list.RawIssuer) && list.CheckSignatureFrom(authority) == nil
		}) {
			return fmt.Errorf("none of the trusted authorities has signed the list of %q; add its issuer to ca-file", list.Issuer)
		}
		issuer := list.Issuer.String()
		for _, entry := range list.RevokedCertificateEntries {
			t.revoked[serial{issuer, entry.SerialNumber.Text(16)}] = struct{}{}
		}
		if !list.NextUpdate.IsZero() {
			t.note(Expiry{"revocation-list", issuer, list.NextUpdate})
		}
	}
	return nil
}

func (t *trust) check(chain []*x509.Certificate) error {
	if len(t.revoked) == 0 {
		return nil
	}
	for _, certificate := range chain {
		if _, found := t.revoked[serial{certificate.Issuer.String(), certificate.SerialNumber.Text(16)}]; found {
			return fmt.Errorf("the certificate of %q, serial number %X, is revoked", certificate.Subject, certificate.SerialNumber)
		}
	}
	return nil
}

func (t *trust) verifyServer(host string, presented []*x509.Certificate) error {
	if host == "" || len(presented) == 0 {
		return errors.New("the server cannot be verified without its name and its certificate")
	}
	options := x509.VerifyOptions{DNSName: host, Roots: t.pool, Intermediates: x509.NewCertPool()}
	for _, intermediate := range presented[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := presented[0].Verify(options)
	if err != nil {
		return err
	}
	return t.check(slices.Concat(chains...))
}

func readText(path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	return bytes.TrimPrefix(content, []byte("\ufeff")), err
}

func parseCertificates(content []byte) ([]*x509.Certificate, error) {
	encoded, err := blocks(content, "CERTIFICATE")
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificates(bytes.Join(encoded, nil))
}

// blocks returns the PEM blocks of one kind, or content itself if that is DER.
func blocks(content []byte, kind string) ([][]byte, error) {
	if !bytes.Contains(content, []byte("-----BEGIN ")) && bytes.HasPrefix(content, []byte{0x30}) {
		return [][]byte{content}, nil
	}
	var found [][]byte
	for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == kind && len(block.Bytes) > 0 {
			found = append(found, block.Bytes)
		}
	}
	if len(found) != bytes.Count(content, []byte("-----BEGIN "+kind+"-----")) {
		return nil, fmt.Errorf("a %s block is damaged or cut short", kind)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("it has no %s block", kind)
	}
	return found, nil
}
