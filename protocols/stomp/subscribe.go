package stomp

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/convert"
	"github.com/trivium-mq/trivium/protocols/stomp/frame"
)

const (
	maxSubscriptions = 10_000
	// anonymousPrefix and the destination make the id of a subscription that has none.
	anonymousPrefix = "subscription/"
)

type ackMode uint8

const (
	autoAck ackMode = iota
	cumulativeAck
	individualAck
)

var (
	ackModes       = map[string]ackMode{"": autoAck, "auto": autoAck, "client": cumulativeAck, "client-individual": individualAck}
	durableHeaders = []string{"durable-subscription-name", "durable-subscriber-name", "activemq.subscriptionName"}
)

type subscription struct {
	session *session
	// consumer is nil once the subscription has ended.
	consumer    *core.Consumer
	id          string
	number      uint64
	destination string
	mode        ackMode
	browses     bool
	own         *temporary
	// implicit marks one that a reply-to header made.
	implicit bool

	// opening starts each of its MESSAGE frames and ends in the destination, or,
	// with namesAddress, in the prefix that each message's address follows.
	opening      []byte
	namesAddress bool

	// scheduled says that it is among the session's ready subscriptions.
	scheduled bool
	// afterSync holds its messages back until the receipt of SUBSCRIBE can go first.
	afterSync uint64
	unacked   unacked
}

func (session *session) subscribe(request *frame.Frame) error {
	destination := unpadded(request.Get("destination"))
	from, err := session.resolve(destination, request.Get("subscription-type"))
	if err != nil {
		return err
	}
	id, err := identifier(request, "id")
	if err != nil {
		return err
	}
	mode, known := ackModes[string(request.Get("ack"))]
	if !known {
		return fmt.Errorf("ack %.40q is none of auto, client and client-individual", request.Get("ack"))
	}
	added := &subscription{id: cmp.Or(id, anonymousPrefix+string(destination)), destination: string(destination), mode: mode}
	source, err := session.sourceOf(request, from, mode)
	if err != nil {
		return err
	}
	if from.own != nil {
		if implicit := session.subscriptions[from.own.private]; implicit != nil && implicit.implicit {
			// It goes last, so that a temporary topic is never without a subscription.
			delete(session.subscriptions, implicit.id)
			defer session.remove(implicit, false)
		}
	}
	if request.Get("receipt") != nil {
		added.afterSync = session.nextSync()
	}
	return session.add(added, source, from, request.Get("subscription-type"))
}

// subscribeToReplies follows RabbitMQ, whose clients name a temporary queue in
// reply-to and never send SUBSCRIBE.
func (session *session) subscribeToReplies(from target) error {
	added := &subscription{id: from.own.private, destination: from.own.private, implicit: true}
	return session.add(added, core.Source{From: from.Destination, Presettled: true}, from, nil)
}

func (session *session) sourceOf(request *frame.Frame, from target, mode ackMode) (source core.Source, err error) {
	number := func(absent int, names ...string) int {
		digits := request.Get(names...)
		if len(digits) == 0 {
			return absent
		}
		value, valid := parseNumber(digits)
		if !valid {
			err = fmt.Errorf("%s %.40q is not a whole number", names[0], digits)
		}
		return int(min(max(value, math.MinInt32), math.MaxInt32))
	}
	source = core.Source{
		From:     from.Destination,
		Selector: string(request.Get("selector")),
		NoLocal:  isTrue(request.Get("no-local", "activemq.noLocal")),
		Browse:   isTrue(request.Get("browser")),
		Priority: number(0, "consumer-priority", "activemq.priority"),
	}
	windowBytes, window := number(-1, "consumer-window-size", "activemq.prefetchSize"), number(0, "prefetch-count")
	switch {
	case err != nil:
		return source, err
	case source.Browse:
		// Only a drain tells where the queue ends.
		source.ManualCredit = true
		return source, nil
	case mode == autoAck:
		source.Presettled = true
	case windowBytes == 0:
		source.Window = 1
	default:
		source.Window, source.WindowBytes = max(window, 0), max(windowBytes, 0)
	}
	if from.Kind == message.Any || from.Kind == message.Topic {
		if source.Subscription, err = session.durableQueueOf(request); source.Subscription != "" {
			source.From.Kind, source.Lifetime = message.Topic, core.Durable
		}
	}
	return source, err
}

