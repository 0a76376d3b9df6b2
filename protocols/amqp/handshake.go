package amqp

import (
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

const soleConnection wire.Symbol = "sole-connection-for-container"

var offeredCapabilities = []wire.Symbol{soleConnection, "DELAYED_DELIVERY", "SHARED-SUBS", "ANONYMOUS-RELAY"}

// events is a connection as its engine sees it.
type events connection

func (events *events) Output() *[]byte { return events.transport.Output() }

func (events *events) Opened(open *wire.Open) {
	if events.loggedIn || events.overLimit != nil {
		events.answerOpen(open, events.overLimit)
		return
	}
	// A client that skips SASL is anonymous, or is whom its certificate names.
	events.logIn(access.Credentials{}, "", func(verdict error) { events.answerOpen(open, verdict) })
}

func (events *events) answerOpen(open *wire.Open, verdict error) {
	broker := events.protocol.broker
	reply := wire.Open{ContainerID: broker.NodeID(), IdleMilliseconds: uint32(idleTimeout.Milliseconds() / 2), Offered: offeredCapabilities}
	failure := refusal(verdict)
	if failure == nil {
		failure = events.enter(open)
	}
	if failure != nil {
		reply.Properties = wire.Map{{Key: engine.EstablishmentFailed, Value: true}}
		events.engine.Open(reply)
		events.engine.Close(failure)
		return
	}
	reply.Properties = wire.Map{{Key: wire.Symbol("product"), Value: "trivium"}, {Key: wire.Symbol("version"), Value: broker.Version()}}
	if servers := failoverServers(broker.FailoverURLs(), open.MaxFrameBytes); len(servers) > 0 {
		reply.Properties = append(reply.Properties, wire.Pair{Key: wire.Symbol("failover-server-list"), Value: servers})
	}
	events.engine.Open(reply)
	events.client.Identify(open.ContainerID)
	events.transport.SetIdleTimeout(idleTimeout)
	if open.IdleMilliseconds != 0 {
		events.transport.SetHeartbeat(max(time.Duration(open.IdleMilliseconds)*time.Millisecond/2, minHeartbeat))
	}
}

func (events *events) enter(open *wire.Open) *wire.Error {
	protocol, id := events.protocol, open.ContainerID
	if len(id) > maxNameBytes {
		return invalidContainer("the container id has %d bytes, and the limit is %d", len(id), maxNameBytes)
	}
	// With another user's container id, a client could steal that user's links.
	if err := protocol.users.Enter(id, events.user, events.client.MayTakeOver); err != nil {
		return refusal(err)
	}
	if !protocol.enter(id, slices.Contains(open.Desired, soleConnection)) {
		protocol.users.Leave(id, events.user)
		return invalidContainer("client id %q is in use by another connection", id)
	}
	events.containerID, events.entered = id, true
	return nil
}

// invalidContainer is an InvalidClientIDException in JMS.
func invalidContainer(format string, arguments ...any) *wire.Error {
	failure := wire.Errorf(wire.InvalidField, format, arguments...)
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
