package mqtt

import (
	"slices"

	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// changeSubscriptions handles a SUBSCRIBE or an UNSUBSCRIBE.
func (c *connection) changeSubscriptions(kind packet.Type, body []byte) error {
	id, filters, err := packet.ReadFilters(kind, body, c.peer.Version, maxSubscriptions)
	if err != nil {
		return err
	}
	for _, filter := range filters {
		if filter.Options.NoLocal {
			if parsed, _, _, _ := parseFilter(filter.Text); parsed == sharedFilter {
				return refusal(packet.ProtocolError, "a shared subscription cannot be No Local")
			}
		}
	}
	c.becomeSubscriber()
	c.target.address = ""
	if len(c.unrouted) > 0 {
		c.runCore() // The client's own earlier values count as retained.
	}

	reasons := make([]packet.Reason, len(filters))
	var firstRefusal string
	for index, filter := range filters {
		if kind == packet.TypeUnsubscribe {
			reasons[index] = c.unsubscribe(filter.Text)
			continue
		}
		reasons[index] = packet.Reason(filter.Options.QoS)
		if err := c.subscribe(filter); err != nil {
			reasons[index] = reasonOf(err, packet.TopicFilterInvalid)
			if firstRefusal == "" {
				firstRefusal = err.Error()
			}
			c.protocol.broker.Log().Warn("an MQTT subscription was refused", "client", c.seat.clientID, "filter", filter.Text, "reason", err.Error())
			if c.peer.Version == packet.V31 {
				return err // Its SUBACK has no code for failure.
			}
		}
	}
	c.setMerges(len(c.session.subscriptions) > 1)
	// In a cluster, a sync also waits until the other nodes know of the subscription.
	if c.session.stored || c.protocol.cluster != nil {
		c.awaitSync()
	}
	out := c.out()
	*out = c.peer.AppendFilterAck(*out, kind+1, id, reasons, firstRefusal)
	return nil
}

func (c *connection) subscribe(filter packet.Filter) (err error) {
	c.lockOrder()
	defer c.resumeRetaining()
	defer c.pauseRetaining()
	var sub *subscription
	index, existed := c.session.find(filter.Text)
	if existed {
		sub = c.session.subscriptions[index]
		if sub.consumer == nil {
			if err := c.startConsumer(sub); err != nil {
				return err
			}
		}
		sub.options = filter.Options
	} else if sub, err = c.addSubscription(filter); err != nil {
		return err
	}
	c.retainRouted()

	handling := filter.Options.RetainHandling
	if sub.kind == ownFilter && (handling == packet.SendRetained || handling == packet.SendRetainedIfNew && !existed) {
		// The walk starts after the consumer, so that what it skips as too new arrives live.
		fresh := !existed || sub.walk != nil && sub.walk.fresh
		c.session.endWalk(sub)
		if sub.walk = c.protocol.retained.walk(sub.filter); sub.walk != nil {
			sub.walk.fresh = fresh
			c.session.walks = append(c.session.walks, sub)
			if c.protocol.cluster != nil {
				sub.walk.held, c.catchingUp = true, append(c.catchingUp, sub.walk)
			}
		}
	}
	if c.session.stored {
		c.client.Write(c.session.subscriptionRecord(sub))
		if walk := sub.walk; walk != nil && c.protocol.cluster == nil {
			// Older values may be in the session's queues, unseen until they are on disk.
			walk.held = true
			c.client.Sync(func(error) {
				if !c.finished { // Otherwise the session may have a new owner.
					walk.held, c.stirred = false, true
				}
			})
		}
	}
	return nil
}

func (c *connection) addSubscription(filter packet.Filter) (*subscription, error) {
	if len(c.session.subscriptions)+len(c.leaving) >= maxSubscriptions || c.session.filterBytes+len(filter.Text) > maxFilterBytes {
		return nil, refusal(packet.QuotaExceeded, "a session has at most %d filters, of %d bytes together", maxSubscriptions, maxFilterBytes)
	}
	sub, err := c.session.newSubscription(filter.Text, filter.Options)
	if err != nil {
		return nil, err
	}
	sub.createdAt = nowMilliseconds()
	c.protocol.join(sub)
	if err := c.startConsumer(sub); err != nil {
		if sub.kind == sharedFilter {
			c.protocol.leave(sub)
		}
		return nil, err
	}
	c.protocol.mutex.Lock()
	defer c.protocol.mutex.Unlock()
	c.session.add(sub)
	return sub, nil
}

func (c *connection) startConsumer(sub *subscription) (err error) {
	source := sub.source()
	if sub.kind != ownFilter {
		// What the client cannot take is better left to the others.
		source.Window = int(c.window)
	}
	sub.connection = c
	if sub.consumer, err = c.client.NewConsumer(source, sub); err == nil {
		c.markReady(sub)
	}
	return err
}

func (c *connection) unsubscribe(filter string) packet.Reason {
	index, found := c.session.find(filter)
	if !found {
		return packet.NoSubscriptionExisted
	}
	sub := c.session.subscriptions[index]
	c.protocol.mutex.Lock()
	c.session.remove(sub)
	c.protocol.mutex.Unlock()
	if c.session.stored {
		c.client.Write(deletion(c.session.subscriptionRecord(sub)))
	}
	if sub.kind != ownFilter && sub.unsettled > 0 {
		// Closing now would give others the messages that this client is about to ack.
		c.leaving = append(c.leaving, sub)
	} else {
		c.endSubscription(sub)
	}
	return packet.Success
}

// settled notes that a subscription has one delivery less in flight.
func (c *connection) settled(sub *subscription) {
	if sub.unsettled--; sub.unsettled == 0 && sub.left && sub.kind != ownFilter {
		c.leaving = slices.DeleteFunc(c.leaving, func(other *subscription) bool { return other == sub })
		c.endSubscription(sub)
	}
}

func (c *connection) endSubscription(sub *subscription) {
	sub.closeConsumer()
	c.protocol.leave(sub)
}

// closeConsumer counts no failed attempt, so that a device on a poor link never
// has messages dead-lettered for reconnecting.
func (sub *subscription) closeConsumer() {
	if sub.consumer != nil {
		sub.consumer.Close(false)
	}
	sub.consumer, sub.connection = nil, nil
}

func (c *connection) closeConsumers() {
	c.suspendFlights()
	if c.subscriber == nil {
		return
	}
	for _, sub := range c.leaving {
		c.endSubscription(sub)
	}
	for _, sub := range c.session.walks {
		sub.walk.held = false
	}
	for _, sub := range c.session.subscriptions {
		sub.closeConsumer()
		sub.unsettled, sub.ready = 0, false
	}
	c.setMerges(false)
	*c.subscriber = subscriber{}
}
