package certificates

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// volume is a folder as Kubernetes mounts a secret: each file is a link through ..data, which is swapped.
type volume struct {
	t      *testing.T
	folder string
	files  map[string][]byte

	mutex sync.Mutex
	log   bytes.Buffer
}

func newVolume(t *testing.T, files map[string][]byte) *volume {
	v := &volume{t: t, folder: t.TempDir(), files: files}
	v.swap()
	for name := range files {
		must(t, os.Symlink(filepath.Join("..data", name), v.path(name)))
	}
	return v
}

func (v *volume) path(name string) string { return filepath.Join(v.folder, name) }

// swap publishes the files, and gives a watcher time to see them.
func (v *volume) swap() {
	version := v.t.TempDir()
	for name, content := range v.files {
		must(v.t, os.WriteFile(filepath.Join(version, name), content, 0o600))
	}
	must(v.t, os.Symlink(version, v.path("..new")))
	must(v.t, os.Rename(v.path("..new"), v.path("..data")))
	time.Sleep(5 * time.Second)
	synctest.Wait()
}

func (v *volume) Write(line []byte) (int, error) {
	v.mutex.Lock()
	defer v.mutex.Unlock()
	return v.log.Write(line)
}

func (v *volume) expectError(text string) {
	v.t.Helper()
	v.mutex.Lock()
	defer v.mutex.Unlock()
	if logged := v.log.String(); !strings.Contains(logged, "level=ERROR") || !strings.Contains(logged, text) {
		v.t.Errorf("the log has no error with %q:\n%s", text, logged)
	}
	v.log.Reset()
}

func (v *volume) open(given settings.TLS) *Source {
	source, err := Open(given, slog.New(slog.NewTextHandler(v, nil)))
	must(v.t, err)
	v.t.Cleanup(source.Close)
	return source
}

// shake returns the client's view of a handshake, and the server's error or else the client's.
func shake(server, client *tls.Config) (tls.ConnectionState, error) {
	near, nearRelay := net.Pipe()
	far, farRelay := net.Pipe()
	// A pipe alone has no buffer, and both ends of TLS may write at once.
	for from, to := range map[net.Conn]net.Conn{nearRelay: farRelay, farRelay: nearRelay} {
		go func() {
			_, _ = io.Copy(to, from)
			_ = to.Close()
		}()
	}
	served := make(chan error)
	go func() {
		conn := tls.Server(far, server)
		_, err := conn.Write([]byte("x"))
		_ = far.Close()
		served <- err
	}()
	conn := tls.Client(near, client)
	_, err := io.ReadFull(conn, make([]byte, 1))
	_ = near.Close()
	return conn.ConnectionState(), cmp.Or(<-served, err)
}

func TestPairReloadsAndABadOneIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := certificatetest.NewAuthority("authority")
		first, second := authority.Issue("first"), authority.Issue("second")
		expired := authority.Issue("expired", func(template *x509.Certificate) { template.NotAfter = time.Now().Add(-time.Minute) })
		v := newVolume(t, map[string][]byte{"crt": first.CertificatePEM, "key": first.KeyPEM})
		source := v.open(settings.TLS{CertificateFile: v.path("crt"), KeyFile: v.path("key")})
		server := source.Server()
		for _, step := range []struct {
			certificate, key []byte
			want, complaint  string
		}{
			{second.CertificatePEM, first.KeyPEM, "first", "does not match"},
			{nil, nil, "first", "PEM"},
			{expired.CertificatePEM, expired.KeyPEM, "first", "valid only from"},
			{slices.Concat(second.CertificatePEM, authority.CertificatePEM[:200]), second.KeyPEM, "first", "cut short"},
			{slices.Concat([]byte("\ufeff"), bytes.ReplaceAll(second.CertificatePEM, []byte("\n"), []byte("\r\n"))), second.KeyPEM, "second", ""},
		} {
			v.files["crt"], v.files["key"] = step.certificate, step.key
			v.swap()
			state, err := shake(server, authority.Client(nil))
			must(t, err)
			if got := state.PeerCertificates[0].Subject.CommonName; got != step.want || source.Expiries()[0].Subject != "CN="+step.want {
				t.Errorf("serves %s and reports %v, want %s", got, source.Expiries(), step.want)
			}
			if step.complaint != "" {
				v.expectError(step.complaint)
			}
		}
	})
}

