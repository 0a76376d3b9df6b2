package archive

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/journal"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openJournal(t testing.TB, dataDirectory string) *journal.Store {
	t.Helper()
	opened, err := journal.Open(journal.Options{Directory: filepath.Join(dataDirectory, journalName)})
	must(t, err)
	t.Cleanup(func() { _ = opened.Close() })
	return opened
}

// sampleStep made the files in testdata.
func sampleStep() storetest.Step {
	scheduled := store.Position{Queue: 1, Key: store.Key{Rank: 1_800_000_000_000, Sequence: 3}}
	return storetest.Step{
		Batch: store.Batch{
			CreatedQueues: []store.QueueID{1, 2},
			Messages: []store.Message{
				storetest.Message("large", storetest.At(1, 0)), storetest.Message("shared", storetest.At(1, 1), storetest.At(2, 0)),
				storetest.Message("\xff\x00", scheduled), storetest.Message("acked", storetest.At(2, 9)),
			},
			Attempts: []store.Placement{{Position: storetest.At(2, 0), Attempts: 300}},
			Removals: []store.Position{storetest.At(2, 9)},
			Records: []store.Record{
				{Space: store.QueueSpace, Key: "orders", Value: []byte(`{"id":1}`)},
				{Space: store.QueueSpace, Key: "audit", Value: []byte(`{"id":2}`)},
				{Space: store.DuplicateSpace, Key: "\x00\xff", Value: []byte{}},
			},
		},
		Bodies: map[int][]byte{0: []byte("a large body")},
	}
}

// archives returns a stopped data directory, its backup and its export.
func archives(t testing.TB, steps ...storetest.Step) (directory string, backup, export []byte) {
	t.Helper()
	directory = t.TempDir()
	running := openJournal(t, directory)
	for _, step := range steps {
		step.ApplyTo(t, running, nil)
	}
	var backedUp, exported bytes.Buffer
	must(t, Backup(&backedUp, running))
	must(t, running.Close())
	_, err := Directory{Path: directory}.Export(&exported)
	must(t, err)
	return directory, backedUp.Bytes(), exported.Bytes()
}

func expectRestored(t *testing.T, archive []byte, steps ...storetest.Step) {
	t.Helper()
	want, target := storetest.NewModel(), t.TempDir()
	for _, step := range steps {
		want.Apply(step)
	}
	_, err := Restore(bytes.NewReader(archive), target, nil)
	must(t, err)
	if difference := want.Difference(storetest.Read(t, openJournal(t, target))); difference != "" {
		t.Error(difference)
	}
}

func TestBothFormatsRestoreEverything(t *testing.T) {
	workload := storetest.NewWorkload(1)
	var steps []storetest.Step
	for range 150 {
		steps = append(steps, workload.Next())
	}
	last := sampleStep()
	last.Bodies[0] = bytes.Repeat([]byte("seven b"), chunkBytes/3)
	steps = append(steps, last)
	_, backup, export := archives(t, steps...)
	expectRestored(t, backup, steps...)
	expectRestored(t, export, steps...)
	expectRestored(t, []byte("\ufeff"+strings.ReplaceAll(string(export), "\n", "\r\n\r\n")), steps...)
}

// Every later release must read these files, so they never change.
func TestVersion1Restores(t *testing.T) {
	for _, name := range []string{"version1.backup", "version1.jsonl"} {
		archive, err := os.ReadFile(filepath.Join("testdata", name))
		must(t, err)
		expectRestored(t, archive, sampleStep())
	}
}

func TestNoCutOrChangePassesForWhole(t *testing.T) {
	_, backup, export := archives(t, sampleStep())
	refused := func(what string, at int, archive []byte) {
		if _, err := Verify(bytes.NewReader(archive), nil); err == nil {
			t.Fatalf("%s at %d passed", what, at)
		}
	}
	for at := range backup {
		refused("a backup cut", at, backup[:at])
		changed := bytes.Clone(backup)
		changed[at] ^= 1
		refused("a backup changed", at, changed)
	}
	for at := range len(export) - 1 {
		refused("an export cut", at, export[:at])
	}
	refused("a backup extended", len(backup), append(backup, 0))
	refused("an export doubled", len(export), append(export, export...))
}

