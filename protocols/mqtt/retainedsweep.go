package mqtt

import (
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/store"
)

// startSweeping removes the expired messages once in each period.
func (tree *retainedTree) startSweeping(broker *core.Broker, period time.Duration) {
	if period <= 0 {
		return
	}
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	tree.sweeper = time.AfterFunc(period, func() {
		tree.mutex.Lock()
		defer tree.mutex.Unlock()
		if tree.sweeper == nil {
			return
		}
		if changes := tree.sweep(nowMilliseconds()); len(changes) > 0 {
			client := systemClient(broker, func() {})
			client.Write(changes...)
			client.Close(false)
		}
		tree.sweeper.Reset(period)
	})
}

func (tree *retainedTree) stopSweeping() {
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	if tree.sweeper != nil {
		tree.sweeper.Stop()
		tree.sweeper = nil
	}
}

func (tree *retainedTree) sweep(now int64) (changes []store.Record) {
	for node := range tree.expiring {
		old := node.message
		if !old.expired(now) {
			continue
		}
		value := retainedValue{record: store.Record{Space: store.MQTTRetainedSpace, Key: old.topic}}
		if len(old.body) > 0 && tree.replicated() {
			// A node that has been away must not bring back the value before it.
			value = valueAt(*cleared(old.topic, 0, old.expiresAt), old.changedAt)
		}
		changes = append(changes, value.record)
		tree.put(node, value.message)
		tree.prune(node)
	}
	return changes
}
