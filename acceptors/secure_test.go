package acceptors

import (
	"os"
	"path/filepath"
	"testing"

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

func TestSilentHandshakesHoldUpNobody(t *testing.T) {
	each(t, []way{overTLS}, func(_ *testing.T, r *rig) {
		for range maxQueuedHandshakes + cap(r.server.handshakes.slots) {
			r.dialPlain().send("\x16\x03\x01\x01\x00\x01")
		}
		r.connect()
	})
}
