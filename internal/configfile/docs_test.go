package configfile

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

// A default in backquotes is a value, which must read as the code's default.
// One in words depends on something else.
func TestTheManualListsEverySettingWithItsDefault(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	row := regexp.MustCompile("(?m)^\\| `([a-z-]+)` \\| (?:`([^`]*)` \\|)?")
	for heading, defaults := range map[string]any{
		"Broker":           settings.WithDefaults(settings.Config{}),
		"Acceptors":        settings.Acceptor{HandshakeTimeout: settings.DefaultHandshakeTimeout},
		"Admin":            settings.Admin{},
		"Addresses":        settings.Address{},
		"Queues":           settings.Queue{},
		"Address settings": settings.DefaultAddressSetting(),
		"Diverts":          settings.Divert{},
	} {
		_, section, _ := strings.Cut(string(manual), "\n## "+heading+"\n")
		section, _, _ = strings.Cut(section, "\n## ")
		var listed []string
		for _, cells := range row.FindAllStringSubmatch(section, -1) {
			key, text := cells[1], cells[2]
			listed = append(listed, key)
			want, ok := fieldOf(reflect.ValueOf(defaults), key)
			if !ok {
				continue
			}
			if text == "" {
				if !want.IsZero() && !slices.Contains([]string{"match", "global-max-size", "critical-analyzer-check-period", "critical-analyzer-policy"}, key) {
					t.Errorf("%s: the default of %s is not given as a value", heading, key)
				}
				continue
			}
			got := reflect.New(want.Type()).Elem()
			if err := setScalar(got, key, strings.Trim(text, `"`)); err != nil || !reflect.DeepEqual(got.Interface(), want.Interface()) {
				t.Errorf("%s: the default of %s is %v, not %s (%v)", heading, key, reflect.Indirect(want), text, err)
			}
		}
		if keys := keysOf(reflect.TypeOf(defaults)); !slices.Equal(listed, keys) {
			t.Errorf("%s lists %v, want %v", heading, listed, keys)
		}
	}
	for _, example := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		if _, err := load(example[1]); err != nil {
			t.Errorf("an example: %v", err)
		}
	}
}
