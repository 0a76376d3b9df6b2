package assembly

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/journal"
	"github.com/trivium-mq/trivium/core/store/memory"
	"github.com/trivium-mq/trivium/core/store/postgres"
	"github.com/trivium-mq/trivium/internal/failover"
)

// openStores returns no spill store without persistence.
func (s *service) openStores() (durable, spill store.Store, err error) {
	switch {
	case !*s.broker.config.PersistenceEnabled:
		s.stores = append(s.stores, memory.New())
		return s.stores[0], nil, nil
	case s.term != nil && s.term.Lease != nil:
		err = s.openDatabase()
	default:
		err = s.openJournal(failover.JournalFolder)
	}
	// The durable store's lock comes first, since opening the other empties it.
	if err == nil {
		err = s.openJournal(failover.PagingFolder)
	}
	if err != nil {
		return nil, nil, err
	}
	return s.stores[0], s.stores[1], nil
}

func (s *service) openDatabase() (err error) {
	s.database, err = postgres.Open(s.ctx, s.term.Lease, postgres.Options{OnFailure: s.storeFailed, OnSync: s.broker.admin.ObserveSync})
	if err == nil {
		s.stores = append(s.stores, s.database)
		context.AfterFunc(s.ctx, s.database.StopWaiting)
	}
	return err
}

func (s *service) openJournal(folder string) error {
	config := &s.broker.config
	options := journal.Options{
		Directory:    filepath.Join(config.DataDirectory, folder),
		Volatile:     folder == failover.PagingFolder,
		MinFreeBytes: max(int64(config.MinDiskFree), 0),
		Logger:       config.Logger.With("component", "store"),
		OnFailure:    s.storeFailed,
		FileSystem:   s.broker.options.FileSystem,
	}
	if !options.Volatile {
		options.OnSync = s.broker.admin.ObserveSync
	}
	if s.term != nil {
		options.FileSystem = s.term.Files
	}
	opened, err := journal.Open(options)
	if err == nil {
		s.stores = append(s.stores, opened)
	}
	return err
}

func (s *service) storeFailed(cause error) {
	if !s.overtaken() {
		s.broker.fail(fmt.Errorf("the broker has stopped: %w", cause))
	}
}
