package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/report"
)

const (
	linesType      = "application/x-ndjson"
	progressPeriod = 500 * time.Millisecond
)

type selection struct {
	Filter    string   `json:"filter"`
	IDs       []string `json:"ids"`
	Limit     int64    `json:"limit"`
	PerSecond float64  `json:"perSecond"`
	Preview   bool     `json:"preview"`
}

// workView is one line of long work's answer.
type workView struct {
	report.Progress
	Done  bool     `json:"done"`
	Error *problem `json:"error,omitempty"`
}

// job is long work. It ends when ctx does.
type job func(ctx context.Context, progress func(report.Progress)) (report.Progress, error)

type queueJob func(context.Context, core.Selection, func(report.Progress)) (report.Progress, error)

func purge(c *call) error {
	var given selection
	if err := c.read(&given); err != nil {
		return err
	}
	return c.workOn(given, c.operator.Purge)
}

func replay(c *call) error {
	var given selection
	if err := c.read(&given); err != nil {
		return err
	}
	return c.workOn(given, c.operator.Replay)
}

func move(c *call) error {
	var given struct {
		selection
		To string `json:"to"`
	}
	if err := c.read(&given); err != nil {
		return err
	}
	if given.To == "" {
		return invalid(`name the queue to move to, as in {"to": "orders"}`)
	}
	c.note("to", clipped(given.To))
	return c.workOn(given.selection, func(ctx context.Context, chosen core.Selection, progress func(report.Progress)) (report.Progress, error) {
		return c.operator.Move(ctx, chosen, given.To, progress)
	})
}

func (c *call) workOn(given selection, run queueJob) error {
	if given.Limit < 0 || given.PerSecond < 0 {
		return invalid("limit and perSecond cannot be negative")
	}
	if given.IDs != nil && len(given.IDs) == 0 {
		return invalid("ids is empty; leave it out to take every message")
	}
	chosen := core.Selection{Queue: c.name(), Filter: given.Filter, Limit: given.Limit, PerSecond: given.PerSecond, Preview: given.Preview}
	for _, text := range given.IDs {
		id, err := parseID(text)
		if err != nil {
			return err
		}
		chosen.IDs = append(chosen.IDs, id)
	}
	c.preview = given.Preview
	c.note("filter", clipped(given.Filter), "ids", clipped(strings.Join(given.IDs, ",")), "limit", given.Limit)
	return c.work(func(ctx context.Context, progress func(report.Progress)) (report.Progress, error) {
		return run(ctx, chosen, progress)
	})
}

// work runs a job beside the answer, so that a caller who reads slowly does not
// hold it up. The answer begins with the job's first report, and so a refusal has
// its own status.
func (c *call) work(run job) error {
	ctx, cancel := context.WithCancel(c.ctx)
	defer cancel()
	var latest atomic.Pointer[report.Progress]
	var result report.Progress
	var err error
	finished := make(chan struct{})
	go func() {
		defer close(finished)
		result, err = run(ctx, func(progress report.Progress) {
			progress.Destinations = maps.Clone(progress.Destinations)
			if latest.Swap(&progress) == nil {
				c.auditStart()
			}
		})
	}()

	streaming := strings.Contains(c.request.Header.Get("Accept"), linesType)
	ticker := time.NewTicker(progressPeriod)
	defer ticker.Stop()
	var revoked error
	for running := true; running; {
		select {
		case <-finished:
			running = false
		case <-ticker.C:
			if revoked = cmp.Or(revoked, c.checkUnchanged()); revoked != nil {
				cancel()
			}
			if progress := latest.Load(); streaming && progress != nil && c.writeLine(workView{Progress: *progress}) != nil {
				cancel()
			}
		}
	}

	if err != nil {
		err = cmp.Or(revoked, err)
	}
	c.note("matched", result.Matched, "skipped", result.Skipped)
	switch {
	case err != nil && !c.response.begun:
		return err
	case err != nil:
		_ = c.writeLine(workView{Progress: result, Error: problemOf(err)})
		return told{err}
	case streaming:
		_ = c.writeLine(workView{Progress: result, Done: true})
	default:
		_ = c.reply(workView{Progress: result, Done: true}, nil)
	}
	return nil
}

// checkUnchanged ends long work whose user is gone or has lost a role. A token that
// merely runs out does not, as most last minutes.
func (c *call) checkUnchanged() error {
	current, err := c.server.authenticator.Review(c.identity)
	if err != nil {
		return fmt.Errorf("%w: %w", errUnauthorized, err)
	}
	for _, role := range c.identity.Roles {
		if !slices.Contains(current.Roles, role) {
			return fmt.Errorf("%w: the user no longer has the role %q", core.ErrForbidden, role)
		}
	}
	return nil
}

func (c *call) writeLine(line workView) error {
	c.response.Header().Set("Content-Type", linesType)
	// Or nginx would hold the lines back.
	c.response.Header().Set("X-Accel-Buffering", "no")
	if err := json.NewEncoder(c.response).Encode(line); err != nil {
		return err
	}
	return c.response.flush()
}
