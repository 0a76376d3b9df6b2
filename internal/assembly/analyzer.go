package assembly

import (
	"maps"
	"os"
	"time"

	"github.com/trivium-mq/trivium/core/analyzer"
)

func (s *service) startAnalyzer() {
	config := &s.broker.config
	probes := s.core.Probes()
	if s.database != nil {
		// A restart would not bring the database back.
		for _, component := range []string{"journal", "paging"} {
			probes[component] = excused(probes[component], s.database.Waiting)
		}
	}
	maps.Copy(probes, s.acceptors.Probes())
	s.analyzer = analyzer.Start(analyzer.Options{
		Probes:      probes,
		Timeout:     config.CriticalAnalyzerTimeout,
		CheckPeriod: config.CriticalAnalyzerCheckPeriod,
		Policy:      config.CriticalAnalyzerPolicy,
		Log:         config.Logger,
		Halt:        func() { os.Exit(haltStatus) },
		Shutdown:    s.broker.fail,
	})
	s.broker.analyzer.Store(s.analyzer)
}

// excused returns a probe that also returns while there is an excuse. The probe
// that it leaves running is the one that its next call waits for.
func excused(probe func(), excuse func() bool) func() {
	var answered chan struct{}
	return func() {
		if answered == nil {
			answered = make(chan struct{})
			go func(answered chan struct{}) {
				defer close(answered)
				probe()
			}(answered)
		}
		for !excuse() {
			select {
			case <-answered:
				answered = nil
				return
			case <-time.After(50 * time.Millisecond):
			}
		}
	}
}
