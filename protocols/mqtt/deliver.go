package mqtt

import (
	"container/heap"
	"math"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// subscriber is the side of a connection that sends messages to the client.
type subscriber struct {
	// ready merges the consumers by envelope id, which keeps a publisher's order across filters.
	ready readyHeap
	// merges is set while there are several consumers. newsCheckedID is the last
	// delivery for which the others were given the chance to come first.
	merges        bool
	newsCheckedID uint64
	// leaving are the ended subscriptions that still wait for acks.
	leaving []*subscription
	target  target
	// identifiers is room for those of one PUBLISH.
	identifiers []uint32

	// inFlight counts the flights of this connection, against its window.
	inFlight int
	// resends and orphans are the flights that the last connection left.
	resends []uint16
	orphans map[orphanKey]uint16

	topicAliases    map[string]uint16
	topicAliasBytes int
}

func (c *connection) becomeSubscriber() {
	if c.subscriber == nil {
		c.subscriber = new(subscriber)
	}
}

// target is what follows from the address of the latest delivery.
type target struct {
	address string
	topic   []byte
	// matches are the session's filters for the topic, if any two could overlap.
	matches []*subscription
}

// terms say how one message is sent to one session.
type terms struct {
	identifiers []uint32
	qos         uint8
	retain      bool
}

func (t *terms) identify(sub *subscription) {
	if sub.options.Identifier != 0 {
		t.identifiers = append(t.identifiers, sub.options.Identifier)
	}
}

type readyHeap []*subscription

func (h *readyHeap) Len() int           { return len(*h) }
func (h *readyHeap) Less(i, j int) bool { return (*h)[i].nextID < (*h)[j].nextID }
func (h *readyHeap) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *readyHeap) Push(sub any)       { *h = append(*h, sub.(*subscription)) }

func (h *readyHeap) Pop() any {
	last := len(*h) - 1
	sub := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return sub
}

func (c *connection) setMerges(merges bool) {
	if merges && !c.merges {
		c.protocol.merging.Add(1)
	} else if !merges && c.merges {
		c.protocol.merging.Add(-1)
	}
	c.merges = merges
}

func (c *connection) markReady(sub *subscription) {
	c.stirred = true
	if !sub.ready {
		sub.ready, sub.nextID = true, 0
		heap.Push(&c.ready, sub)
	}
}

func (c *connection) dropFirstReady() {
	c.ready[0].ready = false
	heap.Pop(&c.ready)
}

func (c *connection) windowFull() bool {
	return c.inFlight >= int(c.window) || c.session.flights.keptBytes >= maxKeptBytes
}

// stepsPerRound bounds the work that fills no buffer, such as skipping messages.
const stepsPerRound = 4096

// deliver writes messages while the socket and the client have room.
func (c *connection) deliver() {
	if !c.greeted || c.subscriber == nil {
		return
	}
	for range stepsPerRound {
		if c.closing || c.stream == nil && len(c.ready)+len(c.resends)+len(c.session.walks) == 0 {
			return
		}
		if len(c.deferred) >= maxDeferredBytes || !c.transport.Writable() || !c.deliverOne() {
			return
		}
	}
	c.stirred = true
}

func (c *connection) deliverOne() (more bool) {
	switch {
	case c.stream != nil:
		return !c.stream.placed && c.startDownload()
	case len(c.resends) > 0:
		return c.resendKept()
	case len(c.ready) == 0:
		return c.deliverRetained()
	}
	sub := c.ready[0]
	if sub.left || sub.consumer == nil {
		c.dropFirstReady()
		return true
	}
	if c.merges || len(c.session.walks) > 0 || c.windowFull() {
		next, found := sub.consumer.Peek()
		if !found {
			c.dropFirstReady()
			return true
		}
		sub.nextID = next.Envelope.ID
		if c.merges && c.news.Load() && c.newsCheckedID != sub.nextID {
			// An earlier message may be in a queue whose Ready has yet to be heard.
			c.newsCheckedID = sub.nextID
			heap.Fix(&c.ready, 0)
			c.runCore()
			return true
		}
		if heap.Fix(&c.ready, 0); c.ready[0] != sub {
			return true
		}
		if c.retainedGoFirst(sub, next.Envelope) {
			return c.deliverRetained()
		}
		if c.windowFull() && c.needsWindow(sub, next.Envelope) {
			return false
		}
	}
	delivery, found := sub.consumer.Next()
	if !found {
		c.dropFirstReady()
		return true
	}

	switch sent := delivery.Envelope; {
	case c.orphanOf(sub, sent) == nil && (c.isLocal(sub, sent) || sub.kind == ownFilter && c.session.uncover(sent.ID)):
		sub.consumer.Settle(delivery.Ticket, core.Accept)
	case sent.Large != nil:
		c.stream = &stream{download: c.client.Download(sent, Codec), sub: sub, delivery: delivery}
	default:
		head, body := sent.As(Codec)
		if c.writeDelivery(sub, &delivery, head, body, int64(len(body))) == 0 {
			sub.consumer.Settle(delivery.Ticket, core.Accept)
		}
	}
	return true
}

