package archive

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"

	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
	"github.com/trivium-mq/trivium/core/store/filesystem"
	"github.com/trivium-mq/trivium/core/store/journal"
)

// Directory is a data directory whose broker is stopped. Nothing here changes it.
type Directory struct {
	Path string
	// Codecs decode messages for the reader's sake.
	Codecs   []envelope.Codec
	Progress Progress
}

// Findings are what could be read of a directory, and what could not.
type Findings struct {
	Totals
	// Refusal says why a broker would not start on the directory, if that is so.
	Refusal string `json:"refusal,omitempty"`
	Losses  []Loss `json:"losses"`
	// Renamed lists the queues that have lost their definitions, by the names that a copy gives them.
	Renamed []string `json:"renamed,omitempty"`
}

// Sound reports whether nothing at all is wrong.
func (found Findings) Sound() bool { return found.Refusal == "" && len(found.Losses) == 0 }

// Check reads every record, message and large body.
func (d Directory) Check() (Findings, error) {
	return d.read(func(from source) (Totals, error) { return transfer(from, discard{}, d.Progress) })
}

// Export writes all that can be read as lines of JSON.
func (d Directory) Export(output io.Writer) (Findings, error) {
	return d.read(func(from source) (Totals, error) {
		return transfer(from, newExportWriter(output, d.Codecs), d.Progress)
	})
}

// Salvage copies all that can be read into a new data directory.
func (d Directory) Salvage(target string) (Findings, error) {
	return d.read(func(from source) (Totals, error) { return createJournal(from, target, d.Progress) })
}

func (d Directory) read(use func(source) (Totals, error)) (Findings, error) {
	inspection, err := journal.Inspect(filepath.Join(d.Path, journalName))
	switch {
	case errors.Is(err, filesystem.ErrLocked):
		return Findings{}, fmt.Errorf("%s is in use; stop its broker first, or take a copy with trivium data backup", d.Path)
	case errors.Is(err, fs.ErrNotExist):
		return Findings{}, fmt.Errorf("%s has no journal; name the broker's data directory, the one that has a folder %q", d.Path, journalName)
	case err != nil:
		return Findings{}, err
	}
	mended := &mendedSnapshot{Inspection: inspection, names: queueNames{}}
	totals, err := use(fromSnapshot(mended))
	found := Findings{Totals: totals, Losses: []Loss{}, Renamed: mended.renamed}
	if inspection.Refusal != nil {
		found.Refusal = inspection.Refusal.Error()
	}
	for _, loss := range inspection.Losses {
		found.Losses = append(found.Losses, explain(loss, mended.names, d.Codecs))
	}
	return found, errors.Join(err, inspection.Close())
}

// mendedSnapshot makes queues and their definitions agree again where a loss may
// have taken one of the two. A broker would never deliver from a queue without one.
type mendedSnapshot struct {
	*journal.Inspection
	names   queueNames
	renamed []string
}

func (s *mendedSnapshot) Records(visit func(store.Record) error) error {
	err := s.Inspection.Records(func(record store.Record) error {
		s.names.learn(record)
		return visit(record)
	})
	if err != nil || !slices.ContainsFunc(s.Losses, mayPartQueueFromDefinition) {
		return err
	}
	queues := s.Queues()
	for id := range s.names {
		if _, found := queues[id]; !found {
			queues[id] = store.Summary{}
		}
	}
	for _, id := range slices.Sorted(maps.Keys(queues)) {
		if _, defined := s.names[id]; defined {
			continue
		}
		name := fmt.Sprint("salvaged.", id)
		s.names[id], s.renamed = name, append(s.renamed, name)
		value, _ := json.Marshal(map[string]any{"version": 1, "id": id, "name": name, "address": name, "expiring": true})
		if err := visit(store.Record{Space: store.QueueSpace, Key: name, Value: value}); err != nil {
			return err
		}
	}
	return nil
}

func mayPartQueueFromDefinition(loss journal.Loss) bool {
	return loss.Kind == journal.LostBatches || loss.Kind == journal.LostHistory || loss.Kind == journal.LostRecords && loss.Space <= store.QueueSpace
}
