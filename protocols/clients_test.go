package protocols_test

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/Azure/go-amqp"
	"github.com/mochi-mqtt/server/v2/packets"

	"github.com/trivium-mq/trivium/connectors"
	"github.com/trivium-mq/trivium/core/message"
)

// who is what a client says when it connects.
type who struct {
	user, password, clientID string
	// secure, unless nil, goes to the TLS acceptor.
	secure *tls.Config
	// keep asks for a stored MQTT session.
	keep bool
	// mqtt changes the CONNECT.
	mqtt func(*packets.Packet)
}

// reading is a consumer in terms that every protocol has.
type reading struct {
	from            message.Destination
	selector        string
	browse, durable bool
	shared          bool
}

// received has a message's properties in order, as "name=value".
type received struct {
	body       string
	properties []string
}

// client is one connection. The text of each error starts with its protocol's code.
type client interface {
	send(to message.Destination, body string, properties ...string) error
	subscribe(reading) error
	receive() (received, error)
	close()
}

// A client of every protocol but MQTT has these too.
type jmsLike interface {
	temporary() (message.Destination, error)
	unsubscribe() error
}

func pairs(properties []string) map[string]any {
	all := map[string]any{}
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		all[name] = value
	}
	return all
}

type amqpClient struct {
	t        *testing.T
	conn     *amqp.Conn
	session  *amqp.Session
	receiver *amqp.Receiver
	relay    bool
}

func amqpError(err error) error {
	if remote, is := errors.AsType[*amqp.Error](err); is {
		return fmt.Errorf("%s %s", remote.Condition, remote.Description)
	}
	return err
}

func dialAMQP(s *stage, as who) (client, error) {
	login := amqp.SASLTypeAnonymous()
	if as.password != "" {
		login = amqp.SASLTypePlain(as.user, as.password)
	}
	return openAMQP(s, as, login)
}

func openAMQP(s *stage, as who, login amqp.SASLType) (client, error) {
	conn, err := amqp.NewConn(s.within(), s.dial(as), &amqp.ConnOptions{ContainerID: as.clientID, SASLType: login})
	if err != nil {
		return nil, amqpError(err)
	}
	s.t.Cleanup(func() { _ = conn.Close() })
	session, err := conn.NewSession(s.within(), nil)
	if err != nil {
		<-conn.Done()
		err = conn.Err()
	}
	return &amqpClient{t: s.t, conn: conn, session: session}, amqpError(err)
}

func capabilities(kind message.Kind) []string {
	return map[message.Kind][]string{message.Queue: {"queue"}, message.Topic: {"topic"}, message.TemporaryQueue: {"temporary-queue"}}[kind]
}

func (c *amqpClient) send(to message.Destination, body string, properties ...string) error {
	target := to.Name
	if c.relay {
		target = ""
	}
	sender, err := c.session.NewSender(within(c.t), target, &amqp.SenderOptions{TargetCapabilities: capabilities(to.Kind)})
	if err == nil {
		sent := &amqp.Message{Value: body, Properties: &amqp.MessageProperties{To: &to.Name}, ApplicationProperties: pairs(properties), Annotations: amqp.Annotations{}}
		for name, value := range sent.ApplicationProperties {
			if sent.Annotations[name] = value; name == "JMSXUserID" {
				sent.Properties.UserID = fmt.Append(nil, value)
			}
		}
		err = sender.Send(within(c.t), sent, nil)
	}
	return amqpError(err)
}

func (c *amqpClient) subscribe(wanted reading) (err error) {
	options := &amqp.ReceiverOptions{Name: "sub", SourceCapabilities: capabilities(wanted.from.Kind)}
	if wanted.browse {
		options.SourceDistributionMode = amqp.SourceDistributionModeCopy
	}
	if wanted.durable {
		options.SourceDurability, options.SourceExpiryPolicy = amqp.DurabilityUnsettledState, amqp.ExpiryPolicyNever
		options.Properties = map[string]any{"trivium:end-if-refused": true}
	}
	if wanted.shared {
		options.SourceCapabilities = append(options.SourceCapabilities, "shared")
	}
	c.receiver, err = c.session.NewReceiver(within(c.t), wanted.from.Name, options)
	return amqpError(err)
}

