package links

import (
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/report"
	"github.com/trivium-mq/trivium/core/store"
)

func TestSpansStayFewAndCoverEveryChange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var set spans
	var keys []store.Key
	const middle = 1 << 30
	for range 5000 {
		// Acks at the head of a long backlog, and sends at its tail.
		key := store.Key{Rank: random.Uint64N(3), Sequence: random.Uint64N(50_000) + random.Uint64N(2)*2*middle}
		keys = append(keys, key)
		if set.add(key); len(set) > maxSpans {
			t.Fatalf("there are %d spans", len(set))
		}
	}
	set = set.joined(maxSpans)
	covers := func(key store.Key) bool {
		return slices.ContainsFunc(set, func(one span) bool { return !key.Less(one.from) && key.Less(one.to) })
	}
	for _, key := range keys {
		if !covers(key) {
			t.Fatalf("%v is not covered", key)
		}
	}
	if covers(store.Key{Rank: 1, Sequence: middle}) {
		t.Error("the untouched backlog would be read again")
	}
}

func TestBacklogCountsAcksBesideTheMessagesInDoubt(t *testing.T) {
	all := newChanges(new(sync.Mutex), nil)
	all.define("jobs", core.StoredQueue{ID: 1})
	for sequence := range uint64(30) {
		all.note(&store.Batch{Removals: []store.Position{{Queue: 1, Key: store.Key{Sequence: sequence}}}})
	}
	var summary store.Summary
	summary.Ranks[0].Count = 100
	for range 2 {
		all.doubt(map[store.QueueID]store.Summary{1: summary})
		var link report.Link
		if all.describe(&link); link.Backlog != 130 {
			t.Errorf("the backlog is %d", link.Backlog)
		}
	}
}
