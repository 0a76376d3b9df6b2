package core

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	nodeKey     = "node"
	nodeVersion = 1
)

// nodeRecord is stored, as JSON, under nodeKey in store.NodeSpace.
type nodeRecord struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
}

// recoverState runs before any client or goroutine of the broker's.
func (b *Broker) recoverState() error {
	stored := map[string]definition{}
	err := b.store.Records(store.QueueSpace, func(name string, value []byte) (err error) {
		stored[name], err = parseDefinition(name, value)
		b.registry.lastQueueID = max(b.registry.lastQueueID, stored[name].ID)
		return err
	})
	if err != nil {
		return err
	}
	if err := cmp.Or(b.recoverNodeID(), b.duplicates.load(b.store), b.registry.addConfigured(stored), b.registry.loadAddresses()); err != nil {
		return err
	}
	for _, defined := range slices.SortedFunc(maps.Values(stored), func(a, b definition) int { return cmp.Compare(a.ID, b.ID) }) {
		if _, err := b.registry.addQueue(defined, settings.Queue{}); err != nil {
			return fmt.Errorf("stored queue %q: %w", defined.Name, err)
		}
	}
	summaries := b.store.Queues()
	for _, q := range b.registry.allQueues() {
		if err := q.recoverBacklog(summaries[q.ID]); err != nil {
			return fmt.Errorf("stored queue %q: %w", q.Name, err)
		}
	}
	return nil
}

func (b *Broker) recoverNodeID() error {
	var node nodeRecord
	err := b.store.Records(store.NodeSpace, func(_ string, value []byte) error {
		if json.Unmarshal(value, &node) != nil || node.Version != nodeVersion {
			return fmt.Errorf("the stored node id is not in format version %d", nodeVersion)
		}
		return nil
	})
	if b.nodeID = node.ID; err != nil || b.nodeID != "" {
		return err
	}
	b.nodeID = uuid.NewString()
	value, err := json.Marshal(nodeRecord{nodeVersion, b.nodeID})
	b.store.Apply(&store.Batch{Records: []store.Record{{Space: store.NodeSpace, Key: nodeKey, Value: value}}}, nil)
	return err
}

// addConfigured creates what the configuration names, and takes those queues out
// of stored. A stored queue keeps its messages whatever the configuration now says.
func (r *registry) addConfigured(stored map[string]definition) error {
	for _, configured := range r.broker.config.Addresses {
		multicast := configured.Multicast != nil ||
			configured.Anycast == nil && r.broker.policyOf(configured.Name).DefaultAddressRoutingType == settings.Multicast
		r.addAddress(configured.Name, multicast).configured = true
		if configured.Anycast != nil {
			r.addAddress(configured.Name, false)
		}
		for index, q := range slices.Concat(configured.Anycast, configured.Multicast) {
			defined := definition{
				Version: definitionVersion, Name: q.Name, Address: configured.Name, Multicast: index >= len(configured.Anycast),
				Durable: q.Durable == nil || *q.Durable, Filter: q.Filter,
			}
			if earlier, found := stored[q.Name]; found {
				// The subscriber's messages would go to the consumers of something else.
				if earlier.Subscription && (!defined.Multicast || defined.Address != earlier.Address) {
					return fmt.Errorf("address %q cannot have its configured queue: %s", configured.Name, earlier.nameTaken())
				}
				defined.ID, defined.Durable, defined.Expiring, defined.Paused = earlier.ID, true, earlier.Expiring, earlier.Paused
				if defined != earlier {
					r.broker.store.Apply(&store.Batch{Records: []store.Record{defined.record()}}, nil)
				}
				delete(stored, q.Name)
			}
			added, err := r.addQueue(defined, q)
			if err != nil {
				return err
			}
			added.configured = true
		}
	}
	return nil
}

// recoverBacklog makes each lane one span, so that no message is read before it is wanted.
func (q *queue) recoverBacklog(summary store.Summary) error {
	q.lock()
	defer q.unlock()
	for priority, rank := range summary.Ranks {
		q.addLargeBytes(rank.BodyBytes)
		if priority == store.Priorities {
			q.schedule.nextSequence = rank.NextSequence
			if q.countScheduled(rank.Count, rank.DataBytes); rank.Count > 0 {
				q.expectDue(q.now)
			}
			break
		}
		if rank.Count == 0 {
			// Links know a message by its number, so none may be used twice.
			if rank.NextSequence > 0 {
				emptied := q.lane(priority)
				emptied.next, emptied.frontier = rank.NextSequence, rank.NextSequence
			}
			continue
		}
		current, span := q.lane(priority), &node{end: rank.NextSequence, earliestExpiry: never}
		if q.Expiring {
			span.earliestExpiry = 0
		}
		current.nodes, current.next = []*node{span}, rank.NextSequence
		q.countPaged(current, rank.Count, rank.DataBytes)
		q.total, q.waiting, q.waitingBytes = q.total+rank.Count, q.waiting+rank.Count, q.waitingBytes+rank.DataBytes
	}
	if q.traits.lastValueKey != "" {
		return q.recoverLastValues()
	}
	return nil
}
