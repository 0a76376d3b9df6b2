package connectors

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/internal/clientcheck"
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

// fromAMQP keeps go-amqp's types out of the API.
func fromAMQP(err error) error {
	if err == nil {
		return nil
	}
	if broken(err) {
		return clientcheck.Refusal("the connection to the broker broke: "+err.Error(), ErrDisconnected)
	}
	if remote, refused := errors.AsType[*amqp.Error](err); refused {
		return clientcheck.Refusal(cmp.Or(remote.Description, string(remote.Condition)), cmp.Or(conditions[remote.Condition], ErrClosed))
	}
	if _, detached := errors.AsType[*amqp.LinkError](err); detached {
		return clientcheck.Refusal(err.Error(), ErrClosed)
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
		return clientcheck.Refusal("the broker refused the login", ErrForbidden)
	case strings.Contains(err.Error(), "auth failed with code 0x4"):
		return clientcheck.Refusal("the broker has too many logins to judge; try again later", ErrFull)
	}
	return clientcheck.Refusal("the AMQP handshake failed: "+err.Error(), ErrDisconnected)
}

func invalid(err error) error {
	return fmt.Errorf("%w: %w", ErrInvalid, err)
}
