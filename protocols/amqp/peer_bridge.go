package amqp

import (
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

var released = wire.State{Outcome: wire.Released}

func terminusOf(destination message.Destination) *wire.Terminus {
	terminus := &wire.Terminus{Address: destination.Name}
	for capability, kind := range kindsByCapability {
		if kind == destination.Kind {
			terminus.Capabilities = []wire.Symbol{capability}
		}
	}
	return terminus
}

// offerPlainLink starts a bridge's link with a broker that is no Trivium.
func (session *dialed) offerPlainLink() {
	plain := session.dial.Plain
	request := wire.Attach{Name: session.dial.Name, Role: wire.Sender, Source: terminusOf(plain.From), Target: terminusOf(plain.To)}
	if plain.Inbound {
		request.Role, request.Source.DefaultOutcome = wire.Receiver, released
		if plain.Filter != "" {
			request.Source.Filters = wire.Map{selectorFilter(plain.Filter)}
		}
	}
	session.engine.Begin().Attach(request, unanswered{connection: session.connection})
}

// unanswered is the handler of a link that the other broker has yet to agree to.
type unanswered struct {
	*link
	connection *connection
}

func (offered unanswered) Detached(ending engine.Ending) {
	offered.connection.engine.Close(ending.Error)
}

func (session *dialed) startPlainLink(transport *engine.Link, reply *wire.Attach) {
	base := &link{connection: session.connection, transport: transport}
	start := session.startOutbound
	if session.dial.Plain.Inbound {
		start = session.startInbound
	}
	if err := start(base, reply); err != nil {
		session.fail(err)
		return
	}
	session.transport.Established()
	session.dial.Plain.Started()
}

// outbound is a consumer whose client is another broker. What that broker cannot
// take for now is no failed delivery.
type outbound struct {
	*consumer
	session *dialed
}

func (session *dialed) startOutbound(base *link, reply *wire.Attach) (err error) {
	plain := session.dial.Plain
	sender := &consumer{link: base, typed: true, answered: true, maxMessageBytes: reply.MaxMessageBytes, defaultOutcome: released}
	source := core.Source{From: plain.From, Selector: plain.Filter, ManualCredit: true, Link: true}
	if sender.core, err = session.client.NewConsumer(source, sender); err == nil {
		base.transport.Handler = outbound{sender, session}
	}
	return err
}

func (bridge outbound) Disposed(delivery engine.Sent, state *wire.State, settled bool) (done bool) {
	hopeless := []wire.Symbol{wire.DecodeError, wire.InvalidField, wire.MessageSizeExceeded}
	switch {
	case state.Outcome == wire.Accepted:
		bridge.session.dial.Plain.Count.Add(1)
	case state.Outcome != wire.Rejected:
		state = &released
	case state.Error == nil || !slices.Contains(hopeless, state.Error.Condition):
		// The message stays until the link ends, which keeps its place in the queue.
		failure := fmt.Errorf("the other broker refused a message: %s", rejectionReason(state.Error))
		bridge.connection.client.Post(func() { bridge.session.fail(failure) })
		return true
	}
	return bridge.consumer.Disposed(delivery, &wire.State{Outcome: state.Outcome, Error: state.Error}, settled)
}

func (bridge outbound) Detached(ending engine.Ending) {
	bridge.consumer.Detached(engine.Ending{Closed: ending.Closed})
	bridge.connection.engine.Close(ending.Error)
}

// inbound is a producer whose client is another broker, which would take a
// rejection as the end of a message.
type inbound struct {
	*producer
	session *dialed
}

func (session *dialed) startInbound(base *link, reply *wire.Attach) (err error) {
	plain := session.dial.Plain
	switch {
	case plain.Filter != "" && len(reply.Source.Filters) == 0:
		return fmt.Errorf("the other broker does not apply the filter %q", plain.Filter)
	case reply.SendMode == wire.SendSettled:
		return fmt.Errorf("the other broker would forget each message of %q before it is safe here", plain.From.Name)
	}
	bridge := inbound{&producer{link: base, kind: plain.To.Kind, window: firstCredit, answered: true}, session}
	if bridge.core, err = session.client.NewProducer(plain.To, bridge); err != nil {
		return err
	}
	bridge.core.Ordered = true
	base.transport.Handler = bridge
	bridge.topUp()
	return nil
}

func (bridge inbound) Confirmed(tag uint64, err error) {
	if err == nil {
		bridge.session.dial.Plain.Count.Add(1)
	}
	if err == nil || core.Hopeless(err) {
		bridge.producer.Confirmed(tag, err)
		return
	}
	// All that follow are refused too, and the link starts again after a pause.
	bridge.transport.Dispose(uint32(tag), true, &released)
	bridge.connection.client.Post(func() { bridge.session.fail(err) })
}

func (bridge inbound) Detached(ending engine.Ending) {
	// The other broker will send again what is blocked here.
	bridge.core.Withdraw()
	bridge.producer.Detached(engine.Ending{Closed: ending.Closed, ByPeer: true})
	bridge.connection.engine.Close(ending.Error)
}
