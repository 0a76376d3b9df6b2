package cli

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const defaultPerfDuration = 10 * time.Second

type perfFlags struct {
	perf.Options
	receiveURL, destination, sendTo, receiveFrom string
	durable, unacked                             bool
}

func perfCommand() *cobra.Command {
	var given perfFlags
	command := &cobra.Command{
		Use:   "perf URL",
		Short: "Put load on any AMQP 1.0, MQTT or STOMP broker and check what arrives",
		Long: "Put load on any broker, and check that every message arrives whole, once and in order.\n" +
			"URL is amqp://, mqtt:// or stomp://, then [USER:PASSWORD@]HOST:PORT.",
		Example: "  trivium perf amqp://127.0.0.1:5672 --durable --size 1024\n" +
			"  trivium perf mqtt://127.0.0.1:1883 --receive-url stomp://127.0.0.1:61613 --rate 5000",
		Args: named,
		RunE: func(command *cobra.Command, arguments []string) error {
			options, err := given.options(arguments[0])
			if err != nil {
				return withStatus(exitUsage, err)
			}
			return runPerf(command, options)
		},
	}
	flags := command.Flags()
	flags.StringVar(&given.receiveURL, "receive-url", "", "where the consumers connect (default URL)")
	flags.StringVar(&given.destination, "destination", "", "dotted name of the queue or topic (default a new one under perf.)")
	flags.StringVar(&given.sendTo, "send-to", "", "the producers' destination, exactly as their protocol spells it")
	flags.StringVar(&given.receiveFrom, "receive-from", "", "the consumers' destination, exactly as their protocol spells it")
	flags.BoolVar(&given.FanOut, "multicast", false, "give every consumer every message (always so with MQTT)")
	flags.BoolVar(&given.durable, "durable", false, "mark AMQP and STOMP messages durable")
	flags.BoolVar(&given.unacked, "unacked", false, "do without confirmations and acks: pre-settled, QoS 0, ack:auto")
	flags.IntVar(&given.Producers, "producers", 1, "sending connections; 0 drains what an earlier run sent")
	flags.IntVar(&given.Consumers, "consumers", 1, "receiving connections; 0 only fills")
	flags.IntVar(&given.BodyBytes, "size", 256, "bytes in each message")
	flags.IntVar(&given.Window, "window", 1000, "most messages of one producer that are not yet confirmed and received")
	flags.Float64Var(&given.Rate, "rate", 0, "send this many messages a second, and measure latency")
	flags.Int64Var(&given.Count, "count", 0, "stop after this many messages")
	flags.DurationVar(&given.Duration, "duration", 0, "stop sending after this long (default 10s, unless there is a count)")
	return command
}

func (given *perfFlags) options(sendURL string) (perf.Options, error) {
	options := given.Options
	var err error
	if options.Send.Endpoint, err = parsePerfURL(sendURL); err != nil {
		return options, err
	}
	if options.Receive.Endpoint, err = parsePerfURL(cmp.Or(given.receiveURL, sendURL)); err != nil {
		return options, err
	}
	if options.Count == 0 {
		options.Duration = cmp.Or(options.Duration, defaultPerfDuration)
	}
	options.FanOut = options.FanOut || options.Send.Protocol == wire.MQTT || options.Receive.Protocol == wire.MQTT
	name := cmp.Or(given.destination, "perf."+strings.ToLower(rand.Text()[:8]))
	options.Send.Destination = cmp.Or(given.sendTo, perf.Destination(options.Send.Protocol, name, options.FanOut))
	options.Receive.Destination = cmp.Or(given.receiveFrom, perf.Destination(options.Receive.Protocol, name, options.FanOut))
	options.Send.Topic, options.Receive.Topic = options.FanOut, options.FanOut
	options.Send.Unacked, options.Receive.Unacked = given.unacked, given.unacked
	options.Send.Durable = given.durable
	return options, options.Check()
}

func parsePerfURL(text string) (wire.Endpoint, error) {
	if parsed, err := url.Parse(text); err == nil && parsed.Port() != "" {
		switch protocol := wire.Protocol(parsed.Scheme); protocol {
		case wire.AMQP, wire.MQTT, wire.STOMP:
			password, _ := parsed.User.Password()
			return wire.Endpoint{Protocol: protocol, Address: parsed.Host, User: parsed.User.Username(), Password: password}, nil
		}
	}
	return wire.Endpoint{}, errors.New("a URL must be amqp://, mqtt:// or stomp://, then [USER:PASSWORD@]HOST:PORT")
}

func runPerf(command *cobra.Command, options perf.Options) error {
	result, err := perf.Run(command.Context(), options)
	if errors.As(err, new(perf.LossError)) {
		return withStatus(exitFindings, err)
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok && operation.Op == "dial" {
		return withStatus(exitUnreachable, err)
	}
	if err != nil {
		return err
	}
	out := newPrinter(command)
	out.line("sent %d and received %d in %s: %.0f messages/s, %.1f MB/s", result.Sent, result.Received,
		result.Elapsed.Round(time.Millisecond), result.PerSecond(), result.PerSecond()*float64(options.BodyBytes)/1e6)
	if result.Latency != nil {
		at := func(share float64) time.Duration { return result.Latency.Quantile(share).Round(time.Microsecond) }
		out.line("latency: p50 %s, p99 %s, p99.9 %s, max %s", at(0.5), at(0.99), at(0.999), at(1))
	}
	return nil
}
