package amqp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

const (
	mechanismExternal  wire.Symbol = "EXTERNAL"
	mechanismPlain     wire.Symbol = "PLAIN"
	mechanismXOAUTH2   wire.Symbol = "XOAUTH2"
	mechanismAnonymous wire.Symbol = "ANONYMOUS"

	// saslTemporary is the only failed outcome after which Qpid JMS's failover tries again.
	saslTemporary = 4
)

// login is how far a connection has come in saying who it is.
type login struct {
	// early is the input that the engine has yet to get.
	early []byte
	// challenged is the mechanism whose init came without credentials.
	challenged wire.Symbol
	// overLimit is a refusal that waits for the open, as SASL could not give its reason.
	overLimit error
	user      string
	// judging is set while a verdict is awaited, and greeted once the engine has the first header.
	judging, loggedIn, greeted bool
}

// receiveEarly takes the input from before the login, and any that is behind it.
func (connection *connection) receiveEarly(data []byte) {
	connection.early = append(connection.early, data...)
	if connection.feedEngine(); len(connection.early) > protocols.MaxPipelinedBytes {
		connection.engine.Close(wire.Errorf(wire.ResourceLimitExceeded, "more than %d bytes came before the login was judged", protocols.MaxPipelinedBytes))
	}
}

// feedEngine passes on one whole frame at a time, so that those behind the
// credentials wait for the verdict.
func (connection *connection) feedEngine() {
	for !connection.judging && connection.ending == nil {
		early := connection.early
		size := wire.HeaderBytes
		switch {
		case connection.loggedIn:
			connection.early = nil
			connection.engine.Receive(early)
			return
		case len(early) < size:
			return
		case connection.greeted && !bytes.HasPrefix(early, []byte("AMQP")):
			stated := binary.BigEndian.Uint32(early)
			if stated > protocols.MaxLoginBytes {
				connection.engine.Close(wire.Errorf(wire.FramingError, "a frame of %d bytes; the limit before the login is %d", stated, protocols.MaxLoginBytes))
				return
			}
			if size = max(size, int(stated)); size > len(early) {
				return
			}
		}
		connection.greeted, connection.early = true, early[size:]
		connection.engine.Receive(early[:size])
	}
}

// mechanisms has EXTERNAL only where it will succeed: Qpid JMS prefers it to a
// password, and tries no second mechanism.
func (events *events) mechanisms() []wire.Symbol {
	offered := []wire.Symbol{mechanismExternal, mechanismPlain, mechanismXOAUTH2, mechanismAnonymous}
	if events.protocol.broker.NamesUser(events.transport.Certificates()) {
		return offered
	}
	return offered[1:]
}

func (events *events) SASLStarted() {
	events.engine.SendSASL(&wire.SASL{Kind: wire.SASLMechanisms, Mechanisms: events.mechanisms()})
}

func (events *events) SASLReceived(frame *wire.SASL) {
	var mechanism wire.Symbol
	switch {
	case frame.Kind == wire.SASLResponse:
		mechanism = events.challenged
	case frame.Kind == wire.SASLInit && events.challenged == "":
		mechanism = frame.Mechanisms[0]
		if len(frame.Data) == 0 && (mechanism == mechanismPlain || mechanism == mechanismXOAUTH2) {
			events.challenged = mechanism
			events.engine.SendSASL(&wire.SASL{Kind: wire.SASLChallenge, Data: []byte{}})
			return
		}
	}
	credentials, actAs, valid := readCredentials(mechanism, frame.Data)
	if !valid || !slices.Contains(events.mechanisms(), mechanism) {
		events.endSASL(fmt.Errorf("%w: the SASL exchange is not a well-formed one of %v", access.ErrRefused, events.mechanisms()))
		return
	}
	events.logIn(credentials, actAs, events.endSASL)
}

// readCredentials also returns the user whom the client wants to act as, if it names one.
func readCredentials(mechanism wire.Symbol, response []byte) (credentials access.Credentials, actAs string, valid bool) {
	switch mechanism {
	case mechanismPlain:
		// RFC 4616: the identity to act as, the user and the password, with NUL between.
		parts := bytes.SplitN(response, []byte{0}, 4)
		if len(parts) != 3 {
			return credentials, "", false
		}
		if !bytes.Equal(parts[0], parts[1]) {
			actAs = string(parts[0])
		}
		return access.Credentials{User: string(parts[1]), Password: string(parts[2])}, actAs, true
	case mechanismXOAUTH2:
		credentials.User, credentials.Password = protocols.ReadBearer(string(response))
		return credentials, "", credentials.Password != ""
	case mechanismExternal:
		return credentials, string(response), true
	}
	return credentials, "", mechanism == mechanismAnonymous
}

// logIn holds back the input, and calls done with the verdict.
func (events *events) logIn(credentials access.Credentials, actAs string, done func(error)) {
	credentials.Certificates = events.transport.Certificates()
	events.judging = true
	events.client.Login(credentials, func(err error) {
		if events.judging = false; events.ending != nil {
			return
		}
		if err == nil {
			events.user = events.client.Identity().User
			if actAs != "" && events.user != "" && actAs != events.user {
				err = fmt.Errorf("%w: a user cannot act as another", access.ErrRefused)
			}
		}
		if events.loggedIn = err == nil; events.loggedIn {
			// Now, as Qpid JMS holds back its open until the application first uses the connection.
			events.transport.Established()
		}
		done(err)
	})
}

func (events *events) endSASL(verdict error) {
	outcome := wire.SASL{Kind: wire.SASLOutcome, Code: wire.SASLOK}
	switch {
	case verdict == nil:
	case errors.Is(verdict, core.ErrLimit):
		events.overLimit = verdict
	case errors.Is(verdict, access.ErrRefused), errors.Is(verdict, core.ErrForbidden):
		outcome.Code = wire.SASLRefused
	default:
		outcome.Code = saslTemporary
	}
	if events.engine.SendSASL(&outcome); outcome.Code != wire.SASLOK {
		events.engine.Close(refusal(verdict))
	}
}

// kill is the core's call.
func (connection *connection) kill(reason error) {
	condition := wire.ResourceLimitExceeded
	switch {
	case errors.Is(reason, core.ErrLoginEnded):
		condition, connection.dismissed = wire.UnauthorizedAccess, true
	case errors.Is(reason, core.ErrEvicted), errors.Is(reason, core.ErrStopped):
		condition, connection.dismissed = wire.ConnectionForced, true
	}
	connection.engine.Close(wire.Errorf(condition, "%v", reason))
}
