package core

import "crypto/x509"

// NamesUser reports whether a verified chain is enough to log in with. It never waits.
func (b *Broker) NamesUser(chain []*x509.Certificate) bool {
	judge, knows := b.authenticator.(interface {
		NamesUser(chain []*x509.Certificate) bool
	})
	return knows && len(chain) > 0 && judge.NamesUser(chain)
}
