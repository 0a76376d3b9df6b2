// Package access says who a client is and what it may do. It is a part of the
// broker and not for import.
package access

import (
	"crypto/x509"
	"errors"
	"time"
)

// ErrRefused is what every failed login wraps. Its text is all that a client
// learns of an unknown user or a wrong password.
var ErrRefused = errors.New("the login was refused")

// ErrBusy refuses a login for now, without judging it.
var ErrBusy = errors.New("too many logins; try again later")

// AdminRole may manage a broker that has no security-settings.
const AdminRole = "admin"

// Identity is a user as a login found it. It never changes.
type Identity struct {
	// User is empty for an anonymous client, whatever name it gave.
	User  string
	Roles []string
	// Expires, unless zero, is when the login ends.
	Expires time.Time
	// Trusted has every permission and no limit. It is the broker itself, the
	// program that embeds it, or another node of its cluster.
	Trusted bool
	// Proof is the authenticator's own note, for Review. A token's identity has none.
	Proof any
}

// System is the identity of the broker's own work.
func System() *Identity { return &Identity{Trusted: true} }

// OnFile stands in the place of the roles of a user whom the broker can look up.
// It is stored, and no role can have this name.
const OnFile = "\x00"

// ForRecall is what to keep for Recall: a token's roles, or else OnFile.
func (identity *Identity) ForRecall() []string {
	if identity.Proof != nil {
		return []string{OnFile}
	}
	return identity.Roles
}

// Credentials are what a client presents. All may be empty.
type Credentials struct {
	User string
	// Password may be a token.
	Password string
	// Certificates is the chain that TLS has verified, the client's own first.
	Certificates  []*x509.Certificate
	RemoteAddress string
}

// Authenticator judges logins. It is safe for concurrent use.
type Authenticator interface {
	// Authenticate never waits. It calls done once, within the call or later from
	// another goroutine. Once abandoned reports true, nobody wants the answer.
	Authenticate(credentials Credentials, abandoned func() bool, done func(*Identity, error))
	// Review returns what an earlier login is now: the same identity, one with other
	// roles, or an error fit to show to the client. It never waits.
	Review(identity *Identity) (*Identity, error)
	// Recall returns the identity of a user who is not connected, for a stored will.
	// The roles are what ForRecall gave at the time.
	Recall(user string, roles []string) (*Identity, error)
}

// Permission is something that a role may do on an address.
type Permission uint8

// The permissions have Artemis's names.
const (
	Send Permission = iota
	Consume
	Browse
	CreateAddress
	DeleteAddress
	CreateDurableQueue
	DeleteDurableQueue
	CreateNonDurableQueue
	DeleteNonDurableQueue
	View
	Edit
	Manage
	permissions
)

func (permission Permission) String() string {
	return [permissions]string{
		"send", "consume", "browse", "createAddress", "deleteAddress", "createDurableQueue", "deleteDurableQueue",
		"createNonDurableQueue", "deleteNonDurableQueue", "view", "edit", "manage",
	}[permission]
}

// ManagementAddress is where a permission to view, edit or manage holds for the whole broker.
const ManagementAddress = "activemq.management"
