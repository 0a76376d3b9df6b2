package journal

import (
	"crypto/sha256"
	"encoding/binary"
	"math/bits"

	"github.com/trivium-mq/trivium/core/store"
)

// A batch frame's payload is a row of operations, each led by its code:
//
//	1 create queue  | queue |
//	2 message       | size | data | body | body's size, if body is not 0 | count | count × placement |
//	3 set attempts  | placement |
//	4 remove        | position |
//	5 set record    | space | size | key's size | key | value |     size covers the last three
//	6 delete record | space | key's size | key |
//	7 drop queue    | queue |
//
//	position  = | queue | rank | sequence |
//	placement = | position | attempts |
const (
	createQueueCode = iota + 1
	messageCode
	setAttemptsCode
	removeCode
	setRecordCode
	deleteRecordCode
	dropQueueCode
)

func appendBatch(out []byte, batch *store.Batch) []byte {
	for _, id := range batch.CreatedQueues {
		out = appendNumbers(out, createQueueCode, uint64(id))
	}
	for i := range batch.Messages {
		out = appendMessage(out, &batch.Messages[i])
	}
	for _, placement := range batch.Attempts {
		out = appendPlacement(append(out, setAttemptsCode), placement)
	}
	for _, position := range batch.Removals {
		out = appendNumbers(out, removeCode, uint64(position.Queue), position.Key.Rank, position.Key.Sequence)
	}
	for _, record := range batch.Records {
		out = appendRecord(out, record)
	}
	for _, id := range batch.DroppedQueues {
		out = appendNumbers(out, dropQueueCode, uint64(id))
	}
	return out
}

func appendMessage(out []byte, message *store.Message) []byte {
	out = appendNumbers(out, messageCode, uint64(message.Bytes()))
	for i := range message.Parts {
		out = append(out, message.Parts[i]...)
	}
	if large, ok := message.Body.(*body); ok {
		out = appendNumbers(out, large.id, uint64(large.size))
	} else {
		out = append(out, 0)
	}
	out = appendNumbers(out, uint64(len(message.Placements)))
	for _, placement := range message.Placements {
		out = appendPlacement(out, placement)
	}
	return out
}

func appendPlacement(out []byte, placement store.Placement) []byte {
	return appendNumbers(out, uint64(placement.Queue), placement.Key.Rank, placement.Key.Sequence, uint64(placement.Attempts))
}

func appendRecord(out []byte, record store.Record) []byte {
	keyBytes := uint64(len(record.Key))
	if record.Value == nil {
		return append(appendNumbers(out, deleteRecordCode, uint64(record.Space), keyBytes), record.Key...)
	}
	prefixBytes := uint64(bits.Len64(keyBytes|1)+6) / 7
	out = appendNumbers(out, setRecordCode, uint64(record.Space), prefixBytes+keyBytes+uint64(len(record.Value)), keyBytes)
	return append(append(out, record.Key...), record.Value...)
}

func splitRecord(data []byte) (key, value []byte, ok bool) {
	in := decoder{rest: data}
	key = in.bytes(in.count())
	return key, in.rest, !in.failed
}

// recordKey makes a record an entry of a hidden queue, so that it is paged,
// checkpointed and compacted like any other. The key is the space, then 119 bits
// of the name's SHA-256: too many to collide, by chance or by design. The bit
// between them stays clear, so that the last space too has an end.
func recordKey(space store.Space, name []byte) store.Key {
	sum := sha256.Sum256(name)
	return store.Key{
		Rank:     uint64(space)<<56 | binary.LittleEndian.Uint64(sum[:])>>9,
		Sequence: binary.LittleEndian.Uint64(sum[8:]),
	}
}

func recordRange(space store.Space) (from, to store.Key) {
	return store.Key{Rank: uint64(space) << 56}, store.Key{Rank: uint64(space)<<56 | 1<<55}
}

// apply carries out the operations of a payload that lies at address. The writer
// and recovery both come through here, so they cannot disagree.
func (x *index) apply(payload []byte, address uint64) error {
	in := &decoder{rest: payload}
	end := address + uint64(len(payload))
	for len(in.rest) > 0 {
		if err := x.applyNext(in, end); err != nil {
			return err
		}
		if err := x.trimCache(); err != nil {
			return err
		}
	}
	return in.finish()
}

func (x *index) applyNext(in *decoder, end uint64) error {
	switch in.number() {
	case createQueueCode:
		x.createQueue(store.QueueID(in.number()))
	case messageCode:
		return x.applyMessage(in, end)
	case setAttemptsCode:
		q, key := x.position(in)
		if attempts := in.number32(); q != nil {
			return x.setAttempts(q, key, attempts)
		}
	case removeCode:
		if q, key := x.position(in); q != nil {
			return x.remove(q, key)
		}
	case setRecordCode:
		space, data := store.Space(in.atMost(255)), in.bytes(in.count())
		name, _, ok := splitRecord(data)
		if !ok {
			return errMalformed
		}
		return x.insert(x.records, &entry{key: recordKey(space, name), data: extentBefore(in, data, end)})
	case deleteRecordCode:
		space, name := store.Space(in.atMost(255)), in.bytes(in.count())
		return x.remove(x.records, recordKey(space, name))
	case dropQueueCode:
		return x.dropQueue(store.QueueID(in.number()))
	default:
		in.fail()
	}
	return nil
}

func (x *index) applyMessage(in *decoder, end uint64) error {
	data := in.bytes(in.count())
	added := entry{data: extentBefore(in, data, end), body: in.number()}
	var bodyBytes int64
	if added.body != 0 {
		bodyBytes = in.number63()
	}
	count := in.count()
	added.shared = count > 1
	for range count {
		var q *queue
		q, added.key = x.position(in)
		if added.attempts = in.number32(); q == nil {
			continue
		}
		if added.body != 0 {
			x.useBody(added.body, bodyBytes)
		}
		if err := x.insert(q, &added); err != nil {
			return err
		}
	}
	return nil
}

// extentBefore locates the data that in has just read, in a payload ending at end.
func extentBefore(in *decoder, data []byte, end uint64) extent {
	return extentOf(end-uint64(len(in.rest)+len(data)), data)
}

func (x *index) position(in *decoder) (*queue, store.Key) {
	id := store.QueueID(in.number())
	if x.gone != nil && !x.gone[id] {
		x.createQueue(id)
	}
	return x.queue(id), store.Key{Rank: in.number(), Sequence: in.number()}
}
