package admin

import (
	"context"
	"errors"
	"fmt"
)

// audit logs a change. One that failed before it began is rate-limited, since
// anyone with a login can repeat it.
func (c *call) audit(err error) {
	attributes := c.auditAttributes()
	if errors.Is(err, context.Canceled) {
		err = errors.New("the caller hung up, or the broker stopped serving")
	}
	switch {
	case c.preview && err == nil:
	case err == nil:
		c.server.audit.Info("An operation was carried out", attributes...)
	case c.underWay:
		c.server.audit.Warn("An operation was broken off", append(attributes, "error", err)...)
	default:
		c.server.refusals.Warn("An operation was refused", append(attributes, "error", err)...)
	}
}

// auditStart logs long work as it begins, so that a crash leaves a trace of it.
func (c *call) auditStart() {
	if !c.underWay && !c.preview {
		c.underWay = true
		c.server.audit.Info("An operation has begun", c.auditAttributes()...)
	}
}

func (c *call) auditAttributes() []any {
	attributes := []any{"action", c.action, "user", c.identity.User, "remote", c.request.RemoteAddr}
	if name := c.name(); name != "" {
		attributes = append(attributes, "name", clipped(name))
	}
	return append(attributes, c.notes...)
}

// clipped keeps a caller's text from filling the log.
func clipped(text string) string {
	return fmt.Sprintf("%.1000s", text)
}
