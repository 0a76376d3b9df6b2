package connectors

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"
)

var conditions = map[amqp.ErrCond]error{
	amqp.ErrCondNotFound:              ErrNotFound,
	amqp.ErrCondResourceDeleted:       ErrNotFound,
	amqp.ErrCondInvalidField:          ErrInvalid,
	amqp.ErrCondNotAllowed:            ErrInvalid,
	amqp.ErrCondIllegalState:          ErrInvalid,
	amqp.ErrCondDecodeError:           ErrInvalid,
	amqp.ErrCondPreconditionFailed:    ErrInvalid,
	amqp.ErrCondResourceLocked:        ErrInUse,
	amqp.ErrCondStolen:                ErrInUse,
	amqp.ErrCondResourceLimitExceeded: ErrFull,
	amqp.ErrCondMessageSizeExceeded:   ErrTooLarge,
	amqp.ErrCondUnauthorizedAccess:    ErrForbidden,
	amqp.ErrCondConnectionForced:      ErrDisconnected,
}

// refusal has the broker's text and the API's identity.
type refusal struct {
	text string
	kind error
}

func (r refusal) Error() string { return r.text }
func (r refusal) Unwrap() error { return r.kind }

// fromAMQP keeps go-amqp's types out of the API.
func fromAMQP(err error) error {
	if err == nil {
		return nil
	}
	if broken(err) {
		return refusal{"the connection to the broker broke: " + err.Error(), ErrDisconnected}
	}
	if remote, refused := errors.AsType[*amqp.Error](err); refused {
		return refusal{cmp.Or(remote.Description, string(remote.Condition)), cmp.Or(conditions[remote.Condition], ErrClosed)}
	}
	if _, detached := errors.AsType[*amqp.LinkError](err); detached {
		return refusal{err.Error(), ErrClosed}
	}
	return err
}

// broken reports whether more than one link has failed.
func broken(err error) bool {
	_, connection := errors.AsType[*amqp.ConnError](err)
	_, session := errors.AsType[*amqp.SessionError](err)
	return connection || session
}

func handshakeError(err error) error {
	remote, refused := errors.AsType[*amqp.Error](err)
	switch {
	case refused && conditions[remote.Condition] != nil:
		return fromAMQP(remote)
	// go-amqp has no type for a failed login. Outcome 1 means wrong credentials.
	case strings.Contains(err.Error(), "auth failed with code 0x1"):
		return refusal{"the broker refused the login", ErrForbidden}
	case strings.Contains(err.Error(), "auth failed with code 0x4"):
		return refusal{"the broker has too many logins to judge; try again later", ErrFull}
	}
	return refusal{"the AMQP handshake failed: " + err.Error(), ErrDisconnected}
}

func invalid(err error) error {
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}
