//go:build interop

package acceptance

import (
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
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
