package acceptors

import (
	"slices"
	"sync"
	"time"
)

const (
	lagPeriod = 500 * time.Millisecond
	// lagSamples cover 15 s, the usual time between two scrapes.
	lagSamples = 30
)

// lagMeter times how long one event loop takes to get round to a new task.
type lagMeter struct {
	mutex   sync.Mutex
	samples [lagSamples]time.Duration
	// asked is zero unless a probe is waiting for the loop.
	asked time.Time
}

func (server *Server) measureLag() {
	for _, probe := range server.loops.probes() {
		meter := &lagMeter{}
		server.lags = append(server.lags, meter)
		server.measuring.Go(func() { meter.run(probe, server.stopping) })
	}
}

func (meter *lagMeter) run(probe func(), stopping <-chan struct{}) {
	for index := 0; ; index = (index + 1) % lagSamples {
		var due time.Time
		select {
		case <-stopping:
			return
		case due = <-time.After(lagPeriod):
		}
		meter.mutex.Lock()
		meter.asked = due
		meter.mutex.Unlock()
		probe()
		meter.mutex.Lock()
		meter.samples[index], meter.asked = time.Since(due), time.Time{}
		meter.mutex.Unlock()
	}
}

// Lag returns, for each event loop, the longest recent wait for its attention.
// That of a loop that hangs keeps growing.
func (server *Server) Lag() []time.Duration {
	lags := make([]time.Duration, len(server.lags))
	for index, meter := range server.lags {
		meter.mutex.Lock()
		lags[index] = slices.Max(meter.samples[:])
		if !meter.asked.IsZero() {
			lags[index] = max(lags[index], time.Since(meter.asked))
		}
		meter.mutex.Unlock()
	}
	return lags
}
