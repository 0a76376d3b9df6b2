package amqp

import (
	"errors"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// conditions decide which exception a JMS application sees.
var conditions = []struct {
	cause     error
	condition wire.Symbol
}{
	{core.ErrNotFound, wire.NotFound},
	{core.ErrInvalid, wire.InvalidField},
	{core.ErrInvalidSelector, wire.InvalidField},
	{core.ErrInUse, wire.ResourceLocked},
	{core.ErrWrongType, wire.IllegalState},
	{core.ErrFull, wire.ResourceLimitExceeded},
	{core.ErrLimit, wire.ResourceLimitExceeded},
	{core.ErrTooLarge, wire.MessageSizeExceeded},
	{core.ErrForbidden, wire.UnauthorizedAccess},
	{access.ErrRefused, wire.UnauthorizedAccess},
	{core.ErrStopped, wire.ConnectionForced},
	{access.ErrBusy, wire.ConnectionForced},
}

// refusal returns an error, or nil, in AMQP's terms.
func refusal(err error) *wire.Error {
	if err == nil {
		return nil
	}
	if failure, already := errors.AsType[*wire.Error](err); already {
		return failure
	}
	for _, known := range conditions {
		if errors.Is(err, known.cause) {
			return &wire.Error{Condition: known.condition, Description: err.Error()}
		}
	}
	return &wire.Error{Condition: wire.InternalError, Description: err.Error()}
}

func malformedMessage(err error) *wire.Error {
	return wire.Errorf(wire.DecodeError, "malformed message: %v", err)
}
