package logging

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestTheManualGivesTheDefaults(t *testing.T) {
	manual, err := os.ReadFile("../../docs/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	for key, value := range map[string]any{"max-file-size": fmt.Sprint(defaultMaxFileSize>>20, "MiB"), "max-files": defaultMaxFiles} {
		if row := fmt.Sprintf("| `%s` | `%v` |", key, value); !strings.Contains(string(manual), row) {
			t.Errorf("the manual lacks the row %s", row)
		}
	}
}