func (c *amqpClient) receive() (got received, err error) {
	next, err := c.receiver.Receive(within(c.t), nil)
	if err != nil {
		return got, amqpError(err)
	}
	if got.body = string(next.GetData()); next.Value != nil {
		got.body = fmt.Sprint(next.Value)
	}
	for name, value := range next.ApplicationProperties {
		got.properties = append(got.properties, fmt.Sprint(name, "=", value))
	}
	for name, value := range next.Annotations {
		got.properties = append(got.properties, fmt.Sprintf("%v=%v", name, value))
	}
	if next.Properties != nil && next.Properties.UserID != nil {
		got.properties = append(got.properties, "JMSXUserID="+string(next.Properties.UserID))
	}
	return got, nil
}

func (c *amqpClient) temporary() (message.Destination, error) {
	owner, err := c.session.NewReceiver(within(c.t), "", &amqp.ReceiverOptions{DynamicAddress: true})
	if err != nil {
		return message.Destination{}, amqpError(err)
	}
	return message.Destination{Name: owner.Address(), Kind: message.TemporaryQueue}, nil
}

func (c *amqpClient) unsubscribe() error { return amqpError(c.receiver.Close(within(c.t))) }

func (c *amqpClient) close() { _ = c.conn.Close() }

type mqttClient struct {
	socket  net.Conn
	reader  *bufio.Reader
	version byte
	connack packets.Packet
	// early are the messages that came while an answer was awaited.
	early []packets.Packet
}

var errClosed = errors.New("closed")

func mqttConnect(version byte, as who) packets.Packet {
	connect := packets.Packet{ProtocolVersion: version, FixedHeader: packets.FixedHeader{Type: packets.Connect}, Connect: packets.ConnectParams{
		ProtocolName: []byte("MQTT"), ClientIdentifier: as.clientID, Clean: !as.keep,
		UsernameFlag: as.password != "", Username: []byte(as.user), PasswordFlag: as.password != "", Password: []byte(as.password),
	}}
	if version == 3 {
		connect.Connect.ProtocolName = []byte("MQIsdp")
	}
	if as.keep {
		connect.Properties.SessionExpiryInterval, connect.Properties.SessionExpiryIntervalFlag = 3600, true
	}
	if as.mqtt != nil {
		as.mqtt(&connect)
	}
	return connect
}

func dialMQTT(version byte) func(*stage, who) (client, error) {
	return func(s *stage, as who) (_ client, err error) {
		socket := s.dial(as)
		c := &mqttClient{socket: socket, reader: bufio.NewReader(socket), version: version}
		c.connack, err = c.ask(mqttConnect(version, as))
		return c, err
	}
}

