package convert_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
)

func dial(t *testing.T, address string) net.Conn {
	connection, err := net.Dial("tcp", address)
	must(t, err)
	must(t, connection.SetDeadline(time.Now().Add(patience)))
	t.Cleanup(func() { _ = connection.Close() })
	return connection
}

func limited(t *testing.T) context.Context {
	limit, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return limit
}

type amqpClient struct {
	session  *amqp.Session
	receiver *amqp.Receiver
}

func dialAMQP(t *testing.T, address string) client {
	connection, err := amqp.NewConn(limited(t), dial(t, address), nil)
	must(t, err)
	session, err := connection.NewSession(limited(t), nil)
	must(t, err)
	receiver, err := session.NewReceiver(limited(t), "*", &amqp.ReceiverOptions{SourceCapabilities: []string{"topic"}})
	must(t, err)
	return &amqpClient{session, receiver}
}

func (client *amqpClient) send(t *testing.T, topic string, sent fields) {
	header, properties := &amqp.MessageHeader{Priority: 4}, &amqp.MessageProperties{To: &topic}
	built := &amqp.Message{Header: header, Properties: properties, Annotations: amqp.Annotations{}, ApplicationProperties: map[string]any{}, Data: [][]byte{{}}}
	for name, value := range sent {
		switch name {
		case "durable":
			header.Durable = value == "true"
		case "priority":
			header.Priority = uint8(number(value))
		case "ttl":
			header.TTL = time.Duration(number(value)) * time.Millisecond
		case "annotation x-opt-delivery-time":
			built.Annotations["x-opt-delivery-time"] = number(value)
		case "annotation x-opt-jms-reply-to":
			built.Annotations["x-opt-jms-reply-to"] = int8(number(value))
		case "creation-time":
			properties.CreationTime = new(time.UnixMilli(number(value)))
		case "message-id":
			properties.MessageID = identifierOf(value)
		case "correlation-id":
			properties.CorrelationID = identifierOf(value)
		case "subject":
			properties.Subject = &value
		case "group-id":
			properties.GroupID = &value
		case "group-sequence":
			properties.GroupSequence = new(uint32(number(value)))
		case "reply-to":
			properties.ReplyTo = &value
		case "content-type":
			properties.ContentType = &value
		case "string value":
			built.Value, built.Data = value, nil
		case "data":
			built.Data[0] = bytesOf(value)
		default:
			built.ApplicationProperties[cutKnown(t, name, "property ")] = value
		}
	}
	sender, err := client.session.NewSender(limited(t), topic, &amqp.SenderOptions{TargetCapabilities: []string{"topic"}})
	must(t, err)
	must(t, sender.Send(limited(t), built, nil))
}

func cutKnown(t *testing.T, name, prefix string) string {
	rest, found := strings.CutPrefix(name, prefix)
	if !found {
		t.Fatalf("the table has a field %q that this test cannot send", name)
	}
	return rest
}

func identifierOf(text string) any {
	switch kind, digits, _ := strings.Cut(text, " "); kind {
	case "binary":
		return bytesOf(text)
	case "ulong":
		return uint64(number(digits))
	}
	return text
}

func describeIdentifier(identifier any) string {
	switch identifier.(type) {
	case []byte:
		return fmt.Sprintf("binary %X", identifier)
	case uint64:
		return fmt.Sprint("ulong ", identifier)
	}
	return fmt.Sprint(identifier)
}

func optional[Value any](value *Value) (result Value) {
	if value != nil {
		result = *value
	}
	return result
}

func (client *amqpClient) receive(t *testing.T) (string, fields) {
	received, err := client.receiver.Receive(limited(t), nil)
	must(t, err)
	must(t, client.receiver.AcceptMessage(limited(t), received))
	header, properties := optional(received.Header), optional(received.Properties)
	got := fields{
		"durable": fmt.Sprint(header.Durable), "priority": fmt.Sprint(header.Priority), "ttl": fmt.Sprint(header.TTL.Milliseconds()),
		"creation-time": fmt.Sprint(optional(properties.CreationTime).UnixMilli()),
		"message-id":    describeIdentifier(properties.MessageID), "correlation-id": describeIdentifier(properties.CorrelationID),
		"subject": optional(properties.Subject), "reply-to": optional(properties.ReplyTo), "content-type": optional(properties.ContentType),
		"group-id": optional(properties.GroupID), "group-sequence": fmt.Sprint(optional(properties.GroupSequence)),
		"data": describe(received.GetData()),
	}
	got["string value"], _ = received.Value.(string)
	for name, value := range received.Annotations {
		got[fmt.Sprint("annotation ", name)] = fmt.Sprint(value)
	}
	for name, value := range received.ApplicationProperties {
		got["property "+name], _ = value.(string)
	}
	return optional(properties.To), got
}

