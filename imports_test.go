package trivium_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/trivium-mq/trivium"

func within(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

// mayImport is the direction of imports. Paths are relative to the module.
func mayImport(from, to string) bool {
	switch {
	case to == ".":
		return within(from, "internal/cli", "examples", "interop")
	case within(to, "cmd", "examples", "interop"):
		return within(from, strings.Split(to, "/")[0])
	case within(from, "core/message", "core/settings"):
		return false
	case within(from, "core"):
		return within(to, "core")
	case within(from, "protocols"):
		own := strings.Split(from+"/", "/")[1]
		return within(to, "core", "protocols/convert", "protocols/"+own) || to == "protocols"
	case within(from, "acceptors"):
		return to == "protocols" || to == "core/settings" || to == "internal/certificates"
	case within(to, "acceptors"):
		return from == "internal/assembly"
	case within(from, "connectors/links"):
		return within(to, "core", "connectors/links", "protocols/amqp", "internal/certificates") || to == "protocols"
	case from == "connectors":
		// A program that is only a client links no broker.
		return within(to, "core/message", "protocols/convert", "internal/clientcheck", "internal/sealed")
	case within(from, "internal/assembly", "internal/brokertest"):
		return !strings.HasPrefix(to, "protocols/")
	}
	return true
}

// mayUse is the same for what is not of this module.
func mayUse(from, imported string) bool {
	socket := slices.Contains([]string{"net", "net/http", "crypto/tls"}, imported) || strings.Contains(imported, "/gnet")
	switch {
	case imported == "C":
		return false
	case within(from, "protocols"):
		return !socket && !within(imported, "os", "syscall")
	case within(from, "core"):
		// The settings take addresses apart.
		return !socket || from == "core/settings" && imported == "net"
	}
	return true
}

// sources returns the head of each Go file that is not a test, by its path.
func sources(t *testing.T) map[string]*ast.File {
	files := map[string]*ast.File{}
	must(t, filepath.WalkDir(".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "build", "node_modules", "testdata"}, entry.Name()) {
			return filepath.SkipDir
		}
		if err == nil && strings.HasSuffix(name, ".go") && !strings.HasSuffix(name, "_test.go") {
			files[filepath.ToSlash(name)], err = parser.ParseFile(token.NewFileSet(), name, nil, parser.ImportsOnly|parser.ParseComments)
		}
		return err
	}))
	if files["core/broker.go"] == nil {
		t.Fatal("the source was not found")
	}
	return files
}

func TestImportsPointOneWay(t *testing.T) {
	for name, file := range sources(t) {
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			allowed := mayUse(path.Dir(name), imported)
			if within(imported, module) {
				allowed = mayImport(path.Dir(name), path.Clean("."+imported[len(module):]))
			}
			if !allowed {
				t.Errorf("%s must not import %s", name, imported)
			}
		}
	}
}

func TestEveryPackageButThePublicOnesSaysThatItIsNotForImport(t *testing.T) {
	warns := map[string]bool{}
	for name, file := range sources(t) {
		if file.Name.Name != "main" {
			comment := strings.Join(strings.Fields(file.Doc.Text()), " ")
			warns[path.Dir(name)] = warns[path.Dir(name)] || strings.Contains(comment, "not for import")
		}
	}
	for directory, warned := range warns {
		if public := slices.Contains([]string{".", "connectors", "core/message"}, directory); warned == public {
			t.Errorf("package %s: public is %t, and its comment warns against import: %t", directory, public, warned)
		}
	}
}
