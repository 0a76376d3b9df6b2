package connectors

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/Azure/go-amqp"

	"github.com/trivium-mq/trivium/core/message"
	"github.com/trivium-mq/trivium/internal/sealed"
)

const (
	firstReconnectDelay      = 10 * time.Millisecond
	defaultMaxReconnectDelay = 5 * time.Second
	handshakeTimeout         = 15 * time.Second
	closeTimeout             = 5 * time.Second
)

// TCPOptions tune the TCP connector. The zero value suits most programs.
type TCPOptions struct {
	// TLSConfig is for a tls:// URL. Nil trusts the system's authorities. A client
	// certificate in it logs in as the user whom it names.
	TLSConfig *tls.Config
	// MaxReconnectDelay caps the pause between two attempts to reconnect, which
	// doubles from 10 ms. Zero means 5 s.
	MaxReconnectDelay time.Duration
}

// TCP returns a connector that speaks AMQP 1.0 to the broker at tcp://HOST:PORT
// or tls://HOST:PORT. Connect tries once. A connection that breaks later comes
// back by itself, with its receivers, and calls wait for it meanwhile.
//
// It holds each body in memory and has no transactions.
func TCP(brokerURL string, options TCPOptions) Connector {
	return &tcpConnector{url: brokerURL, options: options}
}

type tcpConnector struct {
	sealed.Mark
	url     string
	options TCPOptions
}

func (connector *tcpConnector) Connect(ctx context.Context, options ConnectOptions) (Connection, error) {
	broker, err := url.Parse(connector.url)
	switch {
	case err != nil || broker.Scheme != "tcp" && broker.Scheme != "tls" || broker.Port() == "" || broker.User != nil:
		// The URL is not quoted, for it may hold a password.
		return nil, invalid(errors.New("the broker's URL must be tcp://HOST:PORT or tls://HOST:PORT"))
	case broker.Scheme == "tcp" && connector.options.TLSConfig != nil:
		return nil, invalid(errors.New("a TLSConfig needs a tls:// URL"))
	case connector.options.MaxReconnectDelay < 0:
		return nil, invalid(errors.New("MaxReconnectDelay is negative"))
	}
	connection := newTCPConnection(broker, connector.options, options)
	first, err := connection.dial(ctx)
	if err != nil {
		connection.cancel(err)
		return nil, cmp.Or(ctx.Err(), err)
	}
	connection.wire = first
	go connection.supervise(first)
	return connection, nil
}

func (c *tcpConnection) dial(ctx context.Context) (*wire, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	password := c.identity.Password
	if c.identity.Token != nil {
		var err error
		if password, err = c.identity.Token(ctx); err != nil {
			return nil, fmt.Errorf("getting a token: %w", err)
		}
	}
	dial := new(net.Dialer).DialContext
	if c.broker.Scheme == "tls" {
		dial = (&tls.Dialer{Config: c.options.TLSConfig}).DialContext
	}
	socket, err := dial(ctx, "tcp", c.broker.Host)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDisconnected, err)
	}
	// go-amqp's handshake heeds a deadline, but not a cancellation.
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()

	// Under ANONYMOUS, the broker goes by the client's certificate if that is a user's.
	login := amqp.SASLTypeAnonymous()
	if c.identity.User != "" || password != "" {
		login = amqp.SASLTypePlain(c.identity.User, password)
	}
	opened := &wire{socket: socket, senders: map[message.Destination]*sender{}}
	opened.conn, err = amqp.NewConn(ctx, socket, &amqp.ConnOptions{ContainerID: c.containerID, HostName: c.broker.Hostname(), SASLType: login})
	if err != nil {
		_ = socket.Close()
		return nil, handshakeError(err)
	}
	if opened.session, err = opened.conn.NewSession(ctx, nil); err != nil {
		opened.drop()
		return nil, handshakeError(err)
	}
	return opened, nil
}
