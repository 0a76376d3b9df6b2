package settings

import "os"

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
	for _, file := range []struct{ key, path string }{{"certificate-file", given.CertificateFile}, {"key-file", given.KeyFile}} {
		if !secure {
			check.that(file.path == "", file.key, "has no effect on %s://; make the URL tls:// or wss://, or remove it", scheme)
		} else if given.KeyStorePath == "" {
			check.that(file.path != "", file.key, "is missing; a %s:// acceptor needs certificate-file and key-file, both PEM", scheme)
			_, err := os.Stat(file.path)
			check.that(err == nil, file.key, "%w; give the path of a PEM file", err)
		}
	}
}
