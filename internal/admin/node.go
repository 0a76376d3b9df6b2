package admin

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/certificates"
	"github.com/trivium-mq/trivium/protocols"
)

// partingTime is what a request gets to write its answer once its core is released.
const partingTime = time.Second

// Node is the broker behind the port. The port starts before the core and may
// outlive several. The methods are safe for concurrent use and never wait.
type Node interface {
	// Active is nil during recovery, on a standby and while stopping.
	Active() *Active
	// Health is what a restart would cure, if anything. Its text needs no login.
	Health() error
	// Members lists this broker and the others of its cluster or pair.
	Members() []report.Member
	// Certificates lists what the acceptors' TLS relies on.
	Certificates() []certificates.Expiry
	// Permit judges a permission for the whole broker, with or without a core.
	Permit(identity *access.Identity, permission access.Permission) error
}

// Active is a core that serves, with what stands on it.
type Active struct {
	Core      *core.Broker
	Protocols []protocols.Protocol
	// LoopProbes each return once their event loop has taken a turn, or has stopped.
	LoopProbes map[string]func()
	// Backup writes an archive of the store. It is nil if the store has no such thing.
	Backup func(ctx context.Context, to io.Writer) error
	// The rest is nil outside a cluster. Drain moves the node's messages to the others,
	// Rejoin ends a drain, and RemoveMember gives up a member that will not come back.
	Drain        func(ctx context.Context, progress func(report.Progress)) (report.Progress, error)
	Rejoin       func(ctx context.Context) error
	RemoveMember func(ctx context.Context, which string) error
}

// tenure is the port's use of one core.
type tenure struct {
	// ending asks the users to leave, and overdue cuts off those stuck on a socket.
	ending, overdue context.Context
	end, cutOff     context.CancelFunc
	users           sync.WaitGroup
}

type tenures struct {
	mutex   sync.Mutex
	current *tenure
}

// enter returns the active core, if any. The caller leaves by users.Done.
func (all *tenures) enter(node Node) (*Active, *tenure) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	active := node.Active()
	if active == nil {
		return nil, nil
	}
	if all.current == nil {
		fresh := new(tenure)
		fresh.ending, fresh.end = context.WithCancel(context.Background())
		fresh.overdue, fresh.cutOff = context.WithCancel(context.Background())
		all.current = fresh
	}
	all.current.users.Add(1)
	return active, all.current
}

// Release ends all that uses the core, and waits for it. Call it once Active has
// become nil, before stopping the acceptors and the core.
func (server *Server) Release() {
	server.tenures.mutex.Lock()
	last := server.tenures.current
	server.tenures.current = nil
	server.tenures.mutex.Unlock()
	if last == nil {
		return
	}
	last.end()
	timer := time.AfterFunc(partingTime, last.cutOff)
	last.users.Wait()
	timer.Stop()
}

// notServing says why there is no active core. Its text needs no login.
func (server *Server) notServing() error {
	switch server.state() {
	case "unreachable":
		return fmt.Errorf("%w: this broker stands by and cannot reach its store; see its log", errUnavailable)
	case "standby":
		if !slices.ContainsFunc(server.node.Members(), func(other report.Member) bool { return other.State == "active" }) {
			return fmt.Errorf("%w: this broker is a standby, and sees no active one; unless a takeover is under way, start the primary", errUnavailable)
		}
		return fmt.Errorf("%w: this broker is a standby; ask the active one", errUnavailable)
	case "starting":
		return fmt.Errorf("%w: the broker is starting", errUnavailable)
	}
	return fmt.Errorf("%w: the broker is not serving now", errUnavailable)
}

func (server *Server) state() string {
	for _, member := range server.node.Members() {
		if member.Self {
			return member.State
		}
	}
	return ""
}
