package settings

import (
	"cmp"
	"log/slog"
	"time"
)

// DefaultMinLargeMessageSize is Artemis's threshold too.
const DefaultMinLargeMessageSize = 100 << 10

// DefaultHandshakeTimeout is Artemis's too.
const DefaultHandshakeTimeout = 10 * time.Second

// WithDefaults returns the configuration with every unset field filled, apart
// from those of the address settings, which are resolved address by address.
func WithDefaults(config Config) Config {
	config.Name = cmp.Or(config.Name, "trivium")
	config.DataDirectory = cmp.Or(config.DataDirectory, "data")
	config.PersistenceEnabled = cmp.Or(config.PersistenceEnabled, new(true))
	config.GlobalMaxSize = cmp.Or(config.GlobalMaxSize, 512<<20)
	config.MinDiskFree = cmp.Or(config.MinDiskFree, 256<<20)
	config.MaxMessageSize = cmp.Or(config.MaxMessageSize, 4<<30)
	config.MinLargeMessageSize = cmp.Or(config.MinLargeMessageSize, DefaultMinLargeMessageSize)
	config.MaxQueues = cmp.Or(config.MaxQueues, 1_000_000)
	config.AddressQueueScanPeriod = cmp.Or(config.AddressQueueScanPeriod, 30*time.Second)
	config.MessageExpiryScanPeriod = cmp.Or(config.MessageExpiryScanPeriod, 30*time.Second)
	config.CriticalAnalyzer = cmp.Or(config.CriticalAnalyzer, new(true))
	config.CriticalAnalyzerTimeout = cmp.Or(config.CriticalAnalyzerTimeout, 120*time.Second)
	config.CriticalAnalyzerCheckPeriod = cmp.Or(config.CriticalAnalyzerCheckPeriod, config.CriticalAnalyzerTimeout/2)
	config.CriticalAnalyzerPolicy = cmp.Or(config.CriticalAnalyzerPolicy, AnalyzerLog)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return config
}
