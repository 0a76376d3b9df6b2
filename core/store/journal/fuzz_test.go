package journal

import (
	"bytes"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

// bareStore has no files and no goroutines, as in the middle of recovery.
func bareStore() *Store {
	s := newStore(&environment{limits: tiny})
	s.log.replaying = true
	return s
}

func samplePayload(steps int) (payload []byte) {
	workload := storetest.NewWorkload(1)
	payload = appendBatch(nil, &store.Batch{CreatedQueues: []store.QueueID{0, 1, 2, 3}})
	for range steps {
		step := workload.Next()
		payload = appendBatch(payload, &step.Batch)
	}
	return payload
}

func FuzzOperations(f *testing.F) {
	f.Add(samplePayload(2))
	f.Add([]byte("\x01\x01\x02\x01x\x07\x09\x02\x01\x04\x01\x00\x01\x04\x02\x00\x04\x01\x04\x01\x05\x01\x03\x01kv\x06\x01\x01k\x07\x01"))
	f.Fuzz(func(t *testing.T, payload []byte) {
		s := bareStore()
		if s.index.apply(payload, 0) != nil {
			return
		}
		for id, summary := range s.Queues() {
			entries, _, err := s.index.collect(s.index.queue(id), store.Key{}, storetest.End, store.Limit{Count: 1 << 30, Bytes: 1 << 30})
			for _, e := range entries {
				if checksum(payload[e.data.address:e.data.end()]) != e.data.checksum {
					t.Fatalf("entry %v does not lie where it says", e)
				}
			}
			ordered := slices.IsSortedFunc(entries, func(a, b entry) int { return a.key.Compare(b.key) })
			if err != nil || !ordered || summary.Ranks[4].Count < 0 {
				t.Fatalf("queue %d has %v and %v", id, entries, err)
			}
		}
	})
}

func FuzzLeaf(f *testing.F) {
	f.Add(appendLeaf(nil, []entry{
		{key: store.Key{Rank: 4, Sequence: 9}, data: extent{900, 10, 1}, shared: true},
		{key: store.Key{Rank: 4, Sequence: 11}, data: extent{100, 0, 0}, attempts: 3},
		{key: store.Key{Rank: 1 << 41, Sequence: 2}, data: extent{1 << 40, 1 << 20, 2}, body: 5},
	}), uint8(3))
	f.Fuzz(func(t *testing.T, page []byte, count uint8) {
		entries, again := make([]entry, count), make([]entry, count)
		if parseLeaf(page, entries) != nil {
			return
		}
		if err := parseLeaf(appendLeaf(nil, entries), again); err != nil || !slices.Equal(entries, again) {
			t.Fatalf("%v came back as %v, %v", entries, again, err)
		}
	})
}

func FuzzShard(f *testing.F) {
	f.Add([]byte("\x01\x00\x01\x04\x02\x14\x09\x03\x01\x04\x01\x02\x64\x10CRC!\x05\x19\x01\x00\x09\x01"))
	f.Fuzz(func(t *testing.T, page []byte) {
		first, second := bareStore(), bareStore()
		if first.index.parseShard(&first.index.shards[0], page) != nil {
			return
		}
		err := second.index.parseShard(&second.index.shards[0], appendShard(nil, &first.index.shards[0]))
		if err != nil || !reflect.DeepEqual(first.Queues(), second.Queues()) || first.index.leafCount != second.index.leafCount {
			t.Fatalf("%v came back as %v, %v", first.Queues(), second.Queues(), err)
		}
	})
}

func FuzzRoot(f *testing.F) {
	f.Add(appendRoot(nil, root{[]rootShard{{recordShard, extent{1, 2, 3}}}, []rootSegment{{4, 5, 6}}}))
	f.Fuzz(func(t *testing.T, page []byte) {
		parsed, err := parseRoot(page)
		if err != nil {
			return
		}
		if again, err := parseRoot(appendRoot(nil, parsed)); err != nil || !reflect.DeepEqual(parsed, again) {
			t.Fatalf("%v came back as %v, %v", parsed, again, err)
		}
	})
}

func FuzzManifest(f *testing.F) {
	f.Add(manifest{salt: 1, tail: 100, root: extent{50, 50, 7}, closed: true}.encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		if m, err := (&environment{}).parseManifest(data); err == nil && !bytes.Equal(m.encode(), data) {
			t.Fatalf("%v was accepted in a form that is never written", m)
		}
	})
}

func FuzzFrameHeader(f *testing.F) {
	seed := make([]byte, frameHeaderBytes)
	frameHeader{salt: 1, address: 2, synced: 2, size: 9, kind: batchFrame}.put(seed)
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if header, ok := parseFrameHeader(data, 1, 2); ok {
			again := make([]byte, frameHeaderBytes)
			if header.put(again); !bytes.HasPrefix(data, again) {
				t.Fatalf("%v was accepted in a form that is never written", header)
			}
		}
	})
}

// FuzzFiles overwrites a part of any file of a killed store. Whatever the store
// then returns without an error must be what was sent.
func FuzzFiles(f *testing.F) {
	disk, content := faulty.New(), bytes.Repeat([]byte("body"), 9000)
	s := openOn(f, disk, tiny)
	for sequence := range uint64(40) {
		batch := send(kibibyte[:sequence], at(1, sequence))
		if sequence == 0 {
			batch.Messages[0].Body = storetest.WriteBody(f, s, content)
		}
		if storetest.Commit(f, s, batch); sequence == 30 {
			mustClose(f, s)
			s = openOn(f, disk, tiny)
		}
	}
	disk = disk.Kill()
	mustClose(f, s)
	for file := range uint8(len(disk.Names(directory))) {
		f.Add(file, uint16(20), []byte{0xff}, false)
		f.Add(file, uint16(700), []byte{}, true)
	}

	f.Fuzz(func(t *testing.T, file uint8, offset uint16, patch []byte, cut bool) {
		damaged, names := disk.Kill(), disk.Names(directory)
		path := filepath.Join(directory, names[int(file)%len(names)])
		data := damaged.ReadFile(path)
		// A segment that was being prepared at the kill may be empty.
		start := int(offset) % max(len(data), 1)
		if end := start + copy(data[start:], patch); cut {
			data = data[:end]
		}
		damaged.WriteFile(path, data)
		s, err := open(Options{Directory: directory, FileSystem: damaged}, tiny)
		if err != nil {
			return
		}
		defer func() { _ = s.Close() }()
		entries, _, _ := s.Scan(1, store.Key{}, storetest.End, recordLimit)
		for i, found := range entries {
			if found.Key != at(1, uint64(i)).Key || string(found.Data) != kibibyte[:i] {
				t.Fatalf("entry %d is %v", i, found)
			}
			if found.Body != nil {
				read := make([]byte, len(content))
				if count, _ := found.Body.ReadAt(read, 0); !bytes.HasPrefix(content, read[:count]) {
					t.Fatal("the body came back changed")
				}
			}
		}
	})
}
