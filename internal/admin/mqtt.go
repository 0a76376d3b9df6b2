package admin

import (
	"fmt"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols"
)

func (c *call) inspector(permission access.Permission) (protocols.Inspector, error) {
	if err := c.permit(permission); err != nil {
		return nil, err
	}
	for _, protocol := range c.active.Protocols {
		if inspector, ok := protocol.(protocols.Inspector); ok {
			return inspector, nil
		}
	}
	return nil, fmt.Errorf("%w: this broker serves no MQTT", core.ErrNotFound)
}

func listMQTTSessions(c *call) error {
	inspector, err := c.inspector(access.View)
	if err != nil {
		return err
	}
	limit, err := c.count("limit", defaultPageItems, 1, maxPageItems)
	if err != nil {
		return err
	}
	return c.reply(newCursorPage(inspector.Sessions(c.query.Get("search"), c.query.Get("after"), limit)), nil)
}

func deleteMQTTSession(c *call) error {
	inspector, err := c.inspector(access.Edit)
	if err != nil {
		return err
	}
	return inspector.DeleteSession(c.ctx, c.name())
}

func listRetained(c *call) error {
	inspector, err := c.inspector(access.View)
	if err != nil {
		return err
	}
	limit, err := c.count("limit", defaultPageItems, 1, maxPageItems)
	if err != nil {
		return err
	}
	found, next, err := inspector.RetainedMessages(c.query.Get("filter"), c.query.Get("after"), limit)
	return c.reply(newCursorPage(found, next), err)
}

// downloadRetained needs more than view, which shows no message's content.
func downloadRetained(c *call) error {
	inspector, err := c.inspector(access.Manage)
	if err != nil {
		return err
	}
	_, held, err := inspector.ReadRetained(c.name())
	if err != nil {
		return err
	}
	return c.download(held, "retained.bin")
}

func deleteRetained(c *call) error {
	inspector, err := c.inspector(access.Edit)
	if err != nil {
		return err
	}
	return inspector.DeleteRetained(c.ctx, c.name())
}
