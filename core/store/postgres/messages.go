package postgres

import (
	"github.com/jackc/pgx/v5"
)

const (
	// chunkBytes, with the rest of a row, fits in one page of 8 KiB.
	chunkBytes = 8000
	// copiedBytes is the size up to which a copy for each queue is cheaper than sharing.
	copiedBytes = 512
)

// insertion gathers the rows of insertMessages, whose bytes are a stretch of the group's own.
type insertion struct {
	batch   *pgx.Batch
	data    []byte
	window  span
	rows    int
	chunks  [4][]int64
	entries [9][]int64
}

// add puts a row in the columns, the last two of which say where its bytes are.
func (in *insertion) add(columns [][]int64, bytes span, values ...int64) {
	widened := span{min(in.window.start, bytes.start), max(in.window.end, bytes.end)}
	if in.rows == 0 || in.rows >= statementRows || widened.bytes() > statementBytes {
		in.flush()
		widened = bytes
	}
	in.window = widened
	in.rows++
	for column, value := range values {
		columns[column] = append(columns[column], value)
	}
	columns[len(values)] = append(columns[len(values)], int64(bytes.start))
	columns[len(values)+1] = append(columns[len(values)+1], bytes.bytes())
}

func (in *insertion) addChunks(item, position int64, bytes span) {
	for start := bytes.start; start < bytes.end; start, position = start+chunkBytes, position+1 {
		in.add(in.chunks[:], span{start, min(start+chunkBytes, bytes.end)}, item, position)
	}
}

func (in *insertion) flush() {
	if in.rows == 0 {
		return
	}
	// A nil slice would be sent as null.
	arguments := []any{[]byte{}, int64(in.window.start)}
	if in.window.bytes() > 0 {
		arguments[0] = in.data[in.window.start:in.window.end]
	}
	for _, columns := range [][][]int64{in.chunks[:], in.entries[:]} {
		for _, column := range columns {
			arguments = append(arguments, column)
		}
		clear(columns)
	}
	in.batch.Queue(insertMessages, arguments...)
	in.rows = 0
}

// queueEntries writes the new entries with their messages, the pieces of large bodies, and the counts of attempts.
func (s *Store) queueEntries(p *plan, batch *pgx.Batch) {
	inserted := insertion{batch: batch, data: p.group.data}
	shares, attempts := rows{batch: batch, statement: insertShares}, rows{batch: batch, statement: updateAttempts}
	for _, changed := range p.changes {
		if changed.inserts() {
			changed.message.entries++
		}
	}
	for _, changed := range p.changes {
		rank, sequence := signed(changed.key.Rank), signed(changed.key.Sequence)
		if changed.updates() {
			attempts.add(changed.queue.number, rank, sequence, int64(changed.attempts))
		}
		if !changed.inserts() {
			continue
		}
		m := changed.message
		shared := m.entries > 1 && m.bytes() > copiedBytes
		tail := span{m.end - int(m.bytes()%chunkBytes), m.end}
		if shared {
			tail.start = m.end
		}
		if m.item == 0 && tail.start > m.start {
			if m.item = s.lastNumber.Add(1); shared {
				m.item = -m.item
				shares.add(m.item, m.entries)
			}
			inserted.addChunks(m.item, 0, span{m.start, tail.start})
		}
		var large int64
		if m.body != nil {
			large = m.body.number
		}
		inserted.add(inserted.entries[:], tail, changed.queue.number, rank, sequence, int64(changed.attempts), m.bytes(), m.item, large)
	}
	for _, written := range p.group.pieces {
		inserted.addChunks(written.body.number, written.offset/chunkBytes, written.span)
	}
	inserted.flush()
	shares.flush()
	attempts.flush()
}
