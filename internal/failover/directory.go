package failover

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// The folders of a data directory.
const (
	JournalFolder = "journal"
	PagingFolder  = "paging"
	membersFolder = "members"
)

const (
	claimVersion = 1
	// claimBytes is within one block, so that a claim is written whole or not at all.
	claimBytes = 256
	// A note is filled up to a multiple of noteBytes, so that it covers a longer one.
	noteBytes  = 2048
	noteSuffix = ".json"
)

// claim is the content of the journal's lock file: JSON, filled up with spaces.
type claim struct {
	Version int    `json:"version"`
	Epoch   uint64 `json:"epoch"`
	Holder  string `json:"holder"`
	// Inode tells the file from a copy of it, on which the holder has no lock.
	Inode  uint64 `json:"inode"`
	Paused bool   `json:"paused"`
}

// parseClaim takes what it cannot read for no claim at all.
func parseClaim(content []byte) (parsed claim, err error) {
	if json.Unmarshal(content, &parsed) != nil || parsed.Version < claimVersion {
		return claim{}, nil
	}
	if parsed.Version > claimVersion {
		return claim{}, fmt.Errorf("it is in format version %d, and this Trivium knows only version %d; run a newer one", parsed.Version, claimVersion)
	}
	return parsed, nil
}

// directory is the medium whose lock is the journal's.
type directory struct{ root, journal, lock string }

func newDirectory(root string) *directory {
	journal := filepath.Join(root, JournalFolder)
	return &directory{root, journal, filepath.Join(journal, "lock")}
}

func inode(info fs.FileInfo) uint64 {
	if details, ok := info.Sys().(*syscall.Stat_t); ok {
		return details.Ino
	}
	return 0
}

func (d *directory) readClaim() (last claim, state lockState, err error) {
	content, err := os.ReadFile(d.lock)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return last, state, err
	}
	if last, err = parseClaim(content); err != nil {
		return last, state, fmt.Errorf("cannot use %s: %w", d.lock, err)
	}
	if info, err := os.Stat(d.lock); err == nil && last.Version != 0 {
		return last, lockState{paused: last.Paused, replaced: inode(info) != last.Inode}, nil
	}
	// Without a claim, the store is either new or has had its lock file removed.
	files, _ := os.ReadDir(d.journal)
	used := len(files) > 1 || len(files) == 1 && files[0].Name() != filepath.Base(d.lock)
	return last, lockState{paused: !used, replaced: used}, nil
}

func (d *directory) look(context.Context) (lockState, error) {
	_, state, err := d.readClaim()
	return state, err
}

func (d *directory) takeAlone(ctx context.Context, holder string) (*Term, error) {
	term, err := d.take(ctx, holder, true)
	if term == nil && err == nil {
		err = fmt.Errorf("the data directory %s is locked: %w; stop that broker or choose another directory", d.journal, filesystem.ErrLocked)
	}
	return term, err
}

func (d *directory) take(_ context.Context, holder string, evenPaused bool) (*Term, error) {
	locked, err := filesystem.Disk{}.Open(d.journal, true)
	if errors.Is(err, filesystem.ErrLocked) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("cannot open the data directory %s: %w", d.journal, err)
	}
	// The last holder may have paused the store since it was looked at.
	last, state, err := d.readClaim()
	if err != nil || state.paused && !evenPaused {
		return nil, errors.Join(err, locked.Close())
	}
	held := &fileLock{directory: d, locked: locked}
	if err := held.stake(claim{Version: claimVersion, Epoch: last.Epoch + 1, Holder: holder}); err != nil {
		return nil, errors.Join(fmt.Errorf("cannot write to the data directory's lock: %w", err), held.close())
	}
	// A frozen holder would still have the lock on its paging folder, whose content is of no use.
	if state.replaced {
		_ = os.RemoveAll(filepath.Join(d.root, PagingFolder))
	}
	return &Term{Files: guardedFiles{held}, check: func(bool) error { return held.check() }, unlock: held.release}, nil
}

// fileLock is the lock on the journal, while this broker has it.
type fileLock struct {
	directory *directory
	locked    filesystem.Directory
	file      *os.File
	claim     claim
	content   []byte
	lost      atomic.Pointer[error]
}

func (l *fileLock) stake(own claim) (err error) {
	if l.file, err = os.OpenFile(l.directory.lock, os.O_RDWR, 0); err != nil {
		return err
	}
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	own.Inode = inode(info)
	l.claim = own
	if l.content, err = l.write(own); err == nil && info.Size() > claimBytes {
		err = l.file.Truncate(claimBytes)
	}
	return err
}

// write syncs, since a pause that outlived its end would keep the backup waiting for a dead primary.
func (l *fileLock) write(own claim) ([]byte, error) {
	content, err := json.Marshal(own)
	if err != nil {
		return nil, err
	}
	content = fmt.Appendf(nil, "%-*s\n", claimBytes-1, content)
	if _, err := l.file.WriteAt(content, 0); err != nil {
		return nil, err
	}
	return content, l.file.Sync()
}

// check costs two system calls, and needs no descriptor. A lock that was once in doubt stays lost.
func (l *fileLock) check() error {
	if lost := l.lost.Load(); lost != nil {
		return *lost
	}
	var content [claimBytes]byte
	info, err := os.Stat(l.directory.lock)
	if err == nil && inode(info) != l.claim.Inode {
		err = fmt.Errorf("%s has been replaced", l.directory.lock)
	}
	if err == nil {
		_, err = l.file.ReadAt(content[:], 0)
	}
	if err == nil && !bytes.Equal(content[:], l.content) {
		err = fmt.Errorf("%s has another broker's epoch", l.directory.lock)
	}
	if err == nil {
		return nil
	}
	// The cause is not wrapped, so that the journal cannot take it for a missing file of its own.
	l.lost.CompareAndSwap(nil, new(fmt.Errorf("%w: %s", ErrLockLost, err.Error())))
	return *l.lost.Load()
}

func (l *fileLock) release(paused bool) (err error) {
	if paused && l.check() == nil {
		last := l.claim
		last.Paused = true
		_, err = l.write(last)
	}
	l.lost.CompareAndSwap(nil, new(fmt.Errorf("%w: it was released", ErrLockLost)))
	return errors.Join(err, l.close())
}

func (l *fileLock) close() (err error) {
	if l.file != nil {
		err = l.file.Close()
	}
	return errors.Join(err, l.locked.Close())
}

func (d *directory) post(_ context.Context, member string, note []byte) error {
	folder := filepath.Join(d.root, membersFolder)
	path := filepath.Join(folder, member+noteSuffix)
	if note == nil {
		// Another member may have been quicker.
		return os.RemoveAll(path)
	}
	if err := os.MkdirAll(folder, 0o750); err != nil {
		return err
	}
	// A note is written over the last, since a rename would wait behind the journal's syncs.
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%-*s\n", len(note)/noteBytes*noteBytes+noteBytes-1, note)
	return errors.Join(err, file.Close())
}

func (d *directory) notes(context.Context) (map[string][]byte, error) {
	folder := filepath.Join(d.root, membersFolder)
	files, err := os.ReadDir(folder)
	notes := map[string][]byte{}
	for _, file := range files {
		if member, isNote := strings.CutSuffix(file.Name(), noteSuffix); isNote {
			if content, err := os.ReadFile(filepath.Join(folder, file.Name())); err == nil {
				notes[member] = content
			}
		}
	}
	return notes, err
}

func (d *directory) close() {}
