package trivium_test

import (
	"go/parser"
	"go/token"
	"io/fs"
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
	case within(from, "core/message", "core/settings"):
		return false
	case within(from, "core"):
		return within(to, "core")
	case within(from, "protocols"):
		own := strings.Split(from+"/", "/")[1]
		return within(to, "core", "protocols/convert", "protocols/"+own) || to == "protocols"
	case within(from, "acceptors"):
		return to == "protocols" || to == "core/settings" || to == "internal/certificates"
	case within(from, "internal/assembly", "internal/brokertest"):
		return !strings.HasPrefix(to, "protocols/")
	}
	return true
}

func TestImportsPointOneWay(t *testing.T) {
	checked := 0
	must(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && slices.Contains([]string{".git", "build", "node_modules", "testdata"}, entry.Name()) {
			return filepath.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.ImportsOnly)
		if err != nil {
			return err
		}
		from := filepath.ToSlash(filepath.Dir(path))
		for _, spec := range file.Imports {
			imported, _ := strconv.Unquote(spec.Path.Value)
			if within(imported, module) {
				checked++
				if to := filepath.ToSlash(filepath.Clean("." + imported[len(module):])); !mayImport(from, to) {
					t.Errorf("%s must not import %s", path, imported)
				}
			} else if (imported == "net" || strings.Contains(imported, "/gnet")) && within(from, "core", "protocols") && from != "core/settings" {
				t.Errorf("%s imports %s, but sockets belong to the acceptors", path, imported)
			}
		}
		return nil
	}))
	if checked == 0 {
		t.Error("no import was found")
	}
}