func encodeMQTT(sent packets.Packet) []byte {
	var buffer bytes.Buffer
	if err := map[byte]func(*bytes.Buffer) error{
		packets.Connect: sent.ConnectEncode, packets.Publish: sent.PublishEncode, packets.Subscribe: sent.SubscribeEncode,
		packets.Auth: sent.AuthEncode, packets.Pingreq: sent.PingreqEncode, packets.Disconnect: sent.DisconnectEncode,
	}[sent.FixedHeader.Type](&buffer); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

// ask sends a packet and returns the next one that is no message.
func (c *mqttClient) ask(sent packets.Packet) (packets.Packet, error) {
	sent.ProtocolVersion, sent.PacketID = c.version, 1
	_, _ = c.socket.Write(encodeMQTT(sent)) // A closed connection shows in the read.
	for {
		got, err := c.read()
		if err != nil || got.FixedHeader.Type != packets.Publish {
			return got, err
		}
		c.early = append(c.early, got)
	}
}

func (c *mqttClient) read() (got packets.Packet, err error) {
	got.ProtocolVersion = c.version
	first, err := c.reader.ReadByte()
	if err == nil {
		_ = got.FixedHeader.Decode(first)
		got.FixedHeader.Remaining, _, err = packets.DecodeLength(c.reader)
	}
	body := make([]byte, got.FixedHeader.Remaining)
	if err == nil {
		_, err = io.ReadFull(c.reader, body)
	}
	if timeout, is := errors.AsType[net.Error](err); is && timeout.Timeout() {
		return got, err
	} else if err != nil {
		return got, errClosed
	}
	if err := map[byte]func([]byte) error{
		packets.Connack: got.ConnackDecode, packets.Publish: got.PublishDecode, packets.Puback: got.PubackDecode, packets.Auth: got.AuthDecode,
		packets.Suback: got.SubackDecode, packets.Disconnect: got.DisconnectDecode, packets.Pingresp: got.PingrespDecode,
	}[got.FixedHeader.Type](body); err != nil {
		return got, err
	}
	code := got.ReasonCode
	if len(got.ReasonCodes) > 0 && got.ReasonCodes[0] > 2 {
		code = got.ReasonCodes[0]
	}
	if code != 0 {
		return got, fmt.Errorf("%s 0x%02X %s", strings.ToUpper(packets.PacketNames[got.FixedHeader.Type]), code, got.Properties.ReasonString)
	}
	return got, nil
}

func topicOf(to message.Destination) string {
	prefix := map[message.Kind]string{message.Queue: "$queue/", message.TemporaryQueue: "$temp-queue/"}[to.Kind]
	return prefix + strings.NewReplacer(".", "/", "*", "+").Replace(to.Name)
}

func mqttPublish(to message.Destination, body string, properties ...string) packets.Packet {
	publish := packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Publish, Qos: 1}, PacketID: 1, TopicName: topicOf(to), Payload: []byte(body)}
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		publish.Properties.User = append(publish.Properties.User, packets.UserProperty{Key: name, Val: value})
	}
	return publish
}

func (c *mqttClient) send(to message.Destination, body string, properties ...string) error {
	_, err := c.ask(mqttPublish(to, body, properties...))
	return err
}

func (c *mqttClient) retain(to message.Destination, body string, properties ...string) error {
	publish := mqttPublish(to, body, properties...)
	publish.FixedHeader.Retain = true
	_, err := c.ask(publish)
	return err
}

func (c *mqttClient) subscribe(wanted reading) error {
	filter := topicOf(wanted.from)
	if wanted.shared {
		filter = "$share/" + fresh("group") + "/" + filter
	}
	_, err := c.ask(packets.Packet{FixedHeader: packets.FixedHeader{Type: packets.Subscribe, Qos: 1}, Filters: packets.Subscriptions{{Filter: filter}}})
	return err
}

func (c *mqttClient) receive() (got received, err error) {
	var next packets.Packet
	if len(c.early) > 0 {
		next, c.early = c.early[0], c.early[1:]
	} else if next, err = c.read(); err != nil {
		return got, err
	}
	for _, property := range next.Properties.User {
		got.properties = append(got.properties, property.Key+"="+property.Val)
	}
	got.body = string(next.Payload)
	return got, nil
}

func (c *mqttClient) close() { _ = c.socket.Close() }

type stompClient struct {
	socket net.Conn
	reader *bufio.Reader
	early  []received
}

func dialSTOMP(s *stage, as who) (client, error) {
	socket := s.dial(as)
	c := &stompClient{socket: socket, reader: bufio.NewReader(socket)}
	return c, c.ask("CONNECT", "", "accept-version=1.2", "login="+as.user, "passcode="+as.password, "client-id="+as.clientID)
}

func (c *stompClient) ask(command, body string, headers ...string) error {
	for _, header := range append(headers, "receipt=r") {
		command += "\n" + strings.Replace(header, "=", ":", 1)
	}
	_, _ = io.WriteString(c.socket, command+"\n\n"+body+"\x00") // A closed connection shows in the read.
	for {
		kind, got, err := c.read()
		if kind != "MESSAGE" {
			return err
		}
		c.early = append(c.early, got)
	}
}

func (c *stompClient) read() (command string, got received, err error) {
	text, err := c.reader.ReadString(0)
	if err != nil {
		return "", got, err
	}
	head, body, _ := strings.Cut(strings.TrimSuffix(text, "\x00"), "\n\n")
	lines := strings.Split(head, "\n")
	for _, line := range lines[1:] {
		got.properties = append(got.properties, strings.Replace(line, ":", "=", 1))
	}
	if got.body = body; lines[0] == "ERROR" {
		err = errors.New("ERROR " + body)
	}
	return lines[0], got, err
}

