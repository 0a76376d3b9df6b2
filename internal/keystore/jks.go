package keystore

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"golang.org/x/text/encoding/charmap"
)

func parseJKS(data []byte, password string) (contents, error) {
	// The library widens each byte to one of Java's characters, which is right for Latin-1 alone.
	secret, err := charmap.ISO8859_1.NewEncoder().Bytes([]byte(password))
	if err != nil {
		return contents{}, errors.New("the password of a JKS store must be in Latin-1; change it with keytool -storepasswd")
	}
	file := jks.New(jks.WithOrderedAliases(), jks.WithCaseExactAliases())
	if file.Load(bytes.NewReader(data), secret) != nil {
		return contents{}, ErrPassword
	}
	var store contents
	for _, alias := range file.Aliases() {
		stored, _ := file.GetPrivateKeyEntryCertificateChain(alias)
		if trusted, err := file.GetTrustedCertificateEntry(alias); err == nil {
			stored = []jks.Certificate{trusted.Certificate}
		}
		chain := make([]*x509.Certificate, len(stored))
		for index, certificate := range stored {
			if chain[index], err = x509.ParseCertificate(certificate.Content); err != nil {
				return contents{}, fmt.Errorf("entry %q: %w", alias, err)
			}
		}
		if file.IsTrustedCertificateEntry(alias) {
			store.trusted = append(store.trusted, chain...)
		} else if len(chain) > 0 {
			store.keys = append(store.keys, entry{alias, chain, func() (any, error) {
				opened, err := file.GetPrivateKeyEntry(alias, secret)
				if err != nil {
					return nil, fmt.Errorf("key %q has a password of its own; give it the store's with keytool -keypasswd", alias)
				}
				return x509.ParsePKCS8PrivateKey(opened.PrivateKey)
			}})
		}
	}
	return store, nil
}
