// Package store is the contract between the core and whatever keeps its data.
// It is a part of the broker and not for import.
//
// A store is a deterministic state machine. It owns each queue's index, so that
// a backlog costs the core no memory, and nothing in a batch names a file or an
// offset, so that a database can stand behind the same interface.
package store

import "errors"

// ErrFull refuses a batch or a body for lack of space. Nothing was changed, and
// the store goes on working.
var ErrFull = errors.New("the disk is full")

// ErrClosed refuses work that comes after Close.
var ErrClosed = errors.New("the store is closed")

// Store keeps queues of messages, large bodies and keyed records. Its methods
// are safe for concurrent use. Those that may wait for a disk say so; event
// loops may call the others.
type Store interface {
	// Apply adds an atomic batch. Batches take effect in the order of the calls.
	// Apply copies what it needs, so the caller may reuse the batch at once.
	//
	// done, unless nil, runs once, in that same order, on a goroutine of the
	// store's, never inside Apply and with no lock of the store's held. It must
	// not wait, but it may call Apply. It gets nil when the batch and all before
	// it are safe, and ErrFull or ErrClosed when the batch was refused. Any other
	// error leaves the outcome unknown, and the store has failed for good.
	//
	// Only a batch that has Messages is refused with ErrFull: the others draw on
	// a reserve, so that consumers can empty a full disk. An empty batch is a
	// barrier. One with a nil done may wait briefly for another's sync.
	Apply(batch *Batch, done func(error))

	// Scan returns a queue's entries with from <= key < to, in key order. It
	// stops after limit.Count entries or once limit.Bytes is reached, and more
	// says whether any may be left. It sees every batch that was passed to Apply
	// before the call and not refused. It waits for the disk.
	Scan(queue QueueID, from, to Key, limit Limit) (entries []Entry, more bool, err error)

	// Queues describes every queue, without reading its entries.
	Queues() map[QueueID]Summary

	// Records visits the records of one space, in no order, until visit returns
	// an error. visit owns the value. It waits for the disk, and is for start-up.
	Records(space Space, visit func(key string, value []byte) error) error

	// CreateBody starts a large body, of which the caller has the one hold. It
	// waits for the disk.
	CreateBody() (BodyWriter, error)

	// Full reports that the store is living on its reserve, that the disk has less
	// free than it was told to leave, or that too much waits while the store is Away.
	// It takes no lock. It is true for a while after a batch was refused for lack of
	// space, and turns false by itself soon after space returns.
	Full() bool

	// Away reports that the store's database fails, is silent or has let too much pile
	// up, and is not merely busy. It takes no lock.
	Away() bool

	// Close finishes the batches already applied and gives up the store's files.
	Close() error
}

// QueueID names a queue. The core never reuses one while the store has it.
type QueueID uint64

// Limit bounds one Scan. A scan that finds any entry returns at least one.
type Limit struct {
	Count int
	Bytes int
}

// Entry is a message in a queue, as Scan found it.
type Entry struct {
	Key Key
	// Attempts is the number of failed deliveries.
	Attempts uint32
	// Data is the message's parts, joined. The caller owns it, and it shares its
	// memory with no other entry.
	Data []byte
	// Body is the large body, if any. Scan takes no hold on it.
	Body Body
}
