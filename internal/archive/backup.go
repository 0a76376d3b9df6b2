package archive

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"hash/crc32"
	"io"
	"math"

	"github.com/trivium-mq/trivium/core/store"
)

// A backup is a magic word, a version and a row of frames. Numbers with a size are
// little-endian, and the others are unsigned varints.
//
//	backup = | "TRIVBACK" | version 4 | header | records | queues | messages | end |
//	frame  = | kind 1 | size 4 | payload | checksum 4 |
//
//	H header  | JSON |
//	R record  | space | key's size | key | value |
//	Q queue   | id | 11 × next sequence |
//	M message | large body's size + 1, or 0 | count | count × (queue, rank, sequence, attempts) | data |
//	C chunk   | the next bytes of the last message's large body |
//	E end     | |
//
// Each checksum is the CRC32C of all that comes before it, less the other checksums.
// So no frame can be changed, dropped or moved, and only the end frame ends a backup.
const (
	backupMagic   = "TRIVBACK"
	backupVersion = 1

	headerFrame, recordFrame, queueFrame, messageFrame, chunkFrame, endFrame = 'H', 'R', 'Q', 'M', 'C', 'E'
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

type backupWriter struct {
	output  *bufio.Writer
	sum     uint32
	scratch []byte
}

func newBackupWriter(output io.Writer) *backupWriter {
	return &backupWriter{output: bufio.NewWriterSize(output, chunkBytes)}
}

func (w *backupWriter) write(parts ...[]byte) {
	for _, part := range parts {
		w.sum = crc32.Update(w.sum, castagnoli, part)
		_, _ = w.output.Write(part) // the writer keeps its error for the end of the frame
	}
}

func (w *backupWriter) frame(kind byte, fields, rest []byte) error {
	start := binary.LittleEndian.AppendUint32([]byte{kind}, uint32(len(fields)+len(rest)))
	w.write(start, fields, rest)
	_, err := w.output.Write(binary.LittleEndian.AppendUint32(start[:0], w.sum))
	return err
}

func appendNumbers(out []byte, numbers ...uint64) []byte {
	for _, number := range numbers {
		out = binary.AppendUvarint(out, number)
	}
	return out
}

func (w *backupWriter) begin(head header) error {
	w.write(binary.LittleEndian.AppendUint32([]byte(backupMagic), backupVersion))
	text, err := json.Marshal(head)
	return errors.Join(err, w.frame(headerFrame, text, nil))
}

func (w *backupWriter) record(record store.Record) error {
	w.scratch = append(appendNumbers(w.scratch[:0], uint64(record.Space), uint64(len(record.Key))), record.Key...)
	return w.frame(recordFrame, w.scratch, record.Value)
}

func (w *backupWriter) queue(described queue) error {
	w.scratch = appendNumbers(appendNumbers(w.scratch[:0], uint64(described.id)), described.next[:]...)
	return w.frame(queueFrame, w.scratch, nil)
}

func (w *backupWriter) message(m message) error {
	var large uint64
	if m.body != nil {
		large = uint64(m.bodyBytes) + 1
	}
	w.scratch = appendNumbers(w.scratch[:0], large, uint64(len(m.placements)))
	for _, p := range m.placements {
		w.scratch = appendNumbers(w.scratch, uint64(p.Queue), p.Key.Rank, p.Key.Sequence, uint64(p.Attempts))
	}
	if err := w.frame(messageFrame, w.scratch, m.data); err != nil {
		return err
	}
	return m.eachChunk(func(chunk []byte) error { return w.frame(chunkFrame, nil, chunk) })
}

func (w *backupWriter) end() error {
	if err := w.frame(endFrame, nil, nil); err != nil {
		return err
	}
	return w.output.Flush()
}

// fromArchive reads a backup or an export, whichever the input is.
func fromArchive(input io.Reader) source {
	return func(to sink) error {
		buffered := bufio.NewReaderSize(input, chunkBytes)
		start, err := buffered.Peek(len(backupMagic))
		switch {
		case errors.Is(err, io.EOF):
			return errCutShort
		case err != nil:
			return err
		case string(start) == backupMagic:
			return (&backupReader{input: buffered, sum: crc32.New(castagnoli)}).copyTo(to)
		}
		return newExportReader(buffered).copyTo(to)
	}
}

type backupReader struct {
	input               io.Reader
	sum                 hash.Hash32
	offset, frameOffset int64
	frameBuffer, chunks bytes.Buffer
}

// read appends to a buffer, which grows only as bytes really come.
func (r *backupReader) read(into *bytes.Buffer, size int64) error {
	read, err := into.ReadFrom(io.LimitReader(r.input, size))
	if r.offset += read; errors.Is(err, io.ErrUnexpectedEOF) || err == nil && read < size {
		return errCutShort
	}
	return err
}

func (r *backupReader) damage(what string) error {
	return fmt.Errorf("%w at offset %d: %s", ErrDamaged, r.frameOffset, what)
}

func (r *backupReader) frame(into *bytes.Buffer) (kind byte, payload []byte, err error) {
	r.frameOffset = r.offset
	into.Reset()
	if err := r.read(into, 5); err != nil {
		return 0, nil, err
	}
	if err := r.read(into, int64(binary.LittleEndian.Uint32(into.Bytes()[1:]))+4); err != nil {
		return 0, nil, err
	}
	frame, sum := into.Bytes()[:into.Len()-4], into.Bytes()[into.Len()-4:]
	if _, _ = r.sum.Write(frame); r.sum.Sum32() != binary.LittleEndian.Uint32(sum) {
		return 0, nil, r.damage("a frame fails its checksum")
	}
	return frame[0], frame[5:], nil
}

func (r *backupReader) copyTo(to sink) error {
	if err := r.read(&r.frameBuffer, int64(len(backupMagic))+4); err != nil {
		return err
	}
	_, _ = r.sum.Write(r.frameBuffer.Bytes())
	if version := binary.LittleEndian.Uint32(r.frameBuffer.Bytes()[len(backupMagic):]); version != backupVersion {
		return fmt.Errorf("the backup has format version %d, and this program reads version %d; use a newer Trivium", version, backupVersion)
	}
	for first := true; ; first = false {
		kind, payload, err := r.frame(&r.frameBuffer)
		switch {
		case err != nil:
			return err
		case first != (kind == headerFrame):
			return r.damage("the header is out of place")
		case kind == endFrame:
			if extra, err := io.CopyN(io.Discard, r.input, 1); extra > 0 {
				return r.damage("there are bytes after the end")
			} else if !errors.Is(err, io.EOF) {
				return err
			}
			return to.end()
		}
		if err := r.pass(kind, &fields{rest: payload}, to); err != nil {
			return err
		}
	}
}

func (r *backupReader) pass(kind byte, in *fields, to sink) error {
	switch kind {
	case headerFrame:
		if head := (header{}); json.Unmarshal(in.rest, &head) == nil {
			return to.begin(head)
		}
	case recordFrame:
		if space, size := in.number(math.MaxUint8), in.number(math.MaxInt32); !in.failed && size <= uint64(len(in.rest)) {
			return to.record(store.Record{Space: store.Space(space), Key: string(in.rest[:size]), Value: in.rest[size:]})
		}
	case queueFrame:
		described := queue{id: store.QueueID(in.number(math.MaxUint64))}
		for rank := range described.next {
			described.next[rank] = in.number(math.MaxUint64)
		}
		if !in.failed {
			return to.queue(described)
		}
	case messageFrame:
		if m := r.parseMessage(in); !in.failed {
			return to.message(m)
		}
	}
	return r.damage("a frame is malformed")
}

func (r *backupReader) parseMessage(in *fields) (m message) {
	if large := in.number(math.MaxInt64); large > 0 {
		m.bodyBytes = int64(large - 1)
		m.body = &chunkReader{leftBytes: m.bodyBytes, next: func() ([]byte, error) {
			kind, chunk, err := r.frame(&r.chunks)
			if err == nil && kind != chunkFrame {
				return nil, r.damage("a large body ends too soon")
			}
			return chunk, err
		}}
	}
	for count := in.number(math.MaxInt32); count > 0 && !in.failed; count-- {
		id, rank, sequence := in.number(math.MaxUint64), in.number(math.MaxUint64), in.number(math.MaxUint64)
		m.placements = append(m.placements, placement(store.QueueID(id), rank, sequence, uint32(in.number(math.MaxUint32))))
	}
	m.data = in.rest
	return m
}

func placement(id store.QueueID, rank, sequence uint64, attempts uint32) store.Placement {
	return store.Placement{Position: store.Position{Queue: id, Key: store.Key{Rank: rank, Sequence: sequence}}, Attempts: attempts}
}

// fields yields zeros after a fault, so that one check at the end is enough.
type fields struct {
	rest   []byte
	failed bool
}

func (in *fields) number(limit uint64) uint64 {
	number, size := binary.Uvarint(in.rest)
	if size <= 0 || number > limit {
		in.rest, in.failed = nil, true
		return 0
	}
	in.rest = in.rest[size:]
	return number
}
