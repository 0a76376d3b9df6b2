package settings

import "time"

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
	// MaxBacklog bounds the disk that the mirror takes while the other broker is away.
	MaxBacklog Size `yaml:"max-backlog"`
	Retry      `yaml:",inline"`
}

func (checker) links(*Config) {}
