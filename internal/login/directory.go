package login

import (
	"crypto/x509"
	"fmt"
	"hash/maphash"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

const anonymousRole = "anonymous"

// What an identity's Proof holds. A token's identity has none.
type (
	anonymousProof struct{}
	// passwordProof is the fingerprint of the stored hash.
	passwordProof    digest
	certificateProof struct {
		subject userfile.Subject
		text    string
	}
)

// directory is all the users at one moment. It never changes.
type directory struct {
	configured bool
	// anonymous is nil where a login is required.
	anonymous *access.Identity
	users     int
	accounts  map[string]*account
	// decoys lend their cost to the names that have no password.
	decoys []*password.Hash
	seed   maphash.Seed

	subjects         map[userfile.Subject]*userfile.User
	patterns         []userfile.Pattern
	certificateUsers map[string]*userfile.User
}

type account struct {
	identity *access.Identity
	// hash is nil for a user without a password.
	hash *password.Hash
	// verified is the digest of the password that has matched hash, which need not be hashed again.
	verified atomic.Pointer[digest]
}

func (service *Service) merge() *directory {
	merged := &directory{
		configured: len(service.settings.OIDC) > 0, seed: maphash.MakeSeed(),
		accounts: map[string]*account{}, subjects: map[userfile.Subject]*userfile.User{}, certificateUsers: map[string]*userfile.User{},
	}
	var earlier map[string]*account
	if previous := service.directory.Load(); previous != nil {
		earlier, merged.seed = previous.accounts, previous.seed
	}
	for _, source := range service.sources {
		merged.configured = merged.configured || (source.loaded && source.kind != clusterLogin)
		merged.patterns = append(merged.patterns, source.patterns...)
		for index := range source.users {
			user := &source.users[index]
			if source.kind != certificatesOnly && merged.accounts[user.Name] != nil {
				service.limited.Warn("ignored a user whose name an earlier setting has taken", "user", user.Name, "setting", source.key)
			} else {
				merged.add(user, source.kind, earlier[user.Name])
			}
		}
	}
	if !merged.configured || service.settings.AllowAnonymous {
		roles := service.settings.AnonymousRoles
		if roles == nil {
			if roles = []string{anonymousRole}; !merged.configured {
				roles = append(roles, access.AdminRole)
			}
		}
		merged.anonymous = &access.Identity{Roles: roles, Proof: anonymousProof{}}
	}
	return merged
}

// add takes a user whom userfile has checked.
func (d *directory) add(user *userfile.User, kind sourceKind, earlier *account) {
	if kind != clusterLogin {
		d.users++
	}
	for _, text := range user.Certificates {
		if subject, _ := userfile.ParseSubject(text); d.subjects[subject] == nil {
			d.subjects[subject] = user
		}
	}
	if kind == certificatesOnly {
		d.certificateUsers[user.Name] = user
		return
	}
	added := &account{identity: &access.Identity{User: user.Name, Roles: user.Roles, Trusted: kind == clusterLogin}}
	d.accounts[user.Name] = added
	switch {
	case user.Plain != "":
		added.hash = password.Plain(user.Plain)
	case user.Password != "":
		added.hash, _ = password.Parse(user.Password)
	default:
		return
	}
	added.identity.Proof = passwordProof(added.hash.Fingerprint())
	d.decoys = append(d.decoys, added.hash)
	if earlier != nil && earlier.identity.Proof == added.identity.Proof {
		added.verified.Store(earlier.verified.Load())
	}
}

// decoy gives a name the same hash each time, and all names the mix of costs that real users have.
func (d *directory) decoy(name string) *password.Hash {
	if len(d.decoys) == 0 {
		return password.Plain("")
	}
	return d.decoys[maphash.String(d.seed, name)%uint64(len(d.decoys))]
}

func (d *directory) isTrusted(name string) bool {
	return d.accounts[name] != nil && d.accounts[name].identity.Trusted
}

func proofOf(certificate *x509.Certificate) *certificateProof {
	return &certificateProof{userfile.SubjectOf(certificate), userfile.SubjectText(certificate)}
}

// NamesUser reports whether a verified chain would log in by itself. It never waits.
func (service *Service) NamesUser(chain []*x509.Certificate) bool {
	return len(chain) > 0 && service.directory.Load().certified(proofOf(chain[0])) != nil
}

func (d *directory) certified(proof *certificateProof) *access.Identity {
	user := d.subjects[proof.subject]
	for _, pattern := range d.patterns {
		if user == nil && pattern.Subjects.MatchString(proof.text) {
			user = d.certificateUsers[pattern.User]
		}
	}
	if user == nil {
		return nil
	}
	return &access.Identity{User: user.Name, Roles: user.Roles, Proof: proof}
}

// withoutPassword does not look at the name, which proves nothing.
func (d *directory) withoutPassword(credentials access.Credentials) (*access.Identity, error) {
	cause := "the client gave no password, and anonymous access is off"
	if len(credentials.Certificates) > 0 {
		proof := proofOf(credentials.Certificates[0])
		if identity := d.certified(proof); identity != nil {
			return identity, nil
		}
		cause = fmt.Sprintf("no user has the certificate %.256q", proof.text)
	}
	if d.anonymous != nil {
		return d.anonymous, nil
	}
	return nil, refusal{cause}
}
