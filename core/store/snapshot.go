package store

// Snapshotter is a store that can be copied while it works.
type Snapshotter interface {
	// Snapshot returns the state between two batches, after all that were passed
	// to Apply before the call. It waits for the disk.
	Snapshot() (Snapshot, error)
}

// Snapshot is a store's content at one moment, for one goroutine. It keeps that
// content's space in use until Close. Its walks stop at the first error of visit,
// and what they pass to it lasts until it returns.
type Snapshot interface {
	Queues() map[QueueID]Summary
	// Records visits the records of all spaces.
	Records(visit func(Record) error) error
	// Messages visits each message once, with all its placements and with its data
	// in the first part, roughly in the order of arrival. Its Body needs no hold.
	Messages(visit func(Message) error) error
	Close() error
}
