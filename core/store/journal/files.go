package journal

import (
	"errors"
	"io"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// fileCache keeps a bounded number of files open. A caller uses one file at a
// time, so waiting for a free place cannot deadlock.
type fileCache struct {
	*environment

	mutex   sync.Mutex
	changed sync.Cond
	handles map[string]*handle
	clock   uint64
	closed  bool
}

type handle struct {
	file     filesystem.File // nil while it is being opened
	users    int
	lastUsed uint64
}

func newFileCache(shared *environment) *fileCache {
	cache := &fileCache{environment: shared, handles: map[string]*handle{}}
	cache.changed.L = &cache.mutex
	return cache
}

// with runs use on an existing file. Out of descriptors, it waits for one.
func (c *fileCache) with(name string, use func(filesystem.File) error) error {
	return c.patiently(func() error { return c.once(name, c.directory.Open, use) })
}

// create runs use on a new file. Out of descriptors, it fails.
func (c *fileCache) create(name string, use func(filesystem.File) error) error {
	return c.once(name, c.directory.Create, use)
}

func (c *fileCache) patiently(try func() error) error {
	for {
		err := try()
		if err == nil || !filesystem.OutOfDescriptors(err) || !c.opened {
			return err
		}
		if !c.pause() {
			return errors.Join(store.ErrClosed, err)
		}
	}
}

// readAt fills target, and reports a file that is too short as damage.
func (c *fileCache) readAt(name string, target []byte, offset uint64) error {
	return c.with(name, func(file filesystem.File) error {
		read, err := file.ReadAt(target, int64(offset))
		if errors.Is(err, io.EOF) {
			return c.damage(name, offset+uint64(read), "the file ends too soon")
		}
		return err
	})
}

func (c *fileCache) writeAt(name string, data []byte, offset uint64) error {
	return c.with(name, func(file filesystem.File) error {
		_, err := file.WriteAt(data, int64(offset))
		return err
	})
}

func (c *fileCache) once(name string, open func(string) (filesystem.File, error), use func(filesystem.File) error) error {
	held, err := c.acquire(name, open)
	if err != nil {
		return err
	}
	err = use(held.file)
	c.mutex.Lock()
	held.users--
	c.changed.Broadcast()
	c.mutex.Unlock()
	return err
}

func (c *fileCache) acquire(name string, open func(string) (filesystem.File, error)) (*handle, error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for !c.closed {
		held := c.handles[name]
		switch {
		case held != nil && held.file != nil:
			c.clock++
			held.users++
			held.lastUsed = c.clock
			return held, nil
		case held == nil && len(c.handles) < c.limits.openFiles:
			err := c.add(name, open)
			if err != nil && (!filesystem.OutOfDescriptors(err) || !c.closeOldest()) {
				return nil, err
			}
		case held != nil || !c.closeOldest():
			c.changed.Wait()
		}
	}
	return nil, store.ErrClosed
}

// add, closeOldest and drop give up the lock while they wait for the disk.
func (c *fileCache) add(name string, open func(string) (filesystem.File, error)) error {
	added := &handle{users: 1}
	c.handles[name] = added
	c.mutex.Unlock()
	file, err := open(name)
	c.mutex.Lock()
	added.file, added.users = file, 0
	if err != nil {
		delete(c.handles, name)
	}
	c.changed.Broadcast()
	return err
}

func (c *fileCache) closeOldest() bool {
	oldest := ""
	for name, held := range c.handles {
		if held.users == 0 && (oldest == "" || held.lastUsed < c.handles[oldest].lastUsed) {
			oldest = name
		}
	}
	if oldest != "" {
		c.drop(oldest)
	}
	return oldest != ""
}

func (c *fileCache) drop(name string) {
	held := c.handles[name]
	file := held.file
	held.file, held.users = nil, 1
	c.mutex.Unlock()
	// What must be safe is synced, so the result of Close says nothing new.
	_ = file.Close()
	c.mutex.Lock()
	delete(c.handles, name)
	c.changed.Broadcast()
}

// forget closes a file that is about to be renamed or removed.
func (c *fileCache) forget(name string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for held := c.handles[name]; held != nil; held = c.handles[name] {
		if held.users > 0 {
			c.changed.Wait()
		} else {
			c.drop(name)
		}
	}
}

// remove deletes a file that nothing needs. If that fails, the next Open does it.
func (c *fileCache) remove(name string) {
	c.forget(name)
	if err := c.directory.Remove(name); err != nil {
		c.options.Logger.Warn("cannot remove a file that is no longer needed", "error", err)
	}
}

func (c *fileCache) close() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.closed = true
	for len(c.handles) > 0 {
		if !c.closeOldest() {
			c.changed.Wait()
		}
	}
	c.changed.Broadcast()
}
