package journal

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
	"github.com/trivium-mq/trivium/core/store/storetest"
)

func flipByte(disk *faulty.FileSystem, name string, offset int) {
	path := filepath.Join(directory, name)
	data := disk.ReadFile(path)
	data[offset] ^= 0x40
	disk.WriteFile(path, data)
}

// flipByteIn damages the first byte of a text, and returns where that is.
func flipByteIn(t *testing.T, disk *faulty.FileSystem, text string) (name string, offset int) {
	t.Helper()
	for name, content := range contents(disk) {
		if offset := strings.Index(content, text); offset >= 0 {
			flipByte(disk, name, offset)
			return name, offset
		}
	}
	t.Fatalf("no file holds %q", text)
	return "", 0
}

func place(name string, offset int) string {
	return fmt.Sprintf("%s at offset %d:", filepath.Join(directory, name), offset)
}

// expectRefusal checks that Open fails as it should, and changes nothing.
func expectRefusal(t *testing.T, disk *faulty.FileSystem, kind error, text string) {
	t.Helper()
	before := contents(disk)
	s, err := Open(Options{Directory: directory, FileSystem: disk})
	if err == nil {
		mustClose(t, s)
	}
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want %q", err, text)
	}
	if !maps.Equal(contents(disk), before) || disk.OpenFiles() != 0 {
		t.Errorf("the files were changed, or %d left open", disk.OpenFiles())
	}
}

func TestEveryDamagedByteOfASyncedFrameStopsOpen(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, defaultLimits)
	start := int(s.log.synced.Load())
	storetest.Commit(t, s, send("first", at(1, 1)))
	end := int(s.log.synced.Load())
	storetest.Commit(t, s, send("second", at(1, 2)))
	name := fileName(0, segmentSuffix)
	for address := start; address < end; address++ {
		killed := disk.Kill()
		flipByte(killed, name, fileHeaderBytes+address)
		expectRefusal(t, killed, errDamaged, place(name, fileHeaderBytes+start))
	}
}

func TestTornTailIsTrimmedAndLogged(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, defaultLimits)
	storetest.Commit(t, s, send("first", at(1, 1)))
	storetest.Commit(t, s, send("second", at(1, 2)))
	disk = disk.Kill()
	flipByteIn(t, disk, "second")
	logged := &logBuffer{}
	found := storetest.ScanAll(t, mustOpen(t, Options{FileSystem: disk, Logger: logged.logger()}, defaultLimits), 1)
	if len(found) != 1 || string(found[0].Data) != "first" || logged.count("trimmed") != 1 {
		t.Errorf("found %v, and logged %q", found, logged)
	}
}

// closedStore has several segments of messages, and one body.
func closedStore(t *testing.T) (*faulty.FileSystem, *Store) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	batch := send("the oldest message", at(1, 0))
	batch.Messages[0].Body = storetest.WriteBody(t, s, []byte(strings.Repeat("-", 40_000)+"in the second block"))
	storetest.Commit(t, s, batch)
	for sequence := range uint64(100) {
		storetest.Commit(t, s, send(strings.Repeat("x", 1000), at(1, sequence+1)))
	}
	mustClose(t, s)
	return disk, s
}

func TestDamagedFilesStopOpen(t *testing.T) {
	original, s := closedStore(t)
	first, body := fileName(0, segmentSuffix), fileName(1, bodySuffix)
	remove := func(name string) *faulty.FileSystem {
		disk := original.Kill()
		disk.WriteFile(filepath.Join(directory, name), nil)
		return disk
	}
	for _, name := range []string{manifestName, first, body} {
		expectRefusal(t, remove(name), errDamaged, place(name, 0)+" the file is missing")
	}
	for offset := range manifestBytes {
		disk := original.Kill()
		flipByte(disk, manifestName, offset)
		expectRefusal(t, disk, errDamaged, manifestName)
	}
	for _, page := range []extent{s.index.root, s.index.shards[1].page} {
		disk, holder := original.Kill(), s.log.segments.overlapping(page.address, page.end())[0]
		flipByte(disk, holder.name, int(holder.fileOffset(page.address)))
		expectRefusal(t, disk, errDamaged, place(holder.name, int(holder.fileOffset(page.address))))
		expectRefusal(t, remove(holder.name), errDamaged, "is missing")
	}
	disk, path := original.Kill(), filepath.Join(directory, first)
	disk.WriteFile(path, disk.ReadFile(path)[:1000])
	expectRefusal(t, disk, errDamaged, place(first, 1000))
}

func TestNewerFormatIsRefusedUntouched(t *testing.T) {
	original, s := closedStore(t)
	for name, magic := range map[string]string{manifestName: manifestMagic, s.log.segments[len(s.log.segments)-1].name: segmentMagic} {
		disk, path := original.Kill(), filepath.Join(directory, name)
		disk.WriteFile(filepath.Join(directory, fileName(99, bodySuffix)), []byte("an orphan to this version"))
		disk.WriteFile(path, append(fileHeader(magic, formatVersion+1), disk.ReadFile(path)[fileHeaderBytes:]...))
		expectRefusal(t, disk, errNewerFormat, path+" has format version 2")
	}
}

func TestDamageInTheBacklogIsReportedWhenRead(t *testing.T) {
	disk, _ := closedStore(t)
	s := openOn(t, disk, small)
	body := storetest.ScanAll(t, s, 1)[0].Body

	name, _ := flipByteIn(t, disk, "in the second block")
	read, err := body.ReadAt(make([]byte, body.Size()), 0)
	if read != blockBytes || !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), place(name, fileHeaderBytes+storedBlockBytes)) {
		t.Errorf("reading the body gave %d bytes and %v", read, err)
	}

	name, offset := flipByteIn(t, disk, "the oldest message")
	limit := store.Limit{Count: 1000, Bytes: 1 << 20}
	if _, _, err = s.Scan(1, store.Key{}, storetest.End, limit); !errors.Is(err, errDamaged) || !strings.Contains(err.Error(), place(name, offset)) {
		t.Errorf("scanning gave %v", err)
	}
	if entries, _, err := s.Scan(1, at(1, 1).Key, storetest.End, limit); len(entries) != 100 || err != nil {
		t.Errorf("behind the damage are %d entries and %v", len(entries), err)
	}
}

func TestCompactionDoesNotLaunderDamage(t *testing.T) {
	disk := faulty.New()
	s := openOn(t, disk, small)
	storetest.Commit(t, s, send("to be damaged", at(2, 0)))
	name, _ := flipByteIn(t, disk, "to be damaged")
	churn(t, s, 1000, 10)
	storetest.Eventually(t, "the segment is compacted", func() bool { return disk.ReadFile(filepath.Join(directory, name)) == nil })
	if _, _, err := s.Scan(2, store.Key{}, storetest.End, store.Limit{}); !errors.Is(err, errDamaged) {
		t.Errorf("scanning gave %v", err)
	}
}

func TestCompactionLeavesWhatItCannotRead(t *testing.T) {
	disk, logged := faulty.New(), &logBuffer{}
	s := mustOpen(t, Options{FileSystem: disk, Logger: logged.logger()}, small)
	storetest.Commit(t, s, store.Batch{CreatedQueues: []store.QueueID{1, 2}})
	stop := disk.Fail(faulty.Read, syscall.EIO)
	churn(t, s, 1000, 10)
	storetest.Eventually(t, "compaction gives up", func() bool { return logged.count("compaction cannot read") > 0 })
	stop()
	if found := len(storetest.ScanAll(t, s, 2)); found != 100 {
		t.Errorf("%d messages are left", found)
	}
}
