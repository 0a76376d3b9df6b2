// Package report holds what the broker tells an operator. The JSON forms are those
// of the admin API. It is a part of the broker and not for import.
package report

import "time"

// Overview is the broker as a whole.
type Overview struct {
	Name           string    `json:"name"`
	NodeID         string    `json:"nodeId"`
	Version        string    `json:"version"`
	StartedAt      time.Time `json:"startedAt"`
	Addresses      int       `json:"addresses"`
	Queues         int       `json:"queues"`
	MemoryBytes    int64     `json:"memoryBytes"`
	MaxMemoryBytes int64     `json:"maxMemoryBytes"`
	DiskFull       bool      `json:"diskFull"`
	// Connections counts by protocol, and Drops by cause.
	Connections      map[string]int   `json:"connections"`
	Drops            map[string]int64 `json:"drops"`
	BlockedProducers int              `json:"blockedProducers"`
	Messages         int64            `json:"messages"`
	// Counters include the queues that have been deleted.
	Counters
}

// Counters add up what has happened since the broker started.
type Counters struct {
	Added        int64 `json:"added"`
	Acked        int64 `json:"acked"`
	Expired      int64 `json:"expired"`
	DeadLettered int64 `json:"deadLettered"`
	Dropped      int64 `json:"dropped"`
	Redelivered  int64 `json:"redelivered"`
}

// Address is what producers send to.
type Address struct {
	Name string `json:"name"`
	// RoutingTypes has ANYCAST, MULTICAST or both.
	RoutingTypes []string `json:"routingTypes"`
	Queues       int      `json:"queues"`
	Temporary    bool     `json:"temporary"`
	MemoryBytes  int64    `json:"memoryBytes"`
	PagedBytes   int64    `json:"pagedBytes"`
	// FullBecause names the setting or limit that blocks, drops or refuses messages now, if any.
	FullBecause      string `json:"fullBecause,omitempty"`
	BlockedProducers int    `json:"blockedProducers"`
}

// Queue is a queue at one moment.
type Queue struct {
	Name        string `json:"name"`
	Address     string `json:"address"`
	RoutingType string `json:"routingType"`
	Filter      string `json:"filter,omitempty"`
	Durable     bool   `json:"durable"`
	Temporary   bool   `json:"temporary"`
	Paused      bool   `json:"paused"`
	// Messages counts all in the queue. Ready, Unacked and Scheduled are parts of it,
	// and Paged is the part of Ready that is on disk only.
	Messages  int64 `json:"messages"`
	Ready     int64 `json:"ready"`
	Unacked   int64 `json:"unacked"`
	Scheduled int64 `json:"scheduled"`
	Paged     int64 `json:"paged"`
	Bytes     int64 `json:"bytes"`
	Consumers int   `json:"consumers"`
	Groups    int   `json:"groups"`
	// OldestReadySeconds runs from the message's arrival, and OldestUnackedSeconds from its delivery.
	OldestReadySeconds   float64 `json:"oldestReadySeconds"`
	OldestUnackedSeconds float64 `json:"oldestUnackedSeconds"`
	Counters
}

// Connection is a client that has logged in.
type Connection struct {
	ID            uint64    `json:"id"`
	Protocol      string    `json:"protocol"`
	RemoteAddress string    `json:"remoteAddress"`
	User          string    `json:"user,omitempty"`
	ClientID      string    `json:"clientId,omitempty"`
	ConnectedAt   time.Time `json:"connectedAt"`
}

// Consumer takes messages from a queue.
type Consumer struct {
	Connection Connection `json:"connection"`
	Queue      string     `json:"queue"`
	Selector   string     `json:"selector,omitempty"`
	Browsing   bool       `json:"browsing"`
	// Credit is absent in a protocol that has none.
	Credit               *int64  `json:"credit,omitempty"`
	Unacked              int     `json:"unacked"`
	OldestUnackedSeconds float64 `json:"oldestUnackedSeconds"`
}

// Group is a message group that has an owner.
type Group struct {
	Name    string     `json:"name"`
	Owner   Connection `json:"owner"`
	Unacked int        `json:"unacked"`
}

// Why says what keeps a queue's messages from moving, the likeliest cause first.
type Why struct {
	Queue Queue `json:"queue"`
	// Summary is one sentence, also when nothing is wrong.
	Summary string  `json:"summary"`
	Causes  []Cause `json:"causes"`
}

// Cause is one reason, in plain words.
type Cause struct {
	// Code is no-consumer, no-credit, not-reading, unacked, no-selector-match, group-stalled,
	// scheduled, redelivery-loop, clock-skew, paused, blocked-memory, blocked-disk,
	// other-routing-type, dead-letters, unreadable, database-away or link.
	Code   string `json:"code"`
	Text   string `json:"text"`
	Remedy string `json:"remedy"`
	// Seconds is how long it has been so, if that is known.
	Seconds float64 `json:"seconds,omitempty"`
	// Queue is another queue to look at, if any.
	Queue string `json:"queue,omitempty"`
	// Connections are those that hold the messages or are held up.
	Connections []Connection `json:"connections,omitempty"`
}

// Progress is how far a purge, a move or a replay has come.
type Progress struct {
	// Total is what the queue had to look through at the start.
	Total   int64 `json:"total"`
	Scanned int64 `json:"scanned"`
	// Matched counts what was removed or moved, or in a preview would be.
	Matched int64 `json:"matched"`
	// Skipped counts the matching messages that stay, having nowhere to go.
	Skipped int64 `json:"skipped"`
	// Destinations counts the matched by the queue or address that they go to.
	Destinations map[string]int64 `json:"destinations,omitempty"`
}

// Link is a bridge, a mirror or the way to another node of the cluster.
type Link struct {
	// Kind is bridge, mirror or cluster.
	Kind      string `json:"kind"`
	Name      string `json:"name"`
	Peer      string `json:"peer"`
	Connected bool   `json:"connected"`
	// Since is when it was last connected or lost.
	Since time.Time `json:"since"`
	// Problem says why nothing passes, if that is so.
	Problem string `json:"problem,omitempty"`
	// Queues and Addresses are those here whose messages depend on the link.
	Queues     []string `json:"queues,omitempty"`
	Addresses  []string `json:"addresses,omitempty"`
	Forwarded  int64    `json:"forwarded"`
	Backlog    int64    `json:"backlog"`
	LagSeconds float64  `json:"lagSeconds"`
}

// MQTTSession is the state of one MQTT client id.
type MQTTSession struct {
	ClientID      string    `json:"clientId"`
	User          string    `json:"user,omitempty"`
	Connected     bool      `json:"connected"`
	Persistent    bool      `json:"persistent"`
	ExpiresAt     time.Time `json:"expiresAt,omitzero"`
	Subscriptions []string  `json:"subscriptions"`
	Queues        []string  `json:"queues"`
}

// Retained is an MQTT topic's retained message.
type Retained struct {
	Topic     string    `json:"topic"`
	Bytes     int64     `json:"bytes"`
	QoS       int       `json:"qos"`
	ExpiresAt time.Time `json:"expiresAt,omitzero"`
}

// Member is a broker of a cluster or a pair, as this one knows it.
type Member struct {
	Name   string `json:"name"`
	NodeID string `json:"nodeId,omitempty"`
	URL    string `json:"url,omitempty"`
	Self   bool   `json:"self"`
	// Role is primary or backup in a pair, and otherwise empty.
	Role string `json:"role,omitempty"`
	// State is starting, standby, active, draining, drained or unreachable.
	State string `json:"state"`
}
