package mqtt

import (
	"errors"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// The names of MQTT's queues start with these.
const (
	sessionQueuePrefix = "$mqtt."
	sharedQueuePrefix  = "$share."
)

// subscription is one filter of a session. While the session has a connection,
// it is one consumer, or rests without one for lack of a permission.
type subscription struct {
	filter  string
	from    message.Destination
	options packet.Options
	kind    filterKind
	// queue is empty for a private queue and for $queue/.
	queue string
	// createdAt is zero for a subscription that was loaded.
	createdAt int64
	walk      *retainedWalk
	// left is set once it is unsubscribed.
	left bool

	connection *connection
	consumer   *core.Consumer
	// unsettled counts its deliveries in flight on this connection.
	unsettled int
	// ready says that it is in the connection's heap, ordered by nextID.
	ready  bool
	nextID uint64
}

func (s *session) newSubscription(filter string, options packet.Options) (*subscription, error) {
	kind, group, from, err := parseFilter(filter)
	if err != nil {
		return nil, err
	}
	created := &subscription{filter: filter, from: from, options: options, kind: kind}
	switch {
	case kind == sharedFilter:
		created.queue = sharedQueuePrefix + wordEscaper.Replace(group) + "." + from.Name
	case kind == ownFilter && s.stored:
		created.queue = sessionQueuePrefix + wordEscaper.Replace(s.clientID) + "." + from.Name
	}
	return created, nil
}

var wordEscaper = strings.NewReplacer(`\`, `\\`, ".", `\.`, ":", `\:`)

// source leaves no-local to the connection, because the core would empty the
// queue of a subscription that changed it.
func (sub *subscription) source() core.Source {
	source := core.Source{From: sub.from, Presettled: sub.options.QoS == 0}
	if sub.queue != "" {
		source.Subscription = sub.queue
		source.Lifetime = core.Durable
		source.Shared = sub.kind == sharedFilter
		source.BoundedWhenIdle = true
	}
	return source
}

// qosFor returns the QoS at which this subscription alone would get a message.
func (sub *subscription) qosFor(sent *envelope.Envelope) uint8 {
	switch {
	case sent.Codec == Codec:
		return min(headQoS(sent.Head), sub.options.QoS)
	case sent.Durable || sub.kind != ownFilter:
		return sub.options.QoS
	}
	return 0
}

// Ready is the core's call.
func (sub *subscription) Ready() { sub.connection.markReady(sub) }

// Ended is the core's call. MQTT cannot end one subscription, so the connection ends.
func (sub *subscription) Ended(err error) {
	sub.consumer = nil
	code := packet.AdministrativeAction
	if errors.Is(err, core.ErrForbidden) {
		code = packet.NotAuthorized
	}
	sub.connection.fail(refusal(code, "the subscription to %.200q ended: %v", sub.filter, err))
}
