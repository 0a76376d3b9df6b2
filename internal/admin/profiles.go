package admin

import (
	"fmt"
	"io"
	"runtime"
	"runtime/pprof"
	"runtime/trace"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
)

// Importing net/http/pprof would publish the profiles, with no login, on the
// default mux of every program that embeds the broker.

func listProfiles(c *call) error {
	if err := c.permit(access.Manage); err != nil {
		return err
	}
	c.response.Header().Set("Content-Type", "text/plain; charset=utf-8")
	for _, one := range pprof.Profiles() {
		fmt.Fprintln(c.response, one.Name())
	}
	_, err := fmt.Fprint(c.response, "profile\ntrace\n")
	return err
}

func profile(c *call) error {
	if err := c.permit(access.Manage); err != nil {
		return err
	}
	switch c.name() {
	case "profile":
		return c.record(30*time.Second, pprof.StartCPUProfile, pprof.StopCPUProfile)
	case "trace":
		return c.record(time.Second, trace.Start, trace.Stop)
	}
	snapshot := pprof.Lookup(c.name())
	if snapshot == nil {
		return fmt.Errorf("%w: there is no such profile; /debug/pprof/ lists them", core.ErrNotFound)
	}
	if c.query.Has("seconds") {
		return invalid("only profile and trace take seconds; compare two snapshots with pprof's -base")
	}
	detail, err := c.count("debug", 0, 0, 2)
	if err != nil {
		return err
	}
	if c.query.Get("gc") == "1" {
		runtime.GC()
	}
	if detail == 0 {
		c.attach(snapshot.Name())
	} else {
		c.response.Header().Set("Content-Type", "text/plain; charset=utf-8")
	}
	return snapshot.WriteTo(c.response, detail)
}

func (c *call) record(fallback time.Duration, start func(io.Writer) error, stop func()) error {
	span, err := c.duration("seconds", fallback, maxWait)
	if err != nil {
		return err
	}
	c.attach(c.name())
	if err := start(c.response); err != nil {
		return fmt.Errorf("%w: %w", errBusy, err)
	}
	defer stop()
	select {
	case <-time.After(span):
		return nil
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}
