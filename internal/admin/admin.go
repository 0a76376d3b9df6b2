// Package admin is the HTTP port for operators. It is a part of the broker and
// not for import.
package admin

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// maxConnections keeps the port within the descriptors that the acceptors leave.
	maxConnections = 16
	maxHeaderBytes = 32 << 10
	timeout        = 5 * time.Second
)

// Server is a listening admin port.
type Server struct {
	http        http.Server
	url         string
	serving     sync.WaitGroup
	connections atomic.Int32
}

// Start serves on HOST:PORT. health returns what is wrong with the broker, if anything.
func Start(address string, health func() error, log *slog.Logger) (*Server, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		if failure, ok := errors.AsType[*net.OpError](err); ok {
			err = failure.Err
		}
		return nil, fmt.Errorf("cannot listen on the admin address %s: %w", address, err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /healthz", func(response http.ResponseWriter, _ *http.Request) {
		response.Header().Set("Cache-Control", "no-store")
		if err := health(); err != nil {
			http.Error(response, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(response, "ok")
	})
	host, _, _ := net.SplitHostPort(address)
	if host == "" {
		host = "0.0.0.0"
	}
	server := &Server{url: "http://" + net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))}
	server.http = http.Server{
		Handler:        routes,
		ReadTimeout:    timeout,
		WriteTimeout:   timeout,
		MaxHeaderBytes: maxHeaderBytes,
		ConnState:      server.count,
		// Its lines are about single connections, and a failed accept is retried.
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
	}
	server.serving.Go(func() { _ = server.http.Serve(listener) })
	return server, nil
}

func (server *Server) count(conn net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		if server.connections.Add(1) > maxConnections {
			_ = conn.Close()
		}
	case http.StateClosed:
		server.connections.Add(-1)
	default:
	}
}

// URL is the port's address, as bound.
func (server *Server) URL() string { return server.url }

// Stop closes the port and its connections.
func (server *Server) Stop() {
	_ = server.http.Close()
	server.serving.Wait()
}
