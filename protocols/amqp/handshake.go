package amqp

import (
	"bytes"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

const (
	mechanismPlain     wire.Symbol = "PLAIN"
	mechanismAnonymous wire.Symbol = "ANONYMOUS"

	soleConnection wire.Symbol = "sole-connection-for-container"
)

var offeredCapabilities = []wire.Symbol{soleConnection, "DELAYED_DELIVERY", "SHARED-SUBS", "ANONYMOUS-RELAY"}

// events is a connection as its engine sees it.
type events connection

func (events *events) Output() *[]byte { return events.transport.Output() }

func (events *events) SASLStarted() {
	events.engine.SendSASL(&wire.SASL{Kind: wire.SASLMechanisms, Mechanisms: []wire.Symbol{mechanismPlain, mechanismAnonymous}})
}

func (events *events) SASLReceived(frame *wire.SASL) {
	var mechanism wire.Symbol
	switch {
	case frame.Kind == wire.SASLResponse && events.awaitsCredentials:
		mechanism = mechanismPlain
	case frame.Kind == wire.SASLInit && !events.awaitsCredentials:
		mechanism = frame.Mechanisms[0]
		if mechanism == mechanismPlain && len(frame.Data) == 0 {
			events.awaitsCredentials = true
			events.engine.SendSASL(&wire.SASL{Kind: wire.SASLChallenge, Data: []byte{}})
			return
		}
	}
	// RFC 4616: the identity to act as, the user and the password, with NUL between.
	switch credentials := bytes.SplitN(frame.Data, []byte{0}, 4); {
	case mechanism == mechanismPlain && len(credentials) == 3:
		events.user = string(credentials[1])
	case mechanism != mechanismAnonymous:
		events.engine.SendSASL(&wire.SASL{Kind: wire.SASLOutcome, Code: wire.SASLRefused})
		events.engine.Close(wire.Errorf(wire.UnauthorizedAccess, "the SASL exchange is neither ANONYMOUS nor a well-formed PLAIN"))
		return
	}
	events.engine.SendSASL(&wire.SASL{Kind: wire.SASLOutcome, Code: wire.SASLOK})
	// Qpid JMS holds back its open until the application first uses the connection.
	events.transport.Established()
}

func (events *events) Opened(open *wire.Open) {
	broker := events.protocol.broker
	reply := wire.Open{
		ContainerID: broker.NodeID(), IdleMilliseconds: uint32(idleTimeout.Milliseconds() / 2), Offered: offeredCapabilities,
		Properties: wire.Map{{Key: wire.Symbol("product"), Value: "trivium"}, {Key: wire.Symbol("version"), Value: broker.Version()}},
	}
	if failure := events.enter(open); failure != nil {
		reply.Properties = append(reply.Properties, wire.Pair{Key: engine.EstablishmentFailed, Value: true})
		events.engine.Open(reply)
		events.engine.Close(failure)
		return
	}
	events.engine.Open(reply)
	events.client.Identify(open.ContainerID)
	events.transport.Established()
	events.transport.SetIdleTimeout(idleTimeout)
	if open.IdleMilliseconds != 0 {
		events.transport.SetHeartbeat(max(time.Duration(open.IdleMilliseconds)*time.Millisecond/2, minHeartbeat))
	}
}

func (events *events) enter(open *wire.Open) *wire.Error {
	var failure *wire.Error
	switch {
	case len(open.ContainerID) > maxNameBytes:
		failure = wire.Errorf(wire.InvalidField, "the container id has %d bytes, and the limit is %d", len(open.ContainerID), maxNameBytes)
	case !events.protocol.enter(open.ContainerID, slices.Contains(open.Desired, soleConnection)):
		failure = wire.Errorf(wire.InvalidField, "client id %q is in use by another connection", open.ContainerID)
	default:
		events.containerID, events.entered = open.ContainerID, true
		return nil
	}
	// This is what makes it an InvalidClientIDException in JMS.
	failure.Info = wire.Map{{Key: wire.Symbol("invalid-field"), Value: wire.Symbol("container-id")}}
	return failure
}

func (events *events) Attached(transport *engine.Link, attach *wire.Attach) {
	(*connection)(events).attach(transport, attach)
}

func (events *events) Closed(ending engine.Ending) {
	connection := (*connection)(events)
	if !ending.ByPeer && isLoss(ending) {
		connection.log().Warn("Closed an AMQP connection", "error", ending.Error)
	}
	connection.ending = &ending
	connection.finish()
}
