package acceptors

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/trivium-mq/trivium/core/settings"
)

var greetings = map[string]dialect{
	"AMQP\x00\x01\x00\x00":              speaksAMQP,
	"AMQP\x03\x01\x00\x00":              speaksAMQP,
	"AMQP\x00\x00\x09\x01":              speaksOldAMQP,
	"AMQP\x01\x01\x08\x00":              speaksOldAMQP,
	"\x10\x0c\x00\x04MQTT":              speaksMQTT,
	"CONNECT\naccept-version:1.2\n":     speaksSTOMP,
	"STOMP\r\n":                         speaksSTOMP,
	"\n":                                speaksSTOMP,
	"\r\n\r\nCONNECT\n":                 speaksSTOMP,
	"ACK\n":                             speaksSTOMP,
	"CONNECT host:443 HTTP/1.1\r\n":     speaksHTTP,
	"GET / HTTP/1.1\r\n":                speaksHTTP,
	"\x16\x03\x01\x02\x00":              speaksTLS,
	"ARTEMIS\x00\x00":                   speaksCore,
	"\x00\x00\x01\x52\x01ActiveMQ\x00":  speaksOpenWire,
	"PROXY TCP4 ":                       speaksProxy,
	"\r\n\r\n\x00\r\nQUIT\n\x21":        speaksProxy,
	"\xff":                              speaksUnknown,
	"aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa\n": speaksUnknown,
}

func TestDetect(t *testing.T) {
	for greeting, want := range greetings {
		if got := detect([]byte(greeting)); got != want {
			t.Errorf("%q is %q, want %q", greeting, got, want)
		}
	}
}

func FuzzDetectIsTheSameAtEverySplit(f *testing.F) {
	for greeting := range greetings {
		f.Add([]byte(greeting))
	}
	f.Fuzz(func(t *testing.T, greeting []byte) {
		whole := detect(greeting)
		if whole == undecided && len(greeting) >= maxGreetingBytes {
			t.Fatal("a whole greeting is undecided")
		}
		for length := range greeting {
			if part := detect(greeting[:length]); part != undecided && part != whole {
				t.Fatalf("%d bytes are %q, and all are %q", length, part, whole)
			}
		}
	})
}

func TestSessionsGetTheirFirstBytesHoweverSplit(t *testing.T) {
	each(t, everyWay, func(_ *testing.T, r *rig) {
		for greeting, name := range map[string]string{"AMQP\x00\x01\x00\x00": "amqp", "\x10\x0c": "mqtt", "CONNECT": "stomp"} {
			c := r.dial()
			for _, one := range []byte(greeting + "\n") {
				c.send(string([]byte{one}))
			}
			c.expect(fmt.Sprintf("%s got %q", name, greeting))
		}
	})
}

func TestStrangersAreToldWhatToUse(t *testing.T) {
	each(t, bothDrivers, func(t *testing.T, r *rig) {
		for _, stranger := range []struct{ greeting, answer, log string }{
			{"ARTEMIS", "", "Artemis Core client; connect over AMQP 1.0"},
			{"\x00\x00\x01\x52\x01ActiveMQ", "", "OpenWire client; connect over AMQP 1.0"},
			{"AMQP\x00\x00\x09\x01", "AMQP\x00\x01\x00\x00", "AMQP 0-9-1 client"},
			{"\x16\x03\x01", "", "add a tls:// acceptor"},
			{"POST / HTTP/1.1\r\nHost: x\r\n\r\nHELLO\n", "HTTP/1.1 400", "admin port"},
			{"GET /" + strings.Repeat("x", maxRequestBytes), "HTTP/1.1 400", "oversized HTTP request"},
			{"\xff", "", "speaks none of"},
		} {
			c := r.dial()
			c.send(stranger.greeting)
			if answer, err := io.ReadAll(c.reader); err != nil || !strings.HasPrefix(string(answer), stranger.answer) {
				t.Errorf("%.30q got %q (%v)", stranger.greeting, answer, err)
			}
			r.awaitLog(stranger.log)
		}
		if len(r.protocol.opened) > 0 {
			t.Error("a stranger got a session")
		}
	})
}

func TestAPlainClientOnATLSPortIsExplained(t *testing.T) {
	r := newRig(t, overTLS, nil)
	r.dialPlain().send("CONNECT\n\n\x00")
	r.awaitLog("plain client on a TLS port")
}

func TestProtocolsLimitAPort(t *testing.T) {
	r := newRig(t, onLoop, func(config *settings.Config) { config.Acceptors[0].Protocols = []string{"mqtt"} })
	c := r.dial()
	c.send("HELLO\n")
	c.expectEnd()
	r.awaitLog("protocol=stomp served=[mqtt]")

	c = r.dial()
	c.send("\x30\n")
	c.expect(`mqtt got "0"`)
}
