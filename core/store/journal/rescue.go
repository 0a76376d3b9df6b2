package journal

import (
	"cmp"
	"encoding/binary"
	"errors"
	"maps"
	"slices"
	"sort"

	"github.com/trivium-mq/trivium/core/store"
)

// maxRootBytes is far above the root of the largest store.
const maxRootBytes = 16 << 20

// rescue reads a store that recovery refuses. It takes what is sound of the last
// checkpoint, makes the rest again from the log, and steps over damaged frames.
type rescue struct {
	*Inspection
	log *log
}

func (in *Inspection) rescue(found inventory) (*snapshot, error) {
	r := rescue{in, &log{environment: in.store.environment, files: in.store.log.files, replaying: true}}
	for _, base := range slices.Sorted(maps.Keys(found.segments)) {
		size, err := in.store.directory.Size(found.segments[base])
		if err != nil {
			return nil, err
		}
		if size > fileHeaderBytes && base >= r.log.segments.end() {
			r.log.adopt(newSegment(base, uint64(size-fileHeaderBytes)))
		}
	}
	m, described, err := r.findCheckpoint()
	if err != nil {
		return nil, err
	}
	x := newIndex(r.log, in.store.bodies)
	broken, err := r.loadShards(x, described)
	if err == nil && !m.closed {
		err = r.replay(x, m.tail, m.salt, func(from, to uint64) error {
			cause := r.log.damageAt(r.log.segments, from, "the log cannot be read from here")
			return r.note(Loss{Kind: LostBatches, Count: int64(to - from), Cause: cause})
		})
	}
	if err != nil {
		return nil, err
	}
	rebuilt, err := r.rebuild(broken)
	taken := newSnapshot(r.log, r.log.segments)
	for number := range x.shards {
		if broken[number] == nil {
			taken.freeze(x, number)
		} else {
			taken.freeze(rebuilt, number)
		}
	}
	return taken, err
}

// findCheckpoint falls back from the manifest's checkpoint to the last one that
// the log shows, and from that to none. It then knows no salt.
func (r rescue) findCheckpoint() (found manifest, described root, err error) {
	named, err := r.store.readManifest()
	if err == nil {
		if described, err = r.readRoot(named.root); err == nil {
			return named, described, nil
		}
	}
	if !isDamage(err) {
		return found, root{}, err
	}
	described = root{}
	err = r.walk(0, 0, func(header frameHeader) error {
		// A root has a page frame to itself.
		page := extent{address: header.address + frameHeaderBytes, size: uint32(header.size)}
		if header.kind != pageFrame || header.size > maxRootBytes || page.address == named.root.address {
			return nil
		}
		data := make([]byte, page.size)
		if err := r.log.read(r.log.segments, data, page.address); err != nil {
			return err
		}
		candidate, err := parseRoot(data)
		if err == nil && slices.ContainsFunc(candidate.shards, r.isSound) {
			found.tail, described = page.end(), candidate
		}
		return nil
	}, func(_, _ uint64) error { return nil })
	return found, described, err
}

func (r rescue) isSound(listed rootShard) bool {
	_, err := r.log.readPage(listed.page, nil)
	return err == nil && listed.page.size > 0
}

func (r rescue) readRoot(page extent) (root, error) {
	if page.size == 0 {
		return root{}, nil
	}
	data, err := r.log.readPage(page, nil)
	if err != nil {
		return root{}, err
	}
	return parseRoot(data)
}

// loadShards returns what is wrong with each shard that it could not load.
func (r rescue) loadShards(x *index, described root) (broken map[int]error, err error) {
	broken = map[int]error{}
	for _, listed := range described.shards {
		page, err := r.log.readPage(listed.page, nil)
		if isDamage(err) {
			broken[listed.number] = err
			continue
		}
		home := &x.shards[listed.number]
		if err == nil {
			err = x.parseShard(home, page)
		}
		for id, q := range home.queues {
			err = cmp.Or(err, r.dropDamagedLeaves(x, id, q))
		}
		if err != nil {
			return nil, err
		}
	}
	return broken, nil
}

