package journal

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
)

// inventory is the store's files. Those of anyone else are left alone.
type inventory struct {
	hasManifest bool
	segments    map[uint64]string
	bodies      map[uint64]string
	temporary   []string
}

func (s *Store) takeInventory() (inventory, error) {
	names, err := s.directory.List()
	found := inventory{segments: map[uint64]string{}, bodies: map[uint64]string{}}
	for _, name := range names {
		if base, ok := parseFileName(name, segmentSuffix); ok {
			found.segments[base] = name
		} else if id, ok := parseFileName(name, bodySuffix); ok {
			found.bodies[id] = name
		} else if name == nextSegmentName || name == manifestName+temporarySuffix {
			found.temporary = append(found.temporary, name)
		}
		found.hasManifest = found.hasManifest || name == manifestName
	}
	return found, err
}

// restore builds the store's state from its directory. It changes no file until
// it has found everything in order.
func (s *Store) restore() error {
	found, err := s.takeInventory()
	switch {
	case err != nil:
	case s.options.Volatile:
		err = s.wipe(found)
	case found.hasManifest:
		err = s.reopen(found)
	case len(found.segments)+len(found.bodies) > 0:
		err = s.damage(manifestName, 0, "the file is missing")
	default:
		s.log.salt = newSalt()
		err = s.createManifest(manifest{salt: s.log.salt})
	}
	if err == nil {
		s.reviewLog()
	}
	return err
}

func newSalt() uint64 {
	var salt [8]byte
	_, _ = rand.Read(salt[:]) // it never fails
	return binary.LittleEndian.Uint64(salt[:])
}

func (s *Store) wipe(found inventory) error {
	names := slices.AppendSeq(slices.AppendSeq(found.temporary, maps.Values(found.segments)), maps.Values(found.bodies))
	if found.hasManifest {
		names = append(names, manifestName)
	}
	for _, name := range names {
		if err := s.directory.Remove(name); err != nil {
			return err
		}
	}
	return nil
}

// load builds the index from the checkpoint and the log after it, and only reads.
func (s *Store) load(found inventory) (m manifest, dead segments, err error) {
	if m, err = s.readManifest(); err != nil {
		return m, nil, err
	}
	if err := s.loadSegments(found, m); err != nil {
		return m, nil, err
	}
	if err := s.loadCheckpoint(m); err != nil {
		return m, nil, err
	}
	s.log.head = m.tail
	dead = s.log.dead()
	s.log.leaveOut(dead)
	if !m.closed {
		if err := s.replay(m); err != nil {
			return m, nil, err
		}
	}
	return m, dead, s.checkBodies(found)
}

func (s *Store) reopen(found inventory) error {
	m, dead, err := s.load(found)
	if err != nil {
		return err
	}
	if !m.closed {
		// What a killed process left may not have reached the disk yet.
		if err := s.manifest.Sync(); err != nil {
			return err
		}
		if err := s.syncDirectory(); err != nil {
			return err
		}
	}
	for _, name := range found.temporary {
		s.log.files.remove(name)
	}
	s.allocator.retire(dead)
	if err := s.resume(m); err != nil {
		return err
	}
	s.removeOrphans(found)
	return nil
}

// resume draws a new salt, which is what trims a torn tail. Frames under the old
// one cannot be replayed after that, so a checkpoint must cover them.
func (s *Store) resume(m manifest) error {
	s.log.salt, s.log.openingHead = newSalt(), s.log.head
	s.log.synced.Store(m.tail)
	s.progress.tail = m.tail
	if s.log.head > m.tail {
		return s.checkpoint(false)
	}
	m.salt, m.closed = s.log.salt, false
	return s.writeManifest(m)
}

// loadSegments lists the segments, and checks those from the checkpoint on.
func (s *Store) loadSegments(found inventory, m manifest) error {
	reached := m.root.address
	for _, base := range slices.Sorted(maps.Keys(found.segments)) {
		name := found.segments[base]
		size, err := s.directory.Size(name)
		if err != nil {
			return err
		}
		if size <= fileHeaderBytes {
			return s.damage(name, uint64(size), "the file ends too soon")
		}
		if base < s.log.segments.end() {
			return s.damage(name, 0, "the segment overlaps the one before it")
		}
		loaded := newSegment(base, uint64(size-fileHeaderBytes))
		if loaded.end() > reached {
			if base > reached {
				return s.log.missing(reached)
			}
			var header [fileHeaderBytes]byte
			if err := s.log.files.readAt(name, header[:], 0); err != nil {
				return err
			}
			if err := s.checkFileHeader(name, segmentMagic, header[:]); err != nil {
				return err
			}
			reached = loaded.end()
		}
		s.log.adopt(loaded)
	}
	if s.log.segments.end() < m.tail {
		return s.log.missing(reached)
	}
	s.allocator.end.Store(s.log.segments.end())
	return nil
}

func (s *Store) loadCheckpoint(m manifest) error {
	if m.root.size == 0 {
		return nil
	}
	page, err := s.log.readPage(m.root, nil)
	if err != nil {
		return err
	}
	described, err := parseRoot(page)
	if err != nil {
		return s.log.damageAt(s.log.segments, m.root.address, "the checkpoint's root is malformed")
	}
	for _, listed := range described.segments {
		present := s.log.segments.overlapping(listed.base, listed.base+1)
		if len(present) == 0 || present[0].base != listed.base {
			return s.damage(fileName(listed.base, segmentSuffix), 0, "the file is missing")
		}
		if present[0].size != listed.size {
			return s.damage(present[0].name, fileHeaderBytes+present[0].size, fmt.Sprintf("the file should have %d bytes", fileHeaderBytes+listed.size))
		}
		present[0].liveBytes = listed.liveBytes
	}
	s.index.root = m.root
	s.log.retain(m.root)
	for _, listed := range described.shards {
		if page, err = s.log.readPage(listed.page, page); err != nil {
			return err
		}
		loaded := &s.index.shards[listed.number]
		if err := s.index.parseShard(loaded, page); err != nil {
			return s.log.damageAt(s.log.segments, listed.page.address, "a page of the checkpoint is malformed")
		}
		loaded.page = listed.page
	}
	return nil
}

func (s *Store) checkBodies(found inventory) error {
	// The entries of a dropped queue may name bodies that are rightly gone.
	if err := s.index.releaseAllDropped(); err != nil {
		return err
	}
	for id, named := range s.bodies.known {
		if named.entries > 0 && found.bodies[id] == "" {
			return s.damage(named.name, 0, "the file is missing")
		}
	}
	return nil
}

// removeOrphans runs once the removals that made them orphans are safe.
func (s *Store) removeOrphans(found inventory) {
	for _, unused := range s.index.takeUnusedBodies() {
		unused.Release()
	}
	for id, name := range found.bodies {
		s.bodies.lastID = max(s.bodies.lastID, id)
		if s.index.body(id) == nil {
			s.bodies.files.remove(name)
		}
	}
}
