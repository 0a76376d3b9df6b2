package mqtt

import (
	"bytes"
	"sort"

	"github.com/trivium-mq/trivium/core/envelope"
)

// Each filter has its own queue, so a message that matches several comes several
// times. The first copy goes out on behalf of all, and the others are dropped.

var slash, plus, hash = []byte("/"), []byte("+"), []byte("#")

// appendMatches appends the subscriptions whose filters match a topic. Sorted, they
// serve as a tree: all of subs agree with the levels before topic, in their first
// offset bytes. ended says that the topic has no level left.
func appendMatches(matches, subs []*subscription, offset int, topic []byte, ended bool) []*subscription {
	wildcardsMatch := offset > 0 || len(topic) == 0 || topic[0] != '$'
	if found := narrow(subs, offset, hash); len(found) > 0 && wildcardsMatch {
		matches = append(matches, found[0])
	}
	if ended {
		return matches
	}
	level, rest, more := bytes.Cut(topic, slash)
	for _, candidate := range [][]byte{level, plus} {
		found, end := narrow(subs, offset, candidate), offset+len(candidate)
		if len(found) > 0 && !more && len(found[0].filter) == end {
			matches = append(matches, found[0])
		}
		if below := narrow(found, end, slash); len(below) > 0 {
			matches = appendMatches(matches, below, end+1, rest, !more)
		}
		if !wildcardsMatch {
			break
		}
	}
	return matches
}

// narrow returns the subscriptions whose filters go on with text at offset.
func narrow(subs []*subscription, offset int, text []byte) []*subscription {
	part := func(index int) string {
		filter := subs[index].filter
		return filter[offset:min(len(filter), offset+len(text))]
	}
	from := sort.Search(len(subs), func(index int) bool { return part(index) >= string(text) })
	to := sort.Search(len(subs), func(index int) bool { return part(index) > string(text) })
	return subs[from:to]
}

// wants reports whether a matching subscription has, or will get, a copy to send.
func (c *connection) wants(sub *subscription, sent *envelope.Envelope) bool {
	return sub.consumer != nil && sub.createdAt <= sent.ArrivedAt && !c.isLocal(sub, sent)
}

func (c *connection) isLocal(sub *subscription, sent *envelope.Envelope) bool {
	return sub.options.NoLocal && sent.Sender == c.session.clientID
}

// cover notes that other copies of a message need not be sent.
func (s *session) cover(id uint64, copies int) {
	// Copies that a full queue dropped never come. Forgetting the rest costs duplicates at worst.
	if s.covered == nil || len(s.covered) >= maxCovered {
		s.covered = map[uint64]int{}
	}
	s.covered[id] = copies
}

// uncover reports whether a copy was covered by another, and counts it off.
func (s *session) uncover(id uint64) bool {
	copies, found := s.covered[id]
	if copies > 1 {
		s.covered[id] = copies - 1
	} else if found {
		delete(s.covered, id)
	}
	return found
}
