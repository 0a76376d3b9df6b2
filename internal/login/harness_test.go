package login

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/leakcheck"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

func TestMain(m *testing.M) { leakcheck.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type rig struct {
	*Service
	t      *testing.T
	config settings.Config

	mutex  sync.Mutex
	logged bytes.Buffer
}

func newRig(t *testing.T) *rig {
	return &rig{t: t, config: settings.Config{DataDirectory: t.TempDir(), Acceptors: []settings.Acceptor{{URL: "tcp://127.0.0.1:0"}}}}
}

func (r *rig) start() *rig {
	r.t.Helper()
	service, err := New(&r.config, slog.New(slog.NewTextHandler(r, nil)))
	must(r.t, err)
	r.Service = service
	r.t.Cleanup(service.Close)
	return r
}

func (r *rig) Write(line []byte) (int, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return r.logged.Write(line)
}

func (r *rig) logs(text string) bool {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	return strings.Contains(r.logged.String(), text)
}

func (r *rig) file(name, content string) string {
	path := filepath.Join(r.config.DataDirectory, name)
	must(r.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (r *rig) setUsers(users ...userfile.User) *rig {
	must(r.t, userfile.Write(settings.UsersFile(&r.config), users...))
	return r
}

// settle lets a bubble's watchers see the files.
func settle() {
	time.Sleep(5 * time.Second)
	synctest.Wait()
}

func (r *rig) from(remote, user, password string) (*access.Identity, error) {
	return r.Check(r.t.Context(), access.Credentials{User: user, Password: password, RemoteAddress: remote + ":1000"})
}

// expect wants "user:role,role", or the text of an error.
func (r *rig) expect(want string) func(*access.Identity, error) *access.Identity {
	return func(identity *access.Identity, err error) *access.Identity {
		r.t.Helper()
		if err != nil && err.Error() != want {
			r.t.Fatalf("got %q, want %q", err, want)
		} else if err == nil && identity.User+":"+strings.Join(identity.Roles, ",") != want {
			r.t.Fatalf("got %+v, want %q", identity, want)
		}
		return identity
	}
}

func (r *rig) login(user, password string) (*access.Identity, error) {
	return r.from("192.0.2.1", user, password)
}

var refused = access.ErrRefused.Error()
