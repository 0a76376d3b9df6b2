package journal

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

// version1Steps made testdata/version1: the first before a checkpoint, the second
// after it, and then the process was killed. Both use every kind of operation.
func version1Steps() (steps []storetest.Step) {
	for round := range uint64(2) {
		scheduled := store.Position{Queue: 1, Key: store.Key{Rank: 1_800_000_000_000, Sequence: round}}
		steps = append(steps, storetest.Step{
			Batch: store.Batch{
				CreatedQueues: []store.QueueID{1, 2, 3},
				Messages: []store.Message{
					storetest.Message("large", at(1, 10*round)),
					storetest.Message(strings.Repeat("shared ", 100), at(1, 10*round+1), at(2, round), at(3, round)),
					storetest.Message("removed", at(1, 10*round+2)),
					storetest.Message("scheduled", scheduled),
				},
				Attempts: []store.Placement{{Position: at(2, round), Attempts: 300}},
				Removals: []store.Position{at(1, 10*round+2)},
				Records: []store.Record{
					{Space: store.QueueSpace, Key: string(rune('a' + round)), Value: []byte("kept")},
					{Space: store.DuplicateSpace, Key: string(rune('b' + round)), Value: []byte("deleted by the next step")},
					{Space: store.DuplicateSpace, Key: string(rune('a' + round))},
				},
				DroppedQueues: []store.QueueID{3},
			},
			Bodies: map[int][]byte{0: []byte(strings.Repeat("body", 1+int(round)*9000))},
		})
	}
	return steps
}

// Stored data must open in every later release, so the files never change.
func TestVersion1Opens(t *testing.T) {
	paths, err := filepath.Glob("testdata/version1/*")
	if err != nil {
		t.Fatal(err)
	}
	disk, want := faulty.New(), storetest.NewModel()
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		disk.WriteFile(filepath.Join(directory, filepath.Base(path)), data)
	}
	for _, step := range version1Steps() {
		want.Apply(step)
	}
	if difference := want.Difference(storetest.Read(t, mustOpen(t, Options{FileSystem: disk}, defaultLimits))); difference != "" {
		t.Error(difference)
	}
}
