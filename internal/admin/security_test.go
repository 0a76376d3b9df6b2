package admin_test

import (
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/login/issuertest"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// Every route of the document is tried by a stranger and by a user without roles.
func TestEveryRouteNeedsALoginAndAPermission(t *testing.T) {
	t.Parallel()
	config := withOrders(settings.AddressSetting{})
	config.Logins.UsersFile = usersFile(t, user("root", "admin"), user("nobody"))
	config.SecuritySettings = []settings.SecuritySetting{{Match: "#", Send: []string{"admin"}, Manage: []string{"admin"}}}
	c := start(t, config)
	c.as("root").send("orders", "kept")

	lines := []string{"GET /metrics", "GET /debug/pprof/", "GET /debug/pprof/heap"}
	for path, methods := range get[struct{ Paths map[string]map[string]any }](c, "openapi.json").Paths {
		for method := range methods {
			if method != "parameters" && path != "/openapi.json" && !strings.HasPrefix(path, "/session") {
				lines = append(lines, strings.ToUpper(method)+" "+strings.NewReplacer("{name}", "orders", "{id}", "1").Replace(path[1:]))
			}
		}
	}
	for _, line := range lines {
		contains(t, c.expect(http.StatusUnauthorized, line, "").header.Get("WWW-Authenticate"), "Basic")
		switch {
		case line == "GET queues" || line == "GET addresses":
			equal(t, line, decode[page[any]](t, c.as("nobody").expect(http.StatusOK, line, "")).Total, 0)
		case strings.HasPrefix(line, "POST leases"):
			c.as("nobody").expect(http.StatusNotFound, line, "")
		case strings.HasSuffix(line, "/move"):
			c.as("nobody").expect(http.StatusForbidden, line, `{"to": "orders"}`)
		default:
			c.as("nobody").expect(http.StatusForbidden, line, "")
		}
	}
	equal(t, "the bodies", fmt.Sprint(c.as("root").bodies("orders")), "[kept]")
	c.awaitLog("component=audit", "was refused", "user=nobody")
	c.expect(http.StatusOK, "GET /healthz", "")
	c.expect(http.StatusOK, "GET /readyz", "")
}

func TestLoginsAndRoles(t *testing.T) {
	t.Parallel()
	issuer := issuertest.Start(t)
	config := withOrders(settings.AddressSetting{})
	config.Logins = settings.Logins{UsersFile: usersFile(t, user("worker", "workers"), user("other", "workers"), user("monitor", "watchers")), OIDC: []settings.OIDC{issuer.Settings()}}
	config.SecuritySettings = []settings.SecuritySetting{
		{Match: "orders", Send: []string{"workers"}, Consume: []string{"workers"}, View: []string{"workers"}},
		{Match: "activemq.management", View: []string{"watchers"}},
	}
	c := start(t, config)
	token := issuer.Token("robot", "workers")
	brokertest.Eventually(t, "the issuer's keys", func() bool {
		return c.with("Authorization", "Bearer "+token).call("GET queues", "").status == http.StatusOK
	})
	c.with("Authorization", "bearer "+token).send("orders", "one")
	c.withPassword("any", token).send("orders", "two")

	equal(t, "the queues that a worker sees", get[page[report.Queue]](c.as("worker"), "queues").Total, 1)
	c.as("worker").expect(http.StatusForbidden, "POST queues/orders/purge", "")
	delivery := c.as("worker").expect(http.StatusOK, "POST queues/orders/receive?lease=3600", "")
	c.as("other").expect(http.StatusNotFound, "POST leases/"+delivery.header.Get("Trivium-Lease")+"/ack", "")
	c.as("worker").settle(delivery, "ack")

	contains(t, c.as("monitor").expect(http.StatusOK, "GET /metrics", "").body, `queue="orders"`)
	for _, line := range []string{"GET queues/orders/messages", "GET backup", "GET /debug/pprof/heap", "GET mqtt/retained/a/body", "DELETE mqtt/sessions/a"} {
		c.as("monitor").expect(http.StatusForbidden, line, "")
	}

	wrong, unknown := c.withPassword("worker", "hunter2").expect(401, "GET queues", ""), c.withPassword("ghost", "hunter2").expect(401, "GET queues", "")
	equal(t, "the answer to an unknown user", unknown.body, wrong.body)
	c.with("Authorization", "Bearer "+issuer.TokenUntil(time.Now().Add(-time.Hour), "robot", "workers")).expect(401, "GET queues", "")
	c.with("Authorization", "Digest x").expect(401, "GET queues", "")
	equal(t, "a browser's challenges", fmt.Sprint(c.with("User-Agent", "Mozilla/5.0").expect(401, "GET queues", "").header.Values("WWW-Authenticate")), `[Bearer realm="Trivium"]`)
	if log := c.broker.Log(); strings.Contains(log, "hunter2") || strings.Contains(log, token) {
		t.Error("a secret is in the log")
	}
}

func TestForeignPagesAreRefusedOnLoopbackToo(t *testing.T) {
	t.Parallel()
	c := start(t, settings.Config{Admin: settings.Admin{AllowedHosts: []string{"Broker.test"}}})
	for _, host := range []string{"localhost:1", "LOCALHOST.", "[::1]:8161", "127.0.0.1", "broker.test:443"} {
		c.with("Host", host).expect(http.StatusOK, "GET overview", "")
	}
	for _, host := range []string{"evil.test", "localhost.evil.test", "127.0.0.1.evil.test:8161", "broker.test.evil.test"} {
		for _, line := range []string{"GET overview", "GET /", "GET /metrics", "GET session", "PUT queues/planted"} {
			contains(t, c.with("Host", host).expect(http.StatusForbidden, line, "").body, "admin.allowed-hosts")
		}
		c.with("Host", host).expect(http.StatusOK, "GET /healthz", "")
		c.with("Host", host).expect(http.StatusOK, "GET /readyz", "")
	}
	for _, foreign := range [][]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://127.0.0.1:1"}, {"Origin", "null"}} {
		for _, line := range []string{"POST addresses/planted/messages", "GET backup", "POST session", "GET /debug/pprof/profile"} {
			c.with(foreign...).expect(http.StatusForbidden, line, "")
		}
	}
	c.with("Origin", c.broker.AdminURL).expect(http.StatusNotFound, "GET queues/planted", "")
	contains(t, c.with("Sec-Fetch-Site", "cross-site").expect(http.StatusOK, "GET /", "").header.Get("Content-Security-Policy"), "script-src 'self';", "frame-ancestors 'none'")
}

