package amqp

import (
	"strings"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/engine"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
)

// link is what producers, consumers and coordinators have in common. It is also
// the handler of a link that is not yet any of them.
type link struct {
	connection *connection
	transport  *engine.Link
	claim      claim
	// request is the peer's attach, until the link starts.
	request *wire.Attach
	// temporary is the dynamic node that ends with this link.
	temporary string
}

func (connection *connection) attach(transport *engine.Link, request *wire.Attach) {
	if len(request.Name) > maxNameBytes {
		transport.Detach(true, wire.Errorf(wire.InvalidField, "the link's name has %d bytes, and the limit is %d", len(request.Name), maxNameBytes))
		return
	}
	if connection.attachPipe(transport, request) {
		return
	}
	link := &link{connection: connection, transport: transport, request: request}
	link.claim = claim{link: link, key: linkKey{containerID: connection.containerID, name: request.Name, role: request.Role}}
	if connection.containerID == "" {
		link.claim.key.client = connection.client.ID()
	}
	transport.Handler = link
	switch previous := connection.protocol.claim(&link.claim); {
	case previous == nil:
		link.start()
	case previous.connection == connection:
		previous.steal()
	default:
		// If that connection is closing, the link ends without this.
		previous.connection.client.Post(previous.steal)
	}
}

func (link *link) steal() {
	link.transport.Detach(true, wire.Errorf(wire.Stolen, "this container has attached another link named %q", link.claim.key.name))
}

func (link *link) start() {
	request := link.request
	if link.request = nil; link.transport.Ended() {
		return
	}
	var err error
	switch {
	case request.Role == wire.Receiver:
		err = link.startConsumer(request)
	case request.Target == nil:
		err = wire.Errorf(wire.InvalidField, "a sending link needs a target")
	case request.Target.Coordinator:
		link.startCoordinator(request)
	default:
		err = link.startProducer(request)
	}
	if err != nil {
		link.connection.log().Warn("Refused an AMQP link", "error", refusal(err), "link", request.Name)
		link.transport.Detach(true, refusal(err))
	}
}

// answer returns the attach that agrees to the peer's.
func answer(request *wire.Attach) wire.Attach {
	return wire.Attach{SendMode: request.SendMode, SettleSecond: request.SettleSecond, Source: request.Source, Target: request.Target}
}

func (*link) Transferred(*engine.Part) {}

func (*link) Flowed() {}

func (*link) Disposed(engine.Sent, *wire.State, bool) bool { return true }

func (link *link) Detached(ending engine.Ending) {
	link.transport.Detach(ending.Closed, nil)
	link.release()
}

// release is the last step of every link's end.
func (link *link) release() {
	connection := link.connection
	if link.temporary != "" {
		connection.client.DeleteTemporary(link.temporary)
	}
	switch successor := connection.protocol.release(&link.claim); {
	case successor == nil:
	case successor.connection == connection:
		successor.start()
	default:
		successor.connection.client.Post(successor.start)
	}
}

var kindsByCapability = map[wire.Symbol]message.Kind{
	"queue": message.Queue, capabilityTopic: message.Topic,
	"temporary-queue": message.TemporaryQueue, "temporary-topic": message.TemporaryTopic,
}

func statedKind(terminus *wire.Terminus) message.Kind {
	for _, capability := range terminus.Capabilities {
		if kind, known := kindsByCapability[capability]; known {
			return kind
		}
	}
	return message.Any
}

// destination returns what a terminus names. For a dynamic one it creates a node,
// and puts its address in the terminus.
func (link *link) destination(terminus *wire.Terminus, address string) (message.Destination, error) {
	kind := statedKind(terminus)
	if !terminus.Dynamic {
		return link.connection.withoutPrefix(address, kind), nil
	}
	if kind == message.Topic || kind == message.TemporaryTopic {
		kind = message.TemporaryTopic
	} else {
		kind = message.TemporaryQueue
	}
	name, err := link.connection.client.CreateTemporary(kind)
	link.temporary, terminus.Address = name, name
	terminus.NodeProperties = wire.Map{{
		Key: wire.Symbol("lifetime-policy"), Value: wire.Described{Descriptor: uint64(wire.DeleteOnClose), Value: []any{}},
	}}
	return message.Destination{Name: name, Kind: kind}, err
}

// withoutPrefix applies the acceptor's prefixes. As in Artemis, a stated kind wins.
func (connection *connection) withoutPrefix(address string, kind message.Kind) message.Destination {
	for _, rule := range [...]struct {
		prefixes []string
		kind     message.Kind
	}{{connection.options.AnycastPrefixes, message.Queue}, {connection.options.MulticastPrefixes, message.Topic}} {
		for _, prefix := range rule.prefixes {
			if name, found := strings.CutPrefix(address, prefix); found && name != "" {
				if kind == message.Any {
					kind = rule.kind
				}
				return message.Destination{Name: name, Kind: kind}
			}
		}
	}
	return message.Destination{Name: address, Kind: kind}
}
