// Package admin is the HTTP port: the admin API, messaging over HTTP, the
// console's logins, metrics and health. It is a part of the broker and not for import.
package admin

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/ratelog"
	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/internal/certificates"
	"github.com/trivium-mq/trivium/internal/login"
)

const (
	maxHeaderBytes = 64 << 10
	headerTimeout  = 10 * time.Second
	idleTimeout    = time.Minute
)

// Options say what the port serves.
type Options struct {
	// Config has been checked and has its defaults.
	Config        *settings.Config
	Authenticator *login.Service
	Node          Node
}

// Server is a listening admin port.
type Server struct {
	config        *settings.Config
	authenticator *login.Service
	node          Node
	url           string
	// tls is nil on a plain port.
	tls *certificates.Source

	// log and refusals are rate-limited. The audit log leaves no change out.
	log, audit, refusals *slog.Logger

	http        http.Server
	connections connections
	pools       pools
	tenures     tenures
	sessions    sessions
	leases      leases
	meters      *meters

	stopping context.Context
	stop     context.CancelFunc
	working  sync.WaitGroup
}

// Listen opens the port.
func Listen(options Options) (*Server, error) {
	config := options.Config
	audit := config.Logger.With("component", "audit")
	log := config.Logger.With("component", "admin")
	server := &Server{
		config: config, authenticator: options.Authenticator, node: options.Node,
		log: ratelog.New(log), audit: audit, refusals: ratelog.New(audit),
		pools: newPools(), leases: leases{places: places{size: maxLeases}}, meters: newMeters(),
	}
	listener, err := server.listen(log)
	if err != nil {
		return nil, err
	}
	server.stopping, server.stop = context.WithCancel(context.Background())
	server.http = http.Server{
		Handler:           server.handler(),
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		Protocols:         new(http.Protocols),
		BaseContext:       func(net.Listener) context.Context { return server.stopping },
		ConnContext:       server.connections.admit,
		ConnState:         server.connections.follow,
		// Its lines are about single connections, and a failed accept is retried.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	// With one request to a connection, the limit on connections bounds both.
	server.http.Protocols.SetHTTP1(true)
	server.working.Go(func() { _ = server.http.Serve(listener) })
	server.working.Go(func() { server.meters.sampleLoops(server.stopping, server.node) })
	return server, nil
}

func (server *Server) listen(log *slog.Logger) (net.Listener, error) {
	given := server.config.Admin
	listener, err := net.Listen("tcp", given.Listen)
	if err != nil {
		if failure, ok := errors.AsType[*net.OpError](err); ok {
			err = failure.Err
		}
		return nil, fmt.Errorf("cannot listen on the admin address %s: %w", given.Listen, err)
	}
	host, _, _ := net.SplitHostPort(given.Listen)
	port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
	address := net.JoinHostPort(cmp.Or(host, "0.0.0.0"), port)
	// Browsers share a host's cookies among its ports.
	server.sessions.cookie = "trivium-session-" + port
	if !settings.AdminSecure(given) {
		server.url = "http://" + address
		return listener, nil
	}
	if server.tls, err = certificates.Open(given.TLS, log); err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("the admin port: %w", err)
	}
	server.url = "https://" + address
	return tls.NewListener(listener, server.tls.Server()), nil
}

// URL is the port's address, as bound.
func (server *Server) URL() string { return server.url }

// Stop closes the port and its connections.
func (server *Server) Stop() {
	server.Release()
	server.stop()
	_ = server.http.Close()
	server.working.Wait()
	server.connections.serving.Wait()
	if server.tls != nil {
		server.tls.Close()
	}
}
