package mqtt

import (
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/chain"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

const (
	// overheadBytes is about what a node or a message takes beside its own bytes.
	overheadBytes = 128
	// indexedChildren is the number of children past which a node finds them by a map.
	indexedChildren = 8
)

// retainedTree holds the retained messages, a node for each level of their topics.
type retainedTree struct {
	limitBytes int64

	mutex     sync.Mutex
	root      retainedNode
	sizeBytes int64
	// serial counts the changes.
	serial   uint64
	expiring map[*retainedNode]struct{}
	sweeper  *time.Timer

	// digests and changed are set in a cluster. See replicas.go.
	digests []uint64
	changed func(topic string)
}

// retainedNode lists its children as they were added, so that a walk can rest on any of them.
type retainedNode struct {
	parent  *retainedNode
	sibling chain.Link[retainedNode]
	below   chain.List[retainedNode]
	index   map[string]*retainedNode

	level   string
	message *keptMessage
	serial  uint64
	// walks counts those that rest here, and so keep the node in the tree.
	children, walks int32
}

func newRetainedTree(limitBytes int64) *retainedTree {
	return &retainedTree{limitBytes: limitBytes, expiring: map[*retainedNode]struct{}{}}
}

// retainedValue is a change to a topic: its record, and its message unless it is cleared.
type retainedValue struct {
	record  store.Record
	message *keptMessage
}

// newValue copies kept. An empty body clears the topic.
func (tree *retainedTree) newValue(kept *keptMessage) retainedValue {
	if len(kept.body) == 0 && !tree.replicated() {
		return retainedValue{record: store.Record{Space: store.MQTTRetainedSpace, Key: kept.topic}}
	}
	if len(kept.body) == 0 {
		kept = cleared(kept.topic, 0, nowMilliseconds())
	}
	return valueAt(*kept, uint64(time.Now().UnixNano()))
}

func valueAt(kept keptMessage, changedAt uint64) retainedValue {
	kept.changedAt = changedAt
	value := retainedValue{record: store.Record{Space: store.MQTTRetainedSpace, Key: kept.topic, Value: encodeRetained(&kept)}}
	value.message, _ = decodeRetained(kept.topic, value.record.Value)
	return value
}

// growth returns what a message would add to the tree, if that fits beside promisedBytes.
func (tree *retainedTree) growth(kept *keptMessage, promisedBytes int64) (addedBytes int64, err error) {
	if len(kept.body) == 0 && !tree.replicated() {
		return 0, nil
	}
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	node, addedBytes := &tree.root, retainedBytes(kept)
	for level := range strings.SplitSeq(kept.topic, "/") {
		if node != nil {
			node = node.child(level)
		}
		if node == nil {
			addedBytes += int64(len(level) + overheadBytes)
		}
	}
	if node != nil && node.message != nil && len(kept.body) == 0 {
		return 0, nil
	}
	if node != nil {
		addedBytes = max(addedBytes-retainedBytes(node.message), 0)
	}
	if addedBytes > 0 && tree.sizeBytes+promisedBytes+addedBytes > tree.limitBytes {
		return 0, refusal(packet.QuotaExceeded, "retained messages take their limit of %d bytes; clear some, or raise global-max-size", tree.limitBytes)
	}
	return addedBytes, nil
}

// set writes the record under the lock, so that the disk ends with the same message
// as the tree even if the sweeper runs at once.
func (tree *retainedTree) set(client *core.Client, value retainedValue) {
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	node := tree.reach(value.record.Key)
	if value.message != nil && node.message != nil && value.message.changedAt <= node.message.changedAt {
		// A clock is behind. The step is random, so that no two nodes take the same.
		value = valueAt(*value.message, node.message.changedAt+1+rand.Uint64N(1<<20))
	}
	if value.message != nil || node.message != nil {
		client.Write(value.record)
		tree.put(node, value.message)
	}
	if tree.changed != nil {
		tree.changed(value.record.Key)
	}
	tree.prune(node)
}

// get returns nil for a topic that has no message.
func (tree *retainedTree) get(topic string) *keptMessage {
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	node := &tree.root
	for level := range strings.SplitSeq(topic, "/") {
		if node = node.child(level); node == nil {
			return nil
		}
	}
	return node.message
}

// restore adds a message at start-up, whatever the limit has become.
func (tree *retainedTree) restore(kept *keptMessage) {
	tree.put(tree.reach(kept.topic), kept)
}

func retainedBytes(kept *keptMessage) int64 {
	if kept == nil {
		return 0
	}
	return int64(kept.size() + overheadBytes)
}

func (tree *retainedTree) put(node *retainedNode, kept *keptMessage) {
	tree.sizeBytes += retainedBytes(kept) - retainedBytes(node.message)
	tree.serial++
	tree.toggleDigest(node.message)
	tree.toggleDigest(kept)
	node.message, node.serial = kept, tree.serial
	if kept != nil && kept.expiresAt != 0 {
		tree.expiring[node] = struct{}{}
	} else {
		delete(tree.expiring, node)
	}
}

func (node *retainedNode) child(level string) *retainedNode {
	if node.index != nil {
		return node.index[level]
	}
	child := node.below.First()
	for child != nil && child.level != level {
		child = child.sibling.Next()
	}
	return child
}

// reach returns a topic's node, adding what is missing.
func (tree *retainedTree) reach(topic string) *retainedNode {
	node := &tree.root
	for level := range strings.SplitSeq(topic, "/") {
		child := node.child(level)
		if child == nil {
			child = node.add(strings.Clone(level))
			tree.sizeBytes += int64(len(level) + overheadBytes)
		}
		node = child
	}
	return node
}

func (node *retainedNode) add(level string) *retainedNode {
	added := &retainedNode{parent: node, level: level}
	node.below.Append(&added.sibling, added)
	if node.children++; node.index != nil {
		node.index[level] = added
	} else if node.children > indexedChildren {
		node.index = map[string]*retainedNode{}
		for child := node.below.First(); child != nil; child = child.sibling.Next() {
			node.index[child.level] = child
		}
	}
	return added
}

// prune removes a node that has no use left, and likewise those above it.
func (tree *retainedTree) prune(node *retainedNode) {
	for ; node.parent != nil && node.message == nil && node.children == 0 && node.walks == 0; node = node.parent {
		parent := node.parent
		parent.below.Remove(&node.sibling)
		delete(parent.index, node.level)
		if parent.children--; parent.children < indexedChildren/2 {
			parent.index = nil
		}
		tree.sizeBytes -= int64(len(node.level) + overheadBytes)
	}
}
