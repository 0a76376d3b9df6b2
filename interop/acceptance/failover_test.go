//go:build interop

package acceptance

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/trivium-mq/trivium/internal/freeport"
	"github.com/trivium-mq/trivium/internal/postgrestest"
)

func TestClientsCarryOnThroughAFailover(t *testing.T) {
	t.Run("shared directory", func(t *testing.T) {
		shared := fmt.Sprintf("data-directory: %q", t.TempDir())
		failOver(t, func() string { return shared })
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		url := postgrestest.Start(t, postgrestest.Unhurried...).URL() + "&connect_timeout=120"
		failOver(t, func() string {
			return fmt.Sprintf("data-directory: %q\ndatabase-store: {url: %q, lock-expiration: 3s}", t.TempDir(), url)
		})
	})
}

// failOver kills the primary, and later has it come back, under three clients.
func failOver(t *testing.T, store func() string) {
	addresses := []string{freeport.Address(t), freeport.Address(t)}
	primary, backup := newPairMember(t, "primary", addresses[0], store()), newPairMember(t, "backup", addresses[1], store())
	primary.start()
	primary.awaitReadiness(http.StatusOK)
	backup.start()
	awaitCondition(t, "the primary knows of its standby", func() bool {
		return regexp.MustCompile(`the-backup.*backup.*standby|the-backup.*standby.*backup`).MatchString(primary.status())
	})
	// A stall may cost the primary its short lease, which the backup then gives back.
	backup.awaitReadiness(http.StatusServiceUnavailable)
	if healthy := backup.get("/healthz"); healthy != http.StatusOK {
		t.Fatalf("the standby answers %d to /healthz", healthy)
	}

	python := []string{filepath.Join(root, "build/venv/bin/python"), filepath.Join(root, "interop/python/steady_client.py")}
	classPath := filepath.Join(root, "build/java/classes") + string(filepath.ListSeparator) + filepath.Join(root, "build/java/lib/*")
	clients := map[string]*steadyClient{
		// Qpid JMS is given the primary alone, and has to be told of the backup.
		"Qpid JMS": startSteadyClient(t, "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classPath, "interop.SteadyClient",
			"failover:(amqp://"+addresses[0]+")?failover.maxReconnectDelay=200"),
		"Paho":     startSteadyClient(t, slices.Concat(python, []string{"mqtt"}, addresses)...),
		"stomp.py": startSteadyClient(t, slices.Concat(python, []string{"stomp"}, addresses)...),
	}
	awaitProgress := func(when string) {
		goals := map[string]int{}
		for name, client := range clients {
			goals[name] = client.count("confirmed") + 30
		}
		for name, client := range clients {
			awaitCondition(t, name+" sends "+when, func() bool { return client.count("confirmed") >= goals[name] })
		}
	}
	awaitProgress("to the primary")
	primary.process.Kill()
	backup.awaitReadiness(http.StatusOK)
	awaitProgress("to the backup")
	primary.start()
	primary.awaitReadiness(http.StatusOK)
	awaitProgress("after the failback")
	if healthy := backup.get("/healthz"); healthy != http.StatusOK {
		t.Errorf("after the failback, the backup answers %d to /healthz", healthy)
	}

	for name, client := range clients {
		_, err := io.WriteString(client.input, "\n")
		check(t, err)
		awaitCondition(t, name+" has received all that was confirmed", func() bool { return client.hasAll("received") })
	}
	awaitCondition(t, "the Paho session that stayed connected has all too", func() bool { return clients["Paho"].hasAll("echoed") })
}

func awaitCondition(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * patience); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

// pairMember is one broker of a pair, which can be killed and started again.
type pairMember struct {
	*broker
	t            *testing.T
	folder, role string
}

func newPairMember(t *testing.T, role, address, store string) *pairMember {
	member := &pairMember{t: t, folder: t.TempDir(), role: role}
	yaml := fmt.Sprintf("name: the-%s\nha-policy: {role: %s}\nacceptors: [{url: 'tcp://%s'}]\n%s\n", role, role, address, store)
	check(t, os.WriteFile(filepath.Join(member.folder, "trivium.yaml"), []byte(yaml), 0o600))
	return member
}

func (member *pairMember) start() {
	t := member.t
	member.broker = launch(t, member.folder, builtBinary(t), "run", "--config", "trivium.yaml", "--admin", "127.0.0.1:0")
	member.awaitLog(t, "Console  ")
	member.urls = member.process.URLs()
}

func (member *pairMember) get(path string) int {
	response, err := (&http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}).Get(member.urls["http"] + path)
	check(member.t, err)
	defer response.Body.Close()
	return response.StatusCode
}

func (member *pairMember) awaitReadiness(status int) {
	member.t.Helper()
	awaitCondition(member.t, fmt.Sprintf("the %s answers %d to /readyz", member.role, status), func() bool { return member.get("/readyz") == status })
}

// status is what `trivium cluster status` prints, whatever it exits with.
func (member *pairMember) status() string {
	output, _ := exec.Command(builtBinary(member.t), "cluster", "status", "--admin", member.urls["http"]).CombinedOutput()
	return string(output)
}

// steadyClient is a program that prints a word and a number on each line.
type steadyClient struct {
	input io.Writer
	mutex sync.Mutex
	seen  map[string]map[string]bool
}

func startSteadyClient(t *testing.T, command ...string) *steadyClient {
	process := exec.Command(command[0], command[1:]...)
	var complaints bytes.Buffer
	process.Stderr = &complaints
	input, err := process.StdinPipe()
	check(t, err)
	output, err := process.StdoutPipe()
	check(t, err)
	check(t, process.Start())
	client := &steadyClient{input: input, seen: map[string]map[string]bool{}}
	var reading sync.WaitGroup
	reading.Go(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); {
			word, number, _ := strings.Cut(lines.Text(), " ")
			client.mutex.Lock()
			if client.seen[word] == nil {
				client.seen[word] = map[string]bool{}
			}
			client.seen[word][number] = true
			client.mutex.Unlock()
		}
	})
	t.Cleanup(func() {
		_ = process.Process.Kill()
		reading.Wait()
		_ = process.Wait() // It reports the signal.
		if t.Failed() {
			t.Logf("%q had %d confirmed and %d received, and ends with:\n%s",
				command, client.count("confirmed"), client.count("received"), complaints.Bytes()[max(0, complaints.Len()-3000):])
		}
	})
	return client
}

func (client *steadyClient) count(word string) int {
	client.mutex.Lock()
	defer client.mutex.Unlock()
	return len(client.seen[word])
}

// hasAll reports that the sending has ended, and that word was printed for every confirmed message.
func (client *steadyClient) hasAll(word string) bool {
	client.mutex.Lock()
	defer client.mutex.Unlock()
	for number := range client.seen["confirmed"] {
		if !client.seen[word][number] {
			return false
		}
	}
	return len(client.seen["finished"]) > 0
}
