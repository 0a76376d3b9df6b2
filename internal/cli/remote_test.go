package cli

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/brokertest"
	"github.com/trivium-mq/trivium/internal/certificates/certificatetest"
	"github.com/trivium-mq/trivium/internal/freeport"
	"github.com/trivium-mq/trivium/internal/login/password"
	"github.com/trivium-mq/trivium/internal/login/userfile"
)

// shell runs commands in this process, against the admin port that it names.
type shell struct {
	t     *testing.T
	admin string
	input string
}

func startBroker(t *testing.T, config trivium.Config) (*trivium.Server, shell) {
	t.Helper()
	config.DataDirectory = cmp.Or(config.DataDirectory, t.TempDir())
	config.Admin.Listen, config.Logger, config.MinDiskFree = "127.0.0.1:0", slog.New(slog.DiscardHandler), -1
	config.Acceptors = []trivium.Acceptor{{URL: "tcp://127.0.0.1:0"}}
	server, err := trivium.Start(config)
	must(t, err)
	t.Cleanup(func() { _ = server.Stop() })
	return server, shell{t: t, admin: server.AdminURL()}
}

func (s shell) try(output io.Writer, arguments ...string) (status int, diagnostics string) {
	if s.admin != "" {
		arguments = append(arguments, "--admin", s.admin)
	}
	var text bytes.Buffer
	return execute(s.t.Context(), arguments, strings.NewReader(s.input), output, &text), text.String()
}

// expect returns the output of a command, which with its diagnostics must match a pattern.
func (s shell) expect(status int, pattern string, arguments ...string) string {
	s.t.Helper()
	var output strings.Builder
	got, diagnostics := s.try(&output, arguments...)
	if got != status || !regexp.MustCompile(pattern).MatchString(output.String()+diagnostics) {
		s.t.Fatalf("%q gave status %d and %.2000q, want %d and %q", arguments, got, output.String()+diagnostics, status, pattern)
	}
	return output.String()
}

func (s shell) run(arguments ...string) string {
	s.t.Helper()
	return s.expect(0, "", arguments...)
}

func decoded[Value any](t *testing.T, text string) (value Value) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &value))
	return value
}

