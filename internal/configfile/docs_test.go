package configfile

import (
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/configfile/schema"
)

func readPage(t *testing.T, name string) string {
	page, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

// A row may name several keys in its first cell, and a key by its path.
func TestEverySettingHasARowInTheManual(t *testing.T) {
	pages, _ := filepath.Glob("../../docs/*.md")
	listed := map[string]bool{}
	word := regexp.MustCompile("([\\w-]+)`")
	for _, name := range pages {
		// That page's rows are about Artemis's elements.
		if filepath.Base(name) == "artemis.md" {
			continue
		}
		for _, cell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(readPage(t, name), -1) {
			for _, key := range word.FindAllStringSubmatch(cell, -1) {
				listed[key[1]] = true
			}
		}
	}
	for _, section := range schema.Sections() {
		if missing := slices.DeleteFunc(schema.Keys(section.Kind), func(key string) bool { return listed[key] }); len(missing) > 0 {
			t.Errorf("no table in docs has a row for %s %s", missing, section)
		}
	}
}

// A default in backquotes is a value, which must read as the code's default.
// One in words depends on something else.
func TestTheManualGivesTheDefaultsOfTheCode(t *testing.T) {
	manual := readPage(t, "../../docs/configuration.md")
	row := regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\| (?:`([^`]*)` \\|)?")
	for heading, defaults := range map[string]any{
		"Broker":           settings.WithDefaults(settings.Config{}),
		"Acceptors":        settings.Acceptor{HandshakeTimeout: settings.DefaultHandshakeTimeout},
		"Addresses":        settings.Address{},
		"Queues":           settings.Queue{},
		"Address settings": settings.DefaultAddressSetting(),
		"Diverts":          settings.Divert{},
	} {
		_, section, _ := strings.Cut(manual, "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		rows := row.FindAllStringSubmatch(section, -1)
		if rows == nil {
			t.Errorf("%s has no table", heading)
		}
		for _, cells := range rows {
			key, text := cells[1], cells[2]
			want, _, ok := schema.Field(reflect.ValueOf(defaults), key)
			switch {
			case !ok:
				t.Errorf("%s lists %s, which is no setting", heading, key)
			case want.Kind() == reflect.Struct:
			case text == "":
				if !want.IsZero() && !slices.Contains([]string{"match", "global-max-size", "critical-analyzer-check-period", "critical-analyzer-policy"}, key) {
					t.Errorf("%s: the default of %s is not given as a value", heading, key)
				}
			default:
				got := reflect.New(want.Type()).Elem()
				if err := schema.SetScalar(got, key, strings.Trim(text, `"`)); err != nil || !reflect.DeepEqual(got.Interface(), want.Interface()) {
					t.Errorf("%s: the default of %s is %v, not %s (%v)", heading, key, reflect.Indirect(want), text, err)
				}
			}
		}
	}
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(manual, -1) {
		if _, err := load(example[1]); err != nil {
			t.Errorf("an example: %v", err)
		}
	}
}

func TestThePagesOnClustersAndDatabasesGiveTheDefaultsOfTheCode(t *testing.T) {
	for page, defaults := range map[string]any{
		"clusters.md":          settings.ClusterWithDefaults(settings.ClusterConnection{}),
		"high-availability.md": settings.DatabaseWithDefaults(settings.DatabaseStore{}),
	} {
		manual := readPage(t, "../../docs/"+page)
		for _, key := range schema.Keys(reflect.TypeOf(defaults)) {
			// The renewal period follows from another setting, and is given in words.
			if value, _, _ := schema.Field(reflect.ValueOf(defaults), key); !value.IsZero() && key != "lock-renew-period" {
				if row := "| `" + key + "` | `" + schema.FormatScalar(value, key) + "` |"; !strings.Contains(manual, row) {
					t.Errorf("%s lacks the row %s", page, row)
				}
			}
		}
	}
}
