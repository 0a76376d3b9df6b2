package acceptors

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/gobwas/ws"

	"github.com/trivium-mq/trivium/core/settings"
)

func upgradeRequest(host string, headers ...string) string {
	return "GET /any/path HTTP/1.1\r\nHost: " + host + "\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n" + strings.Join(append(headers, "\r\n"), "\r\n")
}

type answer struct {
	StatusCode int
	Status     string
	Header     http.Header
}

func (c *client) upgrade(host string, headers ...string) answer {
	c.t.Helper()
	c.send(upgradeRequest(host, headers...))
	return c.answer()
}

func (c *client) answer() answer {
	c.t.Helper()
	response, err := http.ReadResponse(c.reader, nil)
	must(c.t, err)
	defer response.Body.Close()
	return answer{response.StatusCode, response.Status, response.Header}
}

func frame(kind ws.OpCode, final bool, payload string) string {
	return string(ws.MustCompileFrame(ws.MaskFrameWith(ws.NewFrame(kind, final, []byte(payload)), [4]byte{1, 2, 3, 4})))
}

func (c *client) expectFrame(kind ws.OpCode, payload string) {
	c.t.Helper()
	got, err := readFrame(c.reader)
	if err != nil || got.Header.OpCode != kind || string(got.Payload) != payload {
		c.t.Fatalf("read frame %d %.100q (%v), want %d %q", got.Header.OpCode, got.Payload, err, kind, payload)
	}
}

func TestSubprotocols(t *testing.T) {
	r := newRig(t, upgraded, func(config *settings.Config) { config.Acceptors[0].Protocols = []string{"mqtt", "stomp"} })
	for offered, want := range map[string]string{
		"mqtt": "mqtt", "mqttv3.1": "mqttv3.1", "v12.stomp, v11.stomp": "v12.stomp", "chat, v10.stomp": "v10.stomp", "amqp": "",
	} {
		if got := r.dialUnframed().upgrade(r.address, "Sec-WebSocket-Protocol: "+offered).Header.Get("Sec-WebSocket-Protocol"); got != want {
			t.Errorf("%q got %q, want %q", offered, got, want)
		}
	}
}

func TestFragmentsPingsAndClose(t *testing.T) {
	r := newRig(t, upgraded, nil)
	c := r.dialUnframed()
	// Frames may follow the request at once.
	c.send(upgradeRequest(r.address) + frame(ws.OpBinary, false, "HEL") + frame(ws.OpPing, true, "ping"))
	c.answer()
	c.expectFrame(ws.OpPong, "ping")
	c.send(frame(ws.OpContinuation, true, "LO\n"))
	c.expectFrame(ws.OpBinary, "welcome to stomp\n")
	c.send(frame(ws.OpClose, true, "\x03\xe8"))
	c.expectFrame(ws.OpClose, "\x03\xe8")
	c.expectEnd()
}

func TestAFrameIsNotCollected(t *testing.T) {
	r := newRig(t, upgraded, nil)
	c := r.dialUnframed()
	c.upgrade(r.address)
	must(t, ws.WriteHeader(c.conn, ws.Header{Fin: true, OpCode: ws.OpBinary, Masked: true, Length: 1 << 50}))
	c.send("HELLO\n")
	c.expectFrame(ws.OpBinary, "welcome to stomp\n")
}

func TestTextIsAnsweredWithTextWhereItIsValid(t *testing.T) {
	r := newRig(t, upgraded, nil)
	c := r.dialUnframed()
	c.upgrade(r.address)
	c.send(frame(ws.OpText, true, "HELLO\n"))
	c.expectFrame(ws.OpText, "welcome to stomp\n")
	c.send(frame(ws.OpBinary, true, "echo \xff\n"))
	c.expectFrame(ws.OpBinary, "\xff\n")

	long := "x" + strings.Repeat("€", 50_000) + "\n"
	c.send(frame(ws.OpText, true, "echo "+long))
	for rest := long; rest != ""; {
		got, err := readFrame(c.reader)
		must(t, err)
		if got.Header.OpCode != ws.OpText || !utf8.Valid(got.Payload) || len(got.Payload) > maxFrameBytes || !strings.HasPrefix(rest, string(got.Payload)) {
			t.Fatalf("a frame of kind %d and %d bytes is not the next whole characters", got.Header.OpCode, len(got.Payload))
		}
		rest = rest[len(got.Payload):]
	}
}

