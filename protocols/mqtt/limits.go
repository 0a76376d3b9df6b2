package mqtt

import "github.com/trivium-mq/trivium/protocols"

// The limits on what a client can grow. docs/mqtt.md lists them for users.
const (
	// maxControlBytes bounds each packet but PUBLISH, and a PUBLISH up to its payload.
	maxControlBytes  = 1 << 20
	maxClientIDBytes = 1024
	// maxConnectBytes fits the largest will's payload beside a token.
	maxConnectBytes = 64<<10 + protocols.MaxLoginBytes

	maxStoredSessions = 1_000_000
	maxSubscriptions  = 10_000
	// maxFilterBytes bounds the filters of one session together.
	maxFilterBytes = 4 << 20

	// receiveMaximum is how many of a client's publishes may be unfinished.
	receiveMaximum = 2048
	// maxInFlight is how many deliveries may be unfinished, if the client allows as many.
	maxInFlight = 2048
	// maxOrphans bounds the packet ids kept for messages that their queue has yet to offer again.
	maxOrphans = 2 * maxInFlight
	// maxKeptBytes holds back deliveries while a session has this much of its own copies in flight.
	maxKeptBytes = 1 << 20
	// maxCovered bounds the messages remembered as sent through one of several matching filters.
	maxCovered = 1 << 16

	// maxAliases holds for each direction, and maxAliasBytes for the topics behind them.
	maxAliases    = 1024
	maxAliasBytes = 256 << 10

	maxRetainedPayloadBytes = 16 << 20
	// minRetainedTotalBytes is the room for retained messages, unless half of global-max-size is more.
	minRetainedTotalBytes = 256 << 20

	// maxReadAheadBytes is how far acks and pings are looked for behind a stalled packet.
	maxReadAheadBytes = 1 << 20
	// maxLingeringBytes bounds the blocked publishes of all lingering connections.
	maxLingeringBytes = 64 << 20

	// Deliveries pause when maxDeferredBytes of output wait for the disk or for a
	// large payload to pass, and reading does at four times as much.
	maxDeferredBytes = 256 << 10
	// chunkBytes is the most of a payload in memory that is written at once.
	chunkBytes = 256 << 10
)