// durableQueueOf returns "" for a frame that names no durable subscription.
func (session *session) durableQueueOf(request *frame.Frame) (string, error) {
	name, err := identifier(request, durableHeaders...)
	switch {
	case name == "":
		return "", err
	case session.clientID == "":
		return "", errors.New("a durable subscription needs a client-id header on CONNECT")
	}
	return convert.Subscription{ClientID: session.clientID, Name: name, Durable: true}.Queue(), nil
}

func (session *session) add(added *subscription, source core.Source, from target, routingType []byte) (err error) {
	switch {
	case session.subscriptions[added.id] != nil:
		return fmt.Errorf("the subscription id %.60q is in use on this connection", added.id)
	case len(session.subscriptions) == maxSubscriptions:
		return fmt.Errorf("the limit is %d subscriptions a connection", maxSubscriptions)
	}
	if added.consumer, err = session.client.NewConsumer(source, added); err != nil {
		return err
	}
	if session.subscriptions == nil {
		session.subscriptions, session.numbered = map[string]*subscription{}, map[uint64]*subscription{}
	}
	session.lastSubscription++
	added.session, added.number, added.own = session, session.lastSubscription, from.own
	session.subscriptions[added.id], session.numbered[added.number] = added, added
	if added.own != nil {
		added.own.subscriptions++
	}
	if added.browses = source.Browse; added.browses {
		added.consumer.SetCredit(math.MaxUint32)
		added.consumer.Drain()
	}

	version, shown := session.version(), added.destination
	if added.namesAddress = strings.ContainsAny(from.Name, "*#") || strings.Contains(from.Name, "::"); added.namesAddress {
		shown = from.prefix
	}
	added.opening = frame.AppendHeader([]byte("MESSAGE\n"), version, "subscription", added.id)
	if len(routingType) > 0 {
		added.opening = frame.AppendHeader(added.opening, version, "destination-type", routingType)
	}
	added.opening = frame.AppendValue(append(added.opening, "destination:"...), version, shown)
	added.Ready()
	return nil
}

func (session *session) unsubscribe(request *frame.Frame) error {
	durable, err := session.durableQueueOf(request)
	if err != nil {
		return err
	}
	id, destination := request.Get("id"), unpadded(request.Get("destination"))
	var ended []*subscription
	switch {
	case len(id) > 0:
		if named := session.subscriptions[string(id)]; named != nil {
			ended = append(ended, named)
		}
	case len(destination) > 0:
		for _, candidate := range session.subscriptions {
			if candidate.destination == string(destination) {
				ended = append(ended, candidate)
			}
		}
	case durable == "":
		return errors.New("UNSUBSCRIBE needs an id or a destination header")
	}
	// go-stomp may end a reply subscription that no SEND has made yet.
	if len(ended) == 0 && durable == "" && !builtInPrefix(id).private {
		return fmt.Errorf("this connection has no subscription %.60q", request.Get("id", "destination"))
	}
	for _, subscription := range ended {
		session.remove(subscription, false)
		if own := subscription.own; own != nil && own.subscriptions == 0 {
			session.client.DeleteTemporary(own.destination.Name)
			delete(session.temporaries, own.private)
		}
	}
	if durable == "" {
		return nil
	}
	// The header is ignored on a queue's SUBSCRIBE, so here it may name nothing.
	if err := session.client.DeleteQueue(durable); err != nil && (len(ended) == 0 || !errors.Is(err, core.ErrNotFound)) {
		return err
	}
	return nil
}

// remove returns the subscription's unacked messages to their queue.
func (session *session) remove(removed *subscription, lost bool) {
	session.detachDownload(removed)
	removed.consumer.Close(lost)
	removed.consumer, removed.unacked = nil, unacked{}
	if session.subscriptions[removed.id] == removed {
		delete(session.subscriptions, removed.id)
	}
	delete(session.numbered, removed.number)
	if removed.own != nil {
		removed.own.subscriptions--
	}
	// Ended ones leave the list when their turn comes, and none comes while the client does not read.
	if len(session.ready.items()) > 2*len(session.subscriptions) {
		session.ready.deleteFunc(func(listed *subscription) bool { return listed.consumer == nil })
	}
}

// Ready is a part of core.ConsumerHandler.
func (subscription *subscription) Ready() {
	if !subscription.scheduled {
		subscription.scheduled = true
		subscription.session.ready.push(subscription)
	}
}

// Ended is a part of core.ConsumerHandler. STOMP cannot end one subscription alone.
func (subscription *subscription) Ended(err error) {
	if subscription.session.state == connected && subscription.consumer != nil {
		subscription.session.refuse(fmt.Errorf("the subscription %.60q has ended: %w", subscription.id, err), nil)
	}
}
