// Package memory is the store of a broker without persistence: everything is in
// RAM and ends with the process. It is a part of the broker and not for import.
package memory

import (
	"bytes"
	"maps"
	"sync"

	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/internal/completion"
)

// Store implements store.Store. It is never full.
type Store struct {
	completions completion.Queue

	mutex   sync.Mutex
	queues  map[store.QueueID]*queue
	records map[store.Space]map[string][]byte
	closed  bool
}

var _ store.Store = (*Store)(nil)

// New returns an empty store.
func New() *Store {
	return &Store{queues: map[store.QueueID]*queue{}, records: map[store.Space]map[string][]byte{}}
}

// Apply implements store.Store.
func (s *Store) Apply(batch *store.Batch, done func(error)) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		s.completions.Post(done, store.ErrClosed)
		return
	}
	for _, id := range batch.CreatedQueues {
		if s.queues[id] == nil {
			s.queues[id] = &queue{}
		}
	}
	for i := range batch.Messages {
		s.place(&batch.Messages[i])
	}
	for _, placement := range batch.Attempts {
		if queue := s.queues[placement.Queue]; queue != nil {
			queue.setAttempts(placement.Key, placement.Attempts)
		}
	}
	for _, position := range batch.Removals {
		if queue := s.queues[position.Queue]; queue != nil {
			queue.remove(position.Key)
		}
	}
	for _, record := range batch.Records {
		s.write(record)
	}
	for _, id := range batch.DroppedQueues {
		if queue := s.queues[id]; queue != nil {
			queue.releaseBodies()
			delete(s.queues, id)
		}
	}
	s.completions.Post(done, nil)
}

func (s *Store) place(message *store.Message) {
	data := bytes.Join(message.Parts[:], nil)
	large, _ := message.Body.(*body)
	for _, placement := range message.Placements {
		if queue := s.queues[placement.Queue]; queue != nil {
			queue.insert(entry{key: placement.Key, attempts: placement.Attempts, data: data, body: large})
		}
	}
}

func (s *Store) write(record store.Record) {
	if record.Value == nil {
		delete(s.records[record.Space], record.Key)
		return
	}
	if s.records[record.Space] == nil {
		s.records[record.Space] = map[string][]byte{}
	}
	s.records[record.Space][record.Key] = bytes.Clone(record.Value)
}

// Scan implements store.Store.
func (s *Store) Scan(id store.QueueID, from, to store.Key, limit store.Limit) ([]store.Entry, bool, error) {
	entries, more, err := s.find(id, from, to, limit)
	// Stored bytes never change, so they are copied without the lock.
	for i := range entries {
		entries[i].Data = bytes.Clone(entries[i].Data)
	}
	return entries, more, err
}

func (s *Store) find(id store.QueueID, from, to store.Key, limit store.Limit) (entries []store.Entry, more bool, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return nil, false, store.ErrClosed
	}
	queue := s.queues[id]
	if queue == nil {
		return nil, false, nil
	}
	foundBytes := 0
	for entry := range queue.from(from) {
		if !entry.key.Less(to) {
			break
		}
		if len(entries) > 0 && (len(entries) >= limit.Count || foundBytes >= limit.Bytes) {
			return entries, true, nil
		}
		found := store.Entry{Key: entry.key, Attempts: entry.attempts, Data: entry.data}
		if entry.body != nil {
			found.Body = entry.body
		}
		entries = append(entries, found)
		foundBytes += len(entry.data)
	}
	return entries, false, nil
}

// Queues implements store.Store.
func (s *Store) Queues() map[store.QueueID]store.Summary {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	summaries := make(map[store.QueueID]store.Summary, len(s.queues))
	for id, queue := range s.queues {
		summaries[id] = queue.summary
	}
	return summaries
}

// Records implements store.Store.
func (s *Store) Records(space store.Space, visit func(key string, value []byte) error) error {
	s.mutex.Lock()
	records, closed := maps.Clone(s.records[space]), s.closed
	s.mutex.Unlock()
	if closed {
		return store.ErrClosed
	}
	for key, value := range records {
		if err := visit(key, bytes.Clone(value)); err != nil {
			return err
		}
	}
	return nil
}

// CreateBody implements store.Store.
func (s *Store) CreateBody() (store.BodyWriter, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return nil, store.ErrClosed
	}
	return &bodyWriter{}, nil
}

// Full implements store.Store.
func (s *Store) Full() bool { return false }

// Away implements store.Store.
func (s *Store) Away() bool { return false }

// Close implements store.Store.
func (s *Store) Close() error {
	s.mutex.Lock()
	s.closed, s.queues, s.records = true, nil, nil
	s.mutex.Unlock()
	s.completions.Wait()
	return nil
}