// dropDamagedLeaves comes before the replay, which would stop at them.
func (r rescue) dropDamagedLeaves(x *index, id store.QueueID, q *queue) (err error) {
	q.leaves = slices.DeleteFunc(q.leaves, func(l *leaf) bool {
		_, cause := r.log.readPage(l.page, nil)
		if cause != nil {
			frozen := x.freezeLeaf(id, l)
			err = cmp.Or(err, r.note(frozen.loss(cause)))
		}
		return cause != nil
	})
	return err
}

// rebuild replays all that is left of the log, for the sake of the broken shards.
func (r rescue) rebuild(broken map[int]error) (*index, error) {
	if len(broken) == 0 {
		return nil, nil
	}
	x := newIndex(r.log, r.store.bodies)
	loss := Loss{
		Kind: LostHistory, Records: broken[recordShard] != nil, Cause: broken[slices.Min(slices.Collect(maps.Keys(broken)))],
		Touches: func(id store.QueueID) bool { return broken[int(id%queueShards)] != nil },
	}
	err := r.replay(x, 0, 0, func(from, to uint64) error {
		loss.Count += int64(to - from)
		return nil
	})
	if err == nil && loss.Count > 0 {
		err = r.note(loss)
	}
	return x, err
}

func (r rescue) replay(x *index, tail, salt uint64, gap func(from, to uint64) error) error {
	start := tail
	if salt == 0 {
		start = 0 // to learn which salts are out of date
	}
	return r.walk(start, salt, func(header frameHeader) error {
		if header.kind != batchFrame || header.address < tail {
			return nil
		}
		address := header.address + frameHeaderBytes
		if !r.log.segments.cover(address, address+header.size) {
			return errDamaged
		}
		payload := make([]byte, header.size)
		if err := r.log.read(r.log.segments, payload, address); err != nil {
			return err
		}
		if checksum(payload) != header.checksum {
			return errDamaged
		}
		return x.apply(payload, address)
	}, func(from, to uint64) error {
		if to <= tail {
			return nil
		}
		if x.gone == nil {
			x.gone = map[store.QueueID]bool{}
		}
		return gap(max(from, tail), to)
	})
}

// walk visits every frame from an address on, and reports the stretches between
// them and the frames that visit finds damaged. Without a salt it takes each new
// one, but none that it has left behind: those frames are a trimmed tail.
func (r rescue) walk(address, salt uint64, visit func(frameHeader) error, gap func(from, to uint64) error) error {
	current, past := salt, map[uint64]bool{}
	for {
		header, found, err := r.nextFrame(address, func(seen uint64) bool { return seen == current || salt == 0 && !past[seen] })
		if err != nil || !found {
			return err
		}
		past[header.salt], current = true, header.salt
		if header.address > address {
			if err := gap(address, header.address); err != nil {
				return err
			}
		}
		address = header.address + frameHeaderBytes + header.size
		if err = visit(header); isDamage(err) || errors.Is(err, errMalformed) {
			err = gap(header.address, address)
		}
		if err != nil || address <= header.address {
			return err
		}
	}
}

// nextFrame finds the first frame at or after an address. A header holds its own
// address, which is what gives it away.
func (r rescue) nextFrame(from uint64, accepts func(salt uint64) bool) (frameHeader, bool, error) {
	list := r.log.segments
	// The frame is nearly always right here, and one small read finds it.
	size := uint64(frameHeaderBytes)
	first := sort.Search(len(list), func(i int) bool { return list[i].end() > from })
	for _, segment := range list[first:] {
		for start := max(from, segment.base); start < segment.end(); size = readBytes {
			window := make([]byte, min(size, segment.end()-start+frameHeaderBytes-1))
			if !list.cover(start, start+uint64(len(window))) {
				window = window[:segment.end()-start]
			}
			if len(window) < frameHeaderBytes {
				break
			}
			if err := r.log.read(list, window, start); isDamage(err) {
				clear(window)
			} else if err != nil {
				return frameHeader{}, false, err
			}
			for ; len(window) >= frameHeaderBytes; window, start = window[1:], start+1 {
				if binary.LittleEndian.Uint64(window[8:]) != start {
					continue
				}
				salt := binary.LittleEndian.Uint64(window)
				if header, ok := parseFrameHeader(window, salt, start); ok && accepts(salt) {
					return header, true, nil
				}
			}
		}
	}
	return frameHeader{}, false, nil
}
