// Package connectors is the client API for Go programs.
//
// A [Connector] comes from [TCP], for a broker in another process, or from the
// Connector method of an embedded broker. The same program runs on both:
//
//	connection, err := connector.Connect(ctx, connectors.ConnectOptions{})
//	defer connection.Close()
//
//	orders := message.Destination{Name: "orders", Kind: message.Queue}
//	err = connection.Send(ctx, orders, message.Message{Body: body, Durable: true})
//
//	receiver, err := connection.OpenReceiver(ctx, orders, connectors.ReceiverOptions{})
//	delivery, err := receiver.Receive(ctx)
//	err = delivery.Ack(ctx)
//
// Every method is safe for concurrent use. The interfaces will gain methods and
// the structs fields, so a test double embeds the interface that it stands for,
// and a struct literal names its fields.
package connectors

import (
	"context"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/sealed"
)

// Connector opens connections to one broker.
type Connector interface {
	// Connect opens a connection. The context bounds only this call.
	Connect(ctx context.Context, options ConnectOptions) (Connection, error)

	sealed.Interface
}

// ConnectOptions say who is connecting. Without credentials, a connection over TCP is
// anonymous or is whom its TLS certificate names, and one in-VM may do everything.
type ConnectOptions struct {
	// ClientID owns the connection's named subscriptions.
	ClientID string
	// User and Password are the credentials, if any. The password may be an OIDC token.
	User     string
	Password string
	// Token, unless nil, gives an OIDC token in the place of Password. Over TCP it is
	// called for each attempt to connect, so a connection outlives its tokens.
	Token func(ctx context.Context) (string, error)
}

// Connection sends messages and opens receivers.
type Connection interface {
	// Send returns once the broker has confirmed the message, which for a durable
	// message on a durable queue means that it is on disk. It waits while the
	// address is full under BLOCK. If the context ends first, the message may
	// still arrive. Send keeps none of the message's slices.
	Send(ctx context.Context, to message.Destination, outgoing message.Message) error

	// OpenReceiver starts to consume a queue or subscribes to a topic. The context
	// bounds only this call.
	OpenReceiver(ctx context.Context, from message.Destination, options ReceiverOptions) (Receiver, error)

	// CreateTemporaryQueue makes a queue for replies. Anyone may send to it, only
	// this connection may receive from it, and it ends with the connection.
	CreateTemporaryQueue(ctx context.Context) (message.Destination, error)

	// Begin starts a transaction. Over TCP it returns [errors.ErrUnsupported].
	Begin(ctx context.Context) (Transaction, error)

	// Close closes the receivers, rolls back the transactions and makes waiting
	// calls return [ErrClosed]. It may be called more than once.
	Close() error

	sealed.Interface
}

// ReceiverOptions say what a receiver gets. The zero value takes every message
// of a queue, or of a topic for as long as the receiver is open.
type ReceiverOptions struct {
	// Selector is a JMS selector that a message must match.
	Selector string
	// Browse reads copies of a queue's messages and leaves them there.
	Browse bool
	// Subscription names a subscription to a topic, which is Durable, Shared or
	// both. The name belongs to the connection's ClientID. Without one, it must be
	// Shared, and belongs to all connections that have none.
	Subscription string
	// Durable keeps the subscription while it has no receiver, and through a restart.
	Durable bool
	// Shared lets several receivers compete for the subscription's messages.
	Shared bool
	// Prefetch is the most messages that the receiver holds unsettled. Zero means
	// 1000, and the limit is 65,535.
	Prefetch int
}

// Receiver hands out the messages of one queue or subscription.
type Receiver interface {
	// Receive waits for the next message. A browser returns [io.EOF] after the last.
	Receive(ctx context.Context) (*Delivery, error)

	// Unsubscribe closes the receiver and deletes its durable subscription, with
	// the messages in it.
	Unsubscribe(ctx context.Context) error

	// Close returns the unsettled messages to their queue. It may be called more
	// than once.
	Close() error

	sealed.Interface
}

// Delivery is a received message. The receiver owns its slices. Its Stream, if
// it has one, can be read until it is settled or the receiver is closed; from a
// browser, until the next Receive.
type Delivery struct {
	message.Message
	// Attempts is the number of earlier deliveries that failed.
	Attempts int

	Settler
}

// Settler decides what becomes of a delivery. The first call counts and later
// ones do nothing, so a deferred Nack is a safe default. A call whose context has
// ended already does not count: defer with [context.WithoutCancel]. A browser's
// deliveries need none.
type Settler interface {
	// Ack removes the message from its queue. It does not wait for the disk, so a
	// crash of the broker just after it may bring the message back.
	Ack(ctx context.Context) error
	// Release returns the message to its queue as if it had not been delivered.
	Release(ctx context.Context) error
	// Nack counts a failed attempt: the message comes again after the redelivery
	// delay, or is dead-lettered once its attempts are used up.
	Nack(ctx context.Context) error
	// Reject sends the message to the dead-letter address, with the reason.
	Reject(ctx context.Context, reason string) error

	sealed.Interface
}

// Transaction makes sends and acks take effect together or not at all.
type Transaction interface {
	// Send adds a message, which nobody sees before the commit.
	Send(ctx context.Context, to message.Destination, outgoing message.Message) error
	// Ack adds the ack of an unsettled delivery of the same connection.
	Ack(ctx context.Context, delivery *Delivery) error
	// Commit returns once the transaction is on disk. If the context ends first,
	// it may still take effect.
	Commit(ctx context.Context) error
	// Rollback drops the sends and counts a failed attempt for each acked
	// delivery. After Commit it does nothing, so it can be deferred.
	Rollback() error

	sealed.Interface
}
