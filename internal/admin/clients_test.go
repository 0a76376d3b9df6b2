package admin_test

import (
	"bufio"
	"context"
	"net"
	"strings"
	"time"

	goamqp "github.com/Azure/go-amqp"
	"github.com/eclipse/paho.golang/packets"
	"github.com/eclipse/paho.golang/paho"
)

func (c caller) dial() net.Conn {
	c.t.Helper()
	socket, err := net.Dial("tcp", c.broker.Address)
	must(c.t, err)
	must(c.t, socket.SetDeadline(time.Now().Add(2*patience)))
	c.t.Cleanup(func() { _ = socket.Close() })
	return socket
}

func (c caller) amqp(clientID string) *goamqp.Session {
	c.t.Helper()
	connection, err := goamqp.Dial(c.t.Context(), "amqp://"+c.broker.Address, &goamqp.ConnOptions{ContainerID: clientID, SASLType: goamqp.SASLTypeAnonymous()})
	must(c.t, err)
	c.t.Cleanup(func() { _ = connection.Close() })
	session, err := connection.NewSession(c.t.Context(), nil)
	must(c.t, err)
	return session
}

func (c caller) amqpSend(address string, messages ...*goamqp.Message) {
	c.t.Helper()
	sender, err := c.amqp("sender").NewSender(c.t.Context(), address, nil)
	must(c.t, err)
	for _, one := range messages {
		must(c.t, sender.Send(c.t.Context(), one, nil))
	}
}

func (c caller) amqpReceiver(clientID, address string, options goamqp.ReceiverOptions) *goamqp.Receiver {
	c.t.Helper()
	receiver, err := c.amqp(clientID).NewReceiver(c.t.Context(), address, &options)
	must(c.t, err)
	return receiver
}

func (c caller) next(receiver *goamqp.Receiver) *goamqp.Message {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	received, err := receiver.Receive(ctx, nil)
	must(c.t, err)
	return received
}

// mqtt returns a client with a persistent session, which never acks.
func (c caller) mqtt(clientID string) *paho.Client {
	c.t.Helper()
	client := paho.NewClient(paho.ClientConfig{Conn: packets.NewThreadSafeConn(c.dial()), EnableManualAcknowledgment: true, PacketTimeout: patience})
	_, err := client.Connect(c.t.Context(), &paho.Connect{ClientID: clientID, Properties: &paho.ConnectProperties{SessionExpiryInterval: new(uint32(3600))}})
	must(c.t, err)
	c.t.Cleanup(func() { _ = client.Disconnect(&paho.Disconnect{}) })
	return client
}

func (c caller) subscribe(client *paho.Client, topic string) {
	c.t.Helper()
	_, err := client.Subscribe(c.t.Context(), &paho.Subscribe{Subscriptions: []paho.SubscribeOptions{{Topic: topic, QoS: 1}}})
	must(c.t, err)
}

type stompSocket struct {
	caller
	socket net.Conn
	reader *bufio.Reader
}

func (c caller) stomp(clientID string) stompSocket {
	c.t.Helper()
	socket := c.dial()
	s := stompSocket{c, socket, bufio.NewReader(socket)}
	s.write("CONNECT", "", "accept-version:1.2", "host:test", "client-id:"+clientID)
	s.read("CONNECTED")
	return s
}

func (s stompSocket) write(command, body string, headers ...string) {
	s.t.Helper()
	_, err := s.socket.Write([]byte(command + "\n" + strings.Join(headers, "\n") + "\n\n" + body + "\x00"))
	must(s.t, err)
}

// confirmed waits for the frame's receipt.
func (s stompSocket) confirmed(command, body string, headers ...string) {
	s.t.Helper()
	s.write(command, body, append(headers, "receipt:1")...)
	s.read("RECEIPT")
}

func (s stompSocket) read(command string) (headers map[string]string) {
	s.t.Helper()
	frame, err := s.reader.ReadString(0)
	must(s.t, err)
	head, _, _ := strings.Cut(strings.TrimLeft(frame, "\n"), "\n\n")
	lines := strings.Split(head, "\n")
	if lines[0] != command {
		s.t.Fatalf("got %q, want %s", frame, command)
	}
	headers = map[string]string{}
	for _, line := range lines[1:] {
		name, value, _ := strings.Cut(line, ":")
		headers[name] = value
	}
	return headers
}
