//go:build linux

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"time"
)

// trial is a broker whose turn it is.
type trial struct {
	*broker
	*process
	bench      *bench
	configured *setup
	// used says that the process has carried load.
	used bool
}

// renew leaves the broker running, with no data and no load behind it.
func (t *trial) renew(ctx context.Context) (err error) {
	if t.process == nil || t.used {
		t.kill()
		t.process, err = t.bench.startEmpty(ctx, t.configured)
		t.used = false
		if err == nil && t.kept {
			t.awaitRest(ctx)
		}
	}
	return err
}

// awaitRest gives a broker that opens its ports early the time to finish starting.
func (t *trial) awaitRest(ctx context.Context) {
	const interval = 500 * time.Millisecond
	for range 20 {
		if before := t.cpu(); sleep(ctx, interval) != nil || t.cpu()-before < interval/50 {
			return
		}
	}
}

// restart is kill -9 and a start on the same data.
func (t *trial) restart(ctx context.Context) error {
	t.kill()
	started, err := t.bench.start(ctx, t.configured)
	if err == nil {
		t.process = started
	}
	return err
}

func (t *trial) measure(ctx context.Context, r *row) (samples []sample, err error) {
	if usual := t.configured; r.load.Rate > 0 && usual.latencyCommand != nil {
		t.configured = new(*usual)
		t.configured.command, t.used = usual.latencyCommand, true
		defer func() { t.configured = usual }()
	}
	if t.process == nil || !t.kept {
		if err := t.renew(ctx); err != nil {
			return nil, err
		}
	}
	measure := r.measure
	if measure == nil {
		measure = (*bench).measureLoad
	}
	samples, err = measure(t.bench, ctx, r, t)
	t.used = t.used || r.measure == nil || r.jms
	if err != nil {
		// What a failed row left behind must not burden the next.
		t.kill()
		t.process = nil
	}
	return samples, err
}

// cell is one broker's result on one row.
type cell struct {
	broker  *broker
	samples []sample
	err     error
}

// compare runs the brokers in turn, and fails if Trivium fails a row.
func (b *bench) compare(ctx context.Context, entrants []entrant, rows []*row) (failures error) {
	if len(entrants) == 0 {
		return nil
	}
	cells := map[*row][]cell{}
	var versions []string
	for _, next := range entrants {
		if next.missing != nil {
			log.Printf("%s is missing: %v", next.name, next.missing)
		} else {
			versions = append(versions, strings.TrimSpace(next.name+" "+next.setup.version))
		}
		on := &trial{broker: next.broker, bench: b, configured: next.setup}
		for _, r := range rows {
			if !r.suits(next.broker) || ctx.Err() != nil {
				continue
			}
			result := cell{broker: next.broker, err: errMissing}
			if next.missing == nil {
				if result.samples, result.err = on.measure(ctx, r); result.err != nil && next.kept && ctx.Err() == nil {
					// Artemis sometimes stalls after earlier rows, and a gap would flatter Trivium.
					log.Printf("%s, %s: trying again on a new process after: %v", next.name, r.name, result.err)
					result.samples, result.err = on.measure(ctx, r)
				}
				log.Printf("%s, %s: %s", next.name, r.name, result.summary(r))
			}
			if result.err != nil && next.broker == trivium {
				failures = errors.Join(failures, fmt.Errorf("row %s: %w", r.name, result.err))
			}
			cells[r] = append(cells[r], result)
		}
		on.kill()
	}
	fmt.Printf("%s. Medians of %d runs of %s, at scale %g.\n\n", strings.Join(versions, ", "), b.repeats, b.duration, b.scale)
	fmt.Print(table(rows, cells))
	return failures
}

var errMissing = errors.New("missing")

func (c cell) median(field func(sample) float64) float64 {
	values := c.sorted(field)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

func (c cell) sorted(field func(sample) float64) (values []float64) {
	for _, measured := range c.samples {
		values = append(values, field(measured))
	}
	slices.Sort(values)
	return values
}

func value(s sample) float64 { return s.value }

func (c cell) summary(r *row) string {
	switch {
	case errors.Is(c.err, errMissing):
		return "missing"
	case c.err != nil:
		return "failed: " + plain(c.err.Error())
	case r.unit != "":
		return figure(c.median(value)) + " " + r.unit
	case r.load.BodyBytes > kibibyte:
		return fmt.Sprintf("%s/s (%s MB/s)", figure(c.median(value)), figure(c.median(value)*float64(r.load.BodyBytes)/1e6))
	}
	return figure(c.median(value)) + "/s"
}

// merit grows as a result gets better.
func (c cell) merit(r *row) float64 {
	if r.unit != "" {
		return 1 / c.median(value)
	}
	return c.median(value)
}

func table(rows []*row, cells map[*row][]cell) string {
	var text strings.Builder
	text.WriteString("| Row | Broker | Median | Spread | Broker CPU, µs a message | RSS, MiB | Generator's core | Against the best peer |\n|---|---|--:|--:|--:|--:|--:|---|\n")
	for _, r := range rows {
		peers := slices.DeleteFunc(slices.Clone(cells[r]), func(c cell) bool { return c.err != nil || c.broker == trivium })
		title := r.title
		for _, result := range cells[r] {
			columns := []string{title, result.broker.name, result.summary(r), "", "", "", "", ""}
			title = ""
			if result.err == nil {
				if values := result.sorted(value); len(values) > 1 {
					columns[3] = fmt.Sprintf("±%.0f%%", 50*(values[len(values)-1]-values[0])/result.median(value))
				}
				columns[4] = figure(result.median(func(s sample) float64 { return s.cpuMicroseconds }))
				columns[5] = figure(result.median(func(s sample) float64 { return s.resident }))
				if share := result.median(func(s sample) float64 { return s.generatorShare }); share > 0 {
					columns[6] = fmt.Sprintf("%.0f%%", 100*share)
				}
			}
			if result.err == nil && result.broker == trivium && len(peers) > 0 {
				best := slices.MaxFunc(peers, func(a, b cell) int { return cmp.Compare(a.merit(r), b.merit(r)) })
				columns[7] = fmt.Sprintf("**%s×** %s", figure(result.merit(r)/best.merit(r)), best.broker.name)
			}
			text.WriteString("| " + strings.Join(columns, " | ") + " |\n")
		}
	}
	return text.String() + "\n"
}

// figure prints at least three significant digits, and nothing for zero.
func figure(number float64) string {
	switch {
	case number == 0:
		return ""
	case number < 99.9:
		return strconv.FormatFloat(number, 'g', 3, 64)
	}
	digits := strconv.FormatFloat(number, 'f', 0, 64)
	for position := len(digits) - 3; position > 0; position -= 3 {
		digits = digits[:position] + "," + digits[position:]
	}
	return digits
}

// plain makes a broker's text fit in a table's cell.
func plain(text string) string {
	return "`" + strings.NewReplacer("|", "/", "`", "'").Replace(strings.Join(strings.Fields(text), " ")) + "`"
}
