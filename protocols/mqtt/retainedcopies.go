package mqtt

import (
	"crypto/sha256"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/store"
)

const (
	// digestBuckets and the two hashes below must be the same on all nodes.
	digestBuckets = 1024
	// clearedMemory is how long a cluster remembers that a topic has no value any more.
	clearedMemory = 7 * 24 * time.Hour
)

func bucketOf(topic string) int { return int(crc32.ChecksumIEEE([]byte(topic)) % digestBuckets) }

// replicate comes before the first message is added.
func (tree *retainedTree) replicate() { tree.digests = make([]uint64, digestBuckets) }

func (tree *retainedTree) replicated() bool { return tree.digests != nil }

// toggleDigest adds a message to the digest of its bucket, or takes it out again.
func (tree *retainedTree) toggleDigest(kept *keptMessage) {
	if kept != nil && tree.replicated() {
		sum := sha256.Sum256(binary.BigEndian.AppendUint64([]byte(kept.topic), kept.changedAt))
		tree.digests[bucketOf(kept.topic)] ^= binary.BigEndian.Uint64(sum[:])
	}
}

func (tree *retainedTree) currentDigests() []uint64 {
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	return slices.Clone(tree.digests)
}

// cleared returns the value that stands for none, from a moment on.
func cleared(topic string, changedAt uint64, since int64) *keptMessage {
	return &keptMessage{topic: topic, head: appendHead(nil, 0, true, nil), changedAt: changedAt, expiresAt: since + clearedMemory.Milliseconds()}
}

// merge takes another node's value, with its record, if that is the later one. The limit
// is not applied, as each node has applied it to its own clients.
func (tree *retainedTree) merge(client *core.Client, kept *keptMessage, record []byte) {
	tree.mutex.Lock()
	defer tree.mutex.Unlock()
	node := tree.reach(kept.topic)
	if node.message == nil || node.message.changedAt < kept.changedAt {
		client.Write(store.Record{Space: store.MQTTRetainedSpace, Key: kept.topic, Value: record})
		tree.put(node, kept)
	}
}

// begin moves a walk's start to now.
func (walk *retainedWalk) begin() {
	walk.tree.mutex.Lock()
	defer walk.tree.mutex.Unlock()
	walk.serial, walk.held = walk.tree.serial, false
}
