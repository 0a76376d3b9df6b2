//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/trivium-mq/trivium/internal/perf"
	"github.com/trivium-mq/trivium/internal/perf/wire"
)

const rabbitVersion = "4.2.5"

// rabbitDestination names the queues that the definitions declare.
func rabbitDestination(protocol wire.Protocol, name string, topic bool) string {
	switch protocol {
	case wire.AMQP:
		return "/queues/" + name
	case wire.STOMP:
		return "/amq/queue/" + name
	}
	return perf.Destination(protocol, name, topic)
}

// rabbitDefinitions gives each row a queue. Only a quorum queue syncs before it confirms.
func rabbitDefinitions() string {
	type object = map[string]any
	var queues, bindings []object
	for _, r := range allRows {
		if r.receive == wire.MQTT {
			continue
		}
		name, queueType := "bench."+r.name, "classic"
		if r.durable {
			queueType = "quorum"
		}
		queues = append(queues, object{"vhost": "/", "name": name, "durable": r.durable, "auto_delete": false, "arguments": object{"x-queue-type": queueType}})
		if r.send == wire.MQTT {
			bindings = append(bindings, object{"vhost": "/", "source": "amq.topic", "destination": name, "destination_type": "queue", "routing_key": name, "arguments": object{}})
		}
	}
	definitions, _ := json.Marshal(object{
		"vhosts":      []object{{"name": "/"}},
		"users":       []object{{"name": "guest", "password": "guest", "tags": []string{}}},
		"permissions": []object{{"vhost": "/", "user": "guest", "configure": ".*", "read": ".*", "write": ".*"}},
		"queues":      queues,
		"bindings":    bindings,
	})
	return string(definitions)
}

func configureRabbitMQ(ctx context.Context, b *bench, s *setup, free []string) error {
	home := filepath.Join(b.build, "peers", "rabbitmq-"+rabbitVersion)
	program := filepath.Join(home, "lib", "rabbitmq", "sbin", "rabbitmq-server")
	if err := b.ensure(ctx, program, nil, "micromamba", "create", "--yes", "--prefix", home, "--channel", "conda-forge", "rabbitmq-server="+rabbitVersion); err != nil {
		return err
	}
	s.addresses[wire.AMQP], s.addresses[wire.STOMP] = free[1], free[2]
	definitions, definitionsErr := s.write("definitions.json", rabbitDefinitions())
	plugins, pluginsErr := s.write("enabled_plugins", "[rabbitmq_mqtt,rabbitmq_stomp].\n")
	configuration, configurationErr := s.write("rabbitmq.conf", fmt.Sprintf(`mqtt.listeners.tcp.1 = %s
listeners.tcp.1 = %s
stomp.listeners.tcp.1 = %s
distribution.listener.interface = 127.0.0.1
definitions.import_backend = local_filesystem
definitions.local.path = %s
stomp.default_user = guest
stomp.default_pass = guest
mqtt.prefetch = 1000
mqtt.mailbox_soft_limit = 0
log.file.level = warning
`, free[0], free[1], free[2], definitions))
	const loopbackOnly = "-kernel inet_dist_use_interface {127,0,0,1}"
	s.version = rabbitVersion
	s.command = []string{program}
	// An epmd of our own, or Erlang would start one that outlives the run.
	s.helper = []string{filepath.Join(home, "bin", "epmd"), "-address", "127.0.0.1", "-port", port(free[3])}
	s.environment = []string{
		"PATH=" + filepath.Join(home, "bin") + ":" + os.Getenv("PATH"),
		"HOME=" + s.directory,
		"ERL_EPMD_ADDRESS=127.0.0.1",
		"ERL_EPMD_PORT=" + port(free[3]),
		"ERL_AFLAGS=" + loopbackOnly + " -start_epmd false",
		"RABBITMQ_NODENAME=bench@localhost",
		"RABBITMQ_DIST_PORT=" + port(free[4]),
		"RABBITMQ_CONFIG_FILE=" + configuration,
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + plugins,
		"RABBITMQ_MNESIA_BASE=" + s.data(),
		"RABBITMQ_LOG_BASE=" + s.directory,
		// This makes the script exec Erlang. Busy waiting would count as CPU for messages.
		"RABBITMQ_ALLOW_INPUT=true",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-noinput +sbwt none +sbwtdcpu none +sbwtdio none",
	}
	return errors.Join(definitionsErr, pluginsErr, configurationErr)
}
