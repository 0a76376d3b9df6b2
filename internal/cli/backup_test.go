package cli

import (
	"path/filepath"
	"testing"

	"github.com/trivium-mq/trivium"
	"github.com/trivium-mq/trivium/internal/archive"
)

func TestABackupSaysThatItHoldsNoUsers(t *testing.T) {
	_, broker := startBroker(t, trivium.Config{})
	backup := filepath.Join(t.TempDir(), "backup")
	// The reminder must stay out of what a script reads.
	decoded[archive.Totals](t, broker.expect(0, `Users are not in the backup.*users\.json`, "data", "backup", backup, "--json"))
	shell{t: t}.expect(0, `users\.json.*lets everyone in`, "data", "restore", backup, "--data", t.TempDir())
}
