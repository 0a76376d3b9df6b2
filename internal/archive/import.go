package archive

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"

	"github.com/trivium-mq/trivium/core/store"
)

// maxLineBytes holds the largest record or message that a store takes, in base64.
const maxLineBytes = math.MaxInt32

var errUnknownFormat = errors.New("this is neither a backup nor an export of Trivium; if it is compressed, unpack it first")

type exportReader struct {
	input  *bufio.Reader
	lines  *bufio.Scanner
	number int
}

func newExportReader(input *bufio.Reader) *exportReader {
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, maxLineBytes)
	return &exportReader{input: input, lines: lines}
}

func (r *exportReader) damage(what any) error {
	return fmt.Errorf("%w at line %d: %v", ErrDamaged, r.number, what)
}

func (r *exportReader) next() (parsed line, err error) {
	for r.lines.Scan() {
		r.number++
		if text := bytes.TrimSpace(bytes.TrimPrefix(r.lines.Bytes(), []byte("\ufeff"))); len(text) > 0 {
			if err := json.Unmarshal(text, &parsed); err != nil {
				return parsed, errors.Join(r.lines.Err(), r.damage(err))
			}
			return parsed, nil
		}
	}
	if err := r.lines.Err(); err != nil {
		return parsed, err
	}
	return parsed, errCutShort
}

func (r *exportReader) copyTo(to sink) error {
	// A look at the start spares reading gigabytes of something else as one line.
	if start, _ := r.input.Peek(1 << 10); !bytes.Contains(start, []byte(exportFormat)) {
		return errUnknownFormat
	}
	first, err := r.next()
	switch {
	case err != nil:
		return err
	case first.Type != exportFormat:
		return errUnknownFormat
	case first.Version != exportVersion:
		return fmt.Errorf("the export has format version %d, and this program reads version %d; use a newer Trivium", first.Version, exportVersion)
	}
	for err = to.begin(header{TakenAt: first.TakenAt, Bytes: first.Bytes}); err == nil; {
		var found line
		if found, err = r.next(); err != nil {
			return err
		}
		switch found.Type {
		case "record":
			// A nil value would delete the record.
			err = to.record(store.Record{Space: found.Space, Key: string(found.Key), Value: append([]byte{}, found.Value...)})
		case "queue":
			err = to.queue(queue{id: found.ID, next: found.Next})
		case "message":
			err = r.passMessage(found, to)
		case "end":
			if _, err := r.next(); !errors.Is(err, errCutShort) {
				return r.damage("there is more after the end")
			}
			return to.end()
		default:
			return r.damage(fmt.Sprintf("a line of type %.40q does not belong here", found.Type))
		}
	}
	return err
}

func (r *exportReader) passMessage(found line, to sink) error {
	m := message{data: append(found.Head, found.Body...)}
	for _, p := range found.Queues {
		m.placements = append(m.placements, placement(p.ID, p.Rank, p.Sequence, p.Attempts))
	}
	if len(m.placements) == 0 || found.LargeBytes != nil && *found.LargeBytes < 0 {
		return r.damage("the message has no queue, or a negative size")
	}
	if found.LargeBytes != nil {
		m.bodyBytes = *found.LargeBytes
		m.body = &chunkReader{leftBytes: m.bodyBytes, next: func() ([]byte, error) {
			chunk, err := r.next()
			if err == nil && chunk.Type != "chunk" {
				return nil, r.damage("a large body ends too soon")
			}
			return chunk.Body, err
		}}
	}
	return to.message(m)
}
