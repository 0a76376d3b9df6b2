package cluster

import (
	"testing"

	"github.com/trivium-mq/trivium/internal/manualtest"
)

func TestTheManualGivesTheDefaultsOfRetries(t *testing.T) {
	retry := new(Node).retry()
	manualtest.Defaults(t, "../../../docs/clusters.md", map[string]any{
		"retry-interval-multiplier": retry.RetryIntervalMultiplier, "max-retry-interval": retry.MaxRetryInterval, "connection-ttl": retry.ConnectionTTL,
	})
}