func save(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func TestAQueueFromCreationToDeletion(t *testing.T) {
	_, sh := startBroker(t, trivium.Config{})
	sh.expect(0, `^No queues`, "queue", "stat")
	sh.expect(0, `^Created queue orders\.`, "queue", "create", "orders")
	sh.run("queue", "create", "audit", "--address", "events", "--multicast", "--filter", "amount > 10")
	for _, amount := range []string{"amount=5", "amount=50"} {
		sh.run("send", "events", "paid", "--typed-property", amount)
	}
	sh.expect(0, `^Sent 3 messages to orders`, "send", "orders", "pizza", "--count", "3", "--property", "region=süd", "--group", "a b/ü", "--priority", "7",
		"--content-type", "text/plain; share=100%")
	sh.expect(0, `\norders +orders +anycast +3 .*\naudit +events +multicast +1 `, "queue", "stat", "--sort", "messages")
	sh.expect(0, `(?s)^ID .* pizza\n.* pizza\nThere may be more`, "queue", "browse", "orders", "--limit", "2")
	sh.expect(0, `(?s)group +a b/ü\n.*priority +7\n.*property region +süd\n +body +pizza`, "queue", "browse", "orders", "--full")

	sh.run("queue", "pause", "orders")
	sh.expect(0, `(?s)^orders  durable anycast queue, paused\n3 ready.*\n1\. An operator paused.*\n   Fix  Resume`, "why", "orders")
	if why := decoded[report.Why](t, sh.run("why", "orders", "--json")); why.Causes[0].Code != "paused" {
		t.Errorf("the causes are %+v", why.Causes)
	}
	sh.run("queue", "create", "archive", "--address", "events", "--multicast")
	sh.expect(0, `^"events" is an address`, "why", "events")
	sh.expect(exitNotFound, `did you mean "orders"\?`, "why", "Order")
	sh.expect(exitFindings, `no message came`, "receive", "orders", "--wait", "0s")
	sh.run("queue", "resume", "orders")
	sh.expect(0, `"body":"pizza".*"contentType":"text/plain; share=100%".*"group":"a b/ü".*"priority":7,"properties":{"region":"s\\u00fcd"}`, "receive", "orders", "--json", "--wait", "1m")

	id := decoded[browsed](t, sh.run("queue", "browse", "orders", "--json", "--limit", "1")).ID
	sh.expect(0, `^pizza$`, "queue", "browse", "orders", "--body", id)
	sh.expect(0, `^Moved 0 messages.*\nLeft in orders, with nowhere to go: 1 message`, "queue", "move", "orders", "audit", "--id", id)
	sh.expect(0, `^Moved 1 message from orders to archive`, "queue", "move", "orders", "archive", "--id", id)
	sh.expect(0, `^Would purge 1 message from orders`, "queue", "purge", "orders", "--preview")
	for _, widening := range []string{"--filter=", "--id=", "--limit=0"} {
		sh.expect(exitUsage, `empty|above zero`, "queue", "purge", "orders", widening)
	}
	sh.expect(exitUsage, `--filter is empty`, "receive", "orders", "--filter=")
	sh.expect(0, `"matched":1,`, "queue", "purge", "orders", "--json")
	sh.expect(exitFailure, `in use`, "queue", "delete", "audit")
	sh.run("queue", "delete", "audit", "--force")
	sh.expect(exitNotFound, `audit`, "queue", "stat", "audit")
	sh.expect(0, `^ok  health.*\nok  readiness.*\nok  round trip`, "check")
	sh.expect(0, `\ntrivium \(this one\) +active`, "cluster", "status")
	for _, arguments := range [][]string{{"cluster", "drain"}, {"cluster", "rejoin"}, {"cluster", "remove", "tcp://other:1"}} {
		sh.expect(exitFailure, `not a node of a cluster`, arguments...)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAMessageThatCannotBeWrittenIsKeptAndReplayed(t *testing.T) {
	_, sh := startBroker(t, trivium.Config{AddressSettings: []trivium.AddressSetting{{Match: "#", MaxDeliveryAttempts: new(1)}}})
	large := make([]byte, maxTextBytes+1000)
	_, _ = rand.Read(large)
	sh.run("send", "scans", "--file", save(t, large))
	if status, said := sh.try(fullDisk{}, "receive", "scans", "--wait", "1m"); status != exitFailure || !strings.Contains(said, "goes back") {
		t.Fatalf("got %d and %q", status, said)
	}
	brokertest.Eventually(t, "the message is a dead letter", func() bool {
		var output strings.Builder
		sh.try(&output, "queue", "replay", "DLQ", "--preview")
		return output.String() == "Would replay 1 message from DLQ to scans.\n"
	})
	sh.expect(0, `^Replayed 1 message from DLQ to scans`, "queue", "replay", "DLQ", "--rate", "1000")
	if got := sh.run("receive", "scans", "--wait", "1m"); got != string(large) {
		t.Errorf("%d bytes came back changed", len(got))
	}
	sh.input = string(large)
	sh.run("send", "scans")
	if got := decoded[struct{ Body []byte }](t, sh.run("receive", "scans", "--json", "--wait", "1m")); !bytes.Equal(got.Body, large) {
		t.Errorf("%d bytes came back changed", len(got.Body))
	}
}

func TestOddNamesWorkAndAreCompleted(t *testing.T) {
	_, sh := startBroker(t, trivium.Config{AddressSettings: []trivium.AddressSetting{{Match: "#", AutoDeleteQueues: new(false)}}})
	for _, name := range []string{"/", "..", "-", "a/b?c=%2F", "a b", "a$(id)", "a\u202eb"} {
		sh.run("send", name, "for "+name)
		if got := sh.run("receive", name, "--wait", "1m"); got != "for "+name {
			t.Errorf("%q gave %q", name, got)
		}
	}
	t.Setenv("TRIVIUM_ADMIN", sh.admin)
	shell{t: t}.expect(0, `^a b\na/b\?c=%2F\n:4\n`, "__complete", "why", "--timeout", "1m", "a")
}

func TestClientsCannotSteerATerminal(t *testing.T) {
	const hostile = "\x1b]0;title\a\x1b[2J\u009b31m\u202e\r\x7f"
	_, sh := startBroker(t, trivium.Config{})
	const queue = "q\u202e"
	sh.run("send", queue, hostile, "--property", hostile+"="+hostile, "--subject", hostile)
	var terminal strings.Builder
	out := &printer{output: &terminal, width: 40}
	must(t, out.body(strings.NewReader(hostile+"\x9b"), false))
	printWhy(out, report.Why{Queue: report.Queue{Name: hostile, RoutingType: hostile}, Summary: hostile, Causes: []report.Cause{
		{Text: hostile, Remedy: hostile, Connections: []report.Connection{{User: hostile, ClientID: hostile}}},
	}})
	printed := []string{terminal.String()}
	for _, arguments := range [][]string{
		{"queue", "stat"}, {"queue", "stat", queue}, {"queue", "browse", queue}, {"queue", "browse", queue, "--full"},
		{"queue", "browse", queue, "--json"}, {"why", queue}, {"receive", queue, "--json", "--wait", "1m"},
	} {
		printed = append(printed, sh.run(arguments...))
	}
	_, complaint := sh.try(io.Discard, "send", "q", "--file", hostile)
	for _, text := range append(printed, complaint) {
		if !strings.Contains(text, `\u202e`) || strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) || r == unicode.ReplacementChar }) {
			t.Errorf("printed %q", text)
		}
	}
	if got := decoded[browsed](t, printed[len(printed)-1]).Body; got != hostile {
		t.Errorf("JSON changed the body to %q", got)
	}
}

