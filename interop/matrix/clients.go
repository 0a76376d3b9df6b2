package matrix

import (
	"path/filepath"
	"strings"

	"github.com/trivium-mq/trivium/interop/drivers"
)

// Endpoint is a protocol over a transport: what a client needs a URL for.
type Endpoint string

// The endpoints, named as the flags that give their URLs.
const (
	AMQP           Endpoint = "amqp"
	MQTT           Endpoint = "mqtt"
	STOMP          Endpoint = "stomp"
	MQTTWebSocket  Endpoint = "mqtt-ws"
	STOMPWebSocket Endpoint = "stomp-ws"
	inVM           Endpoint = "in-vm"
)

// Endpoints lists those that have a URL.
var Endpoints = []Endpoint{AMQP, MQTT, STOMP, MQTTWebSocket, STOMPWebSocket}

// Client is a row and a column of the matrix.
type Client struct {
	Name     string
	Endpoint Endpoint
	protocol *protocol
	// Command returns the driver's command line, given the repository's root. It is nil for a Go client.
	Command func(root string) []string
	// inProcess starts the driver of a Go client.
	inProcess func(Broker) *drivers.Driver
}

// Clients is every client, in the order of the grid.
var Clients = []Client{
	{Name: "qpid-jms", Endpoint: AMQP, protocol: jms, Command: java("interop.QpidJmsDriver")},
	{Name: "go-amqp", Endpoint: AMQP, protocol: amqp, inProcess: func(Broker) *drivers.Driver { return drivers.GoAMQP() }},
	{Name: "proton", Endpoint: AMQP, protocol: amqp, Command: python("proton_driver.py")},
	{Name: "rhea", Endpoint: AMQP, protocol: amqp, Command: node("rhea-driver.js")},
	{Name: "paho-3", Endpoint: MQTT, protocol: mqtt3, Command: python("paho_driver.py", "3.1.1")},
	{Name: "paho-5", Endpoint: MQTT, protocol: mqtt5, Command: python("paho_driver.py", "5")},
	{Name: "paho-go", Endpoint: MQTT, protocol: mqtt5, inProcess: func(Broker) *drivers.Driver { return drivers.PahoGolang() }},
	{Name: "mqtt.js", Endpoint: MQTTWebSocket, protocol: mqtt5, Command: node("mqttjs-driver.js")},
	{Name: "stomp.py", Endpoint: STOMP, protocol: stomp, Command: python("stomp_driver.py")},
	{Name: "stompjs", Endpoint: STOMPWebSocket, protocol: stomp, Command: node("stompjs-driver.js")},
	{Name: "go-in-vm", Endpoint: inVM, protocol: connector, inProcess: func(broker Broker) *drivers.Driver { return drivers.InVM(broker.Connector) }},
	{Name: "go-tcp", Endpoint: AMQP, protocol: connector, inProcess: func(Broker) *drivers.Driver { return drivers.TCPConnector() }},
}

func java(class string) func(string) []string {
	return func(root string) []string {
		classPath := filepath.Join(root, "build/java/classes") + string(filepath.ListSeparator) + filepath.Join(root, "build/java/lib/*")
		// A driver runs too briefly to repay the optimising compiler.
		return []string{"java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", classPath, class}
	}
}

func python(script string, arguments ...string) func(string) []string {
	return func(root string) []string {
		return append([]string{filepath.Join(root, "build/venv/bin/python"), filepath.Join(root, "interop/python", script)}, arguments...)
	}
}

func node(script string) func(string) []string {
	return func(root string) []string { return []string{"node", filepath.Join(root, "build/node/dist", script)} }
}

// feature is something that a scenario needs and some protocol lacks.
type feature int

const (
	fields feature = iota
	selectors
	temporaryQueues
	refusal
	textMark
)

// protocol is what the scenarios must know of a client's way to speak.
type protocol struct {
	// spell returns the protocol's address for a dotted name.
	spell func(name string, kind drivers.Kind) string
	// lacks gives the reason why a feature cannot be expressed.
	lacks map[feature]string
	// typedProperties keep numbers and booleans apart from text.
	typedProperties bool
	// typedReplyTo says whether a reply address is a queue or a topic.
	typedReplyTo bool
}

const bodyOnly = "an MQTT 3 message has only a topic, a payload and a QoS"

var (
	amqp      = &protocol{spell: spellDotted, typedProperties: true}
	jms       = &protocol{spell: spellDotted, typedProperties: true, typedReplyTo: true}
	connector = &protocol{spell: spellDotted, typedProperties: true, typedReplyTo: true}
	stomp     = &protocol{spell: spellSTOMP, typedReplyTo: true, lacks: map[feature]string{
		textMark: "a STOMP receiver gets text and bytes alike",
	}}
	mqtt5 = &protocol{spell: spellMQTT, typedReplyTo: true, lacks: map[feature]string{
		selectors:       "an MQTT subscription has no selector",
		temporaryQueues: "MQTT has no temporary queues",
		refusal:         "MQTT cannot ask for a message again without disconnecting",
	}}
	mqtt3 = &protocol{spell: spellMQTT, lacks: map[feature]string{
		fields:          bodyOnly,
		selectors:       mqtt5.lacks[selectors],
		temporaryQueues: mqtt5.lacks[temporaryQueues],
		refusal:         mqtt5.lacks[refusal],
		textMark:        bodyOnly,
	}}
)

func (protocol *protocol) isMQTT() bool { return protocol == mqtt3 || protocol == mqtt5 }

func spellDotted(name string, _ drivers.Kind) string { return name }

func spellSTOMP(name string, kind drivers.Kind) string { return "/" + string(kind) + "/" + name }

func spellMQTT(name string, _ drivers.Kind) string {
	return strings.NewReplacer(".", "/", "*", "+").Replace(name)
}
