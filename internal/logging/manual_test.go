package logging

import (
	"fmt"
	"testing"

	"github.com/trivium-mq/trivium/internal/manualtest"
)

func TestTheManualGivesTheDefaults(t *testing.T) {
	manualtest.Defaults(t, "../../docs/commands.md", map[string]any{"max-file-size": fmt.Sprint(defaultMaxFileSize>>20, "MiB"), "max-files": defaultMaxFiles})
}
