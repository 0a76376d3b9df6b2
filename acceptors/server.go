// Package acceptors owns the broker's sockets and timers, and drives the
// protocols' state machines with them. It is a part of the broker and not for
// import.
//
// A connection (connection.go) holds all that is the same for every socket. Two
// drivers stand beneath it: gnet's event loops for plain TCP on Linux
// (loop*.go), and goroutines for TLS, WebSocket and other systems (stream.go).
package acceptors

import (
	"container/list"
	"log/slog"
	"runtime"
	"sync"
	"time"

	"github.com/trivium-mq/trivium/core/settings"
	"github.com/trivium-mq/trivium/protocols"
)

const (
	// reservedDescriptors are kept from clients: about 100 for data files, 256
	// for the admin port, and the rest for sockets on their way in or out.
	reservedDescriptors = 384
	// refusalQuiet without a refusal ends a shortage, so that the next is logged.
	refusalQuiet = time.Minute
)

// Options are what a Server needs.
type Options struct {
	// Config has been through settings.WithDefaults.
	Config    *settings.Config
	Protocols []protocols.Protocol
	// Log must limit its own rate, since clients can make it speak.
	Log *slog.Logger
	// QueuedLogins, unless nil, counts the logins that await a cheap check.
	QueuedLogins func() int
}

// Server is all the acceptors of one broker.
type Server struct {
	log       *slog.Logger
	epoch     time.Time
	acceptors []*acceptor
	// loops is nil where no acceptor can use them.
	loops          *loops
	maxConnections int
	handshakes     handshakes
	// These are the constants of those names, but in tests.
	finishTimeout, lingerTimeout, stopTimeout, stopLinger time.Duration

	stopping  chan struct{}
	stopOnce  sync.Once
	accepting sync.WaitGroup
	// working counts the connections, and the goroutines that may outlast one.
	working sync.WaitGroup

	mutex       sync.Mutex
	connections map[*connection]struct{}
	lastRefusal time.Time
	// pending lists the connections that have not logged in, the oldest first.
	pending      list.List
	pendingBytes int
	maxPending   int
	pendingGrace time.Duration
}

// Start binds every configured acceptor and serves them.
func Start(options Options) (*Server, error) {
	server := &Server{
		log:           options.Log,
		epoch:         time.Now(),
		finishTimeout: finishTimeout,
		lingerTimeout: lingerTimeout,
		stopTimeout:   stopTimeout,
		stopLinger:    stopLinger,
		handshakes:    handshakes{slots: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2)), queuedLogins: options.QueuedLogins},
		maxPending:    maxPending,
		pendingGrace:  pendingGrace,
		stopping:      make(chan struct{}),
		connections:   map[*connection]struct{}{},
	}
	for _, config := range options.Config.Acceptors {
		acceptor, err := listen(server, config, options)
		if err == nil {
			server.acceptors = append(server.acceptors, acceptor)
			if acceptor.endpoint.Scheme == "tcp" && server.loops == nil {
				server.loops, err = startLoops(server)
			}
		}
		if err != nil {
			server.Stop()
			return nil, err
		}
	}
	server.maxConnections = connectionLimit(options.Config.MaxConnections, descriptorLimit(), len(server.acceptors)+server.loops.descriptors())
	for _, acceptor := range server.acceptors {
		server.accepting.Go(acceptor.accept)
	}
	return server, nil
}

func connectionLimit(configured, descriptors, inUse int) int {
	limit := max(descriptors-inUse-reservedDescriptors, descriptors/4)
	if configured > 0 {
		return min(configured, limit)
	}
	return limit
}

// Endpoints returns the acceptors as bound, in the order of the configuration.
func (server *Server) Endpoints() []settings.Endpoint {
	endpoints := make([]settings.Endpoint, len(server.acceptors))
	for index, acceptor := range server.acceptors {
		endpoints[index] = acceptor.endpoint
	}
	return endpoints
}

// Probes returns a function for each event loop, which returns once that loop
// has shown life or has stopped.
func (server *Server) Probes() map[string]func() {
	return server.loops.probes()
}

// Stop closes the ports, tells every session to shut down, and returns once all
// are closed.
func (server *Server) Stop() {
	server.stopOnce.Do(func() {
		close(server.stopping)
		for _, acceptor := range server.acceptors {
			acceptor.close()
		}
		server.accepting.Wait()
		server.mutex.Lock()
		for connection := range server.connections {
			connection.post(eventStop)
		}
		server.mutex.Unlock()
		server.working.Wait()
		server.loops.stop()
	})
}

func (server *Server) isStopping() bool {
	select {
	case <-server.stopping:
		return true
	default:
		return false
	}
}

// now reads the monotonic clock only, which is the cheaper half of time.Now.
func (server *Server) now() time.Duration {
	return time.Since(server.epoch)
}

// admit counts a newcomer, unless the broker has no room for it.
func (server *Server) admit(newcomer *connection) bool {
	server.mutex.Lock()
	excess := len(server.connections) - server.maxConnections
	room := excess < 0 || (excess < maxDisplaced && server.displace())
	if room {
		newcomer.awaitsProxy = newcomer.acceptor.proxied
		newcomer.arrived, newcomer.place = server.now(), server.pending.PushBack(newcomer)
		server.connections[newcomer] = struct{}{}
		server.working.Add(1)
	}
	server.mutex.Unlock()
	if !room {
		server.noteRefusal("the connection limit is reached")
	}
	return room
}

// succeed gives one connection's place to another, which carries on its socket.
func (server *Server) succeed(previous, next *connection) {
	server.mutex.Lock()
	defer server.mutex.Unlock()
	delete(server.connections, previous)
	server.connections[next] = struct{}{}
	next.arrived, next.bytes = previous.arrived, previous.bytes
	if next.place, previous.place = previous.place, nil; next.place != nil {
		next.place.Value = next
	} else {
		next.post(eventDisplaced)
	}
	server.working.Add(1)
	if server.isStopping() {
		next.post(eventStop)
	}
}

func (server *Server) forget(closed *connection) {
	server.mutex.Lock()
	delete(server.connections, closed)
	server.unlist(closed)
	server.mutex.Unlock()
	server.working.Done()
}

// noteRefusal logs the first refusal of a shortage.
func (server *Server) noteRefusal(cause string) {
	server.mutex.Lock()
	first := time.Since(server.lastRefusal) > refusalQuiet
	server.lastRefusal = time.Now()
	count := len(server.connections)
	server.mutex.Unlock()
	if first {
		server.log.Warn("refusing new connections until there is room; raise the descriptor limit (ulimit -n) or max-connections",
			"cause", cause, "connections", count, "limit", server.maxConnections)
	}
}