func TestClientCertificatesAndRevocation(t *testing.T) {
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		synctest.Test(t, func(t *testing.T) {
			authority, namesake := certificatetest.NewAuthority("authority"), certificatetest.NewAuthority("authority")
			own := authority.Issue("broker")
			branch := authority.Issue("branch", certificatetest.AsAuthority)
			device, remote := authority.Issue("device"), branch.Issue("remote")
			v := newVolume(t, map[string][]byte{
				"pair": slices.Concat(own.CertificatePEM, own.KeyPEM), "ca": slices.Concat(authority.CertificatePEM, branch.CertificatePEM), "crl": authority.Revoke(),
			})
			server := v.open(settings.TLS{CertificateFile: v.path("pair"), CAFile: v.path("ca"), CRLPath: v.path("crl"), NeedClientAuth: true}).Server()
			client := func(pair *certificatetest.Pair) *tls.Config {
				config := authority.Client(pair)
				config.MaxVersion, config.ClientSessionCache = version, tls.NewLRUClientSessionCache(1)
				return config
			}
			expect := func(config *tls.Config, refusal string, resumed bool) {
				t.Helper()
				state, err := shake(server, config)
				if (err == nil) != (refusal == "") || (err != nil && !strings.Contains(err.Error(), refusal)) || (err == nil && state.DidResume != resumed) {
					t.Errorf("got %v, resumed %t; want %q, resumed %t", err, state.DidResume, refusal, resumed)
				}
			}
			returning, returningRemote := client(device), client(remote)
			expect(returning, "", false)
			expect(returning, "", true)
			expect(client(nil), "didn't provide a certificate", false)
			expect(client(namesake.Issue("device")), "unknown authority", false)

			v.files["crl"] = namesake.Revoke(device)
			v.swap()
			v.expectError("none of the trusted authorities has signed")
			expect(returning, "", true)

			block, _ := pem.Decode(authority.Revoke(device))
			v.files["crl"] = block.Bytes
			v.swap()
			expect(returning, "is revoked", false)
			expect(client(device), "is revoked", false)
			expect(returningRemote, "", false)

			v.files["crl"] = nil
			v.swap()
			v.expectError("no X509 CRL block")
			expect(client(device), "is revoked", false)

			v.files["crl"] = slices.Concat(authority.Revoke(branch), branch.Revoke())
			v.swap()
			expect(returningRemote, "is revoked", false)
			returning = client(device)
			expect(returning, "", false)

			v.files["ca"], v.files["crl"] = namesake.CertificatePEM, namesake.Revoke()
			v.swap()
			expect(returning, "unknown authority", false)
			expect(client(namesake.Issue("device")), "", false)
		})
	}
}

func TestClientVerifiesTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := certificatetest.NewAuthority("authority")
		own := authority.Issue("broker")
		v := newVolume(t, map[string][]byte{"pair": slices.Concat(own.CertificatePEM, own.KeyPEM), "ca": authority.CertificatePEM, "crl": authority.Revoke()})
		source := v.open(settings.TLS{CertificateFile: v.path("pair"), CAFile: v.path("ca"), CRLPath: v.path("crl")})
		server := v.open(settings.TLS{CertificateFile: v.path("pair"), CAFile: v.path("ca"), NeedClientAuth: true}).Server()
		for host, want := range map[string]bool{"localhost": true, "127.0.0.1": true, "other.test": false, "192.0.2.1": false, "": false} {
			if _, err := shake(server, source.Client(host)); (err == nil) != want {
				t.Errorf("as %q: %v", host, err)
			}
		}
		if _, err := shake(source.Server(), v.open(settings.TLS{}).Client("localhost")); err == nil {
			t.Error("the system's authorities vouched for a private one")
		}
		client := source.Client("localhost")
		v.files["crl"] = authority.Revoke(own)
		v.swap()
		if _, err := shake(server, client); err == nil {
			t.Error("a revoked server was accepted")
		}
	})
}

func TestAPasswordWithoutAStoreMayChange(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := newVolume(t, map[string][]byte{"password": []byte("old")})
		source := v.open(settings.TLS{KeyStorePassword: settings.Secret{File: v.path("password")}})
		v.files["password"] = []byte("new")
		if v.swap(); len(source.Expiries()) != 0 {
			t.Errorf("it has %v", source.Expiries())
		}
	})
}

func TestKeyStores(t *testing.T) {
	for _, kind := range []string{"p12", "jks"} {
		secret := settings.Secret{Value: "changeit"}
		given := settings.TLS{
			KeyStorePath: "../keystore/testdata/server." + kind, KeyStorePassword: secret,
			TrustStorePath: "../keystore/testdata/trust." + kind, TrustStorePassword: secret,
		}
		source, err := Open(given, slog.New(slog.DiscardHandler))
		must(t, err)
		source.Close()
		if expiries := source.Expiries(); len(expiries) != 2 || expiries[0].Kind != "certificate" || expiries[1].Kind != "authority" {
			t.Errorf("%s has %v", kind, expiries)
		}
		given.KeyStorePassword.Value = "guess-1234"
		if _, err := Open(given, slog.New(slog.DiscardHandler)); err == nil || strings.Contains(err.Error(), "guess-1234") {
			t.Errorf("a wrong password gave %v", err)
		}
	}
}

func FuzzTrust(f *testing.F) {
	authority := certificatetest.NewAuthority("authority")
	f.Add(authority.CertificatePEM)
	f.Add(authority.Revoke(authority))
	f.Fuzz(func(t *testing.T, content []byte) {
		if parsed, err := parseCertificates(content); err == nil && len(parsed) == 0 {
			t.Error("no error and no certificate")
		}
		if (&trust{}).addLists(content) == nil {
			t.Error("a list was taken without an authority")
		}
	})
}
