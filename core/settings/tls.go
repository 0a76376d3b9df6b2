package settings

import (
	"net/netip"
	"os"
)

// TLS is one end's certificate and what it trusts. The files are read again when they change.
type TLS struct {
	// CertificateFile and KeyFile are PEM.
	CertificateFile string `yaml:"certificate-file"`
	KeyFile         string `yaml:"key-file"`
	// KeyStorePath is a PKCS12 or JKS file in their place.
	KeyStorePath     string `yaml:"key-store-path"`
	KeyStorePassword Secret `yaml:"key-store-password"`
	KeyStoreAlias    string `yaml:"key-store-alias"`
	// CAFile, in PEM, or the store at TrustStorePath has the authorities that vouch for the other end.
	CAFile             string `yaml:"ca-file"`
	TrustStorePath     string `yaml:"trust-store-path"`
	TrustStorePassword Secret `yaml:"trust-store-password"`
	// CRLPath has the lists of revoked certificates, in PEM or DER.
	CRLPath string `yaml:"crl-path"`
	// NeedClientAuth refuses a client without a certificate, and WantClientAuth only asks for one.
	NeedClientAuth bool `yaml:"need-client-auth"`
	WantClientAuth bool `yaml:"want-client-auth"`
}

// serverTLS checks the settings of a port.
func (check checker) serverTLS(given *TLS, secure bool, scheme string) {
	if !secure {
		for _, file := range given.files() {
			check.that(file.path == "", file.key, "has no effect on %s://; make the URL tls:// or wss://, or remove it", scheme)
		}
		check.that(!given.NeedClientAuth, "need-client-auth", "has no effect on %s://; make the URL tls:// or wss://, or remove it", scheme)
		check.that(!given.WantClientAuth, "want-client-auth", "has no effect on %s://; make the URL tls:// or wss://, or remove it", scheme)
		return
	}
	if given.KeyStorePath == "" {
		for _, file := range given.files()[:2] {
			check.that(file.path != "", file.key, "is missing; a %s:// acceptor needs certificate-file and key-file, both PEM", scheme)
		}
	}
	check.clientTLS(given)
	asks := given.NeedClientAuth || given.WantClientAuth
	check.that(!asks || given.trusts(), "ca-file", "is missing; name the authorities that vouch for the clients' certificates")
	check.that(asks || given.CRLPath == "", "crl-path", "has no effect unless clients are asked for certificates; set need-client-auth or want-client-auth")
}

// clientTLS checks what holds for both ends.
func (check checker) clientTLS(given *TLS) {
	check.that(given.KeyStorePath == "" || given.CertificateFile+given.KeyFile == "", "key-store-path", "stands in the place of certificate-file and key-file; remove it or them")
	check.that(given.KeyFile == "" || given.CertificateFile != "", "certificate-file", "is missing; key-file needs its certificate")
	check.that(given.CRLPath == "" || given.trusts(), "ca-file", "is missing; name the authorities that sign the lists in crl-path")
	for _, file := range given.files() {
		if file.path != "" {
			_, err := os.Stat(file.path)
			check.that(err == nil, file.key, "%w; give the path of a %s file", err, file.format)
		}
	}
}

func (given *TLS) trusts() bool { return given.CAFile != "" || given.TrustStorePath != "" }

type tlsFile struct{ key, path, format string }

func (given *TLS) files() []tlsFile {
	return []tlsFile{
		{"certificate-file", given.CertificateFile, "PEM"},
		{"key-file", given.KeyFile, "PEM"},
		{"key-store-path", given.KeyStorePath, "PKCS12 or JKS"},
		{"ca-file", given.CAFile, "PEM"},
		{"trust-store-path", given.TrustStorePath, "PKCS12 or JKS"},
		{"crl-path", given.CRLPath, "PEM or DER"},
	}
}

// ParseNetwork reads an IP address, or a network as in 10.0.0.0/8.
func ParseNetwork(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return address.Unmap().Prefix(address.Unmap().BitLen())
	}
	return netip.ParsePrefix(text)
}

func (check checker) proxy(enabled bool, sources []string) {
	check.that(enabled || len(sources) == 0, "proxy-trusted-sources", "has no effect without proxy-protocol-enabled; set that, or remove it")
	for _, source := range sources {
		_, err := ParseNetwork(source)
		check.that(err == nil, "proxy-trusted-sources", "%q is not an IP address or a network; write it as in 10.0.0.7 or 10.0.0.0/8", source)
	}
}
