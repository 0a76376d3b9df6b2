package faulty

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"
)

// blockBytes is the unit that a disk writes whole or not at all.
const blockBytes = 512

// directoryState and fileState keep what a program sees, what is safe, and the
// steps from the second to the first.
type directoryState struct {
	files    map[string]*fileState
	synced   map[string]*fileState
	unsynced []change
	locked   bool
}

type fileState struct {
	data     []byte
	synced   []byte
	unsynced []write
}

type write struct {
	offset int
	data   []byte
}

// change is a creation (no from), a removal (no to) or a renaming.
type change struct {
	from, to string
	file     *fileState
}

func (c change) apply(files map[string]*fileState) {
	if c.from != "" && files[c.from] == c.file {
		delete(files, c.from)
	}
	if c.to != "" {
		files[c.to] = c.file
	}
}

func (d *directoryState) change(c change) {
	c.apply(d.files)
	d.unsynced = append(d.unsynced, c)
}

// PowerLoss returns the file system that a machine would find if it lost power
// now: what was synced, and the seed's choice of the blocks and directory
// entries that were not. The original goes on undisturbed.
func (f *FileSystem) PowerLoss(seed uint64) *FileSystem {
	random := rand.New(rand.NewPCG(seed, 0))
	survival := []float64{0, 0.1, 0.5, 0.9, 0.98, 1}[random.IntN(6)]
	survives := func() bool { return random.Float64() < survival }

	f.mutex.Lock()
	defer f.mutex.Unlock()
	after := New()
	after.capacityBytes = f.capacityBytes
	for _, path := range slices.Sorted(maps.Keys(f.directories)) {
		files := maps.Clone(f.directories[path].synced)
		for _, change := range f.directories[path].unsynced {
			if random.IntN(2) == 0 {
				change.apply(files)
			}
		}
		for _, name := range slices.Sorted(maps.Keys(files)) {
			files[name] = files[name].afterPowerLoss(survives)
		}
		after.directories[path] = &directoryState{files: files, synced: maps.Clone(files)}
	}
	return after
}

// afterPowerLoss leaves each block as it was at some moment since the last sync.
func (f *fileState) afterPowerLoss(survives func() bool) *fileState {
	kept, current := extended(bytes.Clone(f.synced), len(f.data)), extended(bytes.Clone(f.synced), len(f.data))
	for _, write := range f.unsynced {
		copy(current[write.offset:], write.data)
		for block := write.offset / blockBytes * blockBytes; block < write.offset+len(write.data); block += blockBytes {
			if survives() {
				copy(kept[block:], current[block:min(block+blockBytes, len(current))])
			}
		}
	}
	if !survives() {
		kept = kept[:len(f.synced)]
	}
	return &fileState{data: kept, synced: bytes.Clone(kept)}
}

// Kill returns the file system that the next process would find if this one
// were killed now: nothing is lost, and what was unsynced still is.
func (f *FileSystem) Kill() *FileSystem {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	copies := map[*fileState]*fileState{}
	copyOf := func(file *fileState) *fileState {
		if copies[file] == nil {
			copies[file] = &fileState{bytes.Clone(file.data), bytes.Clone(file.synced), slices.Clone(file.unsynced)}
		}
		return copies[file]
	}
	after := New()
	after.capacityBytes = f.capacityBytes
	for path, directory := range f.directories {
		copied := after.directory(path)
		for name, file := range directory.files {
			copied.files[name] = copyOf(file)
		}
		for name, file := range directory.synced {
			copied.synced[name] = copyOf(file)
		}
		for _, c := range directory.unsynced {
			copied.unsynced = append(copied.unsynced, change{c.from, c.to, copyOf(c.file)})
		}
	}
	return after
}
