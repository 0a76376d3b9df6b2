package core

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/trivium-mq/trivium/core/access"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/store"
)

// maxBrowseBytes ends a page of a browse early, apart from large bodies.
const maxBrowseBytes = 8 << 20

// Browsed is a message that stays in its queue. Reading a large body needs a hold on it.
type Browsed struct {
	Envelope *envelope.Envelope
	Attempts uint32
	// State is ready, unacked or scheduled.
	State string
}

// Browse returns the messages that a filter matches, in the order of delivery. Unless next
// is empty, it is the after for the following page.
func (o Operator) Browse(ctx context.Context, name, filter, after string, limit int) (page []Browsed, next string, err error) {
	q, err := o.find(name)
	if err != nil || !o.manages(q.Address, q.Name) {
		if q, err = o.queue(name, access.Browse); err == nil {
			err = o.mayUse(q)
		}
	}
	if err != nil {
		return nil, "", err
	}
	wanted, err := parseSelector(filter)
	if err != nil {
		return nil, "", err
	}
	s, _ := q.newSweep()
	if after != "" {
		if s.next, err = parseCursor(after); err != nil {
			return nil, "", err
		}
	}
	var bytes int64
	// A page ends before a message that matches, so that no page after it is empty.
	visit := func(key store.Key, content *slot, state string) (more bool) {
		if offered := (candidate{envelope: content.envelope}); !offered.matches(wanted) {
			return true
		}
		if len(page) >= max(limit, 1) || bytes >= maxBrowseBytes {
			next = fmt.Sprintf("%d-%d", key.Rank, key.Sequence)
			return false
		}
		page, bytes = append(page, Browsed{content.envelope, uint32(content.attempts), state}), bytes+content.envelope.Bytes()
		return true
	}
	for err == nil && next == "" && !s.done {
		if !s.inLanes() {
			if err = ctx.Err(); err == nil {
				err = s.stepScheduled(func(one entry) bool { return visit(one.key, &one.content, "scheduled") })
			}
			continue
		}
		err = s.stepLanes(ctx, func(at place) bool {
			if at.isReady() {
				return visit(at.ticket().key(), at.slot(), "ready")
			}
			return visit(at.ticket().key(), at.slot(), "unacked")
		})
	}
	return page, next, err
}

func parseCursor(text string) (key store.Key, err error) {
	rank, sequence, _ := strings.Cut(text, "-")
	if key.Rank, err = strconv.ParseUint(rank, 10, 63); err == nil {
		key.Sequence, err = strconv.ParseUint(sequence, 10, sequenceBits)
	}
	if err != nil {
		return key, fmt.Errorf("%w: %.40q is not where an earlier page ended", ErrInvalid, text)
	}
	return key, nil
}