func TestFailedRestoreLeavesNothing(t *testing.T) {
	existing, backup, export := archives(t, sampleStep())
	for want, archive := range map[string][]byte{
		"ends too soon":           backup[:len(backup)-1],
		"format version 2":        bytes.Replace(backup, []byte(backupMagic+"\x01"), []byte(backupMagic+"\x02"), 1),
		"format version 7":        bytes.Replace(export, []byte(`"version":1`), []byte(`"version":7`), 1),
		"neither a backup":        []byte("\x1f\x8b some other file"),
		"sequence of another":     bytes.Replace(export, []byte(`"sequence":1`), []byte(`"sequence":0`), 1),
		"in queue 5":              bytes.Replace(export, []byte(`[{"id":1`), []byte(`[{"id":5`), 1),
		"a large body ends":       bytes.Replace(export, []byte("a large body"), []byte("a large"), 1),
		"longer than its message": bytes.Replace(export, []byte("a large body"), []byte("a much larger body"), 1),
	} {
		target := t.TempDir()
		_, err := Restore(bytes.NewReader(archive), target, nil)
		if left, _ := os.ReadDir(target); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("got %v and files %v, want %q", err, left, want)
		}
	}
	if _, err := Restore(bytes.NewReader(backup), existing, nil); err == nil || !strings.Contains(err.Error(), "already has a journal") {
		t.Errorf("restoring over a journal gave %v", err)
	}
}

func TestOtherStoresSayWhatToUse(t *testing.T) {
	other := memory.New()
	defer other.Close()
	if err := Backup(io.Discard, other); !errors.Is(err, ErrNoJournal) {
		t.Errorf("got %v", err)
	}
}

func TestSalvageNamesItsLossesAndKeepsAQueueThatLostItsDefinition(t *testing.T) {
	directory, _, _ := archives(t, sampleStep())
	path := filepath.Join(directory, journalName, "0000000000000000.log")
	content, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, []byte(strings.NewReplacer("large", "lArge", `{"id":2}`, `{"id":7}`).Replace(string(content))), 0o600))

	target := t.TempDir()
	found, err := Directory{Path: directory}.Salvage(target)
	must(t, err)
	if len(found.Losses) != 2 || found.Sound() || found.Messages != 3 || len(found.Renamed) != 1 ||
		found.Losses[0].Text != `1 record (queue definitions); what is left of it has the key "audit"` ||
		found.Losses[1].Text != `1 message of queue "orders", priority 4, sequence 0` || !strings.Contains(found.Losses[1].Cause, path) {
		t.Errorf("found %+v", found)
	}
	if again, err := (Directory{Path: target}).Check(); err != nil || !again.Sound() || again.Messages != 3 {
		t.Errorf("the copy gave %+v, %v", again, err)
	}
	if _, defined := storetest.ReadRecords(t, openJournal(t, target), store.QueueSpace)["salvaged.2"]; !defined {
		t.Error("queue 2 has no definition")
	}
}

func FuzzArchive(f *testing.F) {
	_, backup, export := archives(f, sampleStep())
	f.Add(backup)
	f.Add(export)
	f.Fuzz(func(t *testing.T, archive []byte) {
		var again bytes.Buffer
		first, err := transfer(fromArchive(bytes.NewReader(archive)), newBackupWriter(&again), nil)
		if err == nil {
			if second, err := Verify(&again, nil); err != nil || second.Messages != first.Messages || second.Bytes != first.Bytes {
				t.Errorf("%+v came back as %+v, %v", first, second, err)
			}
		}
		// A fuzzer cannot forge checksums, so frames are also parsed without them.
		if len(archive) > 0 {
			reader := &backupReader{input: strings.NewReader("")}
			_ = reader.pass(archive[0], &fields{rest: archive[1:]}, discard{})
		}
	})
}
