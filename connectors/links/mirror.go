package links

import "github.com/trivium-mq/trivium/core/store"

// TrackedStore is a store that tells the mirrors what has changed.
type TrackedStore struct{ store.Store }

// Track returns the store for the core to use.
func Track(inner store.Store) *TrackedStore { return &TrackedStore{inner} }

func (links *Links) startMirrors() error { return nil }
