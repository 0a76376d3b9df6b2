package faulty_test

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"

	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/filesystem/faulty"
)

func create(t *testing.T, disk *faulty.FileSystem) (filesystem.Directory, filesystem.File) {
	t.Helper()
	directory, err := disk.Open("/d", true)
	if err != nil {
		t.Fatal(err)
	}
	file, err := directory.Create("a")
	if err != nil {
		t.Fatal(err)
	}
	return directory, file
}

func TestPowerLossKeepsWhatIsSyncedAndAnySubsetOfTheRest(t *testing.T) {
	disk := faulty.New()
	directory, file := create(t, disk)
	_, oldErr := file.WriteAt(bytes.Repeat([]byte("o"), 1536), 0)
	syncErr := errors.Join(file.Sync(), directory.Sync())
	_, newErr := file.WriteAt(bytes.Repeat([]byte("n"), 1024), 512)
	if err := errors.Join(oldErr, syncErr, newErr, directory.Rename("a", "b")); err != nil {
		t.Fatal(err)
	}
	outcomes := map[string]bool{}
	for seed := range uint64(300) {
		// A kill changes nothing of what a later power loss may take.
		after := disk.Kill().PowerLoss(seed)
		names := after.Names("/d")
		data := after.ReadFile("/d/" + names[0])
		if len(names) != 1 || data[0] != 'o' || !bytes.Equal(data, disk.PowerLoss(seed).ReadFile("/d/"+names[0])) {
			t.Fatalf("seed %d left %v, with %q", seed, names, data)
		}
		outcomes[fmt.Sprint(names, data[512], data[1024])] = true
	}
	if len(outcomes) != 8 {
		t.Errorf("two blocks and a name came out in %d ways", len(outcomes))
	}
}

func TestCapacity(t *testing.T) {
	disk := faulty.New()
	disk.SetCapacity(100)
	directory, file := create(t, disk)
	if err := file.Allocate(101); !filesystem.OutOfSpace(err) {
		t.Errorf("allocating too much gave %v", err)
	}
	err := file.Allocate(60)
	if free, _ := directory.FreeBytes(); free != 40 || err != nil {
		t.Errorf("%d free, and %v", free, err)
	}
	disk.SetCapacity(0)
	if _, err := file.WriteAt(make([]byte, 60), 0); err != nil {
		t.Errorf("writing to allocated space gave %v", err)
	}
	if _, err := file.WriteAt(make([]byte, 1), 60); !filesystem.OutOfSpace(err) {
		t.Errorf("writing past it gave %v", err)
	}
}

func TestFailAndHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := faulty.New()
		directory, file := create(t, disk)
		stop := disk.Fail(faulty.Sync, errors.ErrUnsupported)
		if err := file.Sync(); !errors.Is(err, errors.ErrUnsupported) || directory.Sync() != nil {
			t.Errorf("got %v, or another call failed too", err)
		}
		stop()

		release, result := disk.Hang(faulty.Any), make(chan error, 1)
		go func() { result <- file.Sync() }()
		synctest.Wait()
		if len(result) != 0 {
			t.Error("the call did not hang")
		}
		release()
		if err := <-result; err != nil {
			t.Error(err)
		}
	})
}
