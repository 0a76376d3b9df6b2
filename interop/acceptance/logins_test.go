//go:build interop

package acceptance

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
	"github.com/trivium-mq/trivium/interop/drivers"
)

func TestUsersTokensAndRenewalOnTheBinary(t *testing.T) {
	folder, binary := t.TempDir(), builtBinary(t)
	users := filepath.Join(folder, "users.json")
	addUser := func(name string) string {
		password, err := exec.CommandContext(within(t), binary, "user", "add", name, "--generate", "--role", "apps", "--users-file", users).Output()
		check(t, err)
		return strings.TrimSpace(string(password))
	}
	// renew gives the broker a certificate from a new authority, and returns that one's file.
	renew := func(name string) string {
		authority := certificatetest.NewAuthority(name)
		pair, authorityFile := authority.Issue("broker"), filepath.Join(folder, name+".pem")
		check(t, os.WriteFile(authorityFile, authority.CertificatePEM, 0o600))
		check(t, os.WriteFile(filepath.Join(folder, "draft"), append(pair.CertificatePEM, pair.KeyPEM...), 0o600))
		check(t, os.Rename(filepath.Join(folder, "draft"), filepath.Join(folder, "broker.pem")))
		return authorityFile
	}
	issuer, trusted := issuertest.Start(t), renew("old")
	alice, bob, token := addUser("alice"), addUser("bob"), issuer.Token("carol", "apps")
	broker := startBroker(t, fmt.Sprintf(`
acceptors: [{url: 'tls://127.0.0.1:0', certificate-file: %[1]q, key-file: %[1]q}]
logins: {users-file: %q, oidc: [{issuer: %q, audience: trivium}]}
security-settings: [{match: '#', send: [apps], consume: [apps], createAddress: [apps], createNonDurableQueue: [apps]}]
`, filepath.Join(folder, "broker.pem"), users, issuer.URL))
	broker.awaitLog(t, "fetched a token issuer's keys")
	dial := func(driver *drivers.Driver, user, password string) (*drivers.Connection, error) {
		return driver.Connect(within(t), drivers.Login{URL: broker.urls["tls"], AuthorityFile: trusted, User: user, Password: password, ClientID: uuid.NewString()})
	}
	enter := func(driver *drivers.Driver, user, password string) *drivers.Connection {
		t.Helper()
		connection, err := dial(driver, user, password)
		check(t, err)
		return connection
	}
	jms, mqtt, stomp := startDriver(t, "qpid-jms"), startDriver(t, "paho-5"), startDriver(t, "stomp.py")
	for _, driver := range []*drivers.Driver{jms, mqtt, stomp} {
		if _, err := dial(driver, "alice", bob); err == nil {
			t.Error("a wrong password was let in")
		}
	}
	broker.awaitLog(t, "refused a login", "user=alice")
	staying := subscribe(t, enter(jms, "alice", alice), "news", drivers.Topic)
	leaving := subscribe(t, enter(mqtt, "bob", bob), "news", drivers.Topic)

	trusted = renew("new")
	broker.awaitLog(t, "loaded a new certificate")
	sender := enter(stomp, "token", token)
	send := func(body string) {
		check(t, sender.Send(within(t), drivers.Destination{Address: "/topic/news", Kind: drivers.Topic}, drivers.Message{Body: []byte(body)}))
	}
	send("renewed")
	expect(t, staying, "renewed")
	expect(t, leaving, "renewed")

	runProgram(t, binary, "user", "rm", "bob", "--users-file", users)
	broker.awaitLog(t, "bob", "has been removed")
	if _, err := dial(mqtt, "bob", bob); err == nil {
		t.Error("a removed user was let in")
	}
	send("without bob")
	expect(t, staying, "without bob")
	for _, secret := range []string{alice, bob, token} {
		if strings.Contains(broker.process.Log(), secret) {
			t.Error("a secret is in the log")
		}
	}
}

func TestNoLoginsNoNetwork(t *testing.T) {
	// A port behind a balancer faces the network, and lets this test stay on loopback even if it fails.
	file := filepath.Join(t.TempDir(), "trivium.yaml")
	check(t, os.WriteFile(file, []byte("acceptors: [{url: 'tcp://127.0.0.1:0', proxy-protocol-enabled: true}]"), 0o600))
	output, err := exec.CommandContext(within(t), builtBinary(t), "run", "--config", file, "--data", t.TempDir(), "--admin", "off").CombinedOutput()
	if err == nil || !strings.Contains(string(output), "trivium user add") || !strings.Contains(string(output), "--allow-anonymous") {
		t.Errorf("got %v and %s", err, output)
	}
}
