package mqtt

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"testing"

	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"

	"github.com/trivium-mq/trivium/core"
	"github.com/trivium-mq/trivium/core/envelope"
	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/brokertest"
)

type pahoClient struct {
	*paho.Client
	t        *testing.T
	ctx      context.Context
	messages chan *paho.Publish
}

func connectPaho(t *testing.T, address, filter string) *pahoClient {
	socket, err := net.Dial("tcp", address)
	must(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	client := &pahoClient{t: t, ctx: ctx, messages: make(chan *paho.Publish, 1000)}
	client.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(socket),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(received paho.PublishReceived) (bool, error) {
			client.messages <- received.Packet
			return true, nil
		}},
	})
	_, err = client.Connect(ctx, &paho.Connect{CleanStart: true})
	must(t, err)
	t.Cleanup(func() { _ = client.Disconnect(&paho.Disconnect{}) })
	_, err = client.Subscribe(ctx, &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: filter, QoS: 2}}})
	must(t, err)
	return client
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (c *pahoClient) publish(sent *paho.Publish) {
	c.t.Helper()
	_, err := c.Publish(c.ctx, sent)
	must(c.t, err)
}

func (c *pahoClient) receive() *paho.Publish {
	c.t.Helper()
	select {
	case got := <-c.messages:
		return got
	case <-c.ctx.Done():
		c.t.Fatal("no message came")
		return nil
	}
}

func TestPahoGetsEveryQoSInOrder(t *testing.T) {
	t.Parallel()
	broker := brokertest.Start(t, settings.Config{}, brokertest.Protocol{New: New, Codec: Codec})
	subscriber, publisher := connectPaho(t, broker.Address, "t/+"), connectPaho(t, broker.Address, "unused")
	for index := range 60 {
		publisher.publish(&paho.Publish{Topic: "t/x", QoS: byte(index % 3), Payload: fmt.Append(nil, index)})
	}
	for index := range 60 {
		if got := subscriber.receive(); string(got.Payload) != fmt.Sprint(index) || got.QoS != byte(index%3) {
			t.Fatalf("message %d is %v", index, got)
		}
	}
}

// foreigner is a client of another protocol, as the core knows one.
type foreigner struct{ *core.Client }

func (foreigner) Confirmed(uint64, error) {}
func (foreigner) Unblocked()              {}
func (foreigner) Ready()                  {}
func (foreigner) Ended(error)             {}

func newForeigner(s *stage) foreigner {
	client := foreigner{systemClient(s.Core, func() {})}
	s.t.Cleanup(func() { client.Close(false) })
	return client
}

func (f foreigner) send(t *testing.T, to message.Destination, sent message.Message) {
	producer, err := f.NewProducer(to, f)
	must(t, err)
	producer.Send(core.Send{Envelope: envelope.FromModel(&sent)})
	f.Run()
}

func (f foreigner) consume(t *testing.T, from message.Destination) (receive func() message.Message) {
	consumer, err := f.NewConsumer(core.Source{From: from}, f)
	must(t, err)
	return func() message.Message {
		var delivery core.Delivery
		brokertest.Eventually(t, "a message from MQTT", func() (found bool) {
			delivery, found = consumer.Next()
			return found
		})
		return delivery.Envelope.Model()
	}
}

func TestQoSOfMessagesFromOtherProtocols(t *testing.T) {
	s := runScript(t, `
		a+
		a> SUBSCRIBE filter=t/+,$share/g/s,$queue/q qos=2
		a< SUBACK`)
	other := newForeigner(s)
	for _, sent := range []struct {
		to      message.Destination
		durable bool
		wanted  string
	}{
		{message.Destination{Name: "t.a/b", Kind: message.Topic}, false, "topic=t/~a%2Fb qos=0"},
		{message.Destination{Name: "t.x", Kind: message.Topic}, true, "topic=t/x qos=2"},
		{message.Destination{Name: "s", Kind: message.Topic}, false, "topic=s qos=2"},
		{message.Destination{Name: "q", Kind: message.Queue}, false, "topic=q qos=2"},
	} {
		other.send(t, sent.to, message.Message{Durable: sent.durable, Text: true, Body: []byte("hello"), Group: "g"})
		s.run("a< PUBLISH text=1 user=JMSXGroupID:g " + sent.wanted + " | hello")
	}
}

func TestRequestAndReplyWithAnotherProtocol(t *testing.T) {
	t.Parallel()
	s := newStage(t, inMemory())
	other, device := newForeigner(s), connectPaho(t, s.Address, "device/+")
	temporaryQueue, err := other.CreateTemporary(message.TemporaryQueue)
	must(t, err)
	temporaryTopic, err := other.CreateTemporary(message.TemporaryTopic)
	must(t, err)
	for _, replyTo := range []message.Destination{
		{Name: temporaryQueue, Kind: message.TemporaryQueue}, {Name: temporaryTopic, Kind: message.TemporaryTopic},
		{Name: "replies/#1", Kind: message.Queue}, {Name: "news.c++", Kind: message.Topic}, {Name: "bare"}, {Name: "address::queue"},
	} {
		receive := other.consume(t, replyTo)
		other.send(t, message.Destination{Name: "device.in", Kind: message.Topic}, message.Message{ReplyTo: replyTo, Correlation: "ID:AMQP_ULONG:7"})
		request := device.receive().Properties
		device.publish(&paho.Publish{Topic: request.ResponseTopic, QoS: 1, Properties: &paho.PublishProperties{CorrelationData: request.CorrelationData}})
		if reply := receive(); reply.Correlation != "ID:AMQP_ULONG:7" {
			t.Errorf("the reply to %+v has correlation %q", replyTo, reply.Correlation)
		}
	}

	receive, correlation := other.consume(t, message.Destination{Name: "service"}), []byte{0, 0xFF}
	device.publish(&paho.Publish{Topic: "service", Properties: &paho.PublishProperties{ResponseTopic: "device/v1.2", CorrelationData: correlation}})
	request := receive()
	other.send(t, request.ReplyTo, message.Message{Correlation: request.Correlation})
	if reply := device.receive(); reply.Topic != "device/v1.2" || !bytes.Equal(reply.Properties.CorrelationData, correlation) {
		t.Errorf("the reply is %v", reply)
	}
}
