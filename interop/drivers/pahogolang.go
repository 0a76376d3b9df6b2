package drivers

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
	"github.com/eclipse/paho.golang/paho/session/state"
)

// PahoGolang starts the driver for github.com/eclipse/paho.golang, which speaks MQTT 5.
func PahoGolang() *Driver { return serve(dialPahoGolang) }

type pahoGolang struct {
	*state.State
	library *paho.Client
	acked   chan error
}

// Ack lets settle wait for its PUBACK, which the library writes later, on a timer.
func (client *pahoGolang) Ack(publish *packets.Publish) error {
	err := client.State.Ack(publish)
	select {
	case client.acked <- err:
	default:
	}
	return err
}

func dialPahoGolang(ctx context.Context, login Login, events *events[*paho.Publish]) (client[*paho.Publish], error) {
	socket, err := login.dial(ctx)
	if err != nil {
		return nil, err
	}
	client := &pahoGolang{State: state.NewInMemory(), acked: make(chan error, 1)}
	client.library = paho.NewClient(paho.ClientConfig{
		Conn:                       packets.NewThreadSafeConn(socket),
		Session:                    client,
		PacketTimeout:              time.Minute,
		EnableManualAcknowledgment: login.Manual,
		OnClientError:              events.fail,
		OnServerDisconnect: func(disconnect *paho.Disconnect) {
			events.fail(fmt.Errorf("DISCONNECT with reason %#x", disconnect.ReasonCode))
		},
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			events.deliver(received.Packet, fromMQTT(received.Packet))
			return true, nil
		}},
	})
	connect := &paho.Connect{
		ClientID: login.ClientID, CleanStart: !login.KeepSession, KeepAlive: 60,
		Username: login.User, UsernameFlag: login.User != "", Password: []byte(login.Password), PasswordFlag: login.User != "",
	}
	if login.KeepSession {
		connect.Properties = &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600)), RequestProblemInfo: true}
	}
	_, err = client.library.Connect(ctx, connect)
	return client, err
}

func (client *pahoGolang) subscribe(ctx context.Context, subscription Subscription) error {
	_, err := client.library.Subscribe(ctx, &paho.Subscribe{
		Subscriptions: []paho.SubscribeOptions{{Topic: subscription.Destination.Address, QoS: 1}},
	})
	return err
}

func (*pahoGolang) temporary(context.Context) (Destination, error) {
	return Destination{}, errors.ErrUnsupported
}

func (client *pahoGolang) send(ctx context.Context, to Destination, messages []Message) error {
	for _, message := range messages {
		if _, err := client.library.Publish(ctx, toMQTT(to.Address, message)); err != nil {
			return err
		}
	}
	return nil
}

func (client *pahoGolang) answer(ctx context.Context, request *paho.Publish, reply Message) error {
	if request.Properties.ResponseTopic == "" {
		return errors.New("the request has no response topic")
	}
	publish := toMQTT(request.Properties.ResponseTopic, reply)
	publish.Properties.CorrelationData = request.Properties.CorrelationData
	_, err := client.library.Publish(ctx, publish)
	return err
}

func (client *pahoGolang) settle(ctx context.Context, received *paho.Publish, refuse bool) error {
	if refuse {
		return errors.ErrUnsupported
	}
	if err := client.library.Ack(received); err != nil {
		return err
	}
	select {
	case err := <-client.acked:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (client *pahoGolang) close() error {
	return errors.Join(client.library.Disconnect(&paho.Disconnect{}), client.Close())
}

func toMQTT(topic string, message Message) *paho.Publish {
	properties := &paho.PublishProperties{ContentType: message.ContentType, ResponseTopic: message.ReplyTo.Address}
	publish := &paho.Publish{Topic: topic, Payload: message.Body, Properties: properties}
	if message.Durable {
		publish.QoS = 1
	}
	if orZero(message.Text) {
		properties.PayloadFormat = new(byte(1))
	}
	if message.Correlation != "" {
		properties.CorrelationData, _ = correlationBytes(message.Correlation)
	}
	if message.Expires != 0 {
		properties.MessageExpiry = new(uint32(time.Until(time.UnixMilli(message.Expires)).Seconds()))
	}
	if message.Priority != nil {
		properties.User.Add("priority", strconv.Itoa(*message.Priority))
	}
	for name, value := range map[string]any{
		"JMSXGroupID": message.Group, "JMSXGroupSeq": message.GroupSequence, "NATIVE_MESSAGE_ID": message.ID,
		"type": message.Subject, "timestamp": message.Created, "AMQ_SCHEDULED_TIME": message.DeliverAt,
	} {
		if text := fmt.Sprint(value); text != "" && text != "0" {
			properties.User.Add(name, text)
		}
	}
	for name, value := range message.Properties {
		properties.User.Add(name, fmt.Sprint(nativeValue(value)))
	}
	return publish
}

func fromMQTT(publish *paho.Publish) Message {
	properties := publish.Properties
	number := func(name string) int64 {
		value, _ := strconv.ParseInt(properties.User.Get(name), 10, 64) // Zero stands for none.
		return value
	}
	message := Message{
		Body:          publish.Payload,
		Text:          new(orZero(properties.PayloadFormat) == 1),
		ContentType:   properties.ContentType,
		Durable:       publish.QoS > 0,
		ReplyTo:       Destination{Address: properties.ResponseTopic},
		Correlation:   correlationText(properties.CorrelationData),
		Group:         properties.User.Get("JMSXGroupID"),
		GroupSequence: int(number("JMSXGroupSeq")),
		ID:            properties.User.Get("NATIVE_MESSAGE_ID"),
		Subject:       properties.User.Get("type"),
		Created:       number("timestamp"),
		DeliverAt:     number("AMQ_SCHEDULED_TIME"),
		Properties:    map[string]any{},
	}
	if priority, err := strconv.Atoi(properties.User.Get("priority")); err == nil {
		message.Priority = &priority
	}
	if properties.MessageExpiry != nil {
		message.Expires = time.Now().Add(time.Duration(*properties.MessageExpiry) * time.Second).UnixMilli()
	}
	for _, property := range properties.User {
		message.Properties[property.Key] = property.Value
	}
	return message
}
