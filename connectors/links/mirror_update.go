package links

import (
	"crypto/sha256"
	"slices"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/store"
)

const mirrorService = "mirror"

// The calls from a mirror's source start with one of these. All but the first go on
// with the name of a queue. docs/mirrors.md lists their contents.
const (
	runCall = iota + 1
	updateCall
	bodyCall
	dropCall
)

const (
	// An update has at most this many messages, and stops at the one that passes either size.
	updateMessages  = 4096
	updateBytes     = 1 << 20
	updateBodyBytes = 64 << 20
	// bodyCallBytes of a large body go in one call. A stored form past this size counts as large.
	bodyCallBytes = 1 << 20
	// mirrorWorkers is how many queues are copied at once.
	mirrorWorkers = 16

	trailStepBytes = 8
	maxTrailBytes  = 16 * trailStepBytes
)

// update says all that a queue of the source holds within some spans.
type update struct {
	definition []byte
	// borrowed says that the source has the queue only as a copy of the target's.
	borrowed bool
	spans    spans
	offers   []offer
	// taken are the target's messages whose copies have been acked on the source.
	taken []core.Mark
}

// offer is a message of an update. Unless the source expects the target to lack it, it is only named.
type offer struct {
	mark   core.Mark
	trail  []byte
	stored []byte
}

func trailStep(nodeID string) []byte {
	sum := sha256.Sum256([]byte(nodeID))
	return sum[:trailStepBytes]
}

func hasBeenOn(trail, step []byte) bool {
	for earlier := range slices.Chunk(trail, trailStepBytes) {
		if slices.Equal(earlier, step) {
			return true
		}
	}
	return false
}

func mirrorCall(call uint64, queueName string) []byte {
	return appendBytes(appendNumbers(nil, call), []byte(queueName))
}

func (sent *update) append(out []byte) []byte {
	out = appendNumbers(appendBytes(out, sent.definition), flag(sent.borrowed), uint64(len(sent.spans)))
	for _, one := range sent.spans {
		out = appendNumbers(out, one.from.Rank, one.from.Sequence, one.to.Rank, one.to.Sequence)
	}
	out = appendNumbers(out, uint64(len(sent.offers)))
	for _, one := range sent.offers {
		out = appendBytes(appendBytes(appendMark(out, one.mark), one.trail), one.stored)
	}
	for _, mark := range sent.taken {
		out = appendMark(out, mark)
	}
	return out
}

func (in *fields) update() (got update, err error) {
	// The stores keep keys as signed numbers.
	check := func(key store.Key) {
		in.failed = in.failed || everything.to.Less(key) || key.Sequence >= 1<<62
	}
	got.definition, got.borrowed = in.bytes(), in.number() != 0
	for count := in.number(); count > 0 && !in.failed; count-- {
		one := span{in.key(), in.key()}
		check(one.from)
		check(one.to)
		got.spans = append(got.spans, one)
		in.failed = in.failed || len(got.spans) > maxSpans
	}
	for count := in.number(); count > 0 && !in.failed; count-- {
		one := offer{in.mark(), in.bytes(), in.bytes()}
		check(after(one.mark.Key))
		got.offers = append(got.offers, one)
		in.failed = in.failed || len(got.offers) > updateMessages || len(one.trail) > maxTrailBytes
	}
	for len(in.rest) > 0 && !in.failed {
		got.taken = append(got.taken, in.mark())
		in.failed = in.failed || len(got.taken) > updateMessages
	}
	return got, in.err()
}
