package drivers

import (
	"context"
	"errors"
	"io"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

// InVM starts the driver for the in-VM connector. It asks for the connector at
// each connect, since a restart brings a new one.
func InVM(current func() connectors.Connector) *Driver {
	return serveConnector(func(Login) (connectors.Connector, error) { return current(), nil })
}

// TCPConnector starts the driver for the TCP connector.
func TCPConnector() *Driver {
	return serveConnector(func(login Login) (connectors.Connector, error) {
		var options connectors.TCPOptions
		var err error
		if login.AuthorityFile != "" {
			options.TLSConfig, err = login.tlsConfig()
		}
		return connectors.TCP(login.URL, options), err
	})
}

type connectorClient struct {
	manual     bool
	events     *events[*connectors.Delivery]
	connection connectors.Connection
}

var connectorKinds = map[Kind]message.Kind{Queue: message.Queue, Topic: message.Topic, TemporaryQueue: message.TemporaryQueue}

func serveConnector(find func(Login) (connectors.Connector, error)) *Driver {
	return serve(func(ctx context.Context, login Login, events *events[*connectors.Delivery]) (client[*connectors.Delivery], error) {
		connector, err := find(login)
		if err != nil {
			return nil, err
		}
		connection, err := connector.Connect(ctx, connectors.ConnectOptions{ClientID: login.ClientID, User: login.User, Password: login.Password})
		return &connectorClient{manual: login.Manual, events: events, connection: connection}, err
	})
}

func (client *connectorClient) subscribe(ctx context.Context, subscription Subscription) error {
	receiver, err := client.connection.OpenReceiver(ctx, toConnectorDestination(subscription.Destination), connectors.ReceiverOptions{
		Selector: subscription.Selector, Subscription: subscription.DurableName, Durable: subscription.DurableName != "",
	})
	if err != nil {
		return err
	}
	go func() {
		var err error
		for err == nil {
			err = client.receive(ctx, receiver)
		}
		client.events.fail(err)
	}()
	return nil
}

func (client *connectorClient) receive(ctx context.Context, receiver connectors.Receiver) error {
	delivery, err := receiver.Receive(ctx)
	if err != nil {
		return err
	}
	received := fromConnector(delivery)
	if delivery.Stream != nil {
		if received.Body, err = io.ReadAll(delivery.Stream); err != nil {
			return err
		}
	}
	if !client.manual {
		if err := delivery.Ack(ctx); err != nil {
			return err
		}
	}
	client.events.deliver(delivery, received)
	return nil
}

func (client *connectorClient) temporary(ctx context.Context) (Destination, error) {
	queue, err := client.connection.CreateTemporaryQueue(ctx)
	if err != nil {
		return Destination{}, err
	}
	destination := fromConnectorDestination(queue)
	return destination, client.subscribe(ctx, Subscription{Destination: destination})
}

func (client *connectorClient) send(ctx context.Context, to Destination, messages []Message) error {
	for _, outgoing := range messages {
		if err := client.connection.Send(ctx, toConnectorDestination(to), toConnector(outgoing)); err != nil {
			return err
		}
	}
	return nil
}

func (client *connectorClient) answer(ctx context.Context, request *connectors.Delivery, reply Message) error {
	if request.ReplyTo.Name == "" {
		return errors.New("the request has no ReplyTo")
	}
	outgoing := toConnector(reply)
	outgoing.Correlation = request.Correlation
	return client.connection.Send(ctx, request.ReplyTo, outgoing)
}

func (*connectorClient) settle(ctx context.Context, received *connectors.Delivery, refuse bool) error {
	if refuse {
		return received.Nack(ctx)
	}
	return received.Ack(ctx)
}

func (client *connectorClient) close() error { return client.connection.Close() }

func toConnectorDestination(destination Destination) message.Destination {
	return message.Destination{Name: destination.Address, Kind: connectorKinds[destination.Kind]}
}

func fromConnectorDestination(destination message.Destination) Destination {
	for kind, native := range connectorKinds {
		if native == destination.Kind {
			return Destination{Address: destination.Name, Kind: kind}
		}
	}
	return Destination{Address: destination.Name}
}

func toConnector(outgoing Message) message.Message {
	native := message.Message{
		Body: outgoing.Body, Text: orZero(outgoing.Text), ContentType: outgoing.ContentType,
		Durable: outgoing.Durable, Priority: outgoing.Priority,
		ReplyTo: toConnectorDestination(outgoing.ReplyTo), Correlation: outgoing.Correlation,
		Group: outgoing.Group, GroupSequence: int32(outgoing.GroupSequence),
		ID: outgoing.ID, Subject: outgoing.Subject,
		Created: toTime(outgoing.Created), DeliverAt: toTime(outgoing.DeliverAt), Expires: toTime(outgoing.Expires),
	}
	for name, value := range outgoing.Properties {
		native.Properties = append(native.Properties, message.Property{Name: name, Value: nativeValue(value)})
	}
	return native
}

func fromConnector(delivery *connectors.Delivery) Message {
	received := Message{
		Body: delivery.Body, Text: &delivery.Text, ContentType: delivery.ContentType,
		Durable: delivery.Durable, Priority: delivery.Priority,
		ReplyTo: fromConnectorDestination(delivery.ReplyTo), Correlation: delivery.Correlation,
		Group: delivery.Group, GroupSequence: int(delivery.GroupSequence),
		Properties: map[string]any{}, Redelivered: delivery.Attempts > 0,
		ID: delivery.ID, Subject: delivery.Subject,
		Created: fromTime(delivery.Created), DeliverAt: fromTime(delivery.DeliverAt), Expires: fromTime(delivery.Expires),
	}
	for _, property := range delivery.Properties {
		received.Properties[property.Name] = property.Value
	}
	return received
}
