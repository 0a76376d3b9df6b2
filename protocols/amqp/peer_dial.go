package amqp

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// dialed is a connection in the client's role. Once its links are attached, they
// work as those of any other.
type dialed struct {
	*connection
	dial protocols.Dial
	// links is set if the other broker is a Trivium.
	links *pipeLinks
}

func (protocol *protocol) Dial(transport protocols.Transport, dial protocols.Dial) protocols.Session {
	session := &dialed{connection: newConnection(protocol, transport), dial: dial}
	session.engine = engine.New((*dialEvents)(session), engine.Limits{
		MaxFrameBytes: maxFrameBytes, MaxSessions: 1, MaxLinks: 2, WindowFrames: windowFrames,
	})
	session.loggedIn = true
	transport.SetIdleTimeout(dial.IdleTimeout)
	session.engine.StartSASL()
	return session
}

func (session *dialed) TimedOut() {
	session.fail(fmt.Errorf("nothing came from the other broker for %v", session.dial.IdleTimeout))
}

func (session *dialed) fail(err error) { session.engine.Close(refusal(err)) }

// dialEvents is a dialed connection as its engine sees it.
type dialEvents dialed

func (events *dialEvents) Output() *[]byte { return events.transport.Output() }

func (*dialEvents) SASLStarted() {}

func (events *dialEvents) SASLReceived(frame *wire.SASL) {
	session, dial := (*dialed)(events), &events.dial
	switch {
	case frame.Kind == wire.SASLMechanisms:
		mechanism, response := mechanismAnonymous, []byte{}
		if dial.User != "" || dial.Password != "" {
			mechanism, response = mechanismPlain, []byte("\x00"+dial.User+"\x00"+dial.Password)
		} else if dial.HasCertificate && slices.Contains(frame.Mechanisms, mechanismExternal) {
			mechanism = mechanismExternal
		}
		if !slices.Contains(frame.Mechanisms, mechanism) {
			session.fail(fmt.Errorf("the other broker offers the logins %.40q and not %s; check user and password", frame.Mechanisms[:min(len(frame.Mechanisms), 8)], mechanism))
			return
		}
		events.engine.SendSASL(&wire.SASL{Kind: wire.SASLInit, Mechanisms: []wire.Symbol{mechanism}, Data: response})
	case frame.Kind == wire.SASLOutcome && frame.Code == wire.SASLOK:
		events.engine.Open(wire.Open{
			ContainerID: events.protocol.broker.NodeID() + "/" + dial.Name, Hostname: dial.Host,
			IdleMilliseconds: uint32(dial.IdleTimeout.Milliseconds() / 2),
		})
	default:
		session.fail(errors.New("the other broker refused the login; check user and password"))
	}
}

func (events *dialEvents) Opened(open *wire.Open) {
	session := (*dialed)(events)
	if open.Properties.Get(string(engine.EstablishmentFailed)) == true {
		return // The close that follows has the reason.
	}
	if open.IdleMilliseconds != 0 {
		events.transport.SetHeartbeat(max(min(time.Duration(open.IdleMilliseconds)*time.Millisecond/2, events.dial.IdleTimeout/4), minHeartbeat))
	}
	if err := events.client.Assume(access.System()); err != nil {
		session.fail(err)
		return
	}
	events.client.Identify(events.dial.Name)
	switch {
	case open.Properties.Get("product") == "trivium":
		session.offerPipe()
	case events.dial.Plain != nil:
		session.offerPlainLink()
	default:
		session.fail(errors.New("the other broker is not a Trivium"))
	}
}

func (session *dialed) offerPipe() {
	session.links = session.newPipeLinks()
	session.links.out = session.engine.Begin().Attach(pipeAttach(wire.Map{
		{Key: oldestVersionProperty, Value: linkVersion}, {Key: idleProperty, Value: uint32(session.dial.IdleTimeout.Milliseconds())},
	}), session.links)
}

func (events *dialEvents) Attached(transport *engine.Link, attach *wire.Attach) {
	session, answered := (*dialed)(events), transport.Handler != nil
	switch {
	case answered && (attach.Role == wire.Sender && attach.Source == nil || attach.Role == wire.Receiver && attach.Target == nil):
		// It is a refusal, and the detach that follows has the reason.
	case answered && events.links == nil:
		session.startPlainLink(transport, attach)
	case answered:
	case events.links == nil || events.links.in != nil || attach.Role != wire.Sender:
		session.fail(errors.New("the other broker started a link of its own"))
	case attach.Properties.Get(string(versionProperty)) != linkVersion:
		session.fail(fmt.Errorf("the other broker did not agree to link version %d", linkVersion))
	default:
		events.links.answer(transport, attach)
		events.links.start(events.dial.Piped)
		events.transport.Established()
	}
}

func (events *dialEvents) Closed(ending engine.Ending) {
	events.dial.Ended(reasonOf(ending))
	events.ending = &ending
	events.finish()
}
