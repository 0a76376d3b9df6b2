package admin

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"slices"
	"sync"
)

// maxConnections keeps the port within the descriptors that the acceptors leave.
const maxConnections = 256

// A pool bounds the requests of one kind, so that no kind starves another.
// Together they hold fewer than maxConnections, which leaves room for /healthz.
type pool struct {
	kind   string
	places places
}

type pools struct {
	messaging, acks, operations, longWork, backups, scrapes, issuers *pool
}

func newPools() pools {
	sized := func(kind string, size int) *pool { return &pool{kind, places{size: size}} }
	return pools{
		messaging:  sized("sends and receives", 128),
		acks:       sized("acks", 48),
		operations: sized("operations", 32),
		longWork:   sized("purges, moves, replays, drains and profiles", 8),
		backups:    sized("backup", 1),
		scrapes:    sized("scrapes", 4),
		issuers:    sized("logins at an issuer", 4),
	}
}

// connections makes room for a new connection by closing the one that has gone
// longest without a request in a pool. Whoever holds idle or unfinished requests
// open therefore keeps nobody out.
type connections struct {
	mutex sync.Mutex
	// open has the most recently used last.
	open    []*connection
	serving sync.WaitGroup
}

type connection struct {
	net.Conn
	pinned bool
}

type connectionKey struct{}

// cut never waits, as closing a TLS connection in order may.
func (c *connection) cut() {
	socket := c.Conn
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	_ = socket.Close()
}

func (all *connections) admit(ctx context.Context, socket net.Conn) context.Context {
	all.serving.Add(1)
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if len(all.open) >= maxConnections {
		oldest := slices.IndexFunc(all.open, func(c *connection) bool { return !c.pinned })
		all.open[oldest].cut()
		all.open = slices.Delete(all.open, oldest, oldest+1)
	}
	admitted := &connection{Conn: socket}
	all.open = append(all.open, admitted)
	return context.WithValue(ctx, connectionKey{}, admitted)
}

func (all *connections) follow(socket net.Conn, state http.ConnState) {
	if state != http.StateClosed {
		return
	}
	defer all.serving.Done()
	all.mutex.Lock()
	defer all.mutex.Unlock()
	all.open = slices.DeleteFunc(all.open, func(c *connection) bool { return c.Conn == socket })
}

// pin says whether a connection has a request in a pool.
func (all *connections) pin(c *connection, pinned bool) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	c.pinned = pinned
	if index := slices.Index(all.open, c); index >= 0 {
		all.open = append(slices.Delete(all.open, index, index+1), c)
	}
}
