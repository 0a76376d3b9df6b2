//go:build interop

package acceptance

import (
	"debug/elf"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"github.com/goccy/go-yaml"
)

func onlyFile(t *testing.T, pattern ...string) string {
	t.Helper()
	found, err := filepath.Glob(filepath.Join(pattern...))
	if err != nil || len(found) != 1 {
		t.Fatalf("%s matches %q: %v", pattern, found, err)
	}
	return found[0]
}

// passMessage has an installed binary serve from an empty folder, and sends a message from MQTT to its own receive.
func passMessage(t *testing.T, binary string, flags ...string) {
	t.Helper()
	installed := serve(t, t.TempDir(), binary, append([]string{"--listen", "tcp://127.0.0.1:0", "--admin", "127.0.0.1:0", "--data", "data"}, flags...)...)
	runProgram(t, "mosquitto_pub", "-h", "127.0.0.1", "-p", installed.port(), "-q", "1", "-t", "$queue/greetings", "-m", "hello")
	if got := runProgram(t, binary, "receive", "greetings", "--admin", installed.urls["http"]); got != "hello" {
		t.Errorf("received %q", got)
	}
}

// checkLinks wants each relative link of the pages in a folder to lead to something in that folder.
func checkLinks(t *testing.T, folder string) {
	t.Helper()
	shipped, link, toExamples := os.DirFS(folder), regexp.MustCompile(`\]\(([^\s:#)]+)[#)]`), 0
	check(t, fs.WalkDir(shipped, ".", func(page string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(page) != ".md" {
			return err
		}
		text, err := fs.ReadFile(shipped, page)
		for _, found := range link.FindAllStringSubmatch(string(text), -1) {
			if _, err := fs.Stat(shipped, path.Join(path.Dir(page), found[1])); err != nil {
				t.Errorf("%s in %s has a dead link: %v", page, folder, err)
			}
			if strings.HasPrefix(found[1], "../examples/") {
				toExamples++
			}
		}
		return err
	}))
	if toExamples == 0 {
		t.Errorf("no page in %s links to an example", folder)
	}
}

func TestPackagesRunOutsideTheCheckout(t *testing.T) {
	folder := t.TempDir()
	runProgram(t, filepath.Join(root, "packaging/dist.sh"), folder, "linux/"+runtime.GOARCH)

	runProgram(t, "tar", "-C", folder, "-xf", onlyFile(t, folder, "*.tar.gz"))
	binary := onlyFile(t, folder, "trivium_*", "trivium")
	program, err := elf.Open(binary)
	check(t, err)
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	passMessage(t, binary)
	checkLinks(t, filepath.Dir(binary))

	tree := filepath.Join(folder, "tree")
	runProgram(t, "dpkg-deb", "--extract", onlyFile(t, folder, "*.deb"), tree)
	checkLinks(t, filepath.Join(tree, "usr/share/doc/trivium"))
	unit, err := os.ReadFile(filepath.Join(tree, "lib/systemd/system/trivium.service"))
	check(t, err)
	start := regexp.MustCompile(`(?m)^ExecStart=(\S+) run --config (\S+)$`).FindStringSubmatch(string(unit))
	passMessage(t, filepath.Join(tree, start[1]), "--config", filepath.Join(tree, start[2]))
}

func TestACloneInstallsAndAnotherModuleEmbedsIt(t *testing.T) {
	folder := t.TempDir()
	origin, clone, program := filepath.Join(folder, "origin.git"), filepath.Join(folder, "clone"), filepath.Join(folder, "program")
	// A repository of its own has the working tree as it is, committed or not.
	runProgram(t, "git", "init", "--quiet", "--bare", origin)
	git := []string{"git", "--git-dir", origin, "--work-tree", absolute(t, root), "-c", "user.name=test", "-c", "user.email=test@example.com"}
	runProgram(t, append(git, "add", "--all")...)
	runProgram(t, append(git, "commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", "all")...)
	runProgram(t, "git", "clone", "--quiet", "file://"+origin, clone)
	runProgram(t, "env", "GOBIN="+folder, "go", "install", "-C", clone, "./cmd/trivium")
	passMessage(t, filepath.Join(folder, "trivium"))

	check(t, os.Mkdir(program, 0o700))
	runProgram(t, "cp", filepath.Join(clone, "examples/embedding/main.go"), filepath.Join(clone, "go.sum"), program)
	runProgram(t, "go", "mod", "-C", program, "init", "example.com/program")
	runProgram(t, "go", "mod", "-C", program, "edit", "-replace", "github.com/trivium-mq/trivium="+clone, "-require", "github.com/trivium-mq/trivium@v0.0.0")
	if output := runProgram(t, "go", "run", "-C", program, "-mod=mod", "."); !strings.HasSuffix(output, "greeting: HELLO\n") {
		t.Errorf("the program printed %q", output)
	}
}

func TestTheStatefulSetsConfigurationIsValid(t *testing.T) {
	manifest, err := os.Open(filepath.Join(root, "packaging/kubernetes.yaml"))
	check(t, err)
	defer manifest.Close()
	var configMap struct{ Data map[string]string }
	check(t, yaml.NewDecoder(manifest).Decode(&configMap))

	folder, binary := t.TempDir(), builtBinary(t)
	file := filepath.Join(folder, "trivium.yaml")
	check(t, os.WriteFile(file, []byte(strings.ReplaceAll(configMap.Data["trivium.yaml"], "/etc/trivium/users", folder)), 0o600))
	runProgram(t, binary, "user", "add", "alice", "--generate", "--users-file", filepath.Join(folder, "users.json"))
	runProgram(t, binary, "config", "check", "--config", file)
}
