package analyzer

import (
	"bytes"
	"log/slog"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
)

func TestOnlyAProbePastItsTimeoutFires(t *testing.T) {
	for _, policy := range []settings.AnalyzerPolicy{settings.AnalyzerLog, settings.AnalyzerHalt, settings.AnalyzerShutdown} {
		synctest.Test(t, func(t *testing.T) {
			var log bytes.Buffer
			var halts, shutdowns, slowRuns atomic.Int32
			release := make(chan struct{})
			analyzer := Start(Options{
				Probes: map[string]func(){
					"slow":  func() { time.Sleep(119 * time.Second); slowRuns.Add(1) },
					"stuck": func() { <-release },
				},
				Timeout: 2 * time.Minute, CheckPeriod: time.Minute, Policy: policy,
				Log:      slog.New(slog.NewTextHandler(&log, nil)),
				Halt:     func() { halts.Add(1) },
				Shutdown: func(error) { shutdowns.Add(1) },
			})
			time.Sleep(3*time.Minute - time.Second)
			if err := analyzer.Err(); err != nil {
				t.Fatalf("before the timeout: %v", err)
			}
			time.Sleep(time.Hour)
			close(release)
			analyzer.Stop()
			analyzer.Wait()

			if err := analyzer.Err(); err == nil || !strings.Contains(err.Error(), `"stuck"`) {
				t.Errorf("Err is %v", err)
			}
			text := log.String()
			if strings.Count(text, "level=ERROR") != 1 || !strings.Contains(text, "component=stuck") ||
				!strings.Contains(text, "analyzer_test.go") || !strings.Contains(text, "answering again") {
				t.Errorf("the log lacks one report with a dump, and the recovery:\n%s", text)
			}
			if (halts.Load() == 1) != (policy == settings.AnalyzerHalt) || (shutdowns.Load() == 1) != (policy == settings.AnalyzerShutdown) {
				t.Errorf("%s made %d halts and %d shutdowns", policy, halts.Load(), shutdowns.Load())
			}
			if slowRuns.Load() < 10 {
				t.Errorf("the other probe ran %d times", slowRuns.Load())
			}
		})
	}
}

type hungLog chan struct{}

func (log hungLog) Write(data []byte) (int, error) {
	<-log
	return len(data), nil
}

func TestAHungLogDoesNotPreventTheHalt(t *testing.T) {
	synctest.Test(t, func(*testing.T) {
		disk := make(hungLog)
		analyzer := Start(Options{
			Probes:  map[string]func(){"journal": func() { <-disk }},
			Timeout: time.Second, CheckPeriod: time.Second, Policy: settings.AnalyzerHalt,
			Log:  slog.New(slog.NewTextHandler(disk, nil)),
			Halt: func() { close(disk) },
		})
		<-disk
		analyzer.Stop()
		analyzer.Wait()
	})
}

func TestAPauseOfTheWholeProcessIsNoHang(t *testing.T) {
	continued, answered := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(continued, syscall.SIGCONT)
	defer signal.Stop(continued)
	// The shell goes on until its parent has gone or has killed it, so no order of events leaves this process stopped.
	sleep, err := exec.LookPath("sleep")
	if err != nil {
		t.Fatal(err)
	}
	waker := exec.Command("sh", "-c", `while "$0" 1.5 && kill -CONT $PPID; do :; done`, sleep)
	if err := waker.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = waker.Process.Kill(), waker.Wait() }()
	analyzer := Start(Options{
		Probes: map[string]func(){"paused": sync.OnceFunc(func() {
			defer close(answered)
			if err := syscall.Kill(os.Getpid(), syscall.SIGSTOP); err != nil {
				t.Error(err)
			}
			<-continued
			time.Sleep(20 * time.Millisecond)
		})},
		Timeout: time.Second, CheckPeriod: time.Millisecond, Log: slog.New(slog.DiscardHandler),
	})
	<-answered
	analyzer.Stop()
	analyzer.Wait()
	if err := analyzer.Err(); err != nil {
		t.Error(err)
	}
}
