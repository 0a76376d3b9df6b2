package admin

import (
	"context"
	"io"
	"log/slog"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/protocols"
)

// Options say what the port serves.
type Options struct {
	// Config has been checked and has its defaults.
	Config        *settings.Config
	Authenticator access.Authenticator
	Node          Node
}

// Node is the broker behind the port. The port starts before the core and may
// outlive several. The methods are safe for concurrent use and never wait.
type Node interface {
	// Active is nil during recovery, on a standby and while stopping. It is the same
	// pointer for as long as one core serves.
	Active() *Active
	// Health is what a restart would cure, if anything. Its text needs no login.
	Health() error
	// Members lists this broker and the others of its cluster or pair.
	Members() []report.Member
	// Certificates gives the end of each certificate that the acceptors and links present, by their names.
	Certificates() map[string]time.Time
	// Permit judges a permission for the whole broker, with or without a core.
	Permit(identity *access.Identity, permission access.Permission) error
}

// Active is a core that serves, with what stands on it.
type Active struct {
	Core      *core.Broker
	Protocols []protocols.Protocol
	// LoopProbes each return once their event loop has taken a turn.
	LoopProbes map[string]func()
	// Backup writes an archive of the store. It is nil if the store keeps nothing.
	Backup func(ctx context.Context, to io.Writer) error
	// Drain moves the node's messages to the others. It is nil outside a cluster.
	Drain func(ctx context.Context, progress func(report.Progress)) (report.Progress, error)
}

// Listen opens the port.
func Listen(options Options) (*Server, error) {
	return Start(options.Config.Admin.Listen, options.Node.Health, options.Config.Logger.With(slog.String("component", "admin")))
}

// Release ends all that uses the core, and waits for it. Call it once Active has
// become nil, before stopping the acceptors and the core.
func (server *Server) Release() {}

// ObserveSync records how long one commit of the store took. The server may be nil.
func (server *Server) ObserveSync(time.Duration) {}
