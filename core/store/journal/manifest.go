package journal

import (
	"encoding/binary"
	"errors"
	"io"
)

// The manifest names the last checkpoint. It is rewritten in place, which takes
// no space and no descriptor, and is atomic because it fits in one disk block.
//
//	+-------------+--------+--------+-----------+--------+------------+----------+------------+
//	| file header | salt 8 | tail 8 | root's    | root's | root's     | closed 4 | checksum   |
//	| 16          |        |        | address 8 | size 4 | checksum 4 |          | of all 4   |
//	+-------------+--------+--------+-----------+--------+------------+----------+------------+
type manifest struct {
	salt uint64
	// tail is where the frames that the checkpoint does not cover begin.
	tail uint64
	// root is empty until the first checkpoint.
	root extent
	// closed says that there are no such frames.
	closed bool
}

const (
	manifestName  = "manifest"
	manifestBytes = 56
)

func (m manifest) encode() []byte {
	out := fileHeader(manifestMagic, formatVersion)
	for _, field := range [...]uint64{m.salt, m.tail, m.root.address} {
		out = binary.LittleEndian.AppendUint64(out, field)
	}
	var closed uint32
	if m.closed {
		closed = 1
	}
	for _, field := range [...]uint32{m.root.size, m.root.checksum, closed} {
		out = binary.LittleEndian.AppendUint32(out, field)
	}
	return binary.LittleEndian.AppendUint32(out, checksum(out))
}

func (e *environment) parseManifest(data []byte) (manifest, error) {
	if err := e.checkFileHeader(manifestName, manifestMagic, data); err != nil {
		return manifest{}, err
	}
	in := decoder{rest: data[fileHeaderBytes:]}
	m := manifest{salt: in.fixed64(), tail: in.fixed64(), root: extent{in.fixed64(), in.fixed32(), in.fixed32()}, closed: in.fixed32() == 1}
	if sum := in.fixed32(); in.finish() != nil || sum != checksum(data[:manifestBytes-4]) || m.root.address > m.tail || m.root.end() > m.tail {
		return manifest{}, e.damage(manifestName, fileHeaderBytes, "the manifest fails its checksum")
	}
	return m, nil
}

func (s *Store) readManifest() (m manifest, err error) {
	if s.manifest == nil {
		if s.manifest, err = s.directory.Open(manifestName); err != nil {
			return m, err
		}
	}
	data := make([]byte, manifestBytes+1)
	size, err := s.manifest.ReadAt(data, 0)
	if err != nil && !errors.Is(err, io.EOF) {
		return m, err
	}
	return s.parseManifest(data[:size])
}

func (s *Store) createManifest(m manifest) (err error) {
	if s.manifest, err = s.directory.Create(manifestName + temporarySuffix); err != nil {
		return err
	}
	if err := s.writeManifest(m); err != nil {
		return err
	}
	if err := s.directory.Rename(manifestName+temporarySuffix, manifestName); err != nil {
		return err
	}
	return s.syncDirectory()
}

func (s *Store) writeManifest(m manifest) error {
	if _, err := s.manifest.WriteAt(m.encode(), 0); err != nil {
		return s.fail(err)
	}
	if err := s.manifest.Sync(); err != nil {
		return s.fail(err)
	}
	return nil
}
