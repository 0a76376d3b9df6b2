package memory

import (
	"io"

	"github.com/trivium-mq/trivium/core/store"
)

// chunkBytes lets a body grow without being copied.
const chunkBytes = 256 << 10

// body leaves its memory to the collector. It counts references only so that
// Hold answers as it does in any other store.
type body struct {
	chunks     [][]byte
	size       int64
	references store.References
}

func (b *body) Size() int64 { return b.size }
func (b *body) Release()    { b.references.Add(-1) }

func (b *body) Hold() bool { return b.references.Hold() }

func (b *body) ReadAt(target []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, store.ErrNegativeOffset
	}
	read := 0
	for read < len(target) {
		at := offset + int64(read)
		if at >= b.size {
			return read, io.EOF
		}
		read += copy(target[read:], b.chunks[at/chunkBytes][at%chunkBytes:])
	}
	return read, nil
}

type bodyWriter struct {
	chunks [][]byte
	size   int64
}

func (w *bodyWriter) Write(data []byte) (int, error) {
	for rest := data; len(rest) > 0; {
		if w.size%chunkBytes == 0 {
			w.chunks = append(w.chunks, nil)
		}
		last := &w.chunks[len(w.chunks)-1]
		count := min(len(rest), chunkBytes-len(*last))
		*last = append(*last, rest[:count]...)
		w.size += int64(count)
		rest = rest[count:]
	}
	return len(data), nil
}

func (w *bodyWriter) Finish(bool) (store.Body, error) {
	finished := &body{chunks: w.chunks, size: w.size}
	finished.references.Store(1)
	return finished, nil
}

func (w *bodyWriter) Abort() { w.chunks, w.size = nil, 0 }
