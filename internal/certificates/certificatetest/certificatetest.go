// Package certificatetest makes certificates and revocation lists for tests and
// benchmarks. It is a part of the broker and not for import.
package certificatetest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"net"
	"time"
)

// Pair is a certificate with its key. An authority's can issue others.
type Pair struct {
	Certificate            *x509.Certificate
	CertificatePEM, KeyPEM []byte
	key                    crypto.Signer
}

// NewAuthority returns a self-signed authority.
func NewAuthority(name string) *Pair {
	return (*Pair)(nil).Issue(name, AsAuthority)
}

// AsAuthority makes Issue return an intermediate authority.
func AsAuthority(template *x509.Certificate) {
	template.IsCA, template.BasicConstraintsValid = true, true
	template.KeyUsage = x509.KeyUsageCertSign | x509.KeyUsageCRLSign
}

// WithRSA makes Issue use a key of 2,048 bits, which is slow to make, in the place of P-256.
func WithRSA(template *x509.Certificate) { template.PublicKeyAlgorithm = x509.RSA }

// Issue returns a pair with the subject CN=name, good for a client and for a server on loopback.
func (authority *Pair) Issue(name string, changes ...func(*x509.Certificate)) *Pair {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		NotBefore:   time.Now().Add(-time.Hour),
		NotAfter:    time.Now().Add(24 * time.Hour),
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
		DNSNames:    []string{"localhost"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	for _, change := range changes {
		change(template)
	}
	var key crypto.Signer = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	if template.PublicKeyAlgorithm == x509.RSA {
		key = must(rsa.GenerateKey(rand.Reader, 2048))
	}
	if authority == nil {
		authority = &Pair{Certificate: template, key: key}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, authority.Certificate, key.Public(), authority.key))
	return &Pair{
		Certificate:    must(x509.ParseCertificate(der)),
		CertificatePEM: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		KeyPEM:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(key))}),
		key:            key,
	}
}

// Revoke returns a revocation list in PEM.
func (authority *Pair) Revoke(pairs ...*Pair) []byte {
	list := &x509.RevocationList{Number: big.NewInt(time.Now().UnixNano()), ThisUpdate: time.Now().Add(-time.Hour), NextUpdate: time.Now().Add(time.Hour)}
	for _, pair := range pairs {
		list.RevokedCertificateEntries = append(list.RevokedCertificateEntries,
			x509.RevocationListEntry{SerialNumber: pair.Certificate.SerialNumber, RevocationTime: time.Now()})
	}
	der := must(x509.CreateRevocationList(rand.Reader, list, authority.Certificate, authority.key))
	return pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: der})
}

// Client returns the configuration of a client that trusts the authority and presents own, unless that is nil.
func (authority *Pair) Client(own *Pair) *tls.Config {
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	config.RootCAs.AddCert(authority.Certificate)
	if own != nil {
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return &tls.Certificate{Certificate: [][]byte{own.Certificate.Raw}, PrivateKey: own.key}, nil
		}
	}
	return config
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}
