package links

import (
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/manualtest"
)

func TestTheManualGivesTheDefaults(t *testing.T) {
	terms := termsOf(settings.Bridge{})
	manualtest.Defaults(t, "../../docs/bridges.md", map[string]any{
		"inbound": terms.Inbound, "routing-type": terms.RoutingType, "use-duplicate-detection": !terms.AtLeastOnce,
		"retry-interval": defaultRetryInterval, "retry-interval-multiplier": defaultRetryMultiplier,
		"max-retry-interval": defaultMaxRetryInterval, "connection-ttl": defaultConnectionTTL,
	})
	// A cluster has its own defaults for the others.
	manualtest.Defaults(t, "../../docs/clusters.md", map[string]any{"retry-interval": defaultRetryInterval})
}
