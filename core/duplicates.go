package core

import (
	"cmp"
	"container/list"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
)

// A stored duplicate id:
//
//	key    digest of the address (16 bytes), digest of the id (16 bytes)
//	value  version (1 byte), the message's identifier (8 bytes, big-endian), for the order
const (
	duplicateVersion = 1
	digestBytes      = 16
	// maxDuplicateIDs bounds the caches of all addresses together.
	maxDuplicateIDs = 1_000_000
)

type digest [digestBytes]byte

func digestOf(text string) digest {
	sum := sha256.Sum256([]byte(text))
	return digest(sum[:digestBytes])
}

// duplicates remembers the latest duplicate ids of each address.
type duplicates struct {
	mutex  sync.Mutex
	known  map[[2]digest]*duplicateID
	caches map[digest]*list.Element
	// recency holds each address's *idCache, the least recently used first.
	recency list.List
	total   int
}

type idCache struct {
	address digest
	ids     []*duplicateID
}

type duplicateID struct {
	key    [2]digest
	stored bool
	// claimant is the plan that has the message, until that is safe or refused.
	claimant *plan
}

func (id *duplicateID) record(value []byte) store.Record {
	return store.Record{Space: store.DuplicateSpace, Key: string(id.key[0][:]) + string(id.key[1][:]), Value: value}
}

type novelty int

const (
	novel novelty = iota
	repeated
	// undecided means that the first message is still on its way to the disk.
	undecided
)

// claim checks an id, and enters a new one along with the plan's batch.
func (all *duplicates) claim(p *plan, path *route, id string, messageID uint64, durable bool) novelty {
	size := *path.policy.IDCacheSize
	if id == "" || size <= 0 {
		return novel
	}
	added := &duplicateID{key: [2]digest{digestOf(path.address), digestOf(id)}, stored: durable && p.broker.persistent, claimant: p}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if earlier := all.known[added.key]; earlier != nil {
		if earlier.claimant != nil && earlier.claimant != p {
			return undecided
		}
		return repeated
	}
	cache := all.add(added)
	p.claims = append(p.claims, added)
	if added.stored {
		p.addRecords([]store.Record{added.record(binary.BigEndian.AppendUint64([]byte{duplicateVersion}, messageID))})
	}
	for len(cache.ids) > size {
		all.forgetOldest(p, cache)
	}
	for all.total > maxDuplicateIDs {
		idlest, _ := all.recency.Front().Value.(*idCache)
		all.forgetOldest(p, idlest)
	}
	return novel
}

func (all *duplicates) add(id *duplicateID) *idCache {
	if all.known == nil {
		all.known, all.caches = map[[2]digest]*duplicateID{}, map[digest]*list.Element{}
	}
	element := all.caches[id.key[0]]
	if element == nil {
		element = all.recency.PushBack(&idCache{address: id.key[0]})
		all.caches[id.key[0]] = element
	}
	all.recency.MoveToBack(element)
	cache, _ := element.Value.(*idCache)
	cache.ids = append(cache.ids, id)
	all.known[id.key] = id
	all.total++
	return cache
}

func (all *duplicates) forgetOldest(p *plan, cache *idCache) {
	oldest := cache.ids[0]
	cache.ids[0], cache.ids = nil, cache.ids[1:]
	all.total--
	if all.known[oldest.key] == oldest {
		delete(all.known, oldest.key)
		if oldest.stored {
			p.batch.Records = append(p.batch.Records, oldest.record(nil))
		}
	}
	if len(cache.ids) == 0 {
		all.recency.Remove(all.caches[cache.address])
		delete(all.caches, cache.address)
	}
}

// settleClaims forgets the ids of refused messages, so that they can be sent again.
func (all *duplicates) settleClaims(claims []*duplicateID, safe bool) {
	if len(claims) == 0 {
		return
	}
	all.mutex.Lock()
	defer all.mutex.Unlock()
	for _, id := range claims {
		id.claimant = nil
		if !safe && all.known[id.key] == id {
			delete(all.known, id.key)
		}
	}
}

func (all *duplicates) load(from store.Store) error {
	type storedID struct {
		key   [2]digest
		order uint64
	}
	var found []storedID
	err := from.Records(store.DuplicateSpace, func(key string, value []byte) error {
		if len(key) != 2*digestBytes || len(value) != 9 || value[0] != duplicateVersion {
			return fmt.Errorf("a stored duplicate id is not in format version %d", duplicateVersion)
		}
		both := []byte(key)
		found = append(found, storedID{[2]digest{digest(both), digest(both[digestBytes:])}, binary.BigEndian.Uint64(value[1:])})
		return nil
	})
	slices.SortFunc(found, func(a, b storedID) int { return cmp.Compare(a.order, b.order) })
	for _, one := range found {
		all.add(&duplicateID{key: one.key, stored: true})
	}
	return err
}
