package links

import (
	"testing"

	"github.com/trivium-mq/trivium/internal/manualtest"
)

func TestTheManualGivesTheDefaults(t *testing.T) {
	manualtest.Defaults(t, "../../docs/bridges.md", map[string]any{
		"retry-interval": defaultRetryInterval, "retry-interval-multiplier": defaultRetryMultiplier,
		"max-retry-interval": defaultMaxRetryInterval, "connection-ttl": defaultConnectionTTL,
	})
	// A cluster has its own defaults for the others.
	manualtest.Defaults(t, "../../docs/clusters.md", map[string]any{"retry-interval": defaultRetryInterval})
}
