package mqtt

import (
	"strings"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/protocols/mqtt/packet"
)

// filterKind says what a subscription reads.
type filterKind uint8

const (
	ownFilter    filterKind = iota // a queue of the session's own
	sharedFilter                   // $share/group/filter
	queueFilter                    // $queue/name
)

// parseFilter checks a filter, and returns its share group and what it reads from.
func parseFilter(filter string) (kind filterKind, group string, from message.Destination, err error) {
	invalid := func(text string) (filterKind, string, message.Destination, error) {
		return 0, "", message.Destination{}, &packet.Error{Reason: packet.TopicFilterInvalid, Text: text}
	}
	if name, found := strings.CutPrefix(filter, queuePrefix); found {
		if name == "" || hasWildcard(name) {
			return invalid("$queue/ must be followed by the name of one queue, without wildcards")
		}
		return queueFilter, "", message.Destination{Name: addressOf(name, true), Kind: message.Queue}, nil
	}
	if rest, found := strings.CutPrefix(filter, sharePrefix); found {
		kind = sharedFilter
		if group, filter, _ = strings.Cut(rest, "/"); group == "" || hasWildcard(group) {
			return invalid("$share/ must be followed by a group name without wildcards")
		}
	}
	if filter == "" || isReserved(filter) {
		return invalid("a filter is empty, or starts with $queue/, $temp-queue/ or $share/ where it cannot")
	}
	for rest, more := filter, true; more; {
		var level string
		level, rest, more = strings.Cut(rest, "/")
		if hasWildcard(level) && level != "+" && (level != "#" || more) {
			return invalid("+ must be a whole level, and # the whole last level")
		}
	}
	return kind, group, message.Destination{Name: addressOf(filter, false), Kind: message.Topic}, nil
}

func hasWildcard(filter string) bool { return strings.ContainsAny(filter, "+#") }
