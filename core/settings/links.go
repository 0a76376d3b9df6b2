package settings

import (
	"slices"
	"strings"
	"time"
)

// Connector names another broker, or this one as others reach it.
type Connector struct {
	Name string `yaml:"name"`
	// URL is tcp:// or tls://, with a host and a port.
	URL string `yaml:"url"`
	TLS `yaml:",inline"`
}

// Retry is the back-off of a link between its attempts to connect.
type Retry struct {
	RetryInterval           time.Duration `yaml:"retry-interval"`
	RetryIntervalMultiplier float64       `yaml:"retry-interval-multiplier"`
	MaxRetryInterval        time.Duration `yaml:"max-retry-interval"`
	// ConnectionTTL is the silence after which either end gives up the other.
	ConnectionTTL time.Duration `yaml:"connection-ttl"`
}

// Bridge moves messages between a queue here and an address on another broker.
type Bridge struct {
	Name string `yaml:"name"`
	// QueueName is the queue to take from, and ForwardingAddress where its messages go.
	QueueName         string `yaml:"queue-name"`
	ForwardingAddress string `yaml:"forwarding-address"`
	// Inbound turns the bridge round: the queue is the other broker's, and the address is here.
	Inbound bool   `yaml:"inbound"`
	Filter  string `yaml:"filter"`
	// RoutingType is PASS, STRIP, ANYCAST or MULTICAST.
	RoutingType string `yaml:"routing-type"`
	// StaticConnectors are names of connectors, tried in turn.
	StaticConnectors      []string `yaml:"static-connectors"`
	User                  string   `yaml:"user"`
	Password              Secret   `yaml:"password"`
	UseDuplicateDetection *bool    `yaml:"use-duplicate-detection"`
	Retry                 `yaml:",inline"`
}

// Mirror copies queues, messages and acks to another broker.
type Mirror struct {
	Name             string   `yaml:"name"`
	StaticConnectors []string `yaml:"static-connectors"`
	User             string   `yaml:"user"`
	Password         Secret   `yaml:"password"`
	// AddressFilter lists prefixes of the addresses to copy. One that starts with ! excludes.
	AddressFilter []string `yaml:"address-filter"`
	Retry         `yaml:",inline"`
}

func (check checker) links(config *Config) {
	connectors, bridges, mirrors := map[string]bool{}, map[string]bool{}, map[string]bool{}
	config.Connectors = each(check, "connectors", config.Connectors, func(check checker, connector *Connector) {
		check.unique("name", connector.Name, connectors)
		endpoint, err := ParseEndpoint(connector.URL)
		check.that(err == nil && !strings.HasPrefix(endpoint.Scheme, "ws") && endpoint.Port != 0, "url",
			"is not a connector's URL; write tcp:// or tls:// and HOST:PORT, as in tcp://10.0.0.2:61616, and give user and password to the link")
		check.that(endpoint.Secure() || connector.TLS == TLS{}, "url", "must start with tls:// for the connector's certificates to be used")
		check.clientTLS(&connector.TLS)
	})
	targets := func(check checker, names []string) {
		check.that(len(names) > 0, "static-connectors", "is missing; name the connector of the other broker")
		for _, name := range names {
			check.that(connectors[name], "static-connectors", "%q is not the name of a connector; add it under connectors", name)
		}
	}
	config.Bridges = each(check, "bridges", config.Bridges, func(check checker, bridge *Bridge) {
		check.unique("name", bridge.Name, bridges)
		check.that(bridge.QueueName != "", "queue-name", "is missing; name the queue to take messages from")
		choice(check, "routing-type", &bridge.RoutingType, "PASS", "STRIP", "ANYCAST", "MULTICAST")
		targets(check, bridge.StaticConnectors)
		check.retry(bridge.Retry)
	})
	config.Mirrors = each(check, "mirrors", config.Mirrors, func(check checker, mirror *Mirror) {
		check.unique("name", mirror.Name, mirrors)
		check.that(config.PersistenceEnabled == nil || *config.PersistenceEnabled, "name", "a mirror copies what is stored, and persistence-enabled is false")
		check.that(!slices.Contains(mirror.AddressFilter, "!"), "address-filter", `"!" alone would exclude every address`)
		targets(check, mirror.StaticConnectors)
		check.retry(mirror.Retry)
	})
}

func (check checker) retry(retry Retry) {
	check.period("retry-interval", retry.RetryInterval, false)
	check.period("max-retry-interval", retry.MaxRetryInterval, false)
	multiplier, patience := retry.RetryIntervalMultiplier, retry.ConnectionTTL
	check.that(multiplier == 0 || multiplier >= 1, "retry-interval-multiplier", "%g would shorten the pauses; give 1 or more", multiplier)
	check.that(patience == 0 || patience >= 200*time.Millisecond && patience <= 24*time.Hour, "connection-ttl", "%s is not from 200ms to 24h", patience)
}
