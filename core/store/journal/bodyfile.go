package journal

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
)

// A body's file is named for its id, and the log has its size. Each block but
// the last is full, and none is empty:
//
//	+----------------+-------------+------------+-----+------------------+------------+
//	| file header 16 | data 32 KiB | checksum 4 | ... | data, the rest   | checksum 4 |
//	+----------------+-------------+------------+-----+------------------+------------+
//
// A block's checksum starts from a value made of the id and the block's number
// (blockSeed), which exposes a good block in the wrong place.
const (
	blockBytes       = 32 << 10
	storedBlockBytes = blockBytes + 4
	// transferBlocks lets 256 KiB be read with one call, wherever it starts.
	transferBlocks = 9
	// A body is synced as it grows, since the log's syncs would wait for seconds
	// behind one of gigabytes.
	bodySyncBytes = 8 << 20
)

type blockBuffer [fileHeaderBytes + transferBlocks*storedBlockBytes]byte

var (
	blockBuffers = sync.Pool{New: func() any { return new(blockBuffer) }}

	errBodyEnded = errors.New("a large body was written to after its end")
)

func blockSeed(id uint64, block int64) uint32 { return uint32(id)<<20 + uint32(id>>12) + uint32(block) }

// bodyWriter implements store.BodyWriter. It keeps no bytes and no descriptor
// between calls, so an upload that stalls costs next to nothing.
type bodyWriter struct {
	body     *body // nil after Finish or Abort
	offset   uint64
	checksum uint32 // of the current block so far
}

func (w *bodyWriter) Write(data []byte) (written int, err error) {
	if w.body == nil {
		return 0, errBodyEnded
	}
	if err := w.body.owner.admit(len(data)); err != nil {
		return 0, err
	}
	buffer := blockBuffers.Get().(*blockBuffer)
	defer blockBuffers.Put(buffer)
	for written < len(data) {
		chunk := data[written:min(len(data), written+(transferBlocks-1)*blockBytes)]
		if err := w.store(w.appendBlocks(buffer[:0], chunk)); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

func (w *bodyWriter) appendBlocks(out, data []byte) []byte {
	for b := w.body; len(data) > 0; {
		if b.size%blockBytes == 0 {
			w.checksum = blockSeed(b.id, b.size/blockBytes)
		}
		size := min(int64(len(data)), blockBytes-b.size%blockBytes)
		w.checksum = crc32.Update(w.checksum, castagnoli, data[:size])
		out, data = append(out, data[:size]...), data[size:]
		if b.size += size; b.size%blockBytes == 0 {
			out = binary.LittleEndian.AppendUint32(out, w.checksum)
		}
	}
	return out
}

func (w *bodyWriter) store(data []byte) error {
	err := w.body.owner.files.writeAt(w.body.name, data, w.offset)
	before := w.offset
	if w.offset += uint64(len(data)); err == nil && w.offset/bodySyncBytes != before/bodySyncBytes {
		err = w.body.owner.files.with(w.body.name, filesystem.File.Sync)
	}
	return asRefusal(err)
}

func (w *bodyWriter) Finish(durable bool) (store.Body, error) {
	finished := w.body
	if finished == nil {
		return nil, errBodyEnded
	}
	if finished.size%blockBytes != 0 {
		if err := w.store(binary.LittleEndian.AppendUint32(nil, w.checksum)); err != nil {
			return nil, err
		}
	}
	if durable {
		if err := finished.makeDurable(); err != nil {
			return nil, asRefusal(err)
		}
	}
	w.body = nil
	return finished, nil
}

func (w *bodyWriter) Abort() {
	if w.body != nil {
		w.body.Release()
		w.body = nil
	}
}

func (b *body) ReadAt(target []byte, offset int64) (read int, err error) {
	if offset < 0 {
		return 0, store.ErrNegativeOffset
	}
	buffer := blockBuffers.Get().(*blockBuffer)
	defer blockBuffers.Put(buffer)
	for read < len(target) {
		at := offset + int64(read)
		if at >= b.size {
			return read, io.EOF
		}
		count, err := b.readBlocks(target[read:], at, buffer)
		if read += count; err != nil {
			return read, err
		}
	}
	return read, nil
}

// readBlocks fills as much of target as one read of whole blocks gives.
func (b *body) readBlocks(target []byte, offset int64, buffer *blockBuffer) (read int, err error) {
	first := offset / blockBytes
	blocks := min(transferBlocks, (min(offset+int64(len(target)), b.size)-1)/blockBytes-first+1)
	start := fileHeaderBytes + first*storedBlockBytes
	end := start + min(blocks*blockBytes, b.size-first*blockBytes) + 4*blocks
	if first == 0 {
		start = 0
	}
	stored := buffer[:end-start]
	if err := b.owner.files.readAt(b.name, stored, uint64(start)); err != nil {
		return 0, err
	}
	if first == 0 {
		if err := b.owner.checkFileHeader(b.name, bodyMagic, stored); err != nil {
			return 0, err
		}
		stored = stored[fileHeaderBytes:]
	}
	for block, skip := first, offset%blockBytes; len(stored) > 0; block, skip = block+1, 0 {
		data := stored[:min(len(stored), storedBlockBytes)-4]
		if crc32.Update(blockSeed(b.id, block), castagnoli, data) != binary.LittleEndian.Uint32(stored[len(data):]) {
			return read, b.owner.damage(b.name, uint64(fileHeaderBytes+block*storedBlockBytes), "a block of a large body fails its checksum")
		}
		read += copy(target[read:], data[skip:])
		stored = stored[len(data)+4:]
	}
	return read, nil
}
