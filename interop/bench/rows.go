//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const (
	defaultWarmUp   = 500 * time.Millisecond
	idleConnections = 10_000
	peerRetries     = 2
)

// row is one comparison. What it leaves unset is 256 bytes, one producer, one
// consumer and a window of 1000.
type row struct {
	name, title   string
	send, receive wire.Protocol
	durable       bool
	unacked       bool
	load          perf.Options
	jms           bool
	// measure is nil for a rate or, when the load has one, a latency.
	measure func(b *bench, ctx context.Context, r *row, on *trial) ([]sample, error)
	// unit is empty for messages a second. With any other, less is better.
	unit string
}

func (r *row) String() string { return r.name }

func (r *row) suits(chosen *broker) bool {
	if r.jms {
		return chosen == trivium || chosen == artemis
	}
	return chosen.gateway || r.send == wire.MQTT && r.receive == wire.MQTT
}

func mqttRow(r row) *row {
	r.send, r.receive = wire.MQTT, wire.MQTT
	return &r
}

func amqpRow(r row) *row {
	r.send, r.receive = wire.AMQP, wire.AMQP
	return &r
}

var allRows []*row

// The rows and the brokers refer to each other, so one of them is made late.
func init() {
	fanOut := perf.Options{Consumers: 100, Window: 100}
	allRows = []*row{
		mqttRow(row{name: "mqtt-qos1", title: "MQTT QoS 1"}),
		amqpRow(row{name: "amqp", title: "AMQP unsettled"}),
		{name: "stomp", title: "STOMP with receipts and acks", send: wire.STOMP, receive: wire.STOMP},
		{name: "mqtt-to-amqp", title: "MQTT QoS 1 to AMQP", send: wire.MQTT, receive: wire.AMQP},
		mqttRow(row{name: "mqtt-qos0", title: "MQTT QoS 0", unacked: true}),
		mqttRow(row{name: "fan-out-qos1", title: "MQTT QoS 1 to 100 subscribers", load: fanOut}),
		mqttRow(row{name: "fan-out-qos0", title: "MQTT QoS 0 to 100 subscribers", load: fanOut, unacked: true}),
		amqpRow(row{name: "many", title: "AMQP, 100 producers and 100 consumers", load: perf.Options{Producers: 100, Consumers: 100, Window: 100}}),
		mqttRow(row{name: "latency", title: "p99 latency at 5,000/s, MQTT QoS 1", load: perf.Options{Rate: 5000}, unit: "µs"}),
		amqpRow(row{name: "durable-16", title: "Durable 1 KiB, 16 producers that each await their confirmation", durable: true,
			load: perf.Options{Producers: 16, ConfirmWindow: 1, BodyBytes: kibibyte}}),
		amqpRow(row{name: "durable-window", title: "Durable 1 KiB, one producer", durable: true, load: perf.Options{BodyBytes: kibibyte}}),
		amqpRow(row{name: "durable-10k", title: "Durable 10 KiB, 100 producers", durable: true, load: perf.Options{Producers: 100, Window: 10, BodyBytes: 10 * kibibyte}}),
		amqpRow(row{name: "durable-100k", title: "Durable 100 KiB, 100 producers", durable: true, load: perf.Options{Producers: 100, Window: 2, BodyBytes: 100 * kibibyte}}),
		amqpRow(row{name: "durable-1m", title: "Durable 1 MiB, 100 producers", durable: true, load: perf.Options{Producers: 100, Window: 1, BodyBytes: mebibyte}}),
		amqpRow(row{name: "jms", title: "Qpid JMS, broker CPU for each message", jms: true, measure: (*bench).measureJMS, unit: "µs"}),
		amqpRow(row{name: "jms-durable", title: "Qpid JMS, durable, broker CPU for each message", jms: true, durable: true, measure: (*bench).measureJMS, unit: "µs"}),
		mqttRow(row{name: "start", title: "Start to first handshake", measure: (*bench).measureStart, unit: "ms"}),
		mqttRow(row{name: "idle", title: "RSS with idle MQTT connections", measure: (*bench).measureIdle, unit: "MiB"}),
	}
}