func (c *connection) needsWindow(sub *subscription, sent *envelope.Envelope) bool {
	if c.orphanOf(sub, sent) != nil {
		return true
	}
	if _, covered := c.session.covered[sent.ID]; covered && sub.kind == ownFilter || c.isLocal(sub, sent) {
		return false
	}
	agreed, _ := c.termsFor(sub, sent)
	return agreed.qos > 0
}

// termsFor aims the target at a message. It returns the terms of all the filters
// that match it, and how many do besides sub.
func (c *connection) termsFor(sub *subscription, sent *envelope.Envelope) (agreed terms, others int) {
	if target := &c.target; target.address != sent.Address {
		target.address, target.topic, target.matches = sent.Address, appendTopic(target.topic[:0], sent.Address, false), target.matches[:0]
		if c.session.wildcards > 0 && len(c.session.subscriptions) > 1 {
			target.matches = appendMatches(target.matches, c.session.subscriptions, 0, target.topic, false)
		}
	}
	agreed = terms{identifiers: c.identifiers[:0], qos: sub.qosFor(sent), retain: sub.options.RetainAsPublished}
	agreed.identify(sub)
	if sub.kind == ownFilter {
		for _, other := range c.target.matches {
			if other != sub && c.wants(other, sent) {
				others++
				agreed.qos = max(agreed.qos, other.qosFor(sent))
				agreed.retain = agreed.retain || other.options.RetainAsPublished
				agreed.identify(other)
			}
		}
	}
	c.identifiers = agreed.identifiers
	agreed.retain = agreed.retain && sent.Codec == Codec && headRetain(sent.Head)
	return agreed, others
}

// startDownload writes the start of a large message, once its head is known.
func (c *connection) startDownload() (more bool) {
	current := c.stream
	head, bodyBytes, ready, err := current.download.Head()
	switch {
	case current.sub.left || current.sub.consumer == nil:
		c.endStream()
	case err != nil:
		current.sub.consumer.Settle(current.delivery.Ticket, core.Fail)
		c.protocol.broker.Log().Warn("a large message could not be read for an MQTT client", "client", c.seat.clientID, "reason", err.Error())
		c.endStream()
	case !ready:
		return false
	default:
		qos := c.writeDelivery(current.sub, &current.delivery, head, nil, bodyBytes)
		if qos == notWritten {
			c.endStream()
			break
		}
		if qos > 0 {
			current.sub = nil
		}
		current.placed, current.offset, c.stirred = true, len(c.deferred), true
	}
	return true
}

const notWritten = -1

// writeDelivery writes a PUBLISH, but for a large payload, and returns its QoS.
// At QoS 0 the caller settles the delivery.
func (c *connection) writeDelivery(sub *subscription, delivery *core.Delivery, head, body []byte, bodyBytes int64) (qos int) {
	sent := delivery.Envelope
	agreed, others := c.termsFor(sub, sent)
	orphan := c.orphanOf(sub, sent)
	if orphan != nil {
		agreed.qos = orphan.qos
		delete(c.orphans, orphanKey{sub, sent.ID})
	} else if others > 0 {
		c.session.cover(sent.ID, others)
	}
	publish := agreed.publish(c.target.topic, head, sent.ExpiresAt)
	if !publish.Fits(c.peer.Version, bodyBytes, c.peer.MaxPacketBytes) {
		const reason = "it is over the MQTT client's maximum packet size"
		if sub.kind == ownFilter {
			sub.consumer.Discard(delivery.Ticket, reason)
		} else {
			sub.consumer.Reject(delivery.Ticket, reason)
		}
		if orphan != nil {
			c.giveUp(orphan)
		}
		return notWritten
	}
	switch {
	case orphan != nil:
		publish.ID, publish.Duplicate = orphan.id, true
		c.attach(orphan, sub, delivery)
	case agreed.qos == 2 && sub.kind != ownFilter && c.session.stored && sent.Large == nil:
		// Once begun, a QoS 2 delivery stays with its client [MQTT-4.8.2-5], so it
		// moves from the shared queue into the session.
		started := c.startKeptFlight(&keptMessage{topic: string(c.target.topic), head: head, body: body, expiresAt: sent.ExpiresAt}, agreed, sharedChargeBytes)
		c.acceptAndStore(sub, delivery.Ticket, started)
		publish.ID = started.id
	case agreed.qos > 0:
		publish.ID = c.startFlight(sub, delivery, agreed.qos)
	}
	c.writePublish(&publish, body, bodyBytes)
	return int(agreed.qos)
}

