package store

import (
	"errors"
	"io"
	"sync/atomic"
)

// ErrNegativeOffset refuses a read before the start of a body.
var ErrNegativeOffset = errors.New("a large body was read at a negative offset")

// Body is a large body. It lasts while an entry refers to it or someone has a
// hold on it. Holds end with the process, so a crash leaves no orphan.
type Body interface {
	// ReadAt waits for the disk, and needs a hold.
	io.ReaderAt
	Size() int64
	// Hold keeps the body until a matching Release. It reports false when the
	// body is already gone.
	Hold() bool
	Release()
}

// BodyWriter fills a new body, from one goroutine at a time. Its methods wait
// for the disk. After an error, only Abort is left.
type BodyWriter interface {
	io.Writer
	// Finish ends the body and passes the hold on to the result. A body that a
	// batch will refer to must be finished as durable, which syncs it.
	Finish(durable bool) (Body, error)
	// Abort removes what was written.
	Abort()
}

// References counts what keeps a body. Once at zero, it stays there.
type References struct{ atomic.Int64 }

// Hold is that of Body.
func (references *References) Hold() bool {
	for count := references.Load(); count > 0; count = references.Load() {
		if references.CompareAndSwap(count, count+1) {
			return true
		}
	}
	return false
}
