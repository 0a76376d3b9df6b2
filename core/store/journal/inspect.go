package journal

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"syscall"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// maxRemainsBytes is enough of a damaged message for its fields.
const maxRemainsBytes = 16 << 10

// LossKind says how much is known of what was lost.
type LossKind int

const (
	// LostMessages are Count messages of one queue, with the sequences from First on.
	LostMessages LossKind = iota
	// LostLeaf is the index of Count neighbouring messages, none before First.
	LostLeaf
	// LostRecords are Count records, of Space or, if there are several, of later ones too.
	LostRecords
	// LostBatches are Count bytes of the log, which may have held any change.
	LostBatches
	// LostHistory says that a part of the checkpoint had to be made again from a log
	// of which Count bytes no longer exist.
	LostHistory
)

// Loss is something that an inspection could not read.
type Loss struct {
	Kind  LossKind
	Count int64
	First store.Position
	Space store.Space
	// Remains are the first bytes of a single message or record, and may be wrong.
	Remains []byte
	// Touches, for LostHistory, tells the queues concerned, and Records whether the records are.
	Touches func(store.QueueID) bool
	Records bool
	// Cause names the file and the offset.
	Cause error
}

// Inspection is a snapshot of a store that is not running, which goes on past
// damage. It changes no file, and keeps brokers out until Close.
type Inspection struct {
	store.Snapshot
	// Refusal is why a broker would not start on these files, or nil.
	Refusal error
	// Losses grows as the snapshot is walked.
	Losses []Loss

	store   *Store
	lastRun map[store.QueueID]int // the place in Losses of a queue's latest LostMessages
}

// Inspect opens the store in a directory for reading only.
func Inspect(directory string) (*Inspection, error) {
	return inspect(Options{Directory: directory, FileSystem: filesystem.ReadOnly{}}, defaultLimits)
}

func inspect(options Options, limits limits) (*Inspection, error) {
	options.Logger = slog.New(slog.DiscardHandler)
	directory, err := options.FileSystem.Open(options.Directory, false)
	if err != nil {
		return nil, err
	}
	shared := &environment{options: options, limits: limits, directory: directory, closing: make(chan struct{})}
	in := &Inspection{store: newStore(shared), lastRun: map[store.QueueID]int{}}
	taken, err := in.load()
	if err != nil {
		return nil, errors.Join(err, in.store.closeFiles())
	}
	taken.inspection, in.Snapshot = in, taken
	return in, nil
}

func (in *Inspection) load() (*snapshot, error) {
	s := in.store
	found, err := s.takeInventory()
	switch {
	case err != nil:
		return nil, err
	case found.hasManifest:
		_, _, in.Refusal = s.load(found)
	case len(found.segments) == 0:
		return nil, fmt.Errorf("%s holds no journal: %w", s.options.Directory, fs.ErrNotExist)
	default:
		in.Refusal = s.damage(manifestName, 0, "the file is missing")
	}
	if isDamage(in.Refusal) {
		return in.rescue(found)
	} else if in.Refusal != nil {
		return nil, in.Refusal
	}
	taken := newSnapshot(s.log, s.log.segments)
	for number := range s.index.shards {
		taken.freeze(s.index, number)
	}
	return taken, nil
}

// Close gives up the directory.
func (in *Inspection) Close() error { return errors.Join(in.Snapshot.Close(), in.store.closeFiles()) }

// isDamage tells lost data from a failure, such as a missing permission, that
// another try might not meet.
func isDamage(err error) bool {
	return errors.Is(err, errDamaged) || errors.Is(err, syscall.EIO) || errors.Is(err, fs.ErrNotExist)
}

// note keeps a loss, or returns its cause if the walk is not to go on.
func (in *Inspection) note(loss Loss) error {
	if in == nil || !isDamage(loss.Cause) {
		return loss.Cause
	}
	if loss.Kind == LostMessages {
		if at, found := in.lastRun[loss.First.Queue]; found {
			run := &in.Losses[at]
			if loss.First.Key == (store.Key{Rank: run.First.Key.Rank, Sequence: run.First.Key.Sequence + uint64(run.Count)}) {
				run.Count, run.Remains = run.Count+1, nil
				return nil
			}
		}
		in.lastRun[loss.First.Queue] = len(in.Losses)
	}
	loss.Remains = bytes.Clone(loss.Remains[:min(len(loss.Remains), maxRemainsBytes)])
	in.Losses = append(in.Losses, loss)
	return nil
}

// soundBody reads a body to its end, so that no copy starts on one that is damaged.
// If the index has lost the body, its size comes from its file.
func (in *Inspection) soundBody(id uint64, known *body) (store.Body, error) {
	if known == nil {
		known = &body{owner: in.store.bodies, id: id, name: fileName(id, bodySuffix)}
		fileBytes, err := in.store.directory.Size(known.name)
		if err != nil {
			return nil, err
		}
		stored := fileBytes - fileHeaderBytes
		if known.size = stored - 4*((stored+storedBlockBytes-1)/storedBlockBytes); known.size <= 0 {
			return nil, in.store.damage(known.name, uint64(fileBytes), "the file ends too soon")
		}
	}
	_, err := bufio.NewReaderSize(io.NewSectionReader(known, 0, known.size), readBytes).Discard(int(known.size))
	return known, err
}
