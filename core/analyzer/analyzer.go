// Package analyzer is the critical analyzer: it notices when a part of the
// broker has hung. It is a part of the broker and not for import.
package analyzer

import (
	"bytes"
	"fmt"
	"log/slog"
	"runtime/pprof"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	// reportPatience bounds the wait for the log, which may be on the hung disk.
	reportPatience = 3 * time.Second
	// The timeout is counted in steps. A pause of the whole process, as when its
	// virtual machine is moved, then takes one of them and is not taken for a hang.
	timeoutSteps = 100
)

// Options say what to watch, and what to do about it.
type Options struct {
	// Probes each return once the component that they name has shown life.
	Probes      map[string]func()
	Timeout     time.Duration
	CheckPeriod time.Duration
	Policy      settings.AnalyzerPolicy
	Log         *slog.Logger
	// Halt and Shutdown carry out the policies of those names.
	Halt     func()
	Shutdown func(cause error)
}

// Analyzer runs the probes.
type Analyzer struct {
	options  Options
	stopped  chan struct{}
	watching sync.WaitGroup
	finding  atomic.Pointer[error]
}

// Start runs every probe once in each check period, until Stop.
func Start(options Options) *Analyzer {
	analyzer := &Analyzer{options: options, stopped: make(chan struct{})}
	for component, probe := range options.Probes {
		analyzer.watching.Go(func() { analyzer.watch(component, probe) })
	}
	return analyzer
}

// Err names the first component that hung, even if it has since recovered.
func (analyzer *Analyzer) Err() error {
	if finding := analyzer.finding.Load(); finding != nil {
		return *finding
	}
	return nil
}

// Stop starts no more probes. It is called once.
func (analyzer *Analyzer) Stop() { close(analyzer.stopped) }

// Wait follows Stop, and returns when the last probe has.
func (analyzer *Analyzer) Wait() { analyzer.watching.Wait() }

func (analyzer *Analyzer) watch(component string, probe func()) {
	ticker := time.NewTicker(analyzer.options.CheckPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-analyzer.stopped:
			return
		case <-ticker.C:
		}
		answered := make(chan struct{})
		go func() {
			defer close(answered)
			probe()
		}()
		if !analyzer.inTime(answered) {
			analyzer.fire(component)
			<-answered
			analyzer.options.Log.Warn("a component that had hung is answering again", "component", component)
		}
	}
}

func (analyzer *Analyzer) inTime(answered <-chan struct{}) bool {
	for range timeoutSteps {
		select {
		case <-answered:
			return true
		case <-time.After(analyzer.options.Timeout / timeoutSteps):
		}
	}
	return false
}

func (analyzer *Analyzer) fire(component string) {
	options := &analyzer.options
	finding := fmt.Errorf("the critical analyzer found that %q has not answered for %s", component, options.Timeout)
	analyzer.finding.CompareAndSwap(nil, &finding)

	reported := make(chan struct{})
	go func() {
		defer close(reported)
		// This form merges equal stacks, so 10,000 connections take a few lines.
		var dump bytes.Buffer
		_ = pprof.Lookup("goroutine").WriteTo(&dump, 1)
		options.Log.Error("the critical analyzer found a component that has hung",
			"component", component, "timeout", options.Timeout, "policy", string(options.Policy), "goroutines", dump.String())
	}()
	select {
	case <-reported:
	case <-time.After(reportPatience):
	}

	switch options.Policy {
	case settings.AnalyzerHalt:
		options.Halt()
	case settings.AnalyzerShutdown:
		options.Shutdown(finding)
	case settings.AnalyzerLog:
	}
}
