package journal

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/internal/completion"
)

// bodies keeps each large body's file for as long as anything refers to it.
type bodies struct {
	*environment
	space    *space
	files    *fileCache
	removals completion.Queue

	mutex  sync.Mutex
	known  map[uint64]*body
	lastID uint64
	closed bool
}

// body implements store.Body.
type body struct {
	owner      *bodies
	id         uint64
	name       string
	size       int64
	references store.References
	durable    atomic.Bool
	entries    int64 // guarded by the store's mutex
}

func (b *bodies) create() (store.BodyWriter, error) {
	if err := b.failure(); err != nil {
		return nil, err
	}
	if b.isClosing() {
		return nil, store.ErrClosed
	}
	if err := b.admit(0); err != nil {
		return nil, err
	}
	b.mutex.Lock()
	b.lastID++
	created := b.add(b.lastID)
	created.references.Store(1)
	b.mutex.Unlock()

	exists := false
	err := b.files.create(created.name, func(file filesystem.File) error {
		exists = true
		_, err := file.WriteAt(fileHeader(bodyMagic, formatVersion), 0)
		return err
	})
	switch {
	case err == nil:
		return &bodyWriter{body: created, offset: fileHeaderBytes}, nil
	case exists:
		created.Release()
	default:
		b.mutex.Lock()
		delete(b.known, created.id)
		b.mutex.Unlock()
	}
	return nil, asRefusal(err)
}

// admit refuses bytes that would go below the floor, or take space that the log
// is waiting for.
func (b *bodies) admit(size int) error {
	if !b.space.allows(int64(size)) {
		return fmt.Errorf("%w: a large message would leave less than min-disk-free, %d bytes", store.ErrFull, b.options.MinFreeBytes)
	}
	if b.space.starved.Load() {
		return store.ErrFull
	}
	return nil
}

// asRefusal keeps the path out of an error that a client may be shown.
func asRefusal(err error) error {
	if filesystem.OutOfSpace(err) {
		return store.ErrFull
	}
	return err
}

func (b *bodies) add(id uint64) *body {
	b.known[id] = &body{owner: b, id: id, name: fileName(id, bodySuffix)}
	return b.known[id]
}

// hold takes a hold for the index: on a body that a batch holds, or, in recovery,
// on one that the log names.
func (b *bodies) hold(id uint64, size int64) *body {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	held := b.known[id]
	if held == nil {
		held = b.add(id)
		held.size = size
		held.durable.Store(true)
		b.lastID = max(b.lastID, id)
	}
	held.references.Add(1)
	return held
}

// discard removes a body's file, later. After a failure nobody knows which batches
// reached the disk, so files are left for the next Open to judge.
func (b *bodies) discard(gone *body) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	delete(b.known, gone.id)
	if b.opened && !b.closed && b.failure() == nil {
		b.removals.Post(func(error) { b.files.remove(gone.name) }, nil)
	}
}

func (b *bodies) close() {
	b.mutex.Lock()
	b.closed = true
	b.mutex.Unlock()
	b.removals.Wait()
	b.files.close()
}

func (b *body) Size() int64 { return b.size }

func (b *body) Hold() bool { return b.references.Hold() }

func (b *body) Release() {
	if b.references.Add(-1) == 0 {
		b.owner.discard(b)
	}
}

// makeDurable syncs the file and its name, which must be safe before any frame
// that refers to them is written.
func (b *body) makeDurable() error {
	if b.durable.Load() || b.owner.options.Volatile {
		return nil
	}
	if err := b.owner.files.with(b.name, filesystem.File.Sync); err != nil {
		return err
	}
	if err := b.owner.syncDirectory(); err != nil {
		return err
	}
	b.durable.Store(true)
	return nil
}
