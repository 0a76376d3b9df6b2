// Package ratelog bounds the log lines that peers can cause. It is a part of the
// broker and not for import.
package ratelog

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	linesPerPeriod = 10
	period         = 10 * time.Second
	// maxTexts guards against a caller whose message text is not constant.
	maxTexts = 1024
)

// New returns a logger that passes on ten lines of each message text in ten
// seconds. The next line that passes says how many were left out.
func New(logger *slog.Logger) *slog.Logger {
	return slog.New(handler{logger.Handler(), &budgets{byText: map[string]*budget{}}})
}

type handler struct {
	slog.Handler
	budgets *budgets
}

type budgets struct {
	mutex  sync.Mutex
	byText map[string]*budget
}

type budget struct {
	since      time.Time
	lines      int
	suppressed int
}

func (h handler) Handle(ctx context.Context, record slog.Record) error {
	allowed, suppressed := h.budgets.spend(record.Message, record.Time)
	if !allowed {
		return nil
	}
	if suppressed > 0 {
		record = record.Clone()
		record.AddAttrs(slog.Int("similar-lines-left-out", suppressed))
	}
	return h.Handler.Handle(ctx, record)
}

func (h handler) WithAttrs(attributes []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attributes), h.budgets}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.budgets}
}

func (all *budgets) spend(text string, now time.Time) (allowed bool, suppressed int) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if all.byText[text] == nil && len(all.byText) >= maxTexts {
		text = ""
	}
	current := all.byText[text]
	if current == nil {
		current = new(budget)
		all.byText[text] = current
	}
	if now.Sub(current.since) >= period {
		current.since, current.lines = now, 0
	}
	if current.lines >= linesPerPeriod {
		current.suppressed++
		return false, 0
	}
	current.lines++
	suppressed, current.suppressed = current.suppressed, 0
	return true, suppressed
}
