// Package drivers runs real clients behind one line protocol, so that a test is
// written once for all of them. It is a part of the broker and not for import.
//
// A driver reads one JSON [Request] a line and writes one JSON [Line] a line. It
// serves many connections at once, gets one request at a time for each, and
// ends when its input does. docs/interop.md has the operations.
package drivers

// Request is a line to a driver. Each operation uses only some of the fields.
type Request struct {
	ID         int    `json:"id"`
	Operation  string `json:"operation"`
	Connection int    `json:"connection"`

	Login
	Subscription
	Messages []Message `json:"messages,omitempty"`
	// Token names a received message: the one to settle, or the one to answer.
	Token int `json:"token,omitempty"`
	// Refuse settles the message as a failed attempt.
	Refuse bool `json:"refuse,omitempty"`
}

// Login is the argument of "connect".
type Login struct {
	// URL has the scheme tcp, tls, ws or wss.
	URL string `json:"url,omitempty"`
	// AuthorityFile holds the PEM certificate that tls and wss trust.
	AuthorityFile string `json:"authorityFile,omitempty"`
	User          string `json:"user,omitempty"`
	Password      string `json:"password,omitempty"`
	ClientID      string `json:"clientId,omitempty"`
	// KeepSession asks for an MQTT session that outlives the connection.
	KeepSession bool `json:"keepSession,omitempty"`
	// Manual leaves each message unsettled until a "settle".
	Manual bool `json:"manual,omitempty"`
}

// Subscription is the argument of "subscribe". "send" uses its Destination too.
type Subscription struct {
	Destination Destination `json:"destination,omitzero"`
	Selector    string      `json:"selector,omitempty"`
	// DurableName makes the subscription durable.
	DurableName string `json:"durableName,omitempty"`
}

// Destination is an address as the driver's own protocol spells it.
type Destination struct {
	Address string `json:"address"`
	// Kind is missing where a client cannot tell it.
	Kind Kind `json:"kind,omitempty"`
}

// Kind is the type of a destination, named as in AMQP's terminus capabilities.
type Kind string

// The kinds of destination.
const (
	Queue          Kind = "queue"
	Topic          Kind = "topic"
	TemporaryQueue Kind = "temporary-queue"
)

// Message is a message to send, or one received.
type Message struct {
	Body []byte `json:"body,omitempty"`
	// Text is missing from a received message if the client cannot tell.
	Text        *bool       `json:"text,omitempty"`
	ContentType string      `json:"contentType,omitempty"`
	Durable     bool        `json:"durable,omitempty"`
	Priority    *int        `json:"priority,omitempty"`
	ReplyTo     Destination `json:"replyTo,omitzero"`
	ID          string      `json:"id,omitempty"`
	Subject     string      `json:"subject,omitempty"`
	// Correlation is text, "ID:AMQP_BINARY:" and hexadecimal for bytes, or "ID:AMQP_ULONG:" and a number.
	Correlation   string `json:"correlation,omitempty"`
	Group         string `json:"group,omitempty"`
	GroupSequence int    `json:"groupSequence,omitempty"`
	// The times are in Unix milliseconds, by the driver's clock.
	Created   int64 `json:"created,omitempty"`
	DeliverAt int64 `json:"deliverAt,omitempty"`
	Expires   int64 `json:"expires,omitempty"`
	// Properties hold strings, numbers and booleans. A received message may have more than were sent.
	Properties  map[string]any `json:"properties,omitempty"`
	Redelivered bool           `json:"redelivered,omitempty"`
}

// Line is a line from a driver. With an ID it answers that request. Without one
// it brings a connection's message, or the error that ended the connection.
type Line struct {
	ID          int         `json:"id,omitempty"`
	Error       string      `json:"error,omitempty"`
	Destination Destination `json:"destination,omitzero"`

	Connection int `json:"connection,omitempty"`
	Token      int `json:"token,omitempty"`
	// Message, in the answer to a "send", has the id and times of the last one, from a client that sets those itself.
	Message *Message `json:"message,omitempty"`
}
