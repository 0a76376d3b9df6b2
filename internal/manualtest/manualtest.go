// Package manualtest holds the manual's tables to the code. It is a part of the broker
// and not for import.
package manualtest

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// Defaults fails a test unless a page has a row for each key, with that value as its default.
func Defaults(t *testing.T, page string, defaults map[string]any) {
	t.Helper()
	manual, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	for key, value := range defaults {
		if row := fmt.Sprintf("| `%s` | `%v` |", key, value); !strings.Contains(string(manual), row) {
			t.Errorf("%s lacks the row %s", page, row)
		}
	}
}