func (t *terms) publish(topic, head []byte, expiresAt int64) packet.Publish {
	publish := packet.Publish{Topic: topic, Properties: headProperties(head), SubscriptionIDs: t.identifiers, QoS: t.qos, Retain: t.retain}
	if expiresAt != 0 {
		publish.ExpirySeconds = uint32(min(max((expiresAt-nowMilliseconds()+999)/1000, 1), math.MaxUint32))
	}
	return publish
}

// writePublish writes a PUBLISH that fits, with as much of its payload as is in memory.
func (c *connection) writePublish(publish *packet.Publish, body []byte, bodyBytes int64) {
	if c.aliasLimit > 0 {
		c.useAlias(publish, bodyBytes)
	}
	if len(body) > chunkBytes {
		c.deferred = publish.Append(c.deferred, c.peer.Version, len(body))
		c.stream, c.stirred = &stream{rest: body, placed: true, offset: len(c.deferred)}, true
		return
	}
	out := c.out()
	*out = append(publish.Append(*out, c.peer.Version, int(bodyBytes)), body...)
}

// useAlias gives aliases to the first topics that the client is sent.
func (c *connection) useAlias(publish *packet.Publish, bodyBytes int64) {
	aliased := *publish
	alias, known := c.topicAliases[string(publish.Topic)]
	if known {
		aliased.Topic = nil
	} else if alias = uint16(len(c.topicAliases) + 1); alias > c.aliasLimit || c.topicAliasBytes+len(publish.Topic) > maxAliasBytes {
		return
	}
	if aliased.Alias = alias; !aliased.Fits(c.peer.Version, bodyBytes, c.peer.MaxPacketBytes) {
		return
	}
	if !known {
		if c.topicAliases == nil {
			c.topicAliases = map[string]uint16{}
		}
		c.topicAliases[string(publish.Topic)] = alias
		c.topicAliasBytes += len(publish.Topic)
	}
	*publish = aliased
}

// retainedGoFirst places the retained messages in the stream where the SUBSCRIBE
// was: after what was already waiting, and before all that came later.
func (c *connection) retainedGoFirst(sub *subscription, next *envelope.Envelope) bool {
	return len(c.session.walks) > 0 && (sub.walk != nil && sub.walk.fresh || next.ArrivedAt > c.session.walks[0].walk.startedAt)
}

func (c *connection) deliverRetained() (more bool) {
	sub := c.session.walks[0]
	if sub.walk.held || sub.options.QoS > 0 && c.windowFull() {
		return false
	}
	kept, done := sub.walk.next()
	if done {
		c.session.endWalk(sub)
		return true
	}
	if kept == nil {
		c.stirred = true
		return false
	}
	agreed := terms{identifiers: c.identifiers[:0], qos: min(headQoS(kept.head), sub.options.QoS), retain: true}
	agreed.identify(sub)
	if publish, fits := c.prepareKept(kept, agreed); fits {
		if agreed.qos > 0 {
			started := c.startKeptFlight(kept, agreed, 0)
			c.storeFlight(started)
			publish.ID = started.id
		}
		c.writePublish(&publish, kept.body, int64(len(kept.body)))
	}
	return true
}

func (c *connection) prepareKept(kept *keptMessage, agreed terms) (publish packet.Publish, fits bool) {
	c.target.address, c.target.topic = "", append(c.target.topic[:0], kept.topic...)
	publish = agreed.publish(c.target.topic, kept.head, kept.expiresAt)
	if fits = publish.Fits(c.peer.Version, int64(len(kept.body)), c.peer.MaxPacketBytes); !fits {
		c.protocol.broker.Log().Warn("a message is over an MQTT client's maximum packet size", "client", c.seat.clientID, "topic", kept.topic)
	}
	return publish, fits
}
