package journal

import (
	"math"

	"github.com/trivium-mq/trivium/core/store"
)

// A shard's page lists its queues, then its bodies:
//
//	shard = | count | count × queue | count | count × body |
//	queue = | id | count | count × rank | count | count × leaf |
//	rank  = | rank, 10 for all scheduled | entries | data bytes | body bytes | next sequence |
//	leaf  = | first rank | first sequence | entries | page's extent | lowest address | highest address |
//	body  = | id | size | entries |
func appendShard(out []byte, s *shard) []byte {
	out = appendNumbers(out, uint64(len(s.queues)))
	for id, q := range s.queues {
		out = appendNumbers(out, uint64(id), uint64(len(q.ranks)))
		for _, r := range q.ranks {
			out = appendNumbers(out, r.rank, uint64(r.Count), uint64(r.DataBytes), uint64(r.BodyBytes), r.NextSequence)
		}
		out = appendNumbers(out, uint64(len(q.leaves)))
		for _, l := range q.leaves {
			out = appendNumbers(out, l.first.Rank, l.first.Sequence, uint64(l.count))
			out = appendNumbers(appendExtent(out, l.page), l.lowest, l.highest)
		}
	}
	out = appendNumbers(out, uint64(len(s.bodies)))
	for id, used := range s.bodies {
		out = appendNumbers(out, id, uint64(used.size), uint64(used.entries))
	}
	return out
}

func (x *index) parseShard(s *shard, page []byte) error {
	in := &decoder{rest: page}
	for count := in.count(); count > 0 && !in.failed; count-- {
		x.parseQueue(in, x.addQueue(s, store.QueueID(in.number())))
	}
	for count := in.count(); count > 0 && !in.failed; count-- {
		id, size := in.number(), in.number63()
		x.useBody(id, size).entries = in.number63()
	}
	s.dirty = false
	return in.finish()
}

func (x *index) parseQueue(in *decoder, q *queue) {
	for range in.atMost(store.Priorities + 1) {
		rank := q.rank(in.atMost(store.Priorities))
		*rank = store.RankSummary{Count: in.number63(), DataBytes: in.number63(), BodyBytes: in.number63(), NextSequence: in.number()}
	}
	for count := in.count(); count > 0 && !in.failed; count-- {
		l := &leaf{
			owner: q, first: store.Key{Rank: in.number(), Sequence: in.number()}, count: int32(in.atMost(maxLeafEntries)),
			page: in.extent(), lowest: in.number(), highest: in.number(),
		}
		if l.count == 0 || l.dirty() || len(q.leaves) > 0 && !q.leaves[len(q.leaves)-1].first.Less(l.first) {
			in.fail()
			return
		}
		q.leaves = append(q.leaves, l)
		x.leafCount++
		x.leafPageBytes += uint64(l.page.size)
	}
}

// The root is the page that the manifest names. It lists the shards that are not
// empty, then the segments that hold anything live besides the root itself:
//
//	root    = | count | count × shard | count | count × segment |
//	shard   = | number | page's extent |
//	segment = | first address | size | live bytes |
type root struct {
	shards   []rootShard
	segments []rootSegment
}

type rootShard struct {
	number int
	page   extent
}

type rootSegment struct {
	base, size uint64
	liveBytes  int64
}

func (x *index) describeRoot() (described root) {
	for i := range x.shards {
		if page := x.shards[i].page; page.size > 0 {
			described.shards = append(described.shards, rootShard{i, page})
		}
	}
	for _, segment := range x.log.segments {
		if segment.liveBytes > 0 {
			described.segments = append(described.segments, rootSegment{segment.base, segment.size, segment.liveBytes})
		}
	}
	return described
}

func appendRoot(out []byte, r root) []byte {
	out = appendNumbers(out, uint64(len(r.shards)))
	for _, shard := range r.shards {
		out = appendExtent(appendNumbers(out, uint64(shard.number)), shard.page)
	}
	out = appendNumbers(out, uint64(len(r.segments)))
	for _, segment := range r.segments {
		out = appendNumbers(out, segment.base, segment.size, uint64(segment.liveBytes))
	}
	return out
}

func parseRoot(page []byte) (r root, err error) {
	in := decoder{rest: page}
	for range in.atMost(recordShard + 1) {
		r.shards = append(r.shards, rootShard{int(in.atMost(recordShard)), in.extent()})
	}
	for count := in.count(); count > 0 && !in.failed; count-- {
		r.segments = append(r.segments, rootSegment{in.atMost(math.MaxInt64), in.atMost(math.MaxInt64), in.number63()})
	}
	return r, in.finish()
}
