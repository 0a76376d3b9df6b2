package settings

import (
	"cmp"
	"log/slog"
	"math"
	"time"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// These defaults are Artemis's too.
const (
	defaultMinLargeMessageSize = 100 << 10
	DefaultHandshakeTimeout    = 10 * time.Second
)

// What WithDefaults puts in the place of a limit or a period that is turned off.
const (
	endlessSize   = 1 << 60
	endlessPeriod = 100 * 365 * 24 * time.Hour
)

// WithDefaults returns the configuration with every unset field filled, apart
// from those of the address settings, which are resolved address by address.
// Of the broker's own limits and periods, only MinDiskFree and MaxConnections
// can then be below 1.
func WithDefaults(config Config) Config {
	config.Name = cmp.Or(config.Name, "trivium")
	config.DataDirectory = cmp.Or(config.DataDirectory, "data")
	config.PersistenceEnabled = cmp.Or(config.PersistenceEnabled, new(true))
	if config.GlobalMaxSize <= 0 {
		config.GlobalMaxSize = defaultGlobalMaxSize(memlimit.FromCgroup, memlimit.FromSystem)
	}
	config.MinDiskFree = cmp.Or(config.MinDiskFree, 256<<20)
	config.MaxMessageSize = limit(config.MaxMessageSize, 4<<30, endlessSize)
	config.MinLargeMessageSize = cmp.Or(config.MinLargeMessageSize, defaultMinLargeMessageSize)
	config.MaxQueues = limit(config.MaxQueues, 1_000_000, math.MaxInt)
	config.MaxConnections = cmp.Or(config.MaxConnections, Unlimited)
	config.AddressQueueScanPeriod = limit(config.AddressQueueScanPeriod, 30*time.Second, endlessPeriod)
	config.MessageExpiryScanPeriod = limit(config.MessageExpiryScanPeriod, 30*time.Second, endlessPeriod)
	config.CriticalAnalyzer = cmp.Or(config.CriticalAnalyzer, new(true))
	config.CriticalAnalyzerTimeout = cmp.Or(config.CriticalAnalyzerTimeout, 120*time.Second)
	config.CriticalAnalyzerCheckPeriod = cmp.Or(config.CriticalAnalyzerCheckPeriod, config.CriticalAnalyzerTimeout/2)
	config.CriticalAnalyzerPolicy = cmp.Or(config.CriticalAnalyzerPolicy, AnalyzerLog)
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return config
}

func limit[Number ~int | ~int64](given, usual, endless Number) Number {
	if given < 0 {
		return endless
	}
	return cmp.Or(given, usual)
}

// defaultGlobalMaxSize is a quarter of the smallest limit, since a collected
// heap needs room beyond what it holds, and at most 1 GiB.
func defaultGlobalMaxSize(limits ...memlimit.Provider) Size {
	size := uint64(1 << 30)
	for _, read := range limits {
		if bytes, err := read(); err == nil && bytes > 0 {
			size = min(size, bytes/4)
		}
	}
	return Size(size)
}
