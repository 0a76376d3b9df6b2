package admin

import (
	"context"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
)

const loopSamplePeriod = time.Second

// meters are the metrics that outlast a scrape, and a core.
type meters struct {
	registry   *prometheus.Registry
	syncs, lag prometheus.Histogram
}

func newMeters() *meters {
	buckets := []float64{.0001, .00025, .0005, .001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10}
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	all := &meters{
		registry: prometheus.NewRegistry(),
		syncs:    histogram("trivium_sync_duration_seconds", "How long the store took to make one group of changes durable."),
		lag:      histogram("trivium_loop_lag_seconds", "How long a task waited for an event loop, sampled each second for each loop."),
	}
	all.registry.MustRegister(all.syncs, all.lag, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return all
}

// ObserveSync records how long one commit of the store took. The server may be nil.
func (server *Server) ObserveSync(took time.Duration) {
	if server != nil {
		server.meters.syncs.Observe(took.Seconds())
	}
}

func (all *meters) sampleLoops(ctx context.Context, node Node) {
	ticker := time.NewTicker(loopSamplePeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if active := node.Active(); active != nil {
			for _, probe := range active.LoopProbes {
				start := time.Now()
				probe()
				all.lag.Observe(time.Since(start).Seconds())
			}
		}
	}
}
