// Package settings defines the broker's configuration and its defaults. It is a
// part of the broker and not for import: package trivium has the same types.
// Their methods would be public too, so functions stand in their place.
//
// A zero field means its default. Where zero is a value that someone could
// want, the field is a pointer.
package settings

import (
	"log/slog"
	"time"
)

// Size is a number of bytes. In a file it takes units, as in 10M or 10 MiB.
type Size int64

// Unlimited lifts a limit on a size or a count.
const Unlimited = -1

// Config is all that a broker can be told.
type Config struct {
	// Name names the broker to its clients and in the log.
	Name string `yaml:"name"`
	// DataDirectory holds everything that survives a restart.
	DataDirectory string `yaml:"data-directory"`
	// PersistenceEnabled, when false, runs the broker without a disk.
	PersistenceEnabled *bool `yaml:"persistence-enabled"`
	// GlobalMaxSize bounds the memory that all messages take together.
	GlobalMaxSize Size `yaml:"global-max-size"`
	// MinDiskFree is the free space below which producers block.
	MinDiskFree Size `yaml:"min-disk-free"`
	// MaxMessageSize is the size past which a message is refused.
	MaxMessageSize Size `yaml:"max-message-size"`
	// MinLargeMessageSize is the size past which a body streams to disk.
	MinLargeMessageSize Size `yaml:"min-large-message-size"`
	// MaxQueues bounds the queues that clients can create, and likewise the addresses.
	MaxQueues int `yaml:"max-queues"`
	// MaxConnections bounds the connections of all acceptors together.
	MaxConnections int `yaml:"max-connections"`
	// AddressQueueScanPeriod is how often unused addresses and queues are deleted.
	AddressQueueScanPeriod time.Duration `yaml:"address-queue-scan-period"`
	// MessageExpiryScanPeriod is how often waiting messages are checked for expiry.
	MessageExpiryScanPeriod time.Duration `yaml:"message-expiry-scan-period"`

	// CriticalAnalyzer watches for a part of the broker that has hung.
	CriticalAnalyzer            *bool          `yaml:"critical-analyzer"`
	CriticalAnalyzerTimeout     time.Duration  `yaml:"critical-analyzer-timeout"`
	CriticalAnalyzerCheckPeriod time.Duration  `yaml:"critical-analyzer-check-period"`
	CriticalAnalyzerPolicy      AnalyzerPolicy `yaml:"critical-analyzer-policy"`

	Acceptors       []Acceptor       `yaml:"acceptors"`
	Admin           Admin            `yaml:"admin"`
	Addresses       []Address        `yaml:"addresses"`
	AddressSettings []AddressSetting `yaml:"address-settings"`
	Diverts         []Divert         `yaml:"diverts"`

	Logins           Logins            `yaml:"logins"`
	SecuritySettings []SecuritySetting `yaml:"security-settings"`
	ResourceLimits   []ResourceLimit   `yaml:"resource-limit-settings"`
	// PopulateValidatedUser stamps each message with its sender's user and client id.
	PopulateValidatedUser bool `yaml:"populate-validated-user"`

	Connectors []Connector `yaml:"connectors"`
	Bridges    []Bridge    `yaml:"bridges"`
	Mirrors    []Mirror    `yaml:"mirrors"`
	// ClusterConnections has at most one entry.
	ClusterConnections []ClusterConnection `yaml:"cluster-connections"`
	// ClusterUser and ClusterPassword are the login of the nodes with each other.
	ClusterUser     string `yaml:"cluster-user"`
	ClusterPassword Secret `yaml:"cluster-password"`

	HAPolicy      HAPolicy      `yaml:"ha-policy"`
	DatabaseStore DatabaseStore `yaml:"database-store"`

	Logging Logging `yaml:"logging"`

	// Logger takes the broker's log. Nil means slog's default.
	Logger *slog.Logger `yaml:"-"`
}

// AnalyzerPolicy says what the critical analyzer does about a hung component.
type AnalyzerPolicy string

// The policies of the critical analyzer.
const (
	AnalyzerLog      AnalyzerPolicy = "LOG"
	AnalyzerHalt     AnalyzerPolicy = "HALT"
	AnalyzerShutdown AnalyzerPolicy = "SHUTDOWN"
)

// Acceptor is a port that clients connect to.
type Acceptor struct {
	// URL is tcp://, tls://, ws:// or wss://, with a host and a port. Port 0 picks a free one.
	URL string `yaml:"url"`
	// Protocols limits the port to some of amqp, mqtt and stomp.
	Protocols []string `yaml:"protocols"`
	// TLS is for a tls:// or wss:// acceptor.
	TLS `yaml:",inline"`
	// ProxyProtocolEnabled expects a load balancer's PROXY header before all else.
	ProxyProtocolEnabled bool `yaml:"proxy-protocol-enabled"`
	// ProxyTrustedSources are the addresses and networks that may send that header.
	ProxyTrustedSources []string `yaml:"proxy-trusted-sources"`
	// AllowedOrigins lists the web pages that may open a WebSocket.
	AllowedOrigins []string `yaml:"allowed-origins"`
	// HandshakeTimeout is how long a new connection has to complete its handshake.
	HandshakeTimeout time.Duration `yaml:"handshake-timeout"`
	// MinLargeMessageSize overrides the broker's setting of that name.
	MinLargeMessageSize Size `yaml:"min-large-message-size"`
	// AnycastPrefix and MulticastPrefix choose the routing type of a name that
	// starts with one of them, and are cut from it.
	AnycastPrefix   []string `yaml:"anycast-prefix"`
	MulticastPrefix []string `yaml:"multicast-prefix"`
	// BuiltInPrefixes, when false, makes STOMP's /queue/x and /topic/x plain names, as in Artemis.
	BuiltInPrefixes *bool `yaml:"built-in-prefixes"`
	// ContentLengthDecides makes a STOMP body bytes if it has a content-length and text if not, as in Artemis.
	ContentLengthDecides bool `yaml:"content-length-decides"`
}

// Address is an address that always exists, with its queues. A list that is
// present but empty gives the address that routing type and no queue.
type Address struct {
	Name      string  `yaml:"name"`
	Anycast   []Queue `yaml:"anycast"`
	Multicast []Queue `yaml:"multicast"`
}

// Queue is a queue that always exists. What it leaves unset comes from the
// address settings.
type Queue struct {
	Name string `yaml:"name"`
	// Filter is a selector that a message must match to enter the queue.
	Filter         string  `yaml:"filter"`
	Durable        *bool   `yaml:"durable"`
	MaxConsumers   *int    `yaml:"max-consumers"`
	Exclusive      *bool   `yaml:"exclusive"`
	LastValue      *bool   `yaml:"last-value"`
	LastValueKey   *string `yaml:"last-value-key"`
	RingSize       *int    `yaml:"ring-size"`
	GroupBuckets   *int    `yaml:"group-buckets"`
	GroupRebalance *bool   `yaml:"group-rebalance"`
	GroupFirstKey  *string `yaml:"group-first-key"`
}

// Divert sends the messages of one address to another.
type Divert struct {
	Name              string `yaml:"name"`
	Address           string `yaml:"address"`
	ForwardingAddress string `yaml:"forwarding-address"`
	// Filter is a selector for the messages to divert.
	Filter string `yaml:"filter"`
	// Exclusive moves the messages. Otherwise they are copied.
	Exclusive bool `yaml:"exclusive"`
}
