package brokerxml

import (
	"strings"
	"testing"
)

func FuzzLoginConfig(f *testing.F) {
	f.Add("/* a */ one { a.B required c=d // e\n f=\"g\\\"\"; };")
	f.Add(`one { "`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := parseLoginConfig("login.config", text); err != nil && (!strings.HasPrefix(err.Error(), "login.config:") || strings.Contains(err.Error(), "\n")) {
			t.Fatalf("the error is not one line that names the file: %q", err)
		}
	})
}
