package logging

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/settings"
)

const (
	componentKey = "component"
	// defaultComponent has the lines that name no other.
	defaultComponent = "broker"
)

var levelsByName = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

type levels struct {
	usual, lowest slog.Level
	components    map[string]slog.Level
}

func newLevels(config settings.Logging) *levels {
	usual := levelsByName[config.Level] // info is the zero level
	chosen := &levels{usual: usual, lowest: usual, components: map[string]slog.Level{}}
	for _, component := range config.Components {
		level := levelsByName[component.Level]
		chosen.components[strings.ToLower(component.Name)], chosen.lowest = level, min(chosen.lowest, level)
	}
	return chosen
}

func (l *levels) of(component string) slog.Level {
	if level, own := l.components[component]; own {
		return level
	}
	return l.usual
}

// handler gives each line one component, the last that was named, and holds the
// line against that component's level.
type handler struct {
	levels    *atomic.Pointer[levels]
	component string
	// bare has every attribute but the component, and named has that too.
	bare, named slog.Handler
}

func newHandler(levels *atomic.Pointer[levels], bare slog.Handler, component string) *handler {
	return &handler{levels, component, bare, bare.WithAttrs([]slog.Attr{slog.String(componentKey, component)})}
}

// Enabled cannot know yet whether the line names a component itself.
func (h *handler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= h.levels.Load().lowest
}

func (h *handler) Handle(ctx context.Context, record slog.Record) error {
	component, next := h.component, h.named
	for attribute := range record.Attrs {
		if attribute.Key == componentKey {
			component, next = attribute.Value.String(), h.bare
		}
	}
	if record.Level < h.levels.Load().of(component) {
		return nil
	}
	return next.Handle(ctx, record)
}

func (h *handler) WithAttrs(attributes []slog.Attr) slog.Handler {
	component := h.component
	others := slices.DeleteFunc(slices.Clone(attributes), func(attribute slog.Attr) bool {
		if attribute.Key == componentKey {
			component = attribute.Value.String()
		}
		return attribute.Key == componentKey
	})
	return newHandler(h.levels, h.bare.WithAttrs(others), component)
}

func (h *handler) WithGroup(name string) slog.Handler {
	return &handler{h.levels, h.component, h.bare.WithGroup(name), h.named.WithGroup(name)}
}
