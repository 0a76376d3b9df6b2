package admin

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"testing"
	"time"
)

func TestAKeptConnectionDoesNotOutliveItsCertificate(t *testing.T) {
	expired, valid := &x509.Certificate{NotAfter: time.Now().Add(-time.Second)}, &x509.Certificate{NotAfter: time.Now().Add(time.Hour)}
	for _, chain := range [][]*x509.Certificate{{expired, valid}, {valid, expired}} {
		c := &call{request: &http.Request{TLS: &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{chain}}}}
		if _, err := c.authenticate("", ""); !errors.Is(err, errUnauthorized) {
			t.Errorf("got %v", err)
		}
	}
}
