package assembly

import (
	"errors"
	"fmt"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/admin"
)

// node is the broker as its admin port sees it.
type node struct{ *Broker }

func (n node) Active() *admin.Active { return n.active.Load() }

func (n node) Health() error {
	if watching := n.analyzer.Load(); watching != nil && watching.Err() != nil {
		return watching.Err()
	}
	if n.Err() != nil {
		// The cause may name files, and this answer needs no login.
		return errors.New("the broker is stopping after a failure; see its log")
	}
	return nil
}

func (n node) Members() []report.Member {
	self := report.Member{Name: n.config.Name, Self: true, State: "starting"}
	if active := n.Active(); active != nil {
		self.NodeID, self.State = active.Core.NodeID(), "active"
	}
	return []report.Member{self}
}

func (n node) Permit(identity *access.Identity, permission access.Permission) error {
	if !n.rules.Load().Allows(identity, permission, access.ManagementAddress, "") {
		return fmt.Errorf("%w: this needs the permission %s on address %q", core.ErrForbidden, permission, access.ManagementAddress)
	}
	return nil
}
