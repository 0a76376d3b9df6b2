// Package login judges passwords, certificates and tokens. It is a part of the
// broker and not for import.
//
// A password takes this way (attempt.go): the throttle may hold it back, the
// memory of earlier attempts may answer it, and otherwise the pool hashes it.
package login

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/ratelog"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/login/tokens"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// Service implements access.Authenticator.
type Service struct {
	settings settings.Logins
	log      *slog.Logger
	// limited takes the lines that clients can cause.
	limited *slog.Logger

	sources   []*source
	directory atomic.Pointer[directory]
	issuers   []*tokens.Issuer
	pool      *pool
	passwords *passwords

	accepted, refused, busy atomic.Uint64

	// mutex orders the reloads, and guards the sources' users.
	mutex     sync.Mutex
	listeners []func()
}

// New reads the users, and watches their files until Close. It refuses settings
// under which anyone on the network would be let in unasked. Its errors are *settings.Error.
func New(config *settings.Config, log *slog.Logger) (*Service, error) {
	service, err := open(config, log.With("component", "logins"))
	if err != nil {
		return nil, err
	}
	service.pool = startPool(runtime.GOMAXPROCS(0))
	service.passwords = newPasswords(service.pool)
	service.announce(config)
	for _, issuer := range service.issuers {
		issuer.Start()
	}
	for _, source := range service.sources {
		source.watcher.Start(func() { service.reload(source) })
	}
	return service, nil
}

// CheckConfig returns the error that New would. It starts nothing and asks no issuer.
func CheckConfig(config *settings.Config) error {
	service, err := open(config, slog.New(slog.DiscardHandler))
	if err == nil {
		service.closeIssuers()
	}
	return err
}

func open(config *settings.Config, log *slog.Logger) (*Service, error) {
	service := &Service{settings: config.Logins, log: log, limited: ratelog.New(log), sources: sources(config)}
	for _, source := range service.sources {
		if err := source.loadFirst(); err != nil {
			return nil, &settings.Error{Path: source.key, Err: err}
		}
	}
	service.directory.Store(service.merge())
	if err := service.checkExposure(config); err != nil {
		return nil, err
	}
	for index, given := range config.Logins.OIDC {
		issuer, err := tokens.NewIssuer(given, log)
		if err != nil {
			service.closeIssuers()
			return nil, &settings.Error{Path: fmt.Sprintf("logins.oidc[%d].ca-file", index), Err: err}
		}
		service.issuers = append(service.issuers, issuer)
	}
	return service, nil
}

// Close refuses the logins that are under way, and all later ones that need work.
func (service *Service) Close() {
	for _, source := range service.sources {
		source.watcher.Close()
	}
	service.closeIssuers()
	service.pool.close()
}

func (service *Service) closeIssuers() {
	for _, issuer := range service.issuers {
		issuer.Close()
	}
}

// OnChange has listener called after each change to the users, to pass the open connections through Review.
func (service *Service) OnChange(listener func()) {
	service.mutex.Lock()
	defer service.mutex.Unlock()
	service.listeners = append(service.listeners, listener)
}

// Required is false while no logins are configured, and everyone is let in.
func (service *Service) Required() bool { return service.directory.Load().configured }

// Authenticate implements access.Authenticator.
func (service *Service) Authenticate(credentials access.Credentials, abandoned func() bool, done func(*access.Identity, error)) {
	if abandoned == nil {
		abandoned = func() bool { return false }
	}
	answer := func(identity *access.Identity, err error) {
		if err == nil {
			// The users may have changed while the password was hashed.
			if identity, err = service.Review(identity); err != nil {
				err = refusal{err.Error()}
			}
		}
		done(identity, service.note(credentials, err))
	}
	users := service.directory.Load()
	known := users.accounts[credentials.User]
	switch {
	case !users.configured && (known == nil || credentials.Password == ""):
		answer(users.anonymous, nil)
	case credentials.Password == "":
		answer(users.withoutPassword(credentials))
	case len(service.issuers) > 0 && tokens.Resembles(credentials.Password):
		service.checkToken(credentials, abandoned, answer)
	default:
		service.passwords.check(users, credentials, waiter{abandoned, answer})
	}
}

// refusal has a cause that only the log may know.
type refusal struct{ cause string }

func (r refusal) Error() string { return r.cause }

// note counts and logs an outcome, and returns the error for the client.
func (service *Service) note(credentials access.Credentials, err error) error {
	if err == nil {
		service.accepted.Add(1)
		return nil
	}
	attributes := []any{"remote", credentials.RemoteAddress, "cause", err.Error()}
	// A name that is no user's may be a password or a token in the wrong field.
	if service.directory.Load().accounts[credentials.User] != nil {
		attributes = append(attributes, "user", credentials.User)
	}
	if errors.Is(err, access.ErrBusy) {
		service.busy.Add(1)
		service.limited.Warn("put off a login", attributes...)
		return access.ErrBusy
	}
	service.refused.Add(1)
	service.limited.Warn("refused a login", attributes...)
	if errors.Is(err, access.ErrRefused) {
		return err
	}
	return access.ErrRefused
}

// Check is Authenticate for a caller that can wait.
func (service *Service) Check(ctx context.Context, credentials access.Credentials) (*access.Identity, error) {
	var identity *access.Identity
	answered := make(chan error, 1)
	service.Authenticate(credentials, func() bool { return ctx.Err() != nil }, func(found *access.Identity, err error) {
		identity = found
		answered <- err
	})
	select {
	case err := <-answered:
		return identity, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Review implements access.Authenticator.
func (service *Service) Review(identity *access.Identity) (*access.Identity, error) {
	users := service.directory.Load()
	var current *access.Identity
	switch proof := identity.Proof.(type) {
	case anonymousProof:
		if current = users.anonymous; current == nil {
			return nil, errors.New("the broker now requires a login")
		}
	case passwordProof:
		account := users.accounts[identity.User]
		if account == nil {
			return nil, errors.New("the user has been removed")
		}
		if account.hash == nil || account.identity.Proof != proof {
			return nil, errors.New("the user's password has changed")
		}
		current = account.identity
	case *certificateProof:
		if current = users.certified(proof); current == nil || current.User != identity.User {
			return nil, errors.New("the user has been removed, or no longer has this certificate")
		}
	default:
		return identity, nil
	}
	if slices.Equal(current.Roles, identity.Roles) && current.Trusted == identity.Trusted {
		return identity, nil
	}
	return current, nil
}

// Recall implements access.Authenticator.
func (service *Service) Recall(user string, roles []string) (*access.Identity, error) {
	users := service.directory.Load()
	switch account := users.accounts[user]; {
	case user == "" && users.anonymous != nil:
		return users.anonymous, nil
	case account != nil:
		return &access.Identity{User: user, Roles: account.identity.Roles, Trusted: account.identity.Trusted}, nil
	case users.certificateUsers[user] != nil:
		return &access.Identity{User: user, Roles: users.certificateUsers[user].Roles}, nil
	case len(service.issuers) > 0 && userfile.CheckName(user) == nil && !slices.Contains(roles, access.OnFile):
		return &access.Identity{User: user, Roles: roles}, nil
	}
	return nil, fmt.Errorf("%w: the user may no longer log in", access.ErrRefused)
}

// Counts are for the metrics.
type Counts struct {
	// Accepted, Refused and Busy count the logins by their outcome.
	Accepted, Refused, Busy uint64
	Users                   int
}

// Counts returns the numbers as they are now.
func (service *Service) Counts() Counts {
	return Counts{service.accepted.Load(), service.refused.Load(), service.busy.Load(), service.directory.Load().users}
}
