//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/trivium-mq/trivium/internal/postgrestest"
)

// broker is a trivium process through all its lives. Its methods are for the goroutine that makes the faults.
type broker struct {
	trial                *trial
	name, address, admin string
	// relay carries the links that other brokers dial to this one, or this one's to its database.
	relay *postgrestest.Relay

	process *os.Process
	exited  chan struct{}
	// doomed tells an exit that was asked for from one that was not.
	doomed atomic.Bool
	// logStart is where this life's output begins.
	logStart int64
}

func (b *broker) file(extension string) string {
	return filepath.Join(b.trial.directory, b.name+extension)
}

func (b *broker) start() {
	log, err := os.OpenFile(b.file(".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if b.trial.failed(err) {
		return
	}
	defer log.Close()
	if status, err := log.Stat(); err == nil {
		b.logStart = status.Size()
	}
	command := exec.Command(b.trial.binary, "run", "--config", b.file(".yaml"), "--admin", b.admin)
	command.Dir, command.Stdout, command.Stderr = b.trial.directory, log, log
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if b.trial.failed(command.Start()) {
		return
	}
	exited := make(chan struct{})
	b.process, b.exited = command.Process, exited
	b.doomed.Store(false)
	go func() {
		defer close(exited)
		if _ = command.Wait(); !b.doomed.Load() {
			b.trial.fail(fmt.Errorf("%s ended by itself: %s", b.name, command.ProcessState))
		}
	}()
}

func (b *broker) signal(signal syscall.Signal) {
	if b.process != nil {
		_ = b.process.Signal(signal)
	}
}

func (b *broker) end(signal syscall.Signal) {
	if b.process == nil {
		return
	}
	b.doomed.Store(true)
	b.signal(signal)
	select {
	case <-b.exited:
	case <-time.After(patience):
		b.trial.fail(fmt.Errorf("%s did not end within %s of signal %d", b.name, patience, signal))
		b.signal(syscall.SIGKILL)
	}
	b.process = nil
}

func (b *broker) kill() { b.end(syscall.SIGKILL) }

// started reports that the broker serves or stands by.
func (b *broker) started() bool {
	log, _ := os.ReadFile(b.file(".log"))
	life := log[min(int(b.logStart), len(log)):]
	return bytes.Contains(life, []byte("Trivium is ready")) || bytes.Contains(life, []byte("Trivium stands by"))
}

// list reads one of the admin API's lists.
func list[Item any](ctx context.Context, b *broker, route string) ([]Item, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+b.admin+"/api/v1/"+route, nil)
	if err != nil {
		return nil, err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answers %s", b.name, response.Status)
	}
	var page struct{ Items []Item }
	err = json.NewDecoder(response.Body).Decode(&page)
	return page.Items, err
}