func TestTLSAndClientCertificates(t *testing.T) {
	t.Parallel()
	authority := certificatetest.NewAuthority("authority")
	own, operator := authority.Issue("port", func(template *x509.Certificate) { template.DNSNames = []string{"localhost", "broker.test"} }), authority.Issue("operator")
	directory := t.TempDir()
	file := func(name string, content []byte) string {
		must(t, os.WriteFile(filepath.Join(directory, name), content, 0o600))
		return filepath.Join(directory, name)
	}
	c := start(t, settings.Config{
		Logins: settings.Logins{UsersFile: usersFile(t, user("root", "admin"), userfile.User{Name: "operator", Certificates: []string{"CN=operator"}, Roles: []string{"admin"}})},
		Connectors: []settings.Connector{{Name: "unused", URL: "tls://127.0.0.1:1", TLS: settings.TLS{
			CertificateFile: file("link.pem", operator.CertificatePEM), KeyFile: file("link.key", operator.KeyPEM),
		}}},
		Admin: settings.Admin{TLS: settings.TLS{
			CertificateFile: file("port.pem", own.CertificatePEM), KeyFile: file("port.key", own.KeyPEM),
			CAFile: file("ca.pem", authority.CertificatePEM), CRLPath: file("crl.pem", authority.Revoke()), WantClientAuth: true,
		}},
	})
	presenting := func(pair *certificatetest.Pair) caller {
		secure := c
		secure.client = &http.Client{Transport: &http.Transport{TLSClientConfig: authority.Client(pair)}, Timeout: patience}
		t.Cleanup(secure.client.CloseIdleConnections)
		return secure
	}
	bare, certified := presenting(nil), presenting(operator)
	bare.expect(http.StatusUnauthorized, "GET overview", "")
	contains(t, bare.expect(http.StatusOK, "POST session", `{"user": "root", "password": "secret"}`).header.Get("Set-Cookie"), "Secure")
	equal(t, "the user", get[sessionView](certified.with("Host", "broker.test"), "session").User, "operator")
	certified.with("Host", "evil.test").expect(http.StatusForbidden, "GET overview", "")
	contains(t, certified.expect(http.StatusOK, "GET /metrics", "").body, `trivium_certificate_expiry_timestamp_seconds{kind="certificate",subject="CN=port"}`, `{kind="certificate",subject="CN=operator"}`)

	file("crl.pem", authority.Revoke(operator))
	brokertest.Eventually(t, "the open connection to be refused", func() bool {
		time.Sleep(20 * time.Millisecond)
		return certified.call("GET overview", "").status != http.StatusOK
	})
}

func TestPollsAndIdleConnectionsStarveNobody(t *testing.T) {
	t.Parallel()
	c := start(t, withOrders(settings.AddressSetting{}))
	const allowed = 128
	var polls []<-chan reply
	for range allowed {
		polls = append(polls, c.later("POST queues/orders/receive?wait=300&lease=3600", ""))
	}
	c.awaitQueue("orders", "the polls", func(q report.Queue) bool { return q.Consumers == allowed })
	equal(t, "Retry-After", c.expect(http.StatusTooManyRequests, "POST queues/orders/receive", "").header.Get("Retry-After"), "1")
	c.client.CloseIdleConnections()
	for range 200 {
		socket, err := net.Dial("tcp", strings.TrimPrefix(c.broker.AdminURL, "http://"))
		must(t, err)
		defer socket.Close()
		fmt.Fprint(socket, "GET /healthz HTTP/1.1\r\n")
	}
	c.expect(http.StatusOK, "GET /healthz", "")
	c.expect(http.StatusOK, "GET /metrics", "")
	script := c.stomp("script")
	for range allowed {
		script.write("SEND", "job", "destination:/queue/orders")
	}
	for _, poll := range polls {
		equal(t, "a poll's message", (<-poll).body, "job")
	}
}
