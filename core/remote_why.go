package core

import (
	"fmt"
	"slices"

	"github.com/trivium-mq/trivium/core/report"
)

// fullestFor locks. Of the cluster's own queues for an address, it returns the one with most messages, if any has some.
func (r *Remote) fullestFor(addressName string) (fullest *queue) {
	if r == nil {
		return nil
	}
	most := int64(0)
	for _, q := range r.internalQueues(func(q *queue) bool {
		_, _, own := parseInternal(q.Address)
		return own == addressName
	}) {
		q.lock()
		if count := q.total + q.schedule.count; count > most {
			fullest, most = q, count
		}
		q.unlock()
	}
	return fullest
}

// isElsewhere is knows, with the lock.
func (r *Remote) isElsewhere(name string) bool {
	if r == nil {
		return false
	}
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	return r.knows(name)
}

// isReadElsewhere locks, and reports whether a namesake on another node has a consumer.
func (r *Remote) isReadElsewhere(q *queue) bool {
	if r == nil {
		return false
	}
	r.broker.registry.mutex.RLock()
	defer r.broker.registry.mutex.RUnlock()
	return slices.ContainsFunc(r.copiesOf(q.clusterName()), func(far *remoteQueue) bool { return far.demand.any() })
}

// hasQueue locks, and reports whether an address has an anycast queue on any node.
func (r *Remote) hasQueue(addressName string) (found bool) {
	if r == nil {
		return false
	}
	all := &r.broker.registry
	all.mutex.RLock()
	defer all.mutex.RUnlock()
	r.each(r.byAddress[addressName], func(far *remoteQueue) { found = found || !far.Multicast })
	a := all.addresses[addressName]
	return found || a != nil && a.anycastQueues > 0
}

func explainElsewhere(name string) report.Why {
	return report.Why{
		Queue: report.Queue{Address: name}, Causes: []report.Cause{},
		Summary: fmt.Sprintf("%s has no queue on this node, and no message waits here for the nodes that have one. Ask those.", quoted(name)),
	}
}

// keptFromOtherNodes says why messages do not go to the consumers on other nodes.
func (e *explanation) keptFromOtherNodes() (text, remedy string) {
	q, r := e.queue, e.queue.broker.remote
	text = "The queue has no consumer here. Another node has one, but "
	switch delay := *q.policy().RedistributionDelay; {
	case !r.redistributes(q):
		return text + fmt.Sprintf("under message-load-balancing %s messages stay on their node.", r.config.MessageLoadBalancing),
			"Connect a consumer to this node, or set message-load-balancing to ON_DEMAND."
	case delay < 0:
		return text + "redistribution-delay is -1, so messages stay on their node.",
			"Connect a consumer to this node, or set redistribution-delay to 0 for the address."
	case q.remote.demandSince+delay.Milliseconds() > q.now:
		return text + fmt.Sprintf("messages first stay for the redistribution-delay of %s.", delay), "Wait, or lower redistribution-delay for the address."
	}
	return text + "has not taken these messages yet.", "Ask that node too: its consumers' selectors may not match them, or it may have no room."
}
