package drivers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/go-amqp"
)

// GoAMQP starts the driver for github.com/Azure/go-amqp.
func GoAMQP() *Driver { return serve(dialGoAMQP) }

const deliveryTime = "x-opt-delivery-time"

type goAMQP struct {
	manual     bool
	events     *events[*amqp.Message]
	connection *amqp.Conn
	session    *amqp.Session
	receiver   *amqp.Receiver
}

func dialGoAMQP(ctx context.Context, login Login, events *events[*amqp.Message]) (client[*amqp.Message], error) {
	socket, err := login.dial(ctx)
	if err != nil {
		return nil, err
	}
	options := &amqp.ConnOptions{ContainerID: login.ClientID}
	if login.User != "" {
		options.SASLType = amqp.SASLTypePlain(login.User, login.Password)
	}
	connection, err := amqp.NewConn(ctx, socket, options)
	if err != nil {
		return nil, err
	}
	session, err := connection.NewSession(ctx, nil)
	if err != nil {
		return nil, errors.Join(err, connection.Close())
	}
	return &goAMQP{manual: login.Manual, events: events, connection: connection, session: session}, nil
}

func (client *goAMQP) subscribe(ctx context.Context, subscription Subscription) error {
	options := &amqp.ReceiverOptions{SourceCapabilities: []string{string(subscription.Destination.Kind)}}
	if subscription.Selector != "" {
		options.Filters = []amqp.LinkFilter{amqp.NewSelectorFilter(subscription.Selector)}
	}
	if subscription.DurableName != "" {
		options.Name = subscription.DurableName
		options.SourceDurability = amqp.DurabilityUnsettledState
		options.SourceExpiryPolicy = amqp.ExpiryPolicyNever
	}
	return client.receive(ctx, subscription.Destination.Address, options)
}

func (client *goAMQP) temporary(ctx context.Context) (Destination, error) {
	if err := client.receive(ctx, "", &amqp.ReceiverOptions{DynamicAddress: true}); err != nil {
		return Destination{}, err
	}
	return Destination{Address: client.receiver.Address(), Kind: TemporaryQueue}, nil
}

func (client *goAMQP) receive(ctx context.Context, address string, options *amqp.ReceiverOptions) error {
	receiver, err := client.session.NewReceiver(ctx, address, options)
	if err != nil {
		return err
	}
	client.receiver = receiver
	go func() {
		for {
			received, err := receiver.Receive(ctx, nil)
			if err == nil && !client.manual {
				err = receiver.AcceptMessage(ctx, received)
			}
			if err != nil {
				client.events.fail(err)
				return
			}
			client.events.deliver(received, fromAMQP(received))
		}
	}()
	return nil
}

func (client *goAMQP) send(ctx context.Context, to Destination, messages []Message) error {
	sender, err := client.session.NewSender(ctx, to.Address, &amqp.SenderOptions{TargetCapabilities: []string{string(to.Kind)}})
	if err != nil {
		return err
	}
	for _, message := range messages {
		if err := sender.Send(ctx, toAMQP(message), nil); err != nil {
			return err
		}
	}
	return sender.Close(ctx)
}

func (client *goAMQP) answer(ctx context.Context, request *amqp.Message, reply Message) error {
	if request.Properties == nil || request.Properties.ReplyTo == nil {
		return errors.New("the request has no reply-to")
	}
	sender, err := client.session.NewSender(ctx, *request.Properties.ReplyTo, nil)
	if err != nil {
		return err
	}
	outgoing := toAMQP(reply)
	outgoing.Properties.CorrelationID = request.Properties.CorrelationID
	return sender.Send(ctx, outgoing, nil)
}

func (client *goAMQP) settle(ctx context.Context, received *amqp.Message, refuse bool) error {
	if refuse {
		return client.receiver.ModifyMessage(ctx, received, &amqp.ModifyMessageOptions{DeliveryFailed: true})
	}
	return client.receiver.AcceptMessage(ctx, received)
}

func (client *goAMQP) close() error {
	// Conn.Close does not wait for the broker. Ending the session does.
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return errors.Join(client.session.Close(ctx), client.connection.Close())
}

func toAMQP(message Message) *amqp.Message {
	header := &amqp.MessageHeader{Durable: message.Durable, Priority: 4}
	properties := &amqp.MessageProperties{}
	outgoing := &amqp.Message{Header: header, Properties: properties, ApplicationProperties: map[string]any{}}
	if message.Text != nil && *message.Text {
		outgoing.Value = string(message.Body)
	} else {
		outgoing.Data = [][]byte{message.Body}
	}
	if message.Priority != nil {
		header.Priority = uint8(*message.Priority)
	}
	if message.Expires != 0 {
		header.TTL = time.Until(time.UnixMilli(message.Expires))
	}
	if message.ContentType != "" {
		properties.ContentType = &message.ContentType
	}
	if message.ReplyTo.Address != "" {
		properties.ReplyTo = &message.ReplyTo.Address
	}
	if data, binary := correlationBytes(message.Correlation); binary {
		properties.CorrelationID = data
	} else if digits, numeric := strings.CutPrefix(message.Correlation, ulongPrefix); numeric {
		properties.CorrelationID, _ = strconv.ParseUint(digits, 10, 64) // The scenario's own number.
	} else if message.Correlation != "" {
		properties.CorrelationID = message.Correlation
	}
	if message.ID != "" {
		properties.MessageID = message.ID
	}
	if message.Subject != "" {
		properties.Subject = &message.Subject
	}
	if message.Created != 0 {
		properties.CreationTime = new(toTime(message.Created))
	}
	if message.DeliverAt != 0 {
		outgoing.Annotations = amqp.Annotations{deliveryTime: message.DeliverAt}
	}
	if message.Group != "" {
		properties.GroupID, properties.GroupSequence = &message.Group, new(uint32(message.GroupSequence))
	}
	for name, value := range message.Properties {
		outgoing.ApplicationProperties[name] = nativeValue(value)
	}
	return outgoing
}

func fromAMQP(received *amqp.Message) Message {
	text, isText := received.Value.(string)
	message := Message{Text: &isText, Body: []byte(text), Properties: received.ApplicationProperties}
	for _, data := range received.Data {
		message.Body = append(message.Body, data...)
	}
	if header := received.Header; header != nil {
		message.Durable, message.Priority, message.Redelivered = header.Durable, new(int(header.Priority)), header.DeliveryCount > 0
		if header.TTL > 0 {
			message.Expires = time.Now().Add(header.TTL).UnixMilli()
		}
	}
	message.DeliverAt, _ = received.Annotations[deliveryTime].(int64)
	properties := received.Properties
	if properties == nil {
		return message
	}
	message.ContentType, message.ReplyTo.Address = orZero(properties.ContentType), orZero(properties.ReplyTo)
	message.Group, message.GroupSequence = orZero(properties.GroupID), int(orZero(properties.GroupSequence))
	message.ID, _ = properties.MessageID.(string)
	message.Subject, message.Created = orZero(properties.Subject), fromTime(orZero(properties.CreationTime))
	if properties.AbsoluteExpiryTime != nil {
		message.Expires = properties.AbsoluteExpiryTime.UnixMilli()
	}
	switch correlation := properties.CorrelationID.(type) {
	case nil:
	case []byte:
		message.Correlation = BinaryCorrelation(correlation)
	case uint64:
		message.Correlation = fmt.Sprint(ulongPrefix, correlation)
	default:
		message.Correlation = fmt.Sprint(correlation)
	}
	return message
}
