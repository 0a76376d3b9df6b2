package admin

import (
	"errors"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/internal/archive"
)

func backUp(c *call) error {
	if err := c.permit(access.Manage); err != nil {
		return err
	}
	err := archive.ErrNoJournal
	if c.active.Backup != nil {
		c.attach("trivium-" + time.Now().UTC().Format("20060102-150405") + ".backup")
		c.auditStart()
		err = c.active.Backup(c.ctx, c.response)
	}
	if errors.Is(err, archive.ErrNoJournal) {
		return invalid("%v", err)
	}
	return err
}