func TestWhyIsWrappedForATerminal(t *testing.T) {
	var terminal strings.Builder
	printWhy(&printer{output: &terminal, width: 60}, report.Why{
		Queue:   report.Queue{Name: "orders", Address: "shop", RoutingType: "ANYCAST", Durable: true, Ready: 1200, Unacked: 4, OldestUnackedSeconds: 723, Consumers: 1},
		Summary: "They are not moving.",
		Causes: []report.Cause{{
			Text: "A consumer holds 4 unacked messages, and will take no more until it has acked them.", Remedy: "Close it.",
			Connections: []report.Connection{{ID: 7, Protocol: "amqp", RemoteAddress: "10.0.0.5:1", ClientID: "w"}},
		}},
	})
	if want := `orders  durable anycast queue of address shop
1,200 ready · 4 unacked (the oldest for 12m 3s) · 1
consumer

They are not moving.

1. A consumer holds 4 unacked messages, and will take no
   more until it has acked them.
   Who  AMQP client "w" at 10.0.0.5:1 (connection 7)
   Fix  Close it.
`; terminal.String() != want {
		t.Errorf("printed\n%s", terminal.String())
	}
}

func TestLoginsAndTLS(t *testing.T) {
	authority := certificatetest.NewAuthority("test")
	own, operator := authority.Issue("localhost"), authority.Issue("operator")
	users, ca := filepath.Join(t.TempDir(), "users.json"), save(t, authority.CertificatePEM)
	must(t, userfile.Write(users,
		userfile.User{Name: "ada", Password: password.Cheap("secret"), Roles: []string{"admin"}, Certificates: []string{"CN=operator"}},
		userfile.User{Name: "bob", Password: password.Cheap("other")}))
	_, sh := startBroker(t, trivium.Config{
		Logins: trivium.Logins{UsersFile: users},
		Admin:  trivium.Admin{TLS: trivium.TLS{CertificateFile: save(t, own.CertificatePEM), KeyFile: save(t, own.KeyPEM), CAFile: ca, WantClientAuth: true}},
	})
	sh.expect(exitUnreachable, `not trusted.*--ca-file`, "check")
	sh.admin = strings.TrimPrefix(sh.admin, "https://")
	sh.expect(exitUnreachable, `speaks HTTPS|broke off`, "check")
	t.Setenv("TRIVIUM_CA_FILE", ca)
	sh.run("check", "--health-only")
	sh.expect(exitRefused, `^trivium: not logged in; log in with --user`, "queue", "stat")
	sh.expect(exitRefused, `log in with --user`, "queue", "stat", "--token", "none")
	sh.expect(exitUsage, `has no password`, "queue", "stat", "--user", "ada")
	sh.run("queue", "create", "a", "--certificate-file", save(t, operator.CertificatePEM), "--key-file", save(t, operator.KeyPEM))
	t.Setenv("TRIVIUM_USER", "bob")
	t.Setenv("TRIVIUM_PASSWORD", "other")
	sh.run("send", "a", "text")
	sh.expect(exitRefused, `bob`, "queue", "purge", "a")
	sh.run("queue", "purge", "a", "--user", "ada", "--password-file", save(t, []byte("\ufeffsecret\r\n")))
}

func TestWhatIsNoBrokerIsExplained(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case apiPrefix + "/backup":
			fmt.Fprint(response, "TRIVBACK\x01\x00\x00\x00")
		case apiPrefix + "/queues/slow/why":
			_ = http.NewResponseController(response).Flush()
			<-request.Context().Done()
		case apiPrefix + "/queues/page/why":
			fmt.Fprint(response, "<html>")
		default:
			http.NotFound(response, request)
		}
	}))
	defer other.Close()
	sh, folder := shell{t: t, admin: other.URL}, t.TempDir()
	sh.expect(exitUnreachable, `404 Not Found.*check --admin`, "why", "q")
	sh.expect(exitUnreachable, `check that this is a broker's admin port`, "why", "page")
	sh.expect(exitUnreachable, `raise --timeout|i/o timeout`, "why", "slow", "--timeout", "100ms")
	sh.expect(exitFailure, `ends too soon`, "data", "backup", filepath.Join(folder, "b"))
	if left, _ := os.ReadDir(folder); len(left) > 0 {
		t.Errorf("a failed backup left %v", left)
	}

	sh.admin = freeport.Address(t)
	sh.expect(exitUnreachable, `^trivium: no broker answers at http://`+sh.admin+`.*TRIVIUM_ADMIN\n$`, "why", "q")
}
