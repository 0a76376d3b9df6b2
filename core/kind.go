package core

import "github.com/trivium-mq/trivium/core/message"

// KindOf returns what a bare name means now, or message.Any if there is no such address.
func (c *Client) KindOf(name string) message.Kind {
	addressName, _, err := parseName(name)
	r := &c.broker.registry
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	switch a := r.addresses[addressName]; {
	case err != nil:
		return message.Any
	case a == nil:
		return c.broker.remote.kindOf(addressName)
	case a.owner != nil && a.anycast:
		return message.TemporaryQueue
	case a.owner != nil:
		return message.TemporaryTopic
	case a.anycast:
		return message.Queue
	}
	return message.Topic
}

// Unknown reports that no address or queue has a bare name.
func (c *Client) Unknown(name string) bool {
	addressName, _, err := parseName(name)
	r := &c.broker.registry
	r.mutex.RLock()
	defer r.mutex.RUnlock()
	return err == nil && r.addresses[addressName] == nil && r.queues[addressName] == nil && !c.broker.remote.knows(addressName)
}
