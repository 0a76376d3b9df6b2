package journal

import "encoding/binary"

// The stream is a row of frames, each written by one call:
//
//	+--------+-----------+----------+--------+--------+------------+------------+---------+
//	| salt 8 | address 8 | synced 8 | size 8 | kind 4 | payload's  | header's   | payload |
//	|        |           |          |        |        | checksum 4 | checksum 4 |         |
//	+--------+-----------+----------+--------+--------+------------+------------+---------+
//
// The salt is drawn anew at each Open and kept in the manifest. With the frame's
// own address, it tells a frame from whatever lay there before: an older frame in
// a recycled segment, a trimmed tail, or a message made to look like a frame.
// Synced is how much of the stream was safe when the frame was written.
const frameHeaderBytes = 44

type frameKind uint32

const (
	// batchFrame holds the operations of one or more whole batches.
	batchFrame frameKind = 1
	// pageFrame holds index pages and bytes moved by compaction. Only a later
	// checkpoint refers to them, with checksums of its own, so replay skips the
	// payload and its checksum is zero.
	pageFrame frameKind = 2
)

type frameHeader struct {
	salt     uint64
	address  uint64
	synced   uint64
	size     uint64
	kind     frameKind
	checksum uint32
}

// put writes the header over the start of frame.
func (h frameHeader) put(frame []byte) {
	out := frame[:0]
	for _, field := range [...]uint64{h.salt, h.address, h.synced, h.size} {
		out = binary.LittleEndian.AppendUint64(out, field)
	}
	out = binary.LittleEndian.AppendUint32(out, uint32(h.kind))
	out = binary.LittleEndian.AppendUint32(out, h.checksum)
	binary.LittleEndian.PutUint32(frame[len(out):], checksum(out))
}

// parseFrameHeader reports whether data starts with the header that was written
// at address under salt.
func parseFrameHeader(data []byte, salt, address uint64) (frameHeader, bool) {
	in := decoder{rest: data}
	h := frameHeader{in.fixed64(), in.fixed64(), in.fixed64(), in.fixed64(), frameKind(in.fixed32()), in.fixed32()}
	sum := in.fixed32()
	return h, !in.failed && h.salt == salt && h.address == address && sum == checksum(data[:frameHeaderBytes-4]) &&
		(h.kind == batchFrame || h.kind == pageFrame)
}
