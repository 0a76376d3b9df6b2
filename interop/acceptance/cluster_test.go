//go:build interop

package acceptance

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/internal/freeport"
)

func TestChainExample(t *testing.T) {
	// The nodes must know each other's addresses before they start. While this port is held
	// on one loopback address, nothing else is given it on the others.
	held, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	defer held.Close()
	_, port, err := net.SplitHostPort(held.Addr().String())
	check(t, err)
	binary, err := filepath.Abs(filepath.Join(root, "build/trivium"))
	check(t, err)
	command := []string{"env", "TRIVIUM=" + binary}
	for node := range 3 {
		command = append(command, fmt.Sprintf("NODE%d=127.0.0.%d:%s", node, node+2, port))
	}

	output := runProgram(t, append(command, filepath.Join(root, "examples/cluster/run"))...)
	var shares []string
	for _, match := range regexp.MustCompile(`node \d got ([\d ]+)`).FindAllStringSubmatch(output, -1) {
		shares = append(shares, match[1])
	}
	slices.Sort(shares)
	if !slices.Equal(shares, []string{"0 3 6 9 12 15", "1 4 7 10 13 16", "2 5 8 11 14 17"}) {
		t.Errorf("the output is\n%s", output)
	}
}

func TestQpidJMSFailsOverToAMemberThatItWasToldOf(t *testing.T) {
	addresses := []string{freeport.Address(t), freeport.Address(t)}
	var nodes []*pairMember
	for index, name := range []string{"east", "west"} {
		node := &pairMember{t: t, folder: t.TempDir(), role: name}
		check(t, os.WriteFile(filepath.Join(node.folder, "trivium.yaml"), fmt.Appendf(nil, `
acceptors: [{url: 'tcp://%s'}]
connectors: [{name: east, url: 'tcp://%s'}, {name: west, url: 'tcp://%s'}]
cluster-connections: [{name: main, connector-ref: %s, static-connectors: [east, west], retry-interval: 50ms, connection-ttl: 10m}]
`, addresses[index], addresses[0], addresses[1], name), 0o600))
		node.start()
		nodes = append(nodes, node)
	}
	nodes[0].awaitLog(t, "agreed on a member list")

	classPath := filepath.Join(root, "build/java/classes") + string(filepath.ListSeparator) + filepath.Join(root, "build/java/lib/*")
	client := startSteadyClient(t, "java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classPath, "interop.SteadyClient",
		"failover:(amqp://"+addresses[0]+")?failover.maxReconnectDelay=200")
	awaitCondition(t, "it sends to the node that it was given", func() bool { return client.count("confirmed") >= 30 })
	nodes[0].process.Kill()
	goal := client.count("confirmed") + 100
	awaitCondition(t, "it sends to the other", func() bool { return client.count("confirmed") >= goal })

	// It reads at half the pace, so the first node has messages left, which follow it.
	nodes[0].start()
	_, err := io.WriteString(client.input, "\n")
	check(t, err)
	awaitCondition(t, "it has received all that was confirmed", func() bool { return client.hasAll("received") })
}
