package acceptors

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates"
	"github.com/trivium-mq/trivium/protocols"
)

const (
	minAcceptDelay = 5 * time.Millisecond
	maxAcceptDelay = 250 * time.Millisecond
)

// keepAlive finds a dead peer that asked for no heart-beat in two minutes.
var keepAlive = net.KeepAliveConfig{Enable: true, Idle: time.Minute, Interval: 15 * time.Second, Count: 4}

// acceptor is one listening port.
type acceptor struct {
	server   *Server
	endpoint settings.Endpoint
	listener *net.TCPListener
	// certificates and security are nil on a plain port.
	certificates     *certificates.Source
	security         *tls.Config
	proxied          bool
	proxySources     []netip.Prefix
	protocols        map[string]protocols.Protocol
	options          protocols.Options
	allowedOrigins   []string
	handshakeTimeout time.Duration
}

func listen(server *Server, config settings.Acceptor, options Options) (*acceptor, error) {
	endpoint, err := settings.ParseEndpoint(config.URL)
	if err != nil {
		return nil, err
	}
	port := &acceptor{
		server:    server,
		endpoint:  endpoint,
		protocols: map[string]protocols.Protocol{},
		options: protocols.Options{
			MinLargeMessageBytes: int64(cmp.Or(config.MinLargeMessageSize, options.Config.MinLargeMessageSize)),
			MaxMessageBytes:      int64(options.Config.MaxMessageSize),
			AnycastPrefixes:      config.AnycastPrefix,
			MulticastPrefixes:    config.MulticastPrefix,
			PlainNames:           config.BuiltInPrefixes != nil && !*config.BuiltInPrefixes,
			ContentLengthDecides: config.ContentLengthDecides,
		},
		proxied:          config.ProxyProtocolEnabled,
		allowedOrigins:   config.AllowedOrigins,
		handshakeTimeout: cmp.Or(config.HandshakeTimeout, settings.DefaultHandshakeTimeout),
	}
	for _, protocol := range options.Protocols {
		if len(config.Protocols) == 0 || slices.Contains(config.Protocols, protocol.Name()) {
			port.protocols[protocol.Name()] = protocol
		}
	}
	for _, text := range config.ProxyTrustedSources {
		network, err := settings.ParseNetwork(text)
		if err != nil {
			return nil, err
		}
		port.proxySources = append(port.proxySources, network)
	}
	if endpoint.Secure() {
		if port.certificates, err = certificates.Open(config.TLS, server.log.With("acceptor", endpoint.String())); err != nil {
			return nil, fmt.Errorf("%s: %w", endpoint, err)
		}
		port.security = port.certificates.Server()
		port.certificates.OnRevocation(port.reviewCertificates)
	}
	listening := net.ListenConfig{KeepAliveConfig: keepAlive}
	// The loops rely on how plain TCP reports room and resets.
	listening.SetMultipathTCP(false)
	listener, err := listening.Listen(context.Background(), "tcp", endpoint.Address())
	if err != nil {
		if failure, ok := errors.AsType[*net.OpError](err); ok {
			err = failure.Err
		}
		port.close()
		return nil, fmt.Errorf("cannot listen on %s: %w", endpoint, err)
	}
	port.listener = listener.(*net.TCPListener)
	port.endpoint.Port = listener.Addr().(*net.TCPAddr).Port
	return port, nil
}

func (port *acceptor) close() {
	if port.listener != nil {
		_ = port.listener.Close()
	}
	if port.certificates != nil {
		port.certificates.Close()
	}
}

// accept runs until the server stops. It is ours because gnet's own accept loop
// ends the whole engine at the first lack of descriptors.
func (port *acceptor) accept() {
	delay := minAcceptDelay
	for {
		client, err := port.listener.AcceptTCP()
		if err == nil {
			delay = minAcceptDelay
			port.take(client)
			continue
		}
		if errors.Is(err, net.ErrClosed) {
			return
		}
		port.server.noteRefusal(err.Error())
		select {
		case <-time.After(delay):
			delay = min(2*delay, maxAcceptDelay)
		case <-port.server.stopping:
			return
		}
	}
}

func (port *acceptor) take(client *net.TCPConn) {
	if port.proxied && !port.trustsProxy(client.RemoteAddr()) {
		port.server.log.Warn("refused a connection from outside proxy-trusted-sources; connect through the load balancer, or add its address there",
			"remote", client.RemoteAddr(), "acceptor", port.endpoint.String())
		_ = client.Close()
		return
	}
	port.awaitRoom()
	if port.endpoint.Scheme == "tcp" && port.server.loops.take(port, client) {
		return
	}
	stream := newStream(port, client)
	if !port.server.admit(&stream.connection) {
		_ = client.Close()
		return
	}
	stream.start(nil, port.server.now()+port.handshakeTimeout)
}
