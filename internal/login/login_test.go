package login

import (
	"crypto/x509"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

var alice = userfile.User{Name: "alice", Password: password.Cheap("wonderland"), Roles: []string{"admin"}}

func TestAnonymousOnlyOnLoopback(t *testing.T) {
	for name, expose := range map[string]func(*settings.Config){
		"every interface": func(config *settings.Config) { config.Acceptors[0].URL = "tcp://0.0.0.0:0" },
		"a name":          func(config *settings.Config) { config.Acceptors[0].URL = "tcp://broker.test:0" },
		"a balancer":      func(config *settings.Config) { config.Acceptors[0].ProxyProtocolEnabled = true },
		"the admin port":  func(config *settings.Config) { config.Admin.Listen = ":0" },
	} {
		r := newRig(t)
		r.config.Admin.Listen = "[::1]:0"
		r.config.ClusterUser, r.config.ClusterPassword.Value = "node", "not a user's"
		must(t, CheckConfig(&r.config))
		expose(&r.config)
		if err := CheckConfig(&r.config); err == nil || !strings.Contains(err.Error(), "trivium user add") || !strings.Contains(err.Error(), "--allow-anonymous") {
			t.Errorf("%s gave %v", name, err)
		}
		r.config.Logins.AllowAnonymous = true
		must(t, CheckConfig(&r.config))
		r.config.Logins.AllowAnonymous = false
		must(t, CheckConfig(&r.setUsers(alice).config))
	}
}

func TestTheFirstUserEndsAnonymousAccessForGood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t).start()
		var changes atomic.Int32
		r.OnChange(func() { changes.Add(1) })
		guest := r.expect(":anonymous,admin")(r.login("alice", "anything"))
		r.setUsers(alice)
		settle()
		r.expect("the broker now requires a login")(r.Review(guest))
		if changes.Load() != 1 || !r.Required() {
			t.Errorf("%d changes, required %t", changes.Load(), r.Required())
		}
		path := settings.UsersFile(&r.config)
		for _, spoil := range []func(){func() { r.file("users.json", "") }, func() { must(t, os.Remove(path)) }} {
			spoil()
			settle()
			r.expect(refused)(r.login("", ""))
			r.expect("alice:admin")(r.login("alice", "wonderland"))
			if CheckConfig(&r.config) == nil || !r.logs("kept the old ones") {
				t.Error("a restart would go ahead, or nothing was logged")
			}
		}
		r.setUsers()
		settle()
		r.expect(refused)(r.login("", ""))
		r.expect(refused)(r.login("alice", "wonderland"))
	})
}

func TestABrokenFirstFileClosesTheBroker(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t).start()
		r.file("users.json", "{")
		settle()
		r.expect(refused)(r.login("", ""))
	})
}

func TestAllowAnonymousBesideUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.config.Logins.AllowAnonymous = true
		guest := r.expect(":anonymous,admin")(r.start().login("", ""))
		r.setUsers(alice)
		settle()
		r.expect(":anonymous")(r.Review(guest))
		r.expect(":anonymous")(r.login("alice", ""))
		r.expect(":anonymous")(r.Recall("", []string{"admin"}))
		r.expect(refused)(r.login("alice", "guess"))
	})
}

func TestChangesReachConnectedUsers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t).setUsers(alice).start()
		connected := r.expect("alice:admin")(r.login("alice", "wonderland"))
		r.expect(refused)(r.login("alice", "looking glass"))
		changed := alice
		r.setUsers(changed, userfile.User{Name: "bob"})
		settle()
		if same, _ := r.Review(connected); same != connected {
			t.Error("another's arrival changed the identity")
		}
		r.expect(refused)(r.login("bob", "wonderland"))

		changed.Roles = []string{"reader"}
		r.setUsers(changed)
		settle()
		r.expect("alice:reader")(r.Review(connected))
		r.expect("alice:reader")(r.Recall("alice", connected.Roles))

		changed.Password = password.Cheap("looking glass")
		r.setUsers(changed)
		settle()
		r.expect("the user's password has changed")(r.Review(connected))
		r.expect(refused)(r.login("alice", "wonderland"))
		r.expect("alice:reader")(r.login("alice", "looking glass"))

		r.setUsers()
		settle()
		r.expect("the user has been removed")(r.Review(connected))
		r.expect(refused + ": the user may no longer log in")(r.Recall("alice", connected.Roles))
		r.expect(refused)(r.login("wonderland", "alice"))
		if r.logs("wonderland") || r.logs("looking glass") {
			t.Error("a password is in the log")
		}
	})
}

func TestCertificatesAndArtemisFiles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		authority := certificatetest.NewAuthority("authority")
		r := newRig(t).setUsers(alice, userfile.User{Name: "pump", Certificates: []string{"CN=pump-7"}, Roles: []string{"devices"}})
		r.config.Logins = settings.Logins{
			UsersProperties: r.file("users", "alice = shadowed\nbob = builder"), RolesProperties: r.file("roles", "amq = alice, bob"),
			CertificateUsersProperties: r.file("subjects", `valves = /CN=valve-\\d+/`), CertificateRolesProperties: r.file("subject-roles", "plant = valves"),
		}
		present := func(name, user, secret string) (*access.Identity, error) {
			chain := []*x509.Certificate{authority.Issue(name).Certificate}
			identity, err := r.Check(t.Context(), access.Credentials{User: user, Password: secret, Certificates: chain})
			if secret == "" && r.NamesUser(chain) != (err == nil) {
				t.Errorf("NamesUser is wrong about %s", name)
			}
			return identity, err
		}
		r.start()
		pump := r.expect("pump:devices")(present("pump-7", "alice", ""))
		r.expect("valves:plant")(present("valve-12", "", ""))
		r.expect(refused)(present("valve-12x", "", ""))
		r.expect(refused)(present("alice", "alice", ""))
		r.expect(refused)(present("pump-7", "pump", "guess"))
		r.expect(refused)(r.login("alice", "shadowed"))
		bob := r.expect("bob:amq")(present("pump-7", "bob", "builder"))

		r.file("roles", "ops = bob")
		r.file("subjects", "valves = /(/")
		r.setUsers(alice)
		settle()
		r.expect("bob:ops")(r.Review(bob))
		r.expect("valves:plant")(present("valve-12", "", ""))
		r.expect("the user has been removed, or no longer has this certificate")(r.Review(pump))
	})
}

func TestClusterLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.config.ClusterUser, r.config.ClusterPassword.File = "node", r.file("secret", publishedClusterPassword+"\n")
		if err := CheckConfig(&r.config); err == nil || !strings.Contains(err.Error(), "published default") {
			t.Errorf("the default gave %v", err)
		}
		r.file("secret", "ours\n")
		if !r.expect("node:")(r.start().login("node", "ours")).Trusted || r.expect(":anonymous,admin")(r.login("node", "")).Trusted {
			t.Error("the password, and only that, must be trusted")
		}
		r.expect(refused)(r.login("node", "guess"))
		r.file("secret", "newer\n")
		settle()
		r.expect("node:")(r.login("node", "newer"))
	})
}
