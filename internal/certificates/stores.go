package certificates

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/keystore"
)

func loadKeyStore(given settings.TLS) (*tls.Certificate, error) {
	password, err := given.KeyStorePassword.Read()
	if err != nil {
		return nil, fmt.Errorf("key-store-password: %w", err)
	}
	pair, err := keystore.KeyPair(given.KeyStorePath, password, given.KeyStoreAlias)
	if err != nil {
		return nil, fmt.Errorf("key-store-path: %w", err)
	}
	return &pair, nil
}

func loadTrustStore(given settings.TLS) ([]*x509.Certificate, error) {
	password, err := given.TrustStorePassword.Read()
	if err != nil {
		return nil, fmt.Errorf("trust-store-password: %w", err)
	}
	authorities, err := keystore.Trusted(given.TrustStorePath, password)
	if err != nil {
		return nil, fmt.Errorf("trust-store-path: %w", err)
	}
	return authorities, nil
}
