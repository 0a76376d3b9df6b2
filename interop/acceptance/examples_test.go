//go:build interop

package acceptance

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/internal/login/issuertest"
)

// TestJavaExamples runs one at a time, because Maven does not lock what it downloads.
func TestJavaExamples(t *testing.T) {
	t.Run("jms", func(t *testing.T) {
		runExample(t, "ada: placed\nada: paid\nada: shipped\n",
			"mvn", "--batch-mode", "--quiet", "--file", "examples/jms", "compile", "exec:java", "-Dexec.args=amqp://127.0.0.1:"+startBroker(t, "").port())
	})
	t.Run("spring-boot", func(t *testing.T) {
		users := filepath.Join(t.TempDir(), "users.json")
		password, err := exec.CommandContext(within(t), filepath.Join(root, "build/trivium"), "user", "add", "billing", "--generate", "--users-file", users).Output()
		check(t, err)
		broker := startBroker(t, fmt.Sprintf("logins: {users-file: %q}", users))
		// Nothing listens at the first address, so the failover: URL has to work.
		runExample(t, "invoice for two teas\n", "PRIMARY=127.0.0.2:"+holdPort(t), "BACKUP=127.0.0.1:"+broker.port(),
			"BROKER_USER=billing", "BROKER_PASSWORD="+strings.TrimSpace(string(password)),
			"mvn", "--batch-mode", "--quiet", "--file", "examples/spring-boot", "spring-boot:run")
	})
	t.Run("mqtt", func(t *testing.T) {
		runExample(t, "sensors.hall: {\"celsius\": 21.5}\nsensors.roof: {\"celsius\": 4.0}\n", "examples/mqtt/run")
	})
	t.Run("failover", func(t *testing.T) {
		port := holdPort(t)
		runExample(t, "sent first\nkilled the primary\nsent second\nreceived [first, second]\n",
			"PRIMARY=127.0.0.2:"+port, "BACKUP=127.0.0.3:"+port, "examples/failover/run")
	})
}

func TestPythonExample(t *testing.T) {
	t.Parallel()
	runExample(t, "resize photo.png: failed, giving it back\nresize photo.png: done\n", "python3", "examples/stomp/jobs.py", "127.0.0.1", startBroker(t, "").port())
}

func TestShellExample(t *testing.T) {
	t.Parallel()
	runExample(t, "rotate the logs: done\n", "examples/stomp/jobs.sh", "127.0.0.1", startBroker(t, "").port())
}

func TestBrowserExample(t *testing.T) {
	t.Parallel()
	pages := httptest.NewServer(http.FileServer(http.Dir(filepath.Join(root, "examples/browser"))))
	defer pages.Close()
	runExample(t, "MQTT: grüß dich\npage: grüß dich, <b>not bold</b>\n", "node", "build/node/dist/chat-example.js", pages.URL, startBroker(t, "").port())
}

func TestKeycloakExample(t *testing.T) {
	t.Parallel()
	content, err := os.ReadFile(filepath.Join(root, "examples/keycloak/acme-realm.json"))
	check(t, err)
	var realm struct {
		Users []struct {
			Username   string
			RealmRoles []string
		}
	}
	check(t, json.Unmarshal(content, &realm))
	issuer, secret := issuertest.Start(t), rand.Text()
	for _, user := range realm.Users {
		issuer.AddUser(user.Username, secret, user.RealmRoles...)
	}
	runExample(t, "refused without a token\nsent with a token\n", "ISSUER="+issuer.URL, "SECRET="+secret, "examples/keycloak/run")
}

// runExample runs a command, with any variables before it, from the top of the repository as the READMEs do.
func runExample(t *testing.T, expected string, command ...string) {
	t.Helper()
	top, err := filepath.Abs(root)
	check(t, err)
	// timeout ends a script's brokers too, which would otherwise outlive a script that hangs.
	output := runProgram(t, append([]string{
		"timeout", "280", "env", "--chdir", top,
		"TRIVIUM=" + filepath.Join(top, "build/trivium"),
		"PATH=" + filepath.Join(top, "build/venv/bin") + string(filepath.ListSeparator) + os.Getenv("PATH"),
		"MAVEN_OPTS=" + os.Getenv("MAVEN_OPTS") + " -XX:TieredStopAtLevel=1",
	}, command...)...)
	if !strings.Contains(output, expected) {
		t.Errorf("the output is\n%s\nand lacks\n%s", output, expected)
	}
}

// holdPort keeps a port on 127.0.0.1, so that nothing else is given it on the other loopback addresses.
func holdPort(t *testing.T) string {
	held, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = held.Close() })
	_, port, err := net.SplitHostPort(held.Addr().String())
	check(t, err)
	return port
}
