package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
)

// replay applies the frames after the checkpoint, and leaves the log's head after
// the last whole one.
func (s *Store) replay(m manifest) error {
	l := s.log
	l.replaying = true
	defer func() { l.replaying = false }()

	var stored [frameHeaderBytes]byte
	var payload []byte
	for l.head+frameHeaderBytes <= l.segments.end() {
		if err := l.read(l.segments, stored[:], l.head); err != nil {
			return err
		}
		address := l.head + frameHeaderBytes
		header, ok := parseFrameHeader(stored[:], m.salt, l.head)
		if !ok {
			break
		}
		if header.size > l.segments.end()-address {
			// Segments are safe before anything is written to them.
			return l.missing(l.segments.end())
		}
		if header.kind == batchFrame {
			payload = slices.Grow(payload[:0], int(header.size))[:header.size]
			if err := l.read(l.segments, payload, address); err != nil {
				return err
			}
			if checksum(payload) != header.checksum {
				break
			}
			if err := s.index.apply(payload, address); errors.Is(err, errMalformed) {
				return l.damageAt(l.segments, l.head, "a batch is malformed")
			} else if err != nil {
				return err
			}
		}
		l.head = address + header.size
	}
	return s.checkTail(m.salt)
}

// checkTail tells a torn tail from damage: it searches the rest of the log for a
// frame that was written when the place where replay stopped was already safe.
func (s *Store) checkTail(salt uint64) error {
	l := s.log
	marker, buffer := binary.LittleEndian.AppendUint64(nil, salt), make([]byte, readBytes)
	torn := false
	for start, end := l.head, l.segments.end(); start+frameHeaderBytes <= end; start += readBytes - frameHeaderBytes + 1 {
		window := buffer[:min(readBytes, end-start)]
		if err := l.read(l.segments, window, start); err != nil {
			return err
		}
		for at := 0; ; at++ {
			distance := bytes.Index(window[at:], marker)
			if distance < 0 {
				break
			}
			at += distance
			header, ok := parseFrameHeader(window[at:], salt, start+uint64(at))
			if ok && header.synced > l.head {
				return l.damageAt(l.segments, l.head, "a batch that had been synced fails its checksum")
			}
			torn = torn || ok
		}
	}
	if torn {
		last := l.segments.overlapping(l.head, l.head+1)[0]
		s.options.Logger.Warn("trimmed an unfinished write from the end of the log",
			"directory", s.options.Directory, "file", last.name, "offset", last.fileOffset(l.head))
	}
	return nil
}
