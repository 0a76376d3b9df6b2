package failover

import (
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/manualtest"
)

func TestTheManualGivesTheDefaults(t *testing.T) {
	policy := settings.WithDefaults(settings.Config{}).HAPolicy
	manualtest.Defaults(t, "../../docs/high-availability.md", map[string]any{
		"failover-on-shutdown":  policy.FailoverOnShutdown,
		"allow-failback":        enabled(policy.AllowFailback),
		"check-for-live-server": enabled(policy.CheckForLiveServer),
	})
}
