package mqtt

import (
	"math"
	"slices"
	"strings"

	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

const (
	neverExpires = math.MaxUint32
	never        = math.MaxInt64
)

// session is what the broker keeps for a client, from one connection to the next
// if it is stored.
type session struct {
	clientID string
	// user owns the client id. It, and the list of subscriptions, change only under the protocol's mutex.
	user string
	// generation tells this session's records from those of an earlier one with the same client id.
	generation uint64
	// connectedAt and fresh, which says that it began with a clean start, decide between
	// the copies that a cluster may come to have. They change only under the protocol's mutex.
	connectedAt int64
	fresh       bool

	stored        bool
	expirySeconds uint32
	// disconnectedAt is zero while the session has a connection.
	disconnectedAt int64
	will           *will

	// subscriptions are sorted by filter.
	subscriptions []*subscription
	filterBytes   int
	// wildcards counts the session's own filters that have one. Without any, no two overlap.
	wildcards int
	// walks are the subscriptions that are still owed retained messages, oldest first.
	walks []*subscription
	// covered counts, by envelope id, the copies still to come of messages already sent.
	covered map[uint64]int

	// received holds the ids of QoS 2 publishes until their PUBREL: true once the message is safe.
	received map[uint16]bool
	flights  flightTable
}

func (s *session) expiresAt() int64 {
	if s.expirySeconds == neverExpires {
		return never
	}
	return s.disconnectedAt + 1000*int64(s.expirySeconds)
}

func (s *session) willDueAt() int64 {
	if s.will == nil {
		return never
	}
	return s.disconnectedAt + 1000*int64(s.will.delaySeconds)
}

// takeWill returns the will, once, if its delay has passed or the session is ending.
func (s *session) takeWill(now int64, ending bool) *will {
	if !ending && s.willDueAt() > now {
		return nil
	}
	taken := s.will
	s.will = nil
	return taken
}

func (s *session) find(filter string) (index int, found bool) {
	return slices.BinarySearchFunc(s.subscriptions, filter, func(candidate *subscription, filter string) int {
		return strings.Compare(candidate.filter, filter)
	})
}

func (s *session) add(added *subscription) {
	index, _ := s.find(added.filter)
	s.subscriptions = slices.Insert(s.subscriptions, index, added)
	s.count(added, 1)
}

func (s *session) remove(removed *subscription) {
	index, _ := s.find(removed.filter)
	s.subscriptions = slices.Delete(s.subscriptions, index, index+1)
	s.count(removed, -1)
	s.endWalk(removed)
	removed.left = true
}

func (s *session) count(changed *subscription, sign int) {
	s.filterBytes += sign * len(changed.filter)
	if changed.kind == ownFilter && hasWildcard(changed.filter) {
		s.wildcards += sign
	}
}

func (s *session) endWalk(of *subscription) {
	if of.walk != nil {
		of.walk.close()
		of.walk = nil
		s.walks = slices.DeleteFunc(s.walks, func(other *subscription) bool { return other == of })
	}
}

// will is a message to publish when a connection ends without a goodbye.
type will struct {
	// held says that it was found at the start, and waits for the other nodes.
	held bool

	// message has no expiresAt, since its time starts when it is published.
	message       keptMessage
	expirySeconds uint32
	delaySeconds  uint32
	// user and roles are its author's, for when the connection is gone.
	user  string
	roles []string
}

func newWill(from *packet.Will) *will {
	if from == nil {
		return nil
	}
	return &will{
		message: keptMessage{
			topic: string(from.Publish.Topic),
			head:  appendHead(nil, from.Publish.QoS, from.Publish.Retain, from.Publish.Properties),
			body:  slices.Clone(from.Payload),
		},
		expirySeconds: from.Publish.ExpirySeconds,
		delaySeconds:  from.DelaySeconds,
	}
}

// keptMessage is a message that the protocol holds itself, outside any queue. It never changes.
type keptMessage struct {
	topic      string
	head, body []byte
	expiresAt  int64
	// changedAt orders the retained values of a topic. It is about their time, in Unix nanoseconds.
	changedAt uint64
}

// holdsValue is false for a retained message that has expired, or that stands for a clearing.
func (kept *keptMessage) holdsValue(now int64) bool { return len(kept.body) > 0 && !kept.expired(now) }

func (kept *keptMessage) size() int { return len(kept.topic) + len(kept.head) + len(kept.body) }

func (kept *keptMessage) expired(now int64) bool { return kept.expiresAt != 0 && kept.expiresAt <= now }
