package postgres

import (
	"context"
	"fmt"
	"io"

	"github.com/jackc/pgx/v5"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/internal/intake"
)

// body is a large body. Its chunks go through the same transactions as all else.
type body struct {
	store        *Store
	number, size int64
	// references counts holds and entries. The last to go has the body swept away.
	references store.References
	// These are the writer's, and are what the body's row says.
	entries, storedBytes int64
}

func (b *body) Size() int64 { return b.size }

func (b *body) bytes() int64 {
	if b == nil {
		return 0
	}
	return b.size
}

func (b *body) Hold() bool { return b.references.Hold() }

func (b *body) Release() {
	if b.references.Add(-1) == 0 {
		in := &b.store.inbox
		in.Lock()
		defer in.Unlock()
		in.deadBodies = append(in.deadBodies, b)
		in.Wake()
	}
}

func (s *Store) bury(dead *body) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	delete(s.bodies, dead.number)
	s.writer.deadBodies = append(s.writer.deadBodies, dead)
}

func (b *body) ReadAt(target []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, store.ErrNegativeOffset
	}
	wanted := target[:max(min(int64(len(target)), b.size-offset), 0)]
	if len(wanted) > 0 {
		if err := b.store.persist(b.store.readers, networkTimeout, func(ctx context.Context, conn *pgx.Conn) error {
			return b.read(ctx, conn, wanted, offset)
		}); err != nil {
			return 0, err
		}
	}
	if len(wanted) < len(target) {
		return len(wanted), io.EOF
	}
	return len(wanted), nil
}

func (b *body) read(ctx context.Context, conn *pgx.Conn, target []byte, offset int64) error {
	var position int64
	var data borrowedBytes
	filled := 0
	err := each(ctx, conn, `SELECT position, data FROM chunks WHERE item = $1 AND position BETWEEN $2 AND $3`, []any{&position, &data}, func() {
		start := position*chunkBytes - offset
		filled += copy(target[max(start, 0):], data[min(max(-start, 0), int64(len(data))):])
	}, b.number, offset/chunkBytes, (offset+int64(len(target))-1)/chunkBytes)
	if err == nil && filled != len(target) {
		return b.store.missing(ctx, conn, fmt.Sprintf("large body %d lacks chunks after offset %d", b.number, offset))
	}
	return err
}

// CreateBody implements store.Store.
func (s *Store) CreateBody() (store.BodyWriter, error) {
	if err := context.Cause(s.ctx); err != nil {
		return nil, err
	}
	created := &body{store: s, number: s.lastNumber.Add(1)}
	created.references.Store(1)
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.bodies[created.number] = created
	return &bodyWriter{body: created}, nil
}

type bodyWriter struct {
	body *body
	// rest is less than a chunk, and follows what the body's size counts.
	rest []byte
}

func (w *bodyWriter) Write(data []byte) (int, error) {
	for left := data; len(left) > 0; {
		whole := min(len(w.rest)+len(left), intake.EagerBytes) / chunkBytes * chunkBytes
		if whole == 0 {
			w.rest = append(w.rest, left...)
			break
		}
		taken := whole - len(w.rest)
		if err := w.send(left[:taken], false); err != nil {
			return len(data) - len(left), err
		}
		left = left[taken:]
	}
	return len(data), nil
}

// send adds rest and more to a group. It waits for a large group, which bounds what
// all uploads together can put before other batches.
func (w *bodyWriter) send(more []byte, last bool) error {
	s := w.body.store
	in := &s.inbox
	in.Lock()
	if in.Closed() {
		in.Unlock()
		return store.ErrClosed
	}
	g := in.open()
	written := piece{g.copy(w.rest, more), w.body, w.body.size}
	in.waitingBytes.Add(written.bytes())
	w.body.references.Add(1)
	w.body.size, w.rest = w.body.size+written.bytes(), w.rest[:0]
	g.pieces = append(g.pieces, written)
	wait, settled := last || len(g.data) >= intake.EagerBytes, g.settled
	in.schedule(g, wait)
	in.Unlock()
	if wait {
		<-settled
	}
	return context.Cause(s.ctx)
}

func (w *bodyWriter) Finish(bool) (store.Body, error) {
	if err := w.send(nil, true); err != nil {
		return nil, err
	}
	return w.body, nil
}

func (w *bodyWriter) Abort() { w.body.Release() }
