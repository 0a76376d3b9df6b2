package links

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates"
	"github.com/trivium-mq/trivium/protocols"
)

// The defaults of settings.Retry.
const (
	defaultRetryInterval    = 500 * time.Millisecond
	defaultRetryMultiplier  = 2
	defaultMaxRetryInterval = 10 * time.Second
	defaultConnectionTTL    = 10 * time.Second
)

// Dial says which broker to keep a connection with.
type Dial struct {
	// Service is what the other broker has passed to Serve, and Name is for the logs.
	Service, Name string
	// Connectors are tried in turn.
	Connectors []settings.Connector
	// ServerName, unless empty, is whom TLS expects in the place of the URL's host.
	ServerName string
	User       string
	Password   settings.Secret
	Retry      settings.Retry
	// Hello is for the other broker's Peer.Hello.
	Hello []byte
	// Connected starts each connection that the other broker has accepted, as a Handler's function would.
	Connected func(*Peer) (Handler, error)

	// plain, unless nil, says what to do with a broker that is no Trivium.
	plain func() *protocols.PlainLink
}

// Status is how a dialer stands.
type Status struct {
	Connected bool
	// Since is when that last changed.
	Since time.Time
	// URL is that of the connector last tried, and Problem why it is not connected.
	URL, Problem string
}

// Dialer connects, and connects again after a loss, until it is closed.
type Dialer struct {
	links *Links
	dial  Dial
	stop  context.CancelFunc
	done  chan struct{}

	mutex  sync.Mutex
	status Status
}

// Dial starts a dialer.
func (links *Links) Dial(dial Dial) *Dialer {
	retry := &dial.Retry
	retry.RetryInterval = cmp.Or(retry.RetryInterval, defaultRetryInterval)
	retry.RetryIntervalMultiplier = cmp.Or(retry.RetryIntervalMultiplier, defaultRetryMultiplier)
	retry.MaxRetryInterval = max(cmp.Or(retry.MaxRetryInterval, defaultMaxRetryInterval), retry.RetryInterval)
	retry.ConnectionTTL = cmp.Or(retry.ConnectionTTL, defaultConnectionTTL)
	ctx, stop := context.WithCancel(links.stopping)
	dialer := &Dialer{links: links, dial: dial, stop: stop, done: make(chan struct{})}
	dialer.status = Status{Since: time.Now(), Problem: "it has not connected yet"}
	if len(dial.Connectors) > 0 {
		dialer.status.URL = dial.Connectors[0].URL
	}
	if len(dial.Connectors) == 0 || !links.spawn(func() { dialer.run(ctx) }) {
		close(dialer.done)
	}
	return dialer
}

// Close waits for the connection's end, so a Handler must not call it.
func (dialer *Dialer) Close() {
	dialer.stop()
	<-dialer.done
}

// Status is safe for concurrent use.
func (dialer *Dialer) Status() Status {
	dialer.mutex.Lock()
	defer dialer.mutex.Unlock()
	return dialer.status
}

func (dialer *Dialer) run(ctx context.Context) {
	defer close(dialer.done)
	retry, connectors := dialer.dial.Retry, dialer.dial.Connectors
	pause := retry.RetryInterval
	for turn := 1; ; turn++ {
		connector := connectors[(turn-1)%len(connectors)]
		err := dialer.connect(ctx, connector)
		if ctx.Err() != nil {
			return
		}
		before := dialer.note(connector.URL, err)
		// One that is refused as soon as it has connected backs off like any other.
		if before.Connected && time.Since(before.Since) > pause {
			pause = retry.RetryInterval
		}
		// Every connector gets a try before the pause.
		if turn%len(connectors) != 0 {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
		pause = time.Duration(min(float64(pause)*retry.RetryIntervalMultiplier, float64(retry.MaxRetryInterval)))
	}
}

// note records a connection, or with an error its end, and logs what is new.
func (dialer *Dialer) note(url string, err error) (before Status) {
	dialer.mutex.Lock()
	defer dialer.mutex.Unlock()
	before = dialer.status
	now := Status{Connected: err == nil, Since: before.Since, URL: url}
	if now.Connected != before.Connected {
		now.Since = time.Now()
	}
	log := dialer.links.log.With("kind", dialer.dial.Service, "name", dialer.dial.Name, "url", url)
	if err == nil {
		log.Info("A link to another broker is connected")
	} else if now.Problem = err.Error(); now.Problem != before.Problem {
		log.Warn("A link to another broker is down, and will be tried again", "error", err)
	}
	dialer.status = now
	return before
}

// connect returns once the connection has ended, and its peer with it.
func (dialer *Dialer) connect(ctx context.Context, connector settings.Connector) error {
	links, dial := dialer.links, &dialer.dial
	if links.linker == nil {
		return errors.New("this broker has no AMQP")
	}
	endpoint, err := settings.ParseEndpoint(connector.URL)
	if err != nil {
		return err
	}
	options := protocols.Dial{
		Name: dial.Service + "/" + dial.Name + "/" + uuid.NewString()[:8], Host: cmp.Or(dial.ServerName, endpoint.Host), User: dial.User,
		HasCertificate: connector.CertificateFile+connector.KeyStorePath != "", IdleTimeout: dial.Retry.ConnectionTTL,
	}
	if options.Password, err = dial.Password.Read(); err != nil {
		return err
	}
	socket, err := dialer.open(ctx, endpoint, connector.TLS, options.Host)
	if err != nil {
		return err
	}
	var running sync.WaitGroup
	options.Ended = func(reason error) { err = reason }
	options.Piped = func(pipe *protocols.Pipe) {
		peer := links.newPeer(pipe, func(peer *Peer) (Handler, error) {
			dialer.note(connector.URL, nil)
			return dial.Connected(peer)
		})
		peer.dialed = true
		running.Go(func() {
			peer.sendGreeting(greeting{Service: dial.Service, Hello: dial.Hello})
			peer.run()
		})
	}
	if dial.plain != nil {
		options.Plain = dial.plain()
		options.Plain.Started = func() { dialer.note(connector.URL, nil) }
	}
	drive(ctx, socket, links.broker.Config(), func(transport protocols.Transport) protocols.Session {
		return links.linker.Dial(transport, options)
	})
	running.Wait()
	return cmp.Or(err, ErrLost)
}

func (dialer *Dialer) open(ctx context.Context, endpoint settings.Endpoint, trust settings.TLS, host string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, max(dialer.dial.Retry.ConnectionTTL, time.Second))
	defer cancel()
	if !endpoint.Secure() {
		return new(net.Dialer).DialContext(ctx, "tcp", endpoint.Address())
	}
	// The files are read for each connection, so a renewed certificate needs no restart.
	source, err := certificates.Open(trust, dialer.links.log)
	if err != nil {
		return nil, fmt.Errorf("cannot read the connector's certificates: %w", err)
	}
	defer source.Close()
	return (&tls.Dialer{Config: source.Client(host)}).DialContext(ctx, "tcp", endpoint.Address())
}
