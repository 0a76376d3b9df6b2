package core

import (
	"errors"
	"fmt"
)

// Every error that the core returns wraps one of these, so that each protocol can
// choose its own code. The text is fit to show to the client.
var (
	ErrNotFound        = errors.New("not found")
	ErrInvalid         = errors.New("invalid")
	ErrInvalidSelector = errors.New("invalid selector")
	ErrInUse           = errors.New("in use")
	// ErrTemporaryGone is the ErrNotFound of a reply whose requester has left. A
	// protocol that could only report it by closing the connection may let it pass:
	// the core has counted and logged it.
	ErrTemporaryGone = fmt.Errorf("%w: the temporary destination has ended", ErrNotFound)
	// ErrWrongType refuses to use a queue as a topic, or the other way round.
	ErrWrongType = errors.New("wrong routing type")
	// ErrFull comes from the FAIL policy, from block-timeout and from a full disk.
	ErrFull      = errors.New("no room")
	ErrTooLarge  = errors.New("too large")
	ErrLimit     = errors.New("limit reached")
	ErrForbidden = errors.New("not allowed")
	// ErrLoginEnded and ErrEvicted are reasons for which the core has a connection killed.
	ErrLoginEnded = fmt.Errorf("%w: the login has ended", ErrForbidden)
	ErrEvicted    = errors.New("an operator closed the connection")
	ErrStopped    = errors.New("the broker is stopping")
)

// Hopeless reports whether a refusal is of the message itself, so that sending it again cannot help.
func Hopeless(err error) bool {
	return errors.Is(err, ErrTooLarge) || errors.Is(err, ErrInvalid) || errors.Is(err, ErrTemporaryGone)
}
