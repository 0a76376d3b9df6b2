// Package perf puts load on any AMQP 1.0, MQTT or STOMP broker, and checks that
// every message arrives whole, once and in order. It is a part of the broker and
// not for import.
package perf

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const (
	maxClients = 10_000
	// maxPairs bounds the table of what each consumer has had from each producer.
	maxPairs = 1_000_000
	// maxWindow is the number of MQTT's packet identifiers.
	maxWindow           = 1<<16 - 1
	maxRate             = 1e9
	defaultStallTimeout = 10 * time.Second
)

// Options describe one run. It ends with Count or with Duration, whichever comes first.
type Options struct {
	// Send and Receive are the links of each producer and each consumer.
	Send, Receive wire.Link
	// Producers or Consumers may be zero, to fill a queue now and drain it later.
	Producers, Consumers int
	// FanOut says that every consumer gets every message.
	FanOut bool
	// BodyBytes is each message's size.
	BodyBytes int
	// Window bounds each producer's messages that are not yet confirmed, and those
	// not yet received, so that no backlog flatters or burdens the broker.
	Window int
	// ConfirmWindow, unless zero, is a tighter bound on the unconfirmed.
	ConfirmWindow int
	// Rate, unless zero, is how many messages all producers send in a second.
	// Latency is then measured, from when each message should have been sent.
	Rate float64
	// Count, unless zero, is the number of messages, over all producers.
	Count    int64
	Duration time.Duration
	// StallTimeout is how long the run may go without progress. Zero means 10 s.
	StallTimeout time.Duration
	// Linger is how long the connections stay after the measurement.
	Linger time.Duration
	// Progress, unless nil, is kept up to date during the run.
	Progress *Progress
}

// Progress counts the messages of a run so far.
type Progress struct {
	Sent, Confirmed, Received atomic.Int64
}

// Result is what a run measured.
type Result struct {
	// Sent counts messages and Received deliveries, of which a fan-out has more.
	Sent, Received int64
	Elapsed        time.Duration
	// Latency is nil unless the run had a Rate and consumers.
	Latency *Histogram
}

// Messages is the number of deliveries, or of sends in a run without consumers.
func (result Result) Messages() int64 {
	return cmp.Or(result.Received, result.Sent)
}

// PerSecond is the rate of Messages.
func (result Result) PerSecond() float64 {
	return float64(result.Messages()) / result.Elapsed.Seconds()
}

// Check says what is wrong with the options, if anything.
func (options *Options) Check() error {
	switch {
	case min(options.Producers, options.Consumers) < 0 || max(options.Producers, options.Consumers) > maxClients ||
		options.Producers+options.Consumers == 0 || options.Producers*options.Consumers > maxPairs:
		return fmt.Errorf("a run needs a producer or a consumer, at most %d of each, and at most %d when multiplied", maxClients, maxPairs)
	case options.BodyBytes < stampBytes || options.BodyBytes > wire.MaxBodyBytes:
		return fmt.Errorf("the size is %d bytes and must be from %d to %d", options.BodyBytes, stampBytes, wire.MaxBodyBytes)
	case options.Window < 1 || options.Window > maxWindow || options.ConfirmWindow < 0:
		return fmt.Errorf("the window must be from 1 to %d", maxWindow)
	case !(options.Rate >= 0 && options.Rate <= maxRate) || options.Count < 0 || options.Duration < 0:
		return errors.New("the rate, the count and the duration must not be negative, nor the rate over a billion")
	case options.Count == 0 && options.Duration == 0:
		return errors.New("a run needs a count or a duration")
	case options.Producers == 0 && options.Count == 0:
		return errors.New("a run without producers needs a count")
	}
	return nil
}

// Destination spells a dotted name as a protocol does on Trivium, and on Artemis
// with the usual STOMP prefixes.
func Destination(protocol wire.Protocol, name string, topic bool) string {
	switch {
	case protocol == wire.MQTT:
		return strings.ReplaceAll(name, ".", "/")
	case protocol == wire.STOMP && topic:
		return "/topic/" + name
	case protocol == wire.STOMP:
		return "/queue/" + name
	}
	return name
}
