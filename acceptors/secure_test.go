package acceptors

import (
	"crypto/x509"
	"io"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
)

func TestRevocationEndsOnlyThatConnection(t *testing.T) {
	t.Parallel()
	authority := certificatetest.NewAuthority("devices")
	kept, stolen := authority.Issue("kept"), authority.Issue("stolen")
	caFile, crlFile := filepath.Join(t.TempDir(), "ca.pem"), filepath.Join(t.TempDir(), "crl.pem")
	must(t, os.WriteFile(caFile, authority.CertificatePEM, 0o600))
	must(t, os.WriteFile(crlFile, authority.Revoke(), 0o600))
	r := newRig(t, overWSS, func(config *settings.Config) {
		config.Acceptors[0].CAFile, config.Acceptors[0].CRLPath, config.Acceptors[0].NeedClientAuth = caFile, crlFile, true
	})
	connect := func(pair *certificatetest.Pair) *client {
		r.client.GetClientCertificate = authority.Client(pair).GetClientCertificate
		c := r.connect()
		c.session.do(func() { c.session.say(c.session.transport.Certificates()[0].Subject.CommonName) })
		c.expect(pair.Certificate.Subject.CommonName)
		return c
	}
	good, bad := connect(kept), connect(stolen)

	must(t, os.WriteFile(crlFile, authority.Revoke(stolen), 0o600))
	bad.expectEnd()
	r.awaitLog("certificate has been revoked")
	good.send("echo still here\n")
	good.expect("still here")
	if expiries := r.server.Expiries()[r.server.Endpoints()[0].String()]; len(expiries) != 3 {
		t.Errorf("the expiries are %v, want a certificate, an authority and a list", expiries)
	}
}

func TestAConnectionEndsWithItsCertificate(t *testing.T) {
	t.Parallel()
	authority := certificatetest.NewAuthority("devices")
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	must(t, os.WriteFile(caFile, authority.CertificatePEM, 0o600))
	r := newRig(t, overTLS, func(config *settings.Config) {
		config.Acceptors[0].CAFile, config.Acceptors[0].NeedClientAuth = caFile, true
	})
	present := func(notAfter time.Time) {
		pair := authority.Issue("device", func(template *x509.Certificate) { template.NotAfter = notAfter })
		r.client.GetClientCertificate = authority.Client(pair).GetClientCertificate
	}
	// RFC 5280, 4.1.2.5: the date for a certificate that is not meant to expire.
	present(time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC))
	lasting := r.connect()

	// On a slow machine a certificate can expire before its handshake, and the next lasts longer.
	for life := 2 * time.Second; ; life *= 2 {
		present(time.Now().Add(life))
		brief := r.dial()
		_, _ = io.WriteString(brief.writer, "HELLO\n")
		heard, err := io.ReadAll(brief.reader)
		if len(heard) > 0 || life > patience {
			must(t, err)
			break
		}
	}
	r.awaitLog("closed a connection whose certificate has expired")
	lasting.send("echo still here\n")
	lasting.expect("still here")
}

func TestSilentHandshakesHoldUpNobody(t *testing.T) {
	each(t, []way{overTLS}, func(_ *testing.T, r *rig) {
		for range maxQueuedHandshakes + cap(r.server.handshakes.slots) {
			r.dialPlain().send("\x16\x03\x01\x01\x00\x01")
		}
		r.connect()
	})
}
