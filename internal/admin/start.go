package admin

import (
	"log/slog"

	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
)

// Start is Listen for a caller that needs only /healthz.
func Start(address string, health func() error, log *slog.Logger) (*Server, error) {
	return Listen(Options{Config: &settings.Config{Admin: settings.Admin{Listen: address}, Logger: log}, Node: healthOnly{health: health}})
}

type healthOnly struct {
	Node
	health func() error
}

func (healthOnly) Active() *Active          { return nil }
func (healthOnly) Members() []report.Member { return nil }
func (node healthOnly) Health() error       { return node.health() }
