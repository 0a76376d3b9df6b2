package acceptors

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/gobwas/ws"
)

// maxRequestBytes bounds an upgrade request, cookies and all.
const maxRequestBytes = 64 << 10

// subprotocols gives the protocol of each WebSocket subprotocol.
var subprotocols = map[string]dialect{
	"amqp": speaksAMQP, "AMQPWSB10": speaksAMQP,
	"mqtt": speaksMQTT, "mqttv3.1": speaksMQTT,
	"v12.stomp": speaksSTOMP, "v11.stomp": speaksSTOMP, "v10.stomp": speaksSTOMP, "stomp": speaksSTOMP,
}

// acceptWebSocket answers the HTTP request that source starts with.
func (s *stream) acceptWebSocket(source io.Reader, beneath wire) (*webSocket, bool) {
	var seen bytes.Buffer
	parsing := bufio.NewReader(io.TeeReader(io.LimitReader(source, maxRequestBytes), io.MultiWriter(charged{&s.connection}, &seen)))
	request, err := http.ReadRequest(parsing)
	if err != nil {
		s.warn("refused a malformed or oversized HTTP request", "limit", maxRequestBytes)
		refuse(beneath, http.StatusBadRequest, "The request is malformed or too long.")
		return nil, false
	}
	if !strings.EqualFold(request.Header.Get("Upgrade"), "websocket") {
		s.warn(advice[speaksHTTP])
		refuse(beneath, http.StatusBadRequest, "This port serves AMQP 1.0, MQTT and STOMP, plain or over WebSocket. For HTTP, use the broker's admin port.")
		return nil, false
	}
	if !s.acceptor.allowsOrigin(request) {
		origin := request.Header.Get("Origin")
		s.warn("refused a WebSocket from a web page of another origin; to let it in, add it to the acceptor's allowed-origins",
			"origin", origin[:min(len(origin), 256)])
		refuse(beneath, http.StatusForbidden, "This page's origin is not among the acceptor's allowed-origins.")
		return nil, false
	}
	// The upgrader gets the request alone, since it would lose frames sent behind it.
	head := bytes.NewReader(seen.Next(seen.Len() - parsing.Buffered()))
	upgrader := ws.Upgrader{Protocol: func(name []byte) bool {
		return s.acceptor.protocols[string(subprotocols[string(name)])] != nil
	}}
	if _, err := upgrader.Upgrade(struct {
		io.Reader
		io.Writer
	}{head, beneath}); err != nil {
		s.warn("a WebSocket handshake failed", "error", err)
		return nil, false
	}
	return newWebSocket(io.MultiReader(bytes.NewReader(bytes.Clone(seen.Bytes())), source), beneath), true
}

// charged counts what is written to it as a connection's input.
type charged struct{ *connection }

func (c charged) Write(data []byte) (int, error) {
	if !c.charge(len(data)) {
		return 0, net.ErrClosed
	}
	return len(data), nil
}

func refuse(peer io.Writer, status int, text string) {
	_, _ = fmt.Fprintf(peer, "HTTP/1.1 %d %s\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s\n",
		status, http.StatusText(status), len(text)+1, text)
}
