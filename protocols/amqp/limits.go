package amqp

import "time"

// docs/amqp.md lists these.
const (
	maxFrameBytes = 128 << 10
	maxSessions   = 4096
	maxLinks      = 10_000
	// maxNameBytes bounds a container id and a link's name.
	maxNameBytes = 8 << 10
	// windowFrames is so wide that only link credit holds a sender back: a shut
	// window would stop every link of its session.
	windowFrames = 1 << 16

	// idleTimeout is the real limit. Section 2.4.5 has us advertise half of it.
	idleTimeout  = 60 * time.Second
	minHeartbeat = 25 * time.Millisecond

	// maxHeadBytes bounds all that comes before a message's body.
	maxHeadBytes = 256 << 10
	// maxReasonBytes bounds what one rejection adds to each dead letter of its range.
	maxReasonBytes = 1 << 10
	// maxJSONSourceBytes bounds the bodies that are decoded to become JSON.
	maxJSONSourceBytes = 1 << 20

	// A producer's credit, with its unconfirmed sends, aims at creditBytes, going by
	// the size of its latest messages. Until it has sent some, it gets firstCredit.
	creditBytes = 8 << 20
	firstCredit = 100
	minCredit   = 8
	maxCredit   = 2000

	// A blocked link that holds more than spillHeldBytes, because its messages grew
	// after it got its credit, sends all but the smallest bodies to disk.
	spillHeldBytes = 2 * creditBytes
	spillBodyBytes = 4 << 10
	// maxHeldBytes of blocked sends, on all links together, stop the reading of a connection.
	maxHeldBytes = 128 << 20

	// maxPartialBytes bounds a connection's unfinished deliveries together. From half
	// of it their bodies go to disk, where each counts as uploadBytes.
	maxPartialBytes = 64 << 20
	uploadBytes     = 64 << 10

	// maxDownloads bounds the large messages that a connection receives at once.
	maxDownloads = 64
	// maxUnsettled bounds the deliveries that a link is remembered to have. The core
	// allows fewer, so only a browser, or a link that has ignored the ack timeout
	// again and again, gets this far. Its further outcomes are then not heard.
	maxUnsettled = 1 << 18
	// maxProvisional, with the core's bound on unacked messages, stays below maxUnsettled.
	maxProvisional = 1 << 17
	// turnBytes is what one link writes before the next has its turn.
	turnBytes = 64 << 10

	coordinatorCredit = 100
	maxControlBytes   = 4 << 10
)
