package linktest

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
)

// Certify returns the settings of an end that shows a certificate, and trusts an authority.
func Certify(t testing.TB, own, authority *certificatetest.Pair) settings.TLS {
	t.Helper()
	both, trusted := filepath.Join(t.TempDir(), "own"), filepath.Join(t.TempDir(), "authority")
	Must(t, os.WriteFile(both, slices.Concat(own.CertificatePEM, own.KeyPEM), 0o600))
	Must(t, os.WriteFile(trusted, authority.CertificatePEM, 0o600))
	return settings.TLS{CertificateFile: both, KeyFile: both, CAFile: trusted}
}
