package core

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/core/store"
)

const definitionVersion = 1

// definition is what a queue is. That of a durable queue is stored, as JSON, under
// its name in store.QueueSpace.
type definition struct {
	Version   int           `json:"version"`
	ID        store.QueueID `json:"id"`
	Name      string        `json:"name"`
	Address   string        `json:"address"`
	Multicast bool          `json:"multicast,omitempty"`
	Durable   bool          `json:"-"`
	Filter    string        `json:"filter,omitempty"`
	// AutoCreated lets the queue be deleted when it is not used.
	AutoCreated bool `json:"auto-created,omitempty"`
	// Owner is the user whose client created the queue.
	Owner  string `json:"owner,omitempty"`
	Paused bool   `json:"paused,omitempty"`
	// Expiring says that the backlog found at a restart may hold messages that expire.
	Expiring bool `json:"expiring,omitempty"`

	// Subscription marks a queue made by a Source, whose fields these are.
	Subscription    bool     `json:"subscription,omitempty"`
	Lifetime        Lifetime `json:"lifetime,omitempty"`
	Shared          bool     `json:"shared,omitempty"`
	BoundedWhenIdle bool     `json:"bounded-when-idle,omitempty"`
	// NoLocal is the client id whose own messages stay out.
	NoLocal string `json:"no-local,omitempty"`
}

func (defined *definition) kind() message.Kind {
	if defined.Multicast {
		return message.Topic
	}
	return message.Queue
}

// nameTaken tells one who wants this queue's name for another why that cannot be.
func (defined *definition) nameTaken() string {
	holder, wayOut := "a queue of the "+typeWord(defined.Multicast), "delete that queue"
	if defined.Subscription {
		holder, wayOut = "a subscription to the topic", "end that subscription"
	}
	return fmt.Sprintf("the name %.200q belongs to %s %.200q, and all queues and subscriptions share one set of names; choose another name, or %s",
		defined.Name, holder, defined.Address, wayOut)
}

func (defined *definition) record() store.Record {
	// Nothing in a definition can fail to encode.
	value, _ := json.Marshal(defined)
	return store.Record{Space: store.QueueSpace, Key: defined.Name, Value: value}
}

func parseDefinition(name string, value []byte) (definition, error) {
	defined := definition{Durable: true}
	if err := json.Unmarshal(value, &defined); err != nil {
		return defined, fmt.Errorf("the stored definition of queue %q is damaged: %w", name, err)
	}
	if defined.Version != definitionVersion {
		return defined, fmt.Errorf("queue %q is stored in format version %d, and this broker reads version %d", name, defined.Version, definitionVersion)
	}
	return defined, nil
}

func (q *queue) storeDefinition() {
	if q.Durable {
		batch := q.changesFor(storedFlag)
		batch.Records = append(batch.Records, q.record())
	}
}

func (q *queue) noteExpiring() {
	if !q.Expiring {
		q.Expiring = true
		q.storeDefinition()
	}
}

// traits are how a queue behaves. They come from the configuration at each start.
type traits struct {
	// shared says that consumers may compete for the messages.
	shared, exclusive, groupRebalance    bool
	maxConsumers, ringSize, groupBuckets int
	lastValueKey, groupFirstKey          string
}

func newTraits(defined definition, configured settings.Queue, rules *policy) traits {
	result := traits{
		shared:         !defined.Subscription || defined.Shared,
		exclusive:      *cmp.Or(configured.Exclusive, rules.DefaultExclusiveQueue),
		groupRebalance: *cmp.Or(configured.GroupRebalance, rules.DefaultGroupRebalance),
		maxConsumers:   *cmp.Or(configured.MaxConsumers, rules.DefaultMaxConsumers),
		ringSize:       *cmp.Or(configured.RingSize, rules.DefaultRingSize),
		groupBuckets:   *cmp.Or(configured.GroupBuckets, rules.DefaultGroupBuckets),
		lastValueKey:   *cmp.Or(configured.LastValueKey, rules.DefaultLastValueKey),
		groupFirstKey:  *cmp.Or(configured.GroupFirstKey, rules.DefaultGroupFirstKey),
	}
	if result.lastValueKey == "" && *cmp.Or(configured.LastValue, rules.DefaultLastValueQueue) {
		result.lastValueKey = envelope.LastValueProperty
	}
	return result
}
