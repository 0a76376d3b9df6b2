package amqp

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/amqp/wire"
	"github.com/trivium-mq/trivium/protocols/convert"
)

const (
	capabilityTopic  wire.Symbol = "topic"
	capabilityShared wire.Symbol = "shared"
	capabilityGlobal wire.Symbol = "global"

	distributionCopy wire.Symbol = "copy"
	expiryNever      wire.Symbol = "never"
	// durableUnsettledState is the terminus durability that JMS asks for.
	durableUnsettledState = 2

	priorityParameter = "?consumer-priority="
)

// source returns what a receiver's attach asks of the core, and leaves in the
// attach's source only the filters that are understood.
func (link *link) source(request *wire.Attach) (source core.Source, err error) {
	terminus := request.Source
	address, priority, hasPriority := strings.Cut(terminus.Address, priorityParameter)
	if address == "" && !terminus.Dynamic {
		return source, wire.Errorf(wire.InvalidField, "a source needs an address")
	}
	if hasPriority {
		if source.Priority, err = strconv.Atoi(priority); err != nil {
			return source, wire.Errorf(wire.InvalidField, "consumer-priority %q is not a whole number", priority)
		}
	}
	if number, ok := wire.Value(wire.Append(nil, request.Properties.Get("priority"))).Integer(); ok {
		source.Priority = int(min(max(number, math.MinInt32), math.MaxInt32))
	}
	if err := readFilters(terminus, &source); err != nil {
		return source, err
	}
	if source.From, err = link.destination(terminus, address); err != nil {
		return source, err
	}
	shared := slices.Contains(terminus.Capabilities, capabilityShared)
	if shared {
		source.From.Kind = cmp.Or(source.From.Kind, message.Topic)
	}
	kind := source.From.Kind
	// JMS marks its subscriptions as copies too.
	source.Browse = terminus.DistributionMode == distributionCopy && terminus.Durable == 0 &&
		kind != message.Topic && kind != message.TemporaryTopic
	if kind == message.Queue || kind == message.TemporaryQueue || namesQueue(source.From) || (terminus.Durable == 0 && !shared) {
		return source, nil
	}
	// This is Proton's DurableSubscription, for which Artemis makes a topic.
	if kind == message.Any && terminus.ExpiryPolicy == expiryNever && link.connection.client.Unknown(source.From.Name) {
		source.From.Kind = message.Topic
	}
	source.Shared, source.Lifetime = shared, core.Volatile
	if terminus.Durable != 0 {
		source.Lifetime = core.Durable
	}
	source.Subscription = subscriptionName(link.connection.containerID, request.Name, terminus.Capabilities, terminus.Durable != 0)
	return source, nil
}

func namesQueue(from message.Destination) bool { return strings.Contains(from.Name, "::") }

// readFilters goes by descriptor: clients do not agree on the keys.
func readFilters(terminus *wire.Terminus, source *core.Source) error {
	var understood wire.Map
	for _, pair := range terminus.Filters {
		filter, _ := pair.Value.(wire.Described)
		switch filter.Code() {
		case wire.SelectorFilter:
			selector, ok := filter.Value.(string)
			if !ok || source.Selector != "" {
				return wire.Errorf(wire.InvalidField, "a source takes one selector, which is a string")
			}
			source.Selector = selector
		case wire.NoLocalFilter:
			source.NoLocal = true
		default:
			continue
		}
		understood = append(understood, pair)
	}
	terminus.Filters = understood
	return nil
}

func selectorFilter(selector string) wire.Pair {
	return wire.Pair{Key: wire.Symbol("jms-selector"), Value: wire.Described{Descriptor: uint64(wire.SelectorFilter), Value: selector}}
}

func isNoLocal(pair wire.Pair) bool {
	filter, _ := pair.Value.(wire.Described)
	return filter.Code() == wire.NoLocalFilter
}

// subscriptionName returns Artemis's name for a subscription's queue.
func subscriptionName(containerID, linkName string, capabilities []wire.Symbol, durable bool) string {
	shared := slices.Contains(capabilities, capabilityShared)
	if shared {
		// JMS numbers the links of one subscription after a bar.
		linkName, _, _ = strings.Cut(linkName, "|")
	}
	global := shared && slices.Contains(capabilities, capabilityGlobal)
	return convert.Subscription{ClientID: containerID, Name: linkName, Durable: durable, Global: global}.Queue()
}

// recoverSource serves an attach with no source, which asks for the durable
// subscription of the link's name. JMS does that to unsubscribe.
func (link *link) recoverSource(request *wire.Attach) (core.Source, error) {
	name := subscriptionName(link.connection.containerID, request.Name, request.Desired, true)
	source, found := link.connection.client.FindSubscription(name)
	if !found {
		return source, wire.Errorf(wire.NotFound, "there is no durable subscription %q", name)
	}
	source.Subscription = name
	terminus := &wire.Terminus{
		Address: source.From.Name, Durable: durableUnsettledState, ExpiryPolicy: expiryNever,
		DistributionMode: distributionCopy, Capabilities: []wire.Symbol{capabilityTopic},
	}
	if source.Shared {
		terminus.Capabilities = append(terminus.Capabilities, capabilityShared)
	}
	if slices.Contains(request.Desired, capabilityGlobal) {
		terminus.Capabilities = append(terminus.Capabilities, capabilityGlobal)
	}
	if source.Selector != "" {
		terminus.Filters = append(terminus.Filters, selectorFilter(source.Selector))
	}
	if source.NoLocal {
		terminus.Filters = append(terminus.Filters, wire.Pair{
			Key: wire.Symbol("no-local"), Value: wire.Described{Descriptor: uint64(wire.NoLocalFilter), Value: []any{}},
		})
	}
	request.Source = terminus
	return source, nil
}
