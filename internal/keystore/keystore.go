// Package keystore reads Java's key stores and trust stores, PKCS12 and JKS. It
// is a part of the broker and not for import.
package keystore

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// maxFileBytes is many times the size of Java's own store of every public authority.
const maxFileBytes = 16 << 20

// ErrPassword means that the password does not open the store.
var ErrPassword = errors.New("the password is wrong, or the file is damaged")

// entry is a private key with its chain, the key's own certificate first.
type entry struct {
	// alias is empty where the format's reader cannot tell it.
	alias string
	chain []*x509.Certificate
	// key decrypts the private key, which a trust store never needs.
	key func() (any, error)
}

type contents struct {
	keys    []entry
	trusted []*x509.Certificate
}

// KeyPair returns the key called alias with its chain, or without an alias the
// first key. The file's first bytes tell its format.
func KeyPair(path, password, alias string) (tls.Certificate, error) {
	store, err := read(path, password)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := store.pair(alias)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%s: %w", path, err)
	}
	return pair, nil
}

// Trusted returns what Java trusts in a store: its trusted certificates, and
// the certificate of each of its keys.
func Trusted(path, password string) ([]*x509.Certificate, error) {
	store, err := read(path, password)
	if err != nil {
		return nil, err
	}
	for _, key := range store.keys {
		store.trusted = append(store.trusted, key.chain[0])
	}
	if len(store.trusted) == 0 {
		return nil, fmt.Errorf("%s: the store has no certificate; add one with keytool -importcert", path)
	}
	return store.trusted, nil
}

func read(path, password string) (contents, error) {
	file, err := os.Open(path)
	if err != nil {
		return contents{}, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return contents{}, err
	}
	store, err := parse(data, password)
	if err != nil {
		return contents{}, fmt.Errorf("%s: %w", path, err)
	}
	return store, nil
}

func parse(data []byte, password string) (contents, error) {
	switch {
	case len(data) > maxFileBytes:
		return contents{}, errors.New("the file is over 16 MiB, too large for a key store")
	case bytes.HasPrefix(data, []byte{0xfe, 0xed, 0xfe, 0xed}):
		return parseJKS(data, password)
	case bytes.HasPrefix(data, []byte{0xce, 0xce, 0xce, 0xce}):
		return contents{}, errors.New("a JCEKS store cannot be read; convert it with keytool -importkeystore -deststoretype PKCS12")
	case bytes.HasPrefix(data, []byte{0x30}):
		return parsePKCS12(data, password)
	case bytes.Contains(data, []byte("-----BEGIN ")):
		return contents{}, errors.New("the file is PEM, not a key store; name it in certificate-file, key-file or ca-file")
	}
	return contents{}, errors.New("the file is neither a PKCS12 nor a JKS store")
}

func (store contents) pair(alias string) (tls.Certificate, error) {
	var aliases []string
	for _, candidate := range store.keys {
		if alias != "" && candidate.alias != "" && !strings.EqualFold(alias, candidate.alias) {
			aliases = append(aliases, candidate.alias)
			continue
		}
		key, err := candidate.key()
		if err != nil {
			return tls.Certificate{}, err
		}
		if !certifies(candidate.chain[0], key) {
			return tls.Certificate{}, errors.New("the store's key does not belong to its certificate")
		}
		pair := tls.Certificate{PrivateKey: key, Leaf: candidate.chain[0]}
		for _, certificate := range candidate.chain {
			pair.Certificate = append(pair.Certificate, certificate.Raw)
		}
		return pair, nil
	}
	if aliases == nil {
		return tls.Certificate{}, errors.New("the store has no private key; is it the trust store?")
	}
	return tls.Certificate{}, fmt.Errorf("the store has no key called %q; choose one of %q", alias, aliases)
}
