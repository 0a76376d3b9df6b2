package acceptors

import (
	"bytes"
	"maps"
	"slices"
)

// dialect is what a connection's first bytes say that it speaks. For the three
// that we serve, it is the protocol's name.
type dialect string

const (
	undecided   dialect = ""
	speaksAMQP  dialect = "amqp"
	speaksMQTT  dialect = "mqtt"
	speaksSTOMP dialect = "stomp"

	speaksHTTP     dialect = "http"
	speaksTLS      dialect = "tls"
	speaksOldAMQP  dialect = "amqp 0-9-1"
	speaksCore     dialect = "core"
	speaksOpenWire dialect = "openwire"
	speaksProxy    dialect = "proxy"
	speaksUnknown  dialect = "unknown"
)

// maxGreetingBytes always tell the dialect.
const maxGreetingBytes = 16

// signatures are tried in order. A question mark stands for any byte.
var signatures = []struct {
	pattern string
	dialect dialect
}{
	{"\x10", speaksMQTT},
	{"AMQP\x00\x00", speaksOldAMQP},
	{"AMQP\x01\x01", speaksOldAMQP},
	{"AMQP", speaksAMQP},
	{"\x16\x03", speaksTLS},
	{"ARTEMIS", speaksCore},
	{"HORNETQ", speaksCore},
	{"\x00???\x01ActiveMQ", speaksOpenWire},
	{proxyText, speaksProxy},
	{proxyBinary, speaksProxy},
}

var advice = map[dialect]string{
	speaksCore:     "refused an Artemis Core client; connect over AMQP 1.0 instead, with Qpid JMS and an amqp:// URL, or with --protocol AMQP for the artemis command",
	speaksOpenWire: "refused an OpenWire client; connect over AMQP 1.0 instead, with Qpid JMS and an amqp:// URL",
	speaksOldAMQP:  "refused an AMQP 0-9-1 client; that is another protocol than AMQP 1.0, so use an AMQP 1.0, MQTT or STOMP library instead",
	speaksTLS:      "refused a TLS client on a plain port; turn TLS off in the client, or add a tls:// acceptor",
	speaksProxy:    "refused a PROXY protocol header; set proxy-protocol-enabled on the acceptor, or turn that protocol off in the load balancer",
	speaksHTTP:     "refused an HTTP request that is no WebSocket upgrade; use a ws:// URL for messaging, or the admin port for /healthz",
	speaksUnknown:  "refused a client that speaks none of AMQP 1.0, MQTT and STOMP",
}

// detect gives the same answer wherever the bytes are split.
func detect(greeting []byte) dialect {
	greeting = greeting[:min(len(greeting), maxGreetingBytes)]
	for _, signature := range signatures {
		if !agrees(greeting, signature.pattern) {
			continue
		}
		if len(greeting) < len(signature.pattern) {
			return undecided
		}
		return signature.dialect
	}
	// A word alone on its line is a STOMP command, and one before a space an
	// HTTP method. Both have a CONNECT.
	rest := bytes.TrimLeftFunc(greeting, func(letter rune) bool {
		return 'A' <= letter && letter <= 'Z' || 'a' <= letter && letter <= 'z'
	})
	switch {
	case len(rest) == 0 && len(greeting) < maxGreetingBytes:
		return undecided
	case len(rest) == 0:
		return speaksUnknown
	case rest[0] == '\r' || rest[0] == '\n':
		return speaksSTOMP
	case rest[0] == ' ' && len(rest) < len(greeting):
		return speaksHTTP
	}
	return speaksUnknown
}

func agrees(greeting []byte, pattern string) bool {
	for index := range min(len(greeting), len(pattern)) {
		if pattern[index] != '?' && pattern[index] != greeting[index] {
			return false
		}
	}
	return true
}

// greet takes the first bytes. Once they tell a protocol that the acceptor
// serves, it opens the session and returns them all.
func (c *connection) greet(data []byte) []byte {
	if c.greeting != nil {
		data = append(c.greeting, data...)
		c.greeting = nil
	}
	if c.awaitsProxy {
		var ok bool
		if data, ok = c.takeProxyHeader(data); !ok {
			c.Close()
			return nil
		}
	}
	spoken := detect(data)
	if spoken == undecided || c.awaitsProxy {
		c.greeting = bytes.Clone(data)
		return nil
	}
	if spoken == speaksHTTP && c.socket.upgrade(data) {
		return nil
	}
	served := c.acceptor.protocols
	if spoken == speaksUnknown && len(served) == 1 {
		// The port's one protocol can refuse in its own words.
		for name := range served {
			spoken = dialect(name)
		}
	}
	if protocol, ok := served[string(spoken)]; ok {
		c.session = protocol.Open(c)
		return data
	}
	if text, ok := advice[spoken]; ok {
		c.warn(text)
	} else {
		c.warn("refused a protocol that this acceptor does not serve; use another port, or add it to the acceptor's protocols",
			"protocol", string(spoken), "served", slices.Sorted(maps.Keys(served)))
	}
	if spoken == speaksOldAMQP {
		// Both versions answer a header that they cannot take with their own.
		*c.Output() = append(*c.Output(), "AMQP\x00\x01\x00\x00"...)
	}
	c.Close()
	return nil
}

func (c *connection) warn(text string, attributes ...any) {
	c.acceptor.server.log.Warn(text, append(attributes, "remote", c.remote, "acceptor", c.acceptor.endpoint.String())...) //nolint:sloglint // Every caller passes a fixed text.
}