// sample is one measurement. What does not apply to its row is zero.
type sample struct {
	value           float64
	cpuMicroseconds float64
	resident        float64
	// generatorShare is how much of its core the generator used.
	generatorShare float64
}

func (r *row) options(on *trial) perf.Options {
	options := r.load
	options.Producers, options.Consumers = cmp.Or(options.Producers, 1), cmp.Or(options.Consumers, 1)
	options.BodyBytes, options.Window = cmp.Or(options.BodyBytes, 256), cmp.Or(options.Window, 1000)
	options.FanOut = r.send == wire.MQTT
	link := func(protocol wire.Protocol) wire.Link {
		return wire.Link{Endpoint: on.endpoint(protocol), Destination: on.spell(protocol, "bench."+r.name, options.FanOut), Topic: options.FanOut, Unacked: r.unacked}
	}
	options.Send, options.Receive = link(r.send), link(r.receive)
	options.Send.Durable = r.durable
	options.Receive.Window = 1000
	if r.durable {
		// RabbitMQ forgets the acks that a busy quorum queue has not taken when the session ends.
		options.Linger = 700 * time.Millisecond
	}
	return options
}

func (b *bench) measureLoad(ctx context.Context, r *row, on *trial) (samples []sample, err error) {
	options := r.options(on)
	options.Duration = time.Duration(b.scaled(int64(cmp.Or(on.warmUp, defaultWarmUp))))
	warm := false
	for failures := 0; len(samples) < b.repeats; {
		brokerBefore, ownBefore := on.cpu(), ownCPU()
		result, err := perf.Run(ctx, options)
		// RabbitMQ now and then delivers a whole window and confirms none of it. A peer
		// that has left nothing behind gets another try.
		if err != nil && on.broker != trivium && r.send == wire.MQTT && result.Received >= result.Sent && failures < peerRetries && ctx.Err() == nil {
			failures++
			log.Printf("%s, %s: trying again after: %v", on.name, r.name, err)
			continue
		}
		if err != nil {
			return nil, err
		}
		if !warm {
			warm, options.Duration = true, b.duration
			continue
		}
		measured := sample{
			value:           result.PerSecond(),
			cpuMicroseconds: float64((on.cpu() - brokerBefore).Microseconds()) / float64(result.Messages()),
			resident:        on.resident(),
			generatorShare:  float64(ownCPU()-ownBefore) / float64(result.Elapsed),
		}
		if result.Latency != nil {
			measured.value = float64(result.Latency.Quantile(0.99)) / float64(time.Microsecond)
		}
		samples = append(samples, measured)
	}
	return samples, nil
}

// measureStart restarts on the data directory that an empty broker made.
func (b *bench) measureStart(ctx context.Context, _ *row, on *trial) (samples []sample, err error) {
	if err := on.renew(ctx); err != nil {
		return nil, err
	}
	repeats := b.repeats
	if on.kept {
		repeats = 1
	}
	for range repeats {
		if err := on.restart(ctx); err != nil {
			return nil, err
		}
		samples = append(samples, sample{value: float64(on.startup) / float64(time.Millisecond), resident: on.resident()})
	}
	return samples, nil
}

func (b *bench) measureIdle(ctx context.Context, _ *row, on *trial) ([]sample, error) {
	if err := on.renew(ctx); err != nil {
		return nil, err
	}
	// Its end cuts the connections.
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for count := range b.scaled(idleConnections) {
		if _, err := wire.DialMQTT(ctx, on.endpoint(wire.MQTT), true); err != nil {
			return nil, fmt.Errorf("connection %d: %w", count+1, err)
		}
	}
	on.used = true
	err := sleep(ctx, b.duration)
	return []sample{{value: on.resident(), resident: on.resident()}}, err
}
