package assembly

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/internal/admin"
	"github.com/trivium-mq/trivium/internal/certificates"
	"github.com/trivium-mq/trivium/internal/failover"
)

// node is the broker as its admin port sees it.
type node struct{ *Broker }

func (n node) Active() *admin.Active {
	if serving := n.serving.Load(); serving != nil {
		return serving.active
	}
	return nil
}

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
	members := []report.Member{{Name: n.config.Name, Self: true, Role: n.config.HAPolicy.Role, State: failover.Starting}}
	if seat := n.seat.Load(); seat != nil {
		members = seat.Members()
	}
	self := &members[0]
	if serving := n.serving.Load(); serving != nil {
		self.NodeID, self.State = serving.core.NodeID(), failover.Active
		if serving.cluster != nil {
			nodes := serving.cluster.Members()
			self.URL, self.State = nodes[0].URL, nodes[0].State
			members = append(members, nodes[1:]...)
		}
	} else if self.State == failover.Active && n.paired() {
		self.State = failover.Standby
	}
	return members
}

func (n node) Permit(identity *access.Identity, permission access.Permission) error {
	if !n.rules.Load().Allows(identity, permission, access.ManagementAddress, "") {
		return fmt.Errorf("%w: this needs the permission %s on address %q", core.ErrForbidden, permission, access.ManagementAddress)
	}
	return nil
}

func (n node) Certificates() []certificates.Expiry {
	serving := n.serving.Load()
	if serving == nil {
		return nil
	}
	return slices.Concat(slices.Collect(maps.Values(serving.acceptors.Expiries()))...)
}
