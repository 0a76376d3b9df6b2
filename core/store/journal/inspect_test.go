package journal

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

// inspected walks a whole disk, and checks that this changes no file.
func inspected(t *testing.T, disk *faulty.FileSystem) (in *Inspection, found *storetest.Model, messages int) {
	t.Helper()
	before := contents(disk)
	in, err := inspect(Options{Directory: directory, FileSystem: disk}, small)
	if err != nil {
		t.Fatal(err)
	}
	found, messages = storetest.ReadSnapshot(t, in)
	if err := in.Close(); err != nil || !maps.Equal(contents(disk), before) || disk.OpenFiles() != 0 {
		t.Fatalf("closing gave %v, the files were changed, or %d left open", err, disk.OpenFiles())
	}
	return in, found, messages
}

func flipAddress(disk *faulty.FileSystem, s *Store, address uint64) {
	holder := s.log.segments.overlapping(address, address+1)[0]
	flipByte(disk, holder.name, int(holder.fileOffset(address)))
}

func removeFile(disk *faulty.FileSystem, name string) {
	disk.WriteFile(filepath.Join(directory, name), nil)
}

func TestInspectionSaysWhatDamageCosts(t *testing.T) {
	original, s := closedStore(t)
	const all = 101
	for name, test := range map[string]struct {
		harm    func(*faulty.FileSystem)
		refused bool
		kind    LossKind
		lost    int64
	}{
		"nothing":            {harm: func(*faulty.FileSystem) {}},
		"a message":          {func(disk *faulty.FileSystem) { flipByteIn(t, disk, "the oldest message") }, false, LostMessages, 1},
		"a body's block":     {func(disk *faulty.FileSystem) { flipByteIn(t, disk, "in the second block") }, false, LostMessages, 1},
		"a body's file":      {func(disk *faulty.FileSystem) { removeFile(disk, fileName(1, bodySuffix)) }, true, LostMessages, 1},
		"a leaf":             {func(disk *faulty.FileSystem) { flipAddress(disk, s, s.index.queue(1).leaves[0].page.address) }, false, LostLeaf, all},
		"the manifest":       {harm: func(disk *faulty.FileSystem) { flipByte(disk, manifestName, 20) }, refused: true},
		"no manifest":        {harm: func(disk *faulty.FileSystem) { removeFile(disk, manifestName) }, refused: true},
		"the root":           {harm: func(disk *faulty.FileSystem) { flipAddress(disk, s, s.index.root.address) }, refused: true},
		"the queue's shard":  {harm: func(disk *faulty.FileSystem) { flipAddress(disk, s, s.index.shards[1].page.address) }, refused: true},
		"a segment's header": {harm: func(disk *faulty.FileSystem) { flipByte(disk, s.log.segments[len(s.log.segments)-1].name, 0) }, refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			disk := original.Kill()
			test.harm(disk)
			in, _, messages := inspected(t, disk)
			if messages != all-int(test.lost) || (in.Refusal != nil) != test.refused || len(in.Losses) != int(min(test.lost, 1)) {
				t.Fatalf("%d messages, refusal %v, losses %v", messages, in.Refusal, in.Losses)
			}
			for _, loss := range in.Losses {
				if loss.Kind != test.kind || loss.Count != test.lost || loss.First != at(1, 0) || !strings.Contains(loss.Cause.Error(), directory) {
					t.Errorf("lost %+v", loss)
				}
			}
		})
	}

	disk := original.Kill()
	removeFile(disk, fileName(0, segmentSuffix))
	if in, _, messages := inspected(t, disk); len(in.Losses) != 1 || in.Losses[0].Count != all-int64(messages) || messages < 30 {
		t.Errorf("without the first segment: %d messages, losses %v", messages, in.Losses)
	}
}

func TestInspectionStepsOverADamagedBatch(t *testing.T) {
	disk := faulty.New()
	s := mustOpen(t, Options{FileSystem: disk}, withoutTicks(defaultLimits))
	first := send("first", at(1, 1))
	first.CreatedQueues = []store.QueueID{1}
	storetest.Commit(t, s, first)
	size := s.log.synced.Load()
	storetest.Commit(t, s, send("second", at(1, 2)))
	for address := range int(size) {
		killed := disk.Kill()
		flipByte(killed, fileName(0, segmentSuffix), fileHeaderBytes+address)
		if in, _, messages := inspected(t, killed); messages != 1 || len(in.Losses) != 1 || in.Losses[0].Kind != LostBatches || in.Losses[0].Count != int64(size) {
			t.Fatalf("damage at %d: %d messages, losses %v", address, messages, in.Losses)
		}
	}
}

// Wherever damage strikes a store that has been compacted, an inspection either
// finds everything or says that it has not.
func TestInspectionHidesNoLoss(t *testing.T) {
	disk, workload := faulty.New(), storetest.NewWorkload(1)
	s := mustOpen(t, Options{FileSystem: disk}, tiny)
	for step := 1; step <= 300; step++ {
		if workload.Next().ApplyTo(t, s, nil); step%100 == 0 {
			settle(t, s)
		}
	}
	mustClose(t, s)
	files, random := contents(disk), rand.New(rand.NewPCG(1, 2))
	names := slices.Sorted(maps.Keys(files))
	for round := range 150 {
		damaged, name := disk.Kill(), names[random.IntN(len(names))]
		if round == 0 {
			name = manifestName
		}
		harm := "removed"
		if offset := random.IntN(len(files[name])); round%5 == 0 {
			removeFile(damaged, name)
		} else {
			harm = fmt.Sprint("damaged at ", offset)
			flipByte(damaged, name, offset)
		}
		in, found, _ := inspected(t, damaged)
		if difference := workload.Model.Difference(found); difference != "" && (len(in.Losses) == 0 || name == manifestName) {
			t.Errorf("with %s %s: %s, and the losses are %v", name, harm, difference, in.Losses)
		}
	}
}

func TestInspectionAndBrokerKeepEachOtherOut(t *testing.T) {
	options := Options{Directory: t.TempDir()}
	s := mustOpen(t, options, defaultLimits)
	if _, err := Inspect(options.Directory); !errors.Is(err, filesystem.ErrLocked) {
		t.Fatalf("inspecting a running store gave %v", err)
	}
	mustClose(t, s)
	in, err := Inspect(options.Directory)
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	if _, err := Open(options); !errors.Is(err, filesystem.ErrLocked) {
		t.Errorf("opening a store under inspection gave %v", err)
	}
}
