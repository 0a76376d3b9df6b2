package keystore

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// Keytool wrote the stores in testdata, and their keys protect nothing:
//
//	server.*  the key "server", signed by "authority", which is also trusted
//	two.*     the self-signed keys "first" (EC) and "second" (RSA)
//	trust.*   only "authority", trusted
const password = "changeit"

var formats = []string{".p12", ".jks"}

func names(certificates []*x509.Certificate) (names []string) {
	for _, certificate := range certificates {
		names = append(names, certificate.Subject.CommonName)
	}
	return names
}

func TestKeyPairs(t *testing.T) {
	for _, format := range formats {
		for _, test := range []struct {
			store, alias, leaf string
			chain              int
		}{{"server", "", "server", 2}, {"server", "server", "server", 2}, {"two", "", "first", 1}, {"two", "Second", "second", 1}} {
			pair, err := KeyPair("testdata/"+test.store+format, password, test.alias)
			if err != nil || pair.Leaf.Subject.CommonName != test.leaf || len(pair.Certificate) != test.chain {
				t.Errorf("%s %+v: %d certificates, %v", format, test, len(pair.Certificate), err)
			}
		}
	}
}

func TestTrusted(t *testing.T) {
	for _, format := range formats {
		for store, want := range map[string][]string{"trust": {"authority"}, "server": {"authority", "server"}, "two": {"first", "second"}} {
			trusted, err := Trusted("testdata/"+store+format, password)
			if err != nil || !slices.Equal(names(trusted), want) {
				t.Errorf("%s%s: %q, %v", store, format, names(trusted), err)
			}
		}
	}
}

func TestErrorsNameFileAndCause(t *testing.T) {
	text := filepath.Join(t.TempDir(), "server.pem")
	if err := os.WriteFile(text, []byte("-----BEGIN CERTIFICATE-----\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, format := range formats {
		if _, err := KeyPair("testdata/server"+format, "wrong", ""); !errors.Is(err, ErrPassword) {
			t.Errorf("%s with a wrong password: %v", format, err)
		}
		for path, want := range map[string]string{
			"testdata/two" + format:   `no key called "third"; choose one of ["first" "second"]`,
			"testdata/trust" + format: "no private key",
			"testdata/none" + format:  "no such file",
			text:                      "is PEM",
		} {
			if _, err := KeyPair(path, password, "third"); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), path) {
				t.Errorf("%s: %v, want %s", path, err, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"trust.p12", "two.jks"} {
		data, err := os.ReadFile("testdata/" + name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		store, err := parse(data, password)
		if err != nil {
			return
		}
		if pair, err := store.pair(""); err == nil && !certifies(pair.Leaf, pair.PrivateKey) {
			t.Fatal("the key does not belong to the certificate")
		}
	})
}