func TestViolationsGetTheirStatus(t *testing.T) {
	r := newRig(t, upgraded, nil)
	for sent, status := range map[string]string{
		string(ws.MustCompileFrame(ws.NewBinaryFrame([]byte("unmasked")))): "\x03\xea",
		frame(ws.OpContinuation, true, "x"):                                "\x03\xea",
		frame(ws.OpPing, true, strings.Repeat("x", 126)):                   "\x03\xea",
		frame(ws.OpText, true, "\x10\x0c"):                                 "\x03\xeb",
	} {
		c := r.dialUnframed()
		c.upgrade(r.address)
		c.send(sent)
		c.expectFrame(ws.OpClose, status)
		c.expectEnd()
	}
}

type sink struct{ bytes.Buffer }

func (*sink) CloseWrite() error { return nil }

func FuzzWebSocketIsTheSameAtEverySplit(f *testing.F) {
	f.Add([]byte(frame(ws.OpText, false, "CONN") + frame(ws.OpPing, true, "p") + frame(ws.OpContinuation, true, strings.Repeat("E", 300))))
	f.Fuzz(func(t *testing.T, frames []byte) {
		whole, _ := io.ReadAll(newWebSocket(bytes.NewReader(frames), &sink{}))
		split, _ := io.ReadAll(newWebSocket(iotest.OneByteReader(bytes.NewReader(frames)), &sink{}))
		if !bytes.Equal(whole, split) {
			t.Fatalf("%q whole, %q split", whole, split)
		}
	})
}

func TestOrigins(t *testing.T) {
	const browser = "User-Agent: Mozilla/5.0"
	listed := []string{"https://App.example.com/", "https://*.example.org:8443"}
	for _, c := range []struct {
		origin, host, agent string
		allowed             []string
		secure, want        bool
	}{
		{origin: "", host: "anything", want: true},
		{origin: "http://localhost:3000", agent: browser, want: true},
		{origin: "http://127.0.0.1:8080", agent: browser, want: true},
		{origin: "http://[::1]", agent: browser, want: true},
		{origin: "http://broker.test", agent: browser, want: true},
		{origin: "http://192.0.2.1:8080", host: "192.0.2.1:61616", agent: browser, want: true},
		{origin: "http://192.0.2.2", host: "192.0.2.1:61616", agent: browser},
		{origin: "http://localhost.other.test", agent: browser},
		{origin: "null", agent: browser},
		{origin: "http://rebound.test:61616", host: "rebound.test:61616", agent: browser},
		{origin: "http://rebound.test", host: "rebound.test", agent: "User-Agent:"},
		{origin: "http://rebound.test", host: "rebound.test", agent: "Accept-Language: en"},
		{origin: "http://rebound.test", host: "rebound.test", agent: "Pragma: no-cache"},
		{origin: "http://rebound.test", host: "rebound.test", agent: "Cache-Control: no-cache", allowed: listed},
		{origin: "https://certified.test", host: "certified.test:61617", agent: browser, secure: true, want: true},
		{origin: "https://other.test", host: "certified.test:61617", agent: browser, secure: true},
		{origin: "http://service:61616", host: "service:61616", want: true},
		{origin: "http://other.test", host: "service:61616"},
		{origin: "https://app.example.com", agent: browser, allowed: listed, want: true},
		{origin: "http://app.example.com", agent: browser, allowed: listed},
		{origin: "https://a.example.org:8443", agent: browser, allowed: listed, want: true},
		{origin: "https://a.example.org", agent: browser, allowed: listed},
		{origin: "https://notexample.org:8443", agent: browser, allowed: listed},
		{origin: "http://localhost", agent: browser, allowed: listed},
		{origin: "null", agent: browser, allowed: []string{"*"}, want: true},
	} {
		port := &acceptor{endpoint: settings.Endpoint{Host: "broker.test"}, allowedOrigins: c.allowed}
		if c.secure {
			port.security = &tls.Config{}
		}
		request, err := http.ReadRequest(bufio.NewReader(strings.NewReader(upgradeRequest(c.host, "Origin: "+c.origin, c.agent))))
		must(t, err)
		if got := port.allowsOrigin(request); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}

	r := newRig(t, upgraded, nil)
	if got := r.dialUnframed().upgrade(r.address, "Origin: https://other.test", browser); got.StatusCode != http.StatusForbidden {
		t.Errorf("a foreign page got %s", got.Status)
	}
	r.awaitLog("allowed-origins")
}

func readFrame(source io.Reader) (ws.Frame, error) {
	header, err := ws.ReadHeader(source)
	if err != nil {
		return ws.Frame{}, err
	}
	payload := make([]byte, header.Length)
	_, err = io.ReadFull(source, payload)
	return ws.Frame{Header: header, Payload: payload}, err
}
