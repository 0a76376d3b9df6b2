package drivers

import (
	"context"
	"fmt"
	"reflect"
)

// Connection is one client connection inside a driver. It has at most one subscription.
type Connection struct {
	driver *Driver
	number int
	inbox  chan Line
}

// Delivery is a received message.
type Delivery struct {
	Message
	token int
}

// Connect opens a connection.
func (driver *Driver) Connect(ctx context.Context, login Login) (*Connection, error) {
	number, inbox := driver.openInbox(maxUnreadLines)
	connection := &Connection{driver: driver, number: number, inbox: inbox}
	if err := connection.do(ctx, Request{Operation: "connect", Login: login}); err != nil {
		driver.closeInbox(number)
		return nil, err
	}
	return connection, nil
}

func (connection *Connection) do(ctx context.Context, request Request) error {
	request.Connection = connection.number
	_, err := connection.driver.call(ctx, request)
	return err
}

// Subscribe returns once the broker has confirmed the subscription.
func (connection *Connection) Subscribe(ctx context.Context, subscription Subscription) error {
	return connection.do(ctx, Request{Operation: "subscribe", Subscription: subscription})
}

// SubscribeTemporary creates a temporary queue and subscribes to it.
func (connection *Connection) SubscribeTemporary(ctx context.Context) (Destination, error) {
	line, err := connection.driver.call(ctx, Request{Operation: "temporary", Connection: connection.number})
	return line.Destination, err
}

// Send returns once the broker has confirmed the messages, where the protocol confirms them.
func (connection *Connection) Send(ctx context.Context, to Destination, messages ...Message) error {
	return connection.do(ctx, Request{Operation: "send", Subscription: Subscription{Destination: to}, Messages: messages})
}

// SendOne sends a message and returns it as it left: JMS chooses the id and the times itself.
func (connection *Connection) SendOne(ctx context.Context, to Destination, message Message) (Message, error) {
	line, err := connection.driver.call(ctx, Request{
		Operation: "send", Connection: connection.number, Subscription: Subscription{Destination: to}, Messages: []Message{message},
	})
	if line.Message != nil {
		message.ID, message.Created, message.DeliverAt = line.Message.ID, line.Message.Created, line.Message.DeliverAt
	}
	return message, err
}

// Answer sends a reply to the request's reply address with its correlation, both
// exactly as the client library received them.
func (connection *Connection) Answer(ctx context.Context, request Delivery, reply Message) error {
	return connection.do(ctx, Request{Operation: "answer", Token: request.token, Messages: []Message{reply}})
}

// Receive waits for the next message.
func (connection *Connection) Receive(ctx context.Context) (Delivery, error) {
	line, err := connection.driver.await(ctx, "receive", connection.inbox)
	if err != nil {
		return Delivery{}, err
	}
	return Delivery{Message: *line.Message, token: line.Token}, nil
}

// Accept acknowledges a message of a manual connection.
func (connection *Connection) Accept(ctx context.Context, delivery Delivery) error {
	return connection.do(ctx, Request{Operation: "settle", Token: delivery.token})
}

// Refuse gives a message of a manual connection back as a failed attempt.
func (connection *Connection) Refuse(ctx context.Context, delivery Delivery) error {
	return connection.do(ctx, Request{Operation: "settle", Token: delivery.token, Refuse: true})
}

// Close ends the connection, and leaves its durable subscription in place.
func (connection *Connection) Close(ctx context.Context) error {
	defer connection.driver.closeInbox(connection.number)
	return connection.do(ctx, Request{Operation: "close"})
}

// ReceiveAny waits for the next message of any of the connections, and returns
// that connection's index with it.
func ReceiveAny(ctx context.Context, connections ...*Connection) (int, Delivery, error) {
	var cases []reflect.SelectCase
	for _, connection := range connections {
		cases = append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(connection.inbox)})
	}
	index, value, _ := reflect.Select(append(cases, reflect.SelectCase{Dir: reflect.SelectRecv, Chan: reflect.ValueOf(ctx.Done())}))
	if index == len(connections) {
		return 0, Delivery{}, fmt.Errorf("receive: %w", context.Cause(ctx))
	}
	line := value.Interface().(Line)
	if line.Error != "" {
		return index, Delivery{}, fmt.Errorf("receive: %s", line.Error)
	}
	return index, Delivery{Message: *line.Message, token: line.Token}, nil
}
