// Package process runs a server beside a test, with its output in a file. It is a
// part of the broker and not for import.
package process

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// Ready is in the line that `trivium run` prints once it serves.
const Ready = "Trivium is ready"

// patience is generous, for a JVM on a busy machine. Only a failure uses it up.
const patience = 4 * time.Minute

// Process is a program that has been started. It is safe for concurrent use.
type Process struct {
	command *exec.Cmd
	logFile string
	// exited is closed once outcome is set.
	exited  chan struct{}
	outcome error
}

// Start runs a program in a folder, and makes a new file there for its output.
func Start(folder, program string, arguments ...string) (*Process, error) {
	log, err := os.CreateTemp(folder, "output-*.log")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	started := &Process{command: exec.Command(program, arguments...), logFile: log.Name(), exited: make(chan struct{})}
	started.command.Dir, started.command.Stdout, started.command.Stderr = folder, log, log
	if err := started.command.Start(); err != nil {
		return nil, err
	}
	go func() {
		started.outcome = started.command.Wait()
		close(started.exited)
	}()
	return started, nil
}

// Log returns the output so far, or why it cannot be read.
func (p *Process) Log() string {
	text, err := os.ReadFile(p.logFile)
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// AwaitLine waits for one whole line of output that has all the parts.
func (p *Process) AwaitLine(parts ...string) error {
	ended, deadline := false, time.After(patience)
	for {
		for line := range strings.Lines(p.Log()) {
			if strings.HasSuffix(line, "\n") && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				return nil
			}
		}
		if ended {
			return fmt.Errorf("%s ended (%s) without a line that has %q", p.command.Path, p.command.ProcessState, parts)
		}
		select {
		case <-p.exited:
			ended = true
		case <-deadline:
			return fmt.Errorf("%s has printed no line that has %q in %s", p.command.Path, parts, patience)
		case <-time.After(10 * time.Millisecond):
		}
	}
}

var announcement = regexp.MustCompile(`(?m)^[A-Z].*  ((\w+)://127\.0\.0\.1:\d+)/?$`)

// URLs returns the first URL of each scheme that `trivium run` has announced.
func (p *Process) URLs() map[string]string {
	urls := map[string]string{}
	for _, found := range slices.Backward(announcement.FindAllStringSubmatch(p.Log(), -1)) {
		urls[found[2]] = found[1]
	}
	return urls
}

// Stop asks the program to end, and returns an error unless it did so cleanly.
func (p *Process) Stop() error {
	defer time.AfterFunc(patience, p.Kill).Stop()
	_ = p.command.Process.Signal(syscall.SIGTERM) // The outcome tells of one that had ended already.
	<-p.exited
	return p.outcome
}

// Kill ends the program as a crash would, and returns once it is gone.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // It may have ended already.
	<-p.exited
}
