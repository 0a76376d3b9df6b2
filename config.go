package trivium

import "github.com/trivium-mq/trivium/core/settings"

// Config is all that a broker can be told. Each field is a key of the YAML file in
// Go's spelling, as DataDirectory is data-directory, and docs/configuration.md gives
// its default. A zero field means that default. Where zero is a value too, the field
// is a pointer, which new(false) or new(0) sets.
//
//	Name, Logger                         who the broker is, and where it logs
//	DataDirectory, PersistenceEnabled    where it keeps its data, if anywhere
//	DatabaseStore, HAPolicy              PostgreSQL for that, and a standby
//	Acceptors, Admin                     its ports: none by default
//	Addresses, AddressSettings, Diverts  queues and their policies
//	Logins, SecuritySettings             who may connect and do what
//	ResourceLimits                       how much each user may have
//	PopulateValidatedUser                whether messages name their sender
//	Connectors, Bridges, Mirrors         links to other brokers
//	ClusterConnections                   its cluster
//	ClusterUser, ClusterPassword         the login of that cluster's nodes
//	GlobalMaxSize, MinDiskFree           limits on memory and disk
//	MaxMessageSize, MinLargeMessageSize  sizes of one message
//	MaxQueues, MaxConnections            limits on counts
//	AddressQueueScanPeriod               how often unused queues go
//	MessageExpiryScanPeriod              how often expired messages go
//	CriticalAnalyzer                     the watch for a hang, with
//	    CriticalAnalyzerTimeout, CriticalAnalyzerCheckPeriod, CriticalAnalyzerPolicy
//	Logging                              for trivium run only
//
// The fields of this type and of those within it are documented at
// [settings.Config] and beside it:
//
//	go doc github.com/trivium-mq/trivium/core/settings.Config
//
// Use them by the names that they have here. Later releases add fields, so a
// literal names those that it sets.
type Config = settings.Config

// The parts of a [Config].
type (
	// Acceptor is a port that clients connect to.
	Acceptor = settings.Acceptor
	// Admin is the HTTP port for operators.
	Admin = settings.Admin
	// Address is an address that always exists, with its queues.
	Address = settings.Address
	// Queue is a queue that always exists.
	Queue = settings.Queue
	// AddressSetting applies to the addresses that its Match covers.
	AddressSetting = settings.AddressSetting
	// Divert sends the messages of one address to another.
	Divert = settings.Divert

	// TLS is one end's certificate and what it trusts.
	TLS = settings.TLS
	// Secret is a password, or the file that holds it.
	Secret = settings.Secret
	// Logins says who may connect.
	Logins = settings.Logins
	// OIDC is an issuer whose tokens serve as passwords.
	OIDC = settings.OIDC
	// SecuritySetting gives roles their permissions on the addresses that its Match covers.
	SecuritySetting = settings.SecuritySetting
	// ResourceLimit bounds what one user has at a time.
	ResourceLimit = settings.ResourceLimit

	// Connector names another broker, or this one as others reach it. A program's own
	// way to a broker is a connectors.Connector.
	Connector = settings.Connector
	// Retry is the back-off of a link between its attempts to connect.
	Retry = settings.Retry
	// Bridge moves messages between a queue here and an address on another broker.
	Bridge = settings.Bridge
	// Mirror copies queues, messages and acks to another broker.
	Mirror = settings.Mirror
	// ClusterConnection makes the broker a node of a cluster.
	ClusterConnection = settings.ClusterConnection
	// HAPolicy pairs the broker with another that shares its store.
	HAPolicy = settings.HAPolicy
	// DatabaseStore keeps the durable data in PostgreSQL.
	DatabaseStore = settings.DatabaseStore
	// Logging shapes the log of trivium run. An embedded broker writes to Config.Logger.
	Logging = settings.Logging
	// ComponentLevel gives a part of the broker a log level of its own.
	ComponentLevel = settings.ComponentLevel

	// Size is a number of bytes.
	Size = settings.Size
	// FullPolicy says what happens to a message for an address that is full.
	FullPolicy = settings.FullPolicy
	// RoutingType says whether one queue of an address gets a message, or all.
	RoutingType = settings.RoutingType
	// BodyType says how to treat a body whose sender gave no hint of its type.
	BodyType = settings.BodyType
	// SlowConsumerPolicy says what happens to a consumer that acks too slowly.
	SlowConsumerPolicy = settings.SlowConsumerPolicy
	// AnalyzerPolicy says what the critical analyzer does about a hung component.
	AnalyzerPolicy = settings.AnalyzerPolicy
)

// Unlimited lifts a limit on a size or a count.
const Unlimited = settings.Unlimited

// The policies for a full address.
const (
	Page  = settings.Page
	Block = settings.Block
	Drop  = settings.Drop
	Fail  = settings.Fail
)

// The routing types.
const (
	Anycast   = settings.Anycast
	Multicast = settings.Multicast
)

// The types for an untyped body.
const (
	BytesBody = settings.BytesBody
	TextBody  = settings.TextBody
)

// The policies for a slow consumer.
const (
	Notify = settings.Notify
	Kill   = settings.Kill
)

// The policies of the critical analyzer. AnalyzerHalt ends the whole process.
const (
	AnalyzerLog      = settings.AnalyzerLog
	AnalyzerHalt     = settings.AnalyzerHalt
	AnalyzerShutdown = settings.AnalyzerShutdown
)