func destinationHeader(to message.Destination) string {
	return "destination=" + map[message.Kind]string{message.Queue: "/queue/", message.Topic: "/topic/", message.TemporaryQueue: "/remote-temp-queue/"}[to.Kind] + to.Name
}

func (c *stompClient) send(to message.Destination, body string, properties ...string) error {
	return c.ask("SEND", body, append([]string{destinationHeader(to)}, properties...)...)
}

func (c *stompClient) subscribe(wanted reading) error {
	headers := []string{destinationHeader(wanted.from), "id=1", fmt.Sprint("browser=", wanted.browse), "selector=" + wanted.selector}
	if wanted.durable {
		headers = append(headers, "durable-subscription-name=sub")
	}
	return c.ask("SUBSCRIBE", "", headers...)
}

func (c *stompClient) receive() (got received, err error) {
	if len(c.early) > 0 {
		got, c.early = c.early[0], c.early[1:]
		return got, nil
	}
	_, got, err = c.read()
	return got, err
}

func (c *stompClient) temporary() (message.Destination, error) {
	return message.Destination{}, c.ask("SUBSCRIBE", "", "destination=/temp-queue/replies", "id=2")
}

func (c *stompClient) unsubscribe() error {
	return c.ask("UNSUBSCRIBE", "", "id=1", "durable-subscription-name=sub")
}

func (c *stompClient) close() { _ = c.socket.Close() }

// goClient goes through either connector.
type goClient struct {
	t          *testing.T
	connection connectors.Connection
	receiver   connectors.Receiver
}

func goError(err error) error {
	switch {
	case errors.Is(err, connectors.ErrForbidden):
		return fmt.Errorf("ErrForbidden %w", err)
	case errors.Is(err, connectors.ErrFull):
		return fmt.Errorf("ErrFull %w", err)
	}
	return err
}

func openConnector(s *stage, connector connectors.Connector, options connectors.ConnectOptions) (client, error) {
	connection, err := connector.Connect(s.within(), options)
	if err == nil {
		s.t.Cleanup(func() { _ = connection.Close() })
	}
	return &goClient{t: s.t, connection: connection}, goError(err)
}

func (as who) options() connectors.ConnectOptions {
	return connectors.ConnectOptions{User: as.user, Password: as.password, ClientID: as.clientID}
}

func dialTCP(s *stage, as who) (client, error) {
	return openConnector(s, connectors.TCP(s.url(as), connectors.TCPOptions{TLSConfig: as.secure}), as.options())
}

func dialInVM(s *stage, as who) (client, error) { return openConnector(s, s.inVM(), as.options()) }

func (c *goClient) send(to message.Destination, body string, properties ...string) error {
	sent := message.Message{Body: []byte(body)}
	for _, property := range properties {
		name, value, _ := strings.Cut(property, "=")
		sent.Properties = append(sent.Properties, message.Property{Name: name, Value: value})
	}
	return goError(c.connection.Send(within(c.t), to, sent))
}

func (c *goClient) subscribe(wanted reading) (err error) {
	options := connectors.ReceiverOptions{Browse: wanted.browse, Durable: wanted.durable, Shared: wanted.shared}
	if wanted.durable || wanted.shared {
		options.Subscription = "sub"
	}
	c.receiver, err = c.connection.OpenReceiver(within(c.t), wanted.from, options)
	return goError(err)
}

func (c *goClient) receive() (got received, err error) {
	next, err := c.receiver.Receive(within(c.t))
	if err != nil {
		return got, goError(err)
	}
	for _, property := range next.Properties {
		got.properties = append(got.properties, fmt.Sprint(property.Name, "=", property.Value))
	}
	got.body = string(next.Body)
	return got, nil
}

func (c *goClient) temporary() (message.Destination, error) {
	queue, err := c.connection.CreateTemporaryQueue(within(c.t))
	return queue, goError(err)
}

func (c *goClient) unsubscribe() error { return goError(c.receiver.Unsubscribe(within(c.t))) }

func (c *goClient) close() { _ = c.connection.Close() }

func within(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}
