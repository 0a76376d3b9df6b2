package protocols

import (
	"context"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/report"
)

// Inspector is a Protocol that keeps sessions and retained messages, as an operator
// sees it. Its methods may wait, so no event loop calls them. They check no
// permission. Errors wrap core.ErrNotFound, core.ErrInvalid or core.ErrStopped.
type Inspector interface {
	// Sessions returns up to limit sessions whose client ids contain search and sort
	// after after, in that order. next is the after of the following page, or empty.
	Sessions(search, after string, limit int) (page []report.MQTTSession, next string)
	// DeleteSession closes the session's connection, if it has one, and returns once
	// the session and its queued messages are gone from the disk. Its will is published.
	DeleteSession(ctx context.Context, clientID string) error

	// RetainedMessages pages likewise, by topic, through those that match an MQTT
	// topic filter. An empty filter matches all.
	RetainedMessages(filter, after string, limit int) (page []report.Retained, next string, err error)
	// ReadRetained returns a topic's retained message, whose body is never large.
	ReadRetained(topic string) (report.Retained, *envelope.Envelope, error)
	// DeleteRetained returns once the message is gone from the disk. Subscribers are not told.
	DeleteRetained(ctx context.Context, topic string) error
}
