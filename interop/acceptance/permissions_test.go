//go:build interop

package acceptance

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/internal/login/issuertest"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
	"github.com/trivium-mq/trivium/interop/drivers"
)

func TestQpidJMSLogsInAndIsHeldToItsPermissions(t *testing.T) {
	issuer, usersFile := issuertest.Start(t), filepath.Join(t.TempDir(), "users.json")
	staff := func(name string) userfile.User {
		return userfile.User{Name: name, Password: password.Cheap("secret"), Roles: []string{"staff"}}
	}
	check(t, userfile.Write(usersFile, staff("ada"), staff("eve")))
	broker := startBroker(t, fmt.Sprintf(`
logins: {users-file: %q, oidc: [{issuer: %q, audience: %q}]}
populate-validated-user: true
security-settings:
  - {match: "open.#", send: [staff], consume: [staff], createAddress: [staff], createDurableQueue: [staff]}
`, usersFile, issuer.URL, issuertest.Audience))
	jms := startDriver(t, "qpid-jms")
	connect := func(options, user, password, clientID string) (*drivers.Connection, error) {
		return jms.Connect(within(t), drivers.Login{URL: broker.urls["tcp"] + options, User: user, Password: password, ClientID: clientID})
	}
	denied := func(what string, err error, words string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), "JMSSecurity") || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v; want a JMSSecurityException with %q", what, err, words)
		}
	}
	jobs, closed := drivers.Destination{Address: "open.jobs", Kind: drivers.Queue}, drivers.Destination{Address: "closed", Kind: drivers.Queue}

	ada, err := connect("", "ada", "secret", "ada")
	check(t, err)
	check(t, ada.Subscribe(within(t), drivers.Subscription{Destination: jobs, Selector: "JMSXUserID = 'bob'"}))
	for index, options := range []string{"", "?amqp.saslMechanisms=XOAUTH2"} {
		bob, err := connect(options, "anyone", issuer.Token("bob", "staff"), fmt.Sprint("bob", index))
		check(t, err)
		check(t, bob.Send(within(t), jobs, drivers.Message{Body: []byte("hello"), Durable: true}))
		if got := expect(t, ada, "hello").Properties; got["JMSXUserID"] != "bob" {
			t.Errorf("the message has %v", got)
		}
	}

	_, err = connect("", "ada", "wrong", "other")
	denied("a wrong password", err, "")
	_, err = connect("?amqp.saslMechanisms=XOAUTH2", "bob", issuer.Forge(issuer.Claims("bob")), "other")
	denied("a forged token", err, "")
	_, err = connect("?amqp.saslLayer=false", "", "", "other")
	denied("no SASL", err, "refused")
	_, err = connect("", "eve", "secret", "ada")
	denied("another's client id", err, "another user")
	denied("a send", ada.Send(within(t), closed, drivers.Message{Durable: true}), "permission send")
	denied("a consumer", ada.Subscribe(within(t), drivers.Subscription{Destination: closed}), "permission consume")

	eve, err := connect("", "eve", "secret", "eve")
	check(t, err)
	check(t, userfile.Write(usersFile, staff("ada")))
	_, err = eve.Receive(within(t))
	denied("a removed user", err, "removed")
}
