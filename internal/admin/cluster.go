package admin

import "github.com/trivium-mq/trivium/core/access"

// checkCluster comes before each change to the cluster, none of which takes a body.
func (c *call) checkCluster(offered bool) error {
	if err := c.permit(access.Manage); err != nil {
		return err
	}
	if !offered {
		return invalid("this broker is not a node of a cluster")
	}
	return c.read(&struct{}{})
}

func drain(c *call) error {
	if err := c.checkCluster(c.active.Drain != nil); err != nil {
		return err
	}
	return c.work(c.active.Drain)
}

func rejoin(c *call) error {
	if err := c.checkCluster(c.active.Rejoin != nil); err != nil {
		return err
	}
	return c.active.Rejoin(c.ctx)
}

func removeMember(c *call) error {
	if err := c.checkCluster(c.active.RemoveMember != nil); err != nil {
		return err
	}
	return c.active.RemoveMember(c.ctx, c.name())
}
