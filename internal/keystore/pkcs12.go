package keystore

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"

	"software.sslmate.com/src/go-pkcs12"
)

// parsePKCS12 needs three of the library's readers, since each takes one kind
// of store: only trusted certificates, only keys, or one key among certificates.
func parsePKCS12(data []byte, password string) (contents, error) {
	trusted, err := pkcs12.DecodeTrustStore(data, password)
	if err == nil {
		return contents{trusted: trusted}, nil
	}
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return contents{}, ErrPassword
	}
	//nolint:staticcheck // The only reader that gives aliases, and more than one key.
	if blocks, err := pkcs12.ToPEM(data, password); err == nil {
		return fromBlocks(blocks)
	}
	key, first, others, err := pkcs12.DecodeChain(data, password)
	if errors.Is(err, pkcs12.ErrIncorrectPassword) {
		return contents{}, ErrPassword
	}
	if err != nil {
		return contents{}, fmt.Errorf("%w; copy the entry that you need to a store of its own with keytool -importkeystore -srcalias", err)
	}
	store := contents{trusted: append([]*x509.Certificate{first}, others...)}
	err = store.claim("", key)
	return store, err
}

func fromBlocks(blocks []*pem.Block) (contents, error) {
	var store contents
	var keys []*pem.Block
	for _, block := range blocks {
		if block.Type != "CERTIFICATE" {
			keys = append(keys, block)
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return contents{}, err
		}
		store.trusted = append(store.trusted, certificate)
	}
	for _, block := range keys {
		var key any
		key, err := x509.ParsePKCS1PrivateKey(block.Bytes)
		if err != nil {
			key, err = x509.ParseECPrivateKey(block.Bytes)
		}
		if err == nil {
			err = store.claim(block.Headers["friendlyName"], key)
		}
		if err != nil {
			return contents{}, err
		}
	}
	// No certificate here is marked as trusted, or the reader would have refused it.
	store.trusted = nil
	return store, nil
}

// claim moves the chain of key out of the loose certificates. Keytool writes an
// authority once for each chain, and once more if it is also trusted.
func (store *contents) claim(alias string, key any) error {
	var chain []*x509.Certificate
	wanted := func(candidate *x509.Certificate) bool { return certifies(candidate, key) }
	for {
		index := slices.IndexFunc(store.trusted, wanted)
		if index < 0 {
			break
		}
		found := store.trusted[index]
		chain = append(chain, found)
		store.trusted = slices.Delete(store.trusted, index, index+1)
		if bytes.Equal(found.RawIssuer, found.RawSubject) {
			break
		}
		wanted = func(candidate *x509.Certificate) bool { return bytes.Equal(candidate.RawSubject, found.RawIssuer) }
	}
	if chain == nil {
		return errors.New("the store has a key without its certificate")
	}
	store.keys = append(store.keys, entry{alias, chain, func() (any, error) { return key, nil }})
	return nil
}

func certifies(certificate *x509.Certificate, key any) bool {
	signer, signs := key.(crypto.Signer)
	public, compares := certificate.PublicKey.(interface{ Equal(crypto.PublicKey) bool })
	return signs && compares && public.Equal(signer.Public())
}
