package core

// dropCause is a reason for which a message leaves the broker undelivered.
type dropCause int

const (
	addressFull dropCause = iota
	refusedFull
	diskFull
	backlogFull
	ringFull
	replaced
	expired
	undeliverable
	discarded
	duplicate
	abandoned
	requesterGone
	unrouted
	queueDeleted
	purged
	dropCauses
)

// A cause with no log line is the ordinary working of a topic or a last-value queue, or an operator's wish.
var dropTexts = [dropCauses]struct{ name, line string }{
	addressFull:   {"address-full", "A message was dropped because its address is full and the policy is DROP"},
	refusedFull:   {"refused-full", "A message was refused because its address is full"},
	diskFull:      {"disk-full", "A scheduled message that is not durable was dropped, as the disk had no room for it"},
	backlogFull:   {"subscriber-backlog", "A subscription is past max-subscriber-backlog; its oldest messages are dropped"},
	ringFull:      {"ring-size", "A ring queue is past ring-size; its oldest messages are dropped"},
	replaced:      {"last-value", ""},
	expired:       {"expired", "A message expired and was dropped; set expiry-address to keep such messages"},
	undeliverable: {"undeliverable", "An undeliverable message was dropped, as no dead-letter queue takes it"},
	discarded:     {"discarded", "A message was dropped for one subscriber that cannot take it"},
	duplicate:     {"duplicate", "A message was dropped as a duplicate"},
	abandoned:     {"abandoned", "Unconfirmed messages from a closed connection were dropped, as too many wait for full addresses"},
	requesterGone: {"temporary-gone", "A message was sent to a temporary destination that has ended"},
	unrouted:      {"no-queue", ""},
	queueDeleted:  {"queue-deleted", ""},
	purged:        {"purged", ""},
}

func (b *Broker) countDrop(cause dropCause, attributes ...any) {
	total := b.drops[cause].Add(1)
	b.log.Warn(dropTexts[cause].line, append(attributes, "total", total)...) //nolint:sloglint // one constant for each cause
}

// Drops counts, by cause, the messages that left the broker undelivered since it started.
func (b *Broker) Drops() map[string]int64 {
	counts := map[string]int64{}
	for cause, text := range dropTexts {
		counts[text.name] = b.drops[cause].Load()
	}
	return counts
}
