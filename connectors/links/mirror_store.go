package links

import (
	"bytes"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// A mirror's target must find the copy of a message from its key at the source, and
// the other way round, with no memory for each. So for each queue and source it has
// an index: two queues of the store that the core knows nothing of.
//
//	forward    key: the source's    data: the mark here, the id there
//	backward   key: the copy's      data: the mark there, the id here
//
// A copy carries its origin in the place of its sender, and whichever batch stores
// it gains those two entries. That includes the core's own, which moves a scheduled
// message when it is due.
//
//	origin:  "\x00mirror"  index  mark at the source  trail
//
// The trail is the brokers that the message has been on, which keeps it from going round.
const (
	indexVersion = 1
	originPrefix = "\x00mirror"
	// firstIndexID is far above any queue's.
	firstIndexID = 1 << 62
)

// index is stored, as JSON, in store.MirrorSpace. It never changes.
type index struct {
	Version int `json:"version"`
	// Forward is random, so that no client can pass a message off as a copy. Backward is the next.
	Forward store.QueueID `json:"id"`
	Source  string        `json:"source"`
	Name    string        `json:"name"`
	Queue   store.QueueID `json:"queue"`
	// Created says that the queue was made for this source.
	Created bool `json:"created,omitempty"`
}

func (kept *index) backward() store.QueueID { return kept.Forward + 1 }

func (kept *index) key() string { return strconv.FormatUint(uint64(kept.Forward), 36) }

// pairing is an entry of an index, in either direction.
type pairing struct{ here, there core.Mark }

func readPairing(entry store.Entry, forward bool) pairing {
	in := fields{rest: entry.Data}
	named, own := in.mark(), core.Mark{Key: entry.Key, ID: in.number()}
	if forward {
		return pairing{here: named, there: own}
	}
	return pairing{here: own, there: named}
}

type origin struct {
	index *index
	mark  core.Mark
	trail []byte
}

func (from origin) sender() string {
	return string(append(appendMark(appendNumbers([]byte(originPrefix), uint64(from.index.Forward)), from.mark), from.trail...))
}

// readOrigin returns one with no index unless the sender is that of a copy in the queue of these indexes.
func readOrigin(sender []byte, indexes []*index) (from origin) {
	rest, found := bytes.CutPrefix(sender, []byte(originPrefix))
	if !found {
		return from
	}
	in := fields{rest: rest}
	id, mark := store.QueueID(in.number()), in.mark()
	if at := slices.IndexFunc(indexes, func(one *index) bool { return one.Forward == id }); at >= 0 && !in.failed {
		return origin{indexes[at], mark, in.rest}
	}
	return from
}

// TrackedStore is a store that tells this broker's mirrors what has changed, and
// keeps the indexes of the copies from other brokers.
type TrackedStore struct {
	store.Store
	// active is set once there is a mirror or an index.
	active  atomic.Bool
	loadErr error

	// mutex is held through Apply, so that a change is noted before it can be confirmed, and read after it is made.
	mutex   sync.Mutex
	mirrors []*changes
	// indexes are by their queue. The lists are replaced, never changed.
	indexes map[store.QueueID][]*index
}

// Track returns the store to open the core on. Start reports any error.
func Track(inner store.Store) *TrackedStore {
	tracked := &TrackedStore{Store: inner, indexes: map[store.QueueID][]*index{}}
	tracked.loadErr = inner.Records(store.MirrorSpace, func(_ string, value []byte) error {
		loaded := new(index)
		if json.Unmarshal(value, loaded) != nil || loaded.Version != indexVersion {
			return fmt.Errorf("a mirror's stored index is not in format version %d", indexVersion)
		}
		tracked.indexes[loaded.Queue] = append(tracked.indexes[loaded.Queue], loaded)
		tracked.active.Store(true)
		return nil
	})
	return tracked
}

// Apply implements store.Store.
func (tracked *TrackedStore) Apply(batch *store.Batch, done func(error)) {
	if !tracked.active.Load() {
		tracked.Store.Apply(batch, done)
		return
	}
	tracked.mutex.Lock()
	defer tracked.mutex.Unlock()
	for _, mirror := range tracked.mirrors {
		mirror.note(batch)
	}
	if len(tracked.indexes) > 0 {
		batch = tracked.withIndexes(batch)
	}
	tracked.Store.Apply(batch, done)
}

func (tracked *TrackedStore) withIndexes(batch *store.Batch) *store.Batch {
	whole := *batch
	whole.Messages, whole.Records, whole.DroppedQueues = slices.Clip(batch.Messages), slices.Clip(batch.Records), slices.Clip(batch.DroppedQueues)
	for at := range batch.Messages {
		stored := &batch.Messages[at]
		if len(stored.Placements) != 1 {
			continue
		}
		placed := stored.Placements[0]
		id, sender := envelope.Peek(stored.Parts[0])
		from := readOrigin(sender, tracked.indexes[placed.Queue])
		if from.index == nil {
			continue
		}
		here := core.Mark{Key: placed.Key, ID: id}
		whole.Messages = append(whole.Messages, indexEntry(from.index.Forward, from.mark, here))
		// A scheduled copy leaves its key when it is due, which must not pass for an ack.
		if here.Key.Rank < store.Priorities {
			whole.Messages = append(whole.Messages, indexEntry(from.index.backward(), here, from.mark))
		}
	}
	for _, dropped := range batch.DroppedQueues {
		for _, one := range tracked.indexes[dropped] {
			one.drop(&whole)
		}
		delete(tracked.indexes, dropped)
	}
	return &whole
}

func indexEntry(queue store.QueueID, own, named core.Mark) store.Message {
	return store.Message{
		Parts:      [3][]byte{appendNumbers(appendMark(make([]byte, 0, 32), named), own.ID)},
		Placements: []store.Placement{{Position: store.Position{Queue: queue, Key: own.Key}}},
	}
}

func (kept *index) drop(batch *store.Batch) {
	batch.DroppedQueues = append(batch.DroppedQueues, kept.Forward, kept.backward())
	batch.Records = append(batch.Records, store.Record{Space: store.MirrorSpace, Key: kept.key()})
}

func (tracked *TrackedStore) indexesOf(queue store.QueueID) []*index {
	tracked.mutex.Lock()
	defer tracked.mutex.Unlock()
	return tracked.indexes[queue]
}

// RemembersCopies implements core.CopyIndex.
func (tracked *TrackedStore) RemembersCopies(queue store.QueueID) bool {
	return slices.ContainsFunc(tracked.indexesOf(queue), func(kept *index) bool {
		entries, _, err := tracked.Scan(kept.Forward, everything.from, everything.to, store.Limit{Count: 1, Bytes: 1})
		return err != nil || len(entries) > 0
	})
}

func indexFrom(source string, indexes []*index) *index {
	if at := slices.IndexFunc(indexes, func(one *index) bool { return one.Source == source }); at >= 0 {
		return indexes[at]
	}
	return nil
}

// copiedFrom names the queues that have copies from a source.
func (tracked *TrackedStore) copiedFrom(source string) (names []string) {
	tracked.mutex.Lock()
	defer tracked.mutex.Unlock()
	for _, indexes := range tracked.indexes {
		if found := indexFrom(source, indexes); found != nil {
			names = append(names, found.Name)
		}
	}
	return names
}

func (tracked *TrackedStore) addIndex(added *index) {
	var random [8]byte
	_, _ = rand.Read(random[:])
	added.Version, added.Forward = indexVersion, firstIndexID|store.QueueID(binary.BigEndian.Uint64(random[:])>>3<<1)
	// Nothing in an index can fail to encode.
	value, _ := json.Marshal(added)
	tracked.mutex.Lock()
	defer tracked.mutex.Unlock()
	tracked.active.Store(true)
	tracked.indexes[added.Queue] = append(slices.Clip(tracked.indexes[added.Queue]), added)
	tracked.Store.Apply(&store.Batch{
		CreatedQueues: []store.QueueID{added.Forward, added.backward()},
		Records:       []store.Record{{Space: store.MirrorSpace, Key: added.key(), Value: value}},
	}, nil)
}

func (tracked *TrackedStore) dropIndex(dropped *index) {
	tracked.mutex.Lock()
	defer tracked.mutex.Unlock()
	left := slices.DeleteFunc(slices.Clone(tracked.indexes[dropped.Queue]), func(one *index) bool { return one == dropped })
	if tracked.indexes[dropped.Queue] = left; len(left) == 0 {
		delete(tracked.indexes, dropped.Queue)
	}
	var batch store.Batch
	dropped.drop(&batch)
	tracked.Store.Apply(&batch, nil)
}

// follow starts to note the changes for a mirror, to which all that is stored is new.
func (tracked *TrackedStore) follow(filter []string) (*changes, error) {
	followed := newChanges(&tracked.mutex, filter)
	tracked.mutex.Lock()
	tracked.active.Store(true)
	tracked.mirrors = append(tracked.mirrors, followed)
	tracked.mutex.Unlock()
	err := tracked.Records(store.QueueSpace, func(name string, value []byte) error {
		stored, err := core.ParseStoredQueue(name, value)
		tracked.mutex.Lock()
		defer tracked.mutex.Unlock()
		if followed.byName[name] == nil {
			followed.define(name, stored)
		}
		return err
	})
	followed.doubt(tracked.Queues())
	return followed, err
}
