package login

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/filewatch"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// publishedClusterPassword is Artemis's default, which everyone knows.
const publishedClusterPassword = "CHANGE ME!!"

type sourceKind uint8

const (
	ordinary sourceKind = iota
	// certificatesOnly users stand beside any of the same name, as in Artemis.
	certificatesOnly
	clusterLogin
)

// source is a file of users, or a pair of them. Each is reloaded alone, so that
// a fault in one does not hold up a removal from another.
type source struct {
	// key is the setting that names it.
	key     string
	kind    sourceKind
	watcher *filewatch.Watcher
	read    func() ([]userfile.User, []userfile.Pattern, error)
	// optional is the path of a file that need not exist yet.
	optional string

	// loaded never goes back to false, whatever becomes of the file.
	loaded   bool
	users    []userfile.User
	patterns []userfile.Pattern
}

// sources lists those that win a name first.
func sources(config *settings.Config) []*source {
	var all []*source
	add := func(key string, kind sourceKind, read func() ([]userfile.User, error), paths ...string) *source {
		added := &source{key: key, kind: kind, watcher: filewatch.New(paths...), read: func() ([]userfile.User, []userfile.Pattern, error) {
			users, err := read()
			return users, nil, err
		}}
		all = append(all, added)
		return added
	}
	logins, clusterUser, clusterPassword := config.Logins, config.ClusterUser, config.ClusterPassword
	if clusterUser != "" && clusterPassword != (settings.Secret{}) {
		add("cluster-password", clusterLogin, func() ([]userfile.User, error) { return readClusterLogin(clusterUser, clusterPassword) }, clusterPassword.File)
	}
	path := settings.UsersFile(config)
	own := add("logins.users-file", ordinary, func() ([]userfile.User, error) { return userfile.Read(path) }, path)
	if logins.UsersFile == "" {
		own.optional = path
	}
	if users, roles := logins.UsersProperties, logins.RolesProperties; users != "" {
		add("logins.users-properties", ordinary, func() ([]userfile.User, error) { return userfile.ReadArtemis(users, roles) }, users, roles)
	}
	if users, roles := logins.CertificateUsersProperties, logins.CertificateRolesProperties; users != "" {
		add("logins.certificate-users-properties", certificatesOnly, nil, users, roles).read = func() ([]userfile.User, []userfile.Pattern, error) {
			return userfile.ReadArtemisCertificates(users, roles)
		}
	}
	return all
}

func readClusterLogin(name string, secret settings.Secret) ([]userfile.User, error) {
	plain, err := secret.Read()
	if err != nil {
		return nil, err
	}
	if plain == "" || plain == publishedClusterPassword {
		return nil, errors.New("is empty, or Artemis's published default; give every node the same long random password")
	}
	user := userfile.User{Name: name, Plain: plain}
	return []userfile.User{user}, user.Check()
}

func (s *source) load() error {
	users, patterns, err := s.read()
	if err != nil {
		return err
	}
	s.loaded, s.users, s.patterns = true, users, patterns
	return nil
}

func (s *source) loadFirst() error {
	if s.optional != "" && absent(s.optional) {
		if marker := userfile.LockPath(s.optional); !absent(marker) {
			return fmt.Errorf("%s is gone; restore it, add a user with `trivium user add`, or delete %s to run without users", s.optional, marker)
		}
		return nil
	}
	err := s.load()
	if errors.Is(err, fs.ErrNotExist) && s.key == "logins.users-file" {
		return fmt.Errorf("%w; make it with `trivium user add NAME --config FILE`", err)
	}
	return err
}

// absent is false for a link that leads nowhere, and for a file that may merely be hidden from us.
func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)
}

// mark leaves the sign that there has been a users file, for one that was copied into place.
func (s *source) mark() {
	if s.optional != "" && s.loaded {
		if marker, err := os.OpenFile(userfile.LockPath(s.optional), os.O_CREATE|os.O_RDONLY, 0o600); err == nil {
			_ = marker.Close()
		}
	}
}

func (service *Service) reload(changed *source) {
	service.mutex.Lock()
	err := changed.load()
	if err != nil && (changed.loaded || absent(changed.optional)) {
		service.mutex.Unlock()
		service.log.Error("cannot read the changed users, and kept the old ones; correct the file", "setting", changed.key, "error", err)
		return
	}
	// Even a first file that is broken shows that the operator wants logins.
	changed.loaded = true
	changed.mark()
	users := service.merge()
	service.directory.Store(users)
	listeners := slices.Clone(service.listeners)
	service.mutex.Unlock()
	if err != nil {
		service.log.Error("cannot read the new users file, and its users cannot log in; correct the file", "error", err)
	} else {
		service.log.Info("loaded the changed users", "setting", changed.key, "users", users.users)
	}
	for _, listener := range listeners {
		listener()
	}
}
