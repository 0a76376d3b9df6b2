//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const nodeConfiguration = `name: node%d
connectors:
  - {name: own, url: "tcp://%s"}
  - {name: other, url: "tcp://%s"}
cluster-connections:
  - {name: bench, connector-ref: own, static-connectors: [other], retry-interval: 50ms}
`

// cluster compares one hop with a broker that is in no cluster. The second node shares
// the generator's core, so the ratio of the rates is the least that machines of their own
// would keep, and that of the busier node's CPU says what they could.
func (s *stage) cluster(ctx context.Context) error {
	if err := s.open(ctx, "", 0); err != nil {
		return err
	}
	nodes, err := s.startNodes(ctx)
	for _, node := range nodes {
		defer func() { _ = os.RemoveAll(node.directory) }()
		defer node.kill()
	}
	if err != nil {
		return err
	}
	for index, load := range []struct {
		title string
		link  wire.Link
		bytes int
	}{
		{"AMQP, 256 bytes", wire.Link{Endpoint: wire.Endpoint{Protocol: wire.AMQP}}, 256},
		{"AMQP, durable 1 KiB", wire.Link{Endpoint: wire.Endpoint{Protocol: wire.AMQP}, Durable: true}, kibibyte},
		{"STOMP, 256 bytes", wire.Link{Endpoint: wire.Endpoint{Protocol: wire.STOMP}}, 256},
		{"MQTT QoS 0, 256 bytes", wire.Link{Endpoint: wire.Endpoint{Protocol: wire.MQTT}, Topic: true, Unacked: true}, 256},
		{"MQTT QoS 1 to a persistent session", wire.Link{Endpoint: wire.Endpoint{Protocol: wire.MQTT}, Topic: true, Durable: true}, 256},
		{"MQTT QoS 1 to a clean session", wire.Link{Endpoint: wire.Endpoint{Protocol: wire.MQTT}, Topic: true}, 256},
	} {
		var alone, across, aloneCPU, acrossCPU []float64
		for round := range s.bench.repeats {
			load.link.Destination = perf.Destination(load.link.Protocol, fmt.Sprintf("hop%d.%d", index, round), load.link.Topic)
			rate, cpu, err := s.measureHop(ctx, load.link, load.bytes, s.process, s.process)
			if alone, aloneCPU = append(alone, rate), append(aloneCPU, cpu); err != nil {
				return err
			}
			rate, cpu, err = s.measureHop(ctx, load.link, load.bytes, nodes[0], nodes[1])
			if across, acrossCPU = append(across, rate), append(acrossCPU, cpu); err != nil {
				return err
			}
		}
		middle := func(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
		s.report(load.title+": over one hop, and on one broker", "%s/s and %s/s, a ratio of %.2f", figure(middle(across)), figure(middle(alone)), middle(across)/middle(alone))
		s.report("CPU for each message on the busier node, and on one broker", "%.2f µs and %.2f µs", middle(acrossCPU), middle(aloneCPU))
	}
	return s.measureIdleNodes(ctx, nodes)
}

// startNodes returns those that have started, also with an error.
func (s *stage) startNodes(ctx context.Context) (nodes []*process, err error) {
	var setups [2]*setup
	for index := range setups {
		if setups[index], err = s.bench.configure(ctx, trivium); err != nil {
			return nil, err
		}
	}
	for index, own := range setups {
		file, err := own.write("trivium.yaml", fmt.Sprintf(nodeConfiguration, index, own.addresses[wire.AMQP], setups[1-index].addresses[wire.AMQP]))
		if err != nil {
			return nodes, err
		}
		own.command, own.besideGenerator = append(own.command, "--config", file), index == 1
	}
	// Together, since a node takes no MQTT client, and so no handshake, until it has met the other.
	second := background(func() (*process, error) { return s.bench.start(ctx, setups[1]) })
	first, err := s.bench.start(ctx, setups[0])
	other, otherErr := second.wait()
	return slices.DeleteFunc([]*process{first, other}, func(node *process) bool { return node == nil }), cmp.Or(err, otherErr, sleep(ctx, time.Second))
}

// measureHop returns the messages a second, and the microseconds for each on the busier broker.
func (s *stage) measureHop(ctx context.Context, link wire.Link, bodyBytes int, from, to *process) (rate, cpu float64, err error) {
	options := flowing(link, link, 0)
	options.Send.Endpoint, options.Receive.Endpoint = from.endpoint(link.Protocol), to.endpoint(link.Protocol)
	options.Duration, options.BodyBytes, options.FanOut, options.Receive.Window = s.bench.duration, bodyBytes, link.Topic, 1000
	// Two brokers hold more on the way than one, and a window of 1000 would leave each waiting for the other.
	options.Window, options.ConfirmWindow = 4000, 1000
	fromBefore, toBefore := from.cpu(), to.cpu()
	result, err := perf.Run(ctx, options)
	if err != nil {
		return 0, 0, err
	}
	busier := max(from.cpu()-fromBefore, to.cpu()-toBefore)
	return result.PerSecond(), float64(busier.Microseconds()) / float64(result.Messages()), nil
}

func (s *stage) measureIdleNodes(ctx context.Context, nodes []*process) error {
	period := max(time.Duration(s.bench.scaled(int64(20*time.Second))), time.Second)
	// The collector and the journal first finish with the load.
	if err := sleep(ctx, period/2); err != nil {
		return err
	}
	first, second, alone := nodes[0].cpu(), nodes[1].cpu(), s.cpu()
	if err := sleep(ctx, period); err != nil {
		return err
	}
	share := func(used time.Duration) float64 { return 100 * used.Seconds() / period.Seconds() }
	s.report("Idle CPU of the busier node, and of one broker", "%.3f%% and %.3f%% of a core",
		share(max(nodes[0].cpu()-first, nodes[1].cpu()-second)), share(s.cpu()-alone))
	return nil
}