type stompClient struct {
	connection net.Conn
	reader     *bufio.Reader
}

func dialSTOMP(t *testing.T, address string) client {
	connection := dial(t, address)
	client := &stompClient{connection, bufio.NewReader(connection)}
	_, err := io.WriteString(connection, "CONNECT\naccept-version:1.2\n\n\x00SUBSCRIBE\nid:1\ndestination:/topic/*\nreceipt:r\n\n\x00")
	must(t, err)
	client.receive(t)
	client.receive(t)
	return client
}

func (client *stompClient) send(t *testing.T, topic string, sent fields) {
	head := "SEND\ndestination:/topic/" + topic + "\n"
	for name, value := range sent {
		if delay, relative := strings.CutPrefix(value, "now + "); relative {
			value = fmt.Sprint(time.Now().UnixMilli() + number(delay))
		}
		if name != "body" {
			head += name + ":" + strings.ReplaceAll(value, ":", `\c`) + "\n"
		}
	}
	_, err := fmt.Fprintf(client.connection, "%s\n%s\x00", head, bytesOf(sent["body"]))
	must(t, err)
}

func (client *stompClient) receive(t *testing.T) (string, fields) {
	got := fields{}
	for {
		line, err := client.reader.ReadString('\n')
		must(t, err)
		if line == "\n" {
			break
		}
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ":")
		if _, repeated := got[name]; repeated || name == "ERROR" {
			t.Fatalf("unexpected %q after %q", line, got)
		}
		got[name] = strings.ReplaceAll(value, `\c`, ":")
	}
	body := make([]byte, number(got["content-length"])+1)
	_, err := io.ReadFull(client.reader, body)
	must(t, err)
	got["body"] = describe(body[:len(body)-1])
	got["expires"] = fmt.Sprint("now + ", number(got["expires"])-time.Now().UnixMilli())
	return strings.TrimPrefix(got["destination"], "/topic/"), got
}

type mqttClient struct {
	*paho.Client
	received chan *paho.Publish
}

func dialMQTT(t *testing.T, address string) client {
	client := &mqttClient{received: make(chan *paho.Publish, 1)}
	client.Client = paho.NewClient(paho.ClientConfig{
		Conn: packets.NewThreadSafeConn(dial(t, address)),
		OnPublishReceived: []func(paho.PublishReceived) (bool, error){func(event paho.PublishReceived) (bool, error) {
			client.received <- event.Packet
			return true, nil
		}},
	})
	_, err := client.Connect(limited(t), &paho.Connect{ClientID: "table", CleanStart: true})
	must(t, err)
	_, err = client.Subscribe(limited(t), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: "+", QoS: 2}}})
	must(t, err)
	return client
}

func (client *mqttClient) send(t *testing.T, topic string, sent fields) {
	properties := new(paho.PublishProperties)
	built := &paho.Publish{Topic: topic, Properties: properties}
	for name, value := range sent {
		switch name {
		case "QoS":
			built.QoS = byte(number(value))
		case "expiry interval":
			properties.MessageExpiry = new(uint32(number(value)))
		case "response topic":
			properties.ResponseTopic = value
		case "correlation data":
			properties.CorrelationData = bytesOf(value)
		case "content type":
			properties.ContentType = value
		case "payload format":
			properties.PayloadFormat = new(byte(number(value)))
		case "payload":
			built.Payload = bytesOf(value)
		default:
			properties.User.Add(cutKnown(t, name, "user property "), value)
		}
	}
	_, err := client.Publish(limited(t), built)
	must(t, err)
}

func (client *mqttClient) receive(t *testing.T) (string, fields) {
	var received *paho.Publish
	select {
	case received = <-client.received:
	case <-time.After(patience):
		t.Fatal("no message came over MQTT")
	}
	properties := optional(received.Properties)
	got := fields{
		"QoS": fmt.Sprint(received.QoS), "expiry interval": fmt.Sprint(optional(properties.MessageExpiry)),
		"response topic": properties.ResponseTopic, "correlation data": describe(properties.CorrelationData),
		"content type": properties.ContentType, "payload format": fmt.Sprint(optional(properties.PayloadFormat)), "payload": describe(received.Payload),
	}
	for _, property := range properties.User {
		got["user property "+property.Key] = property.Value
	}
	return received.Topic, got
}
