package cli

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func readPage(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	must(t, err)
	return string(text)
}

var flagInText = regexp.MustCompile("[ `[]--([a-z][a-z-]*)")

// What the manual offers is kept for good, so nothing may come or go without it.
func TestTheManualListsEveryCommandAndFlagAndNoOther(t *testing.T) {
	manual := readPage(t, "../../docs/commands.md")
	unused := map[string]bool{}
	for _, found := range flagInText.FindAllStringSubmatch(manual, -1) {
		unused[found[1]] = true
	}
	documented := maps.Clone(unused)
	delete(unused, "help")
	eachCommand(rootCommand(), func(command *cobra.Command) {
		if command.Runnable() && !strings.Contains(manual, "`"+command.CommandPath()) {
			t.Errorf("commands.md lacks %s", command.CommandPath())
		}
		command.LocalFlags().VisitAll(func(flag *pflag.Flag) {
			if delete(unused, flag.Name); !documented[flag.Name] {
				t.Errorf("commands.md lacks --%s of %s", flag.Name, command.CommandPath())
			}
		})
	})
	for name := range unused {
		t.Errorf("commands.md has --%s, which no command takes", name)
	}
}

func TestTheManualsCommandLinesExist(t *testing.T) {
	pages, err := filepath.Glob("../../docs/*.md")
	must(t, err)
	commandLine := regexp.MustCompile("(?m)(?:^|`|\\$ |\\| )trivium ([a-z][^`|#;&\n]*)")
	root := rootCommand()
	root.InitDefaultCompletionCmd()
	for _, page := range append(pages, "../../README.md") {
		for _, line := range commandLine.FindAllStringSubmatch(readPage(t, page), -1) {
			command, rest, err := root.Find(strings.Fields(line[1]))
			if err != nil || !command.Runnable() && len(rest) > 0 && rest[0] != "--help" {
				t.Errorf("%s: %s is no command", page, line[0])
				continue
			}
			for _, flag := range flagInText.FindAllStringSubmatch(line[1], -1) {
				if flag[1] != "help" && command.Flag(flag[1]) == nil {
					t.Errorf("%s: %s takes no --%s", page, command.CommandPath(), flag[1])
				}
			}
		}
	}
}
