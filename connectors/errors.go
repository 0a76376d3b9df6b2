package connectors

import "errors"

// Errors wrap one of these, or the context's error. Test them with [errors.Is].
var (
	// ErrClosed means that the connection, receiver or transaction has ended, or
	// that the embedded broker has stopped.
	ErrClosed = errors.New("closed")
	// ErrDisconnected means that the broker could not be reached, or that the
	// connection broke during the call, which may or may not have taken effect.
	ErrDisconnected = errors.New("disconnected")
	// ErrInvalid refuses a name, selector, option or property that cannot be used,
	// such as a topic's name for a queue.
	ErrInvalid = errors.New("invalid")
	// ErrNotFound means that the destination does not exist and is not auto-created.
	ErrNotFound = errors.New("not found")
	// ErrInUse means that a subscription has another receiver, or that the name
	// belongs to another queue or subscription.
	ErrInUse = errors.New("in use")
	// ErrFull means that an address or the disk has no room now, or that a limit
	// such as max-consumers is reached.
	ErrFull = errors.New("full")
	// ErrTooLarge refuses a message past max-message-size.
	ErrTooLarge = errors.New("too large")
	// ErrForbidden means that the broker does not allow this to this connection.
	ErrForbidden = errors.New("forbidden")
)
