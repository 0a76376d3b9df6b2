package postgrestest

import (
	"net"
	"sync"
)

// Relay stands between a broker and its database, so that the link can fail.
type Relay struct {
	listener net.Listener
	target   string
	work     sync.WaitGroup

	mutex sync.Mutex
	// changed is broadcast with each change to the fields below.
	changed       *sync.Cond
	sockets       map[net.Conn]struct{}
	cut           bool
	holdsRequests bool
	holdsAnswers  bool
}

// NewRelay returns a relay to the server.
func (s *Server) NewRelay() (*Relay, error) { return NewRelay(s.Address) }

// NewRelay listens on a free loopback port for connections to a HOST:PORT, such as another broker's.
func NewRelay(target string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, target: target, sockets: map[net.Conn]struct{}{}}
	r.changed = sync.NewCond(&r.mutex)
	r.work.Go(r.accept)
	return r, nil
}

// URL is that of the database, through the relay.
func (r *Relay) URL() string { return URL(r.Address()) }

// Address is the relay's own HOST:PORT.
func (r *Relay) Address() string { return r.listener.Addr().String() }

func (r *Relay) accept() {
	for {
		client, err := r.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", r.target)
		if err != nil {
			_ = client.Close()
			continue
		}
		r.change(func() {
			r.sockets[client], r.sockets[server] = struct{}{}, struct{}{}
			r.work.Go(func() { r.pass(client, server, &r.holdsRequests) })
			r.work.Go(func() { r.pass(server, client, &r.holdsAnswers) })
		})
	}
}

func (r *Relay) pass(from, to net.Conn, held *bool) {
	buffer := make([]byte, 64<<10)
	for err := error(nil); err == nil; {
		var size int
		size, err = from.Read(buffer)
		r.mutex.Lock()
		for *held && !r.cut {
			r.changed.Wait()
		}
		_, open := r.sockets[to]
		r.mutex.Unlock()
		if !open {
			break
		}
		if _, writeErr := to.Write(buffer[:size]); writeErr != nil {
			break
		}
	}
	_ = to.Close()
	r.change(func() { delete(r.sockets, to) })
}

// change ends every connection if the link is cut.
func (r *Relay) change(apply func()) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if apply(); r.cut {
		for socket := range r.sockets {
			_ = socket.Close()
		}
		clear(r.sockets)
	}
	r.changed.Broadcast()
}

// Cut ends every connection, and each new one at once. What was held back is lost.
func (r *Relay) Cut() { r.change(func() { r.cut = true }) }

// Silence passes nothing in either direction, not even the end of a connection.
func (r *Relay) Silence() { r.change(func() { r.holdsRequests, r.holdsAnswers = true, true }) }

// HoldAnswers lets requests reach the database, and keeps its answers back.
func (r *Relay) HoldAnswers() { r.change(func() { r.holdsAnswers = true }) }

// Mend passes everything again, also what was held back on a connection that is still there.
func (r *Relay) Mend() {
	r.change(func() { r.cut, r.holdsRequests, r.holdsAnswers = false, false, false })
}

// Close ends the relay.
func (r *Relay) Close() {
	_ = r.listener.Close()
	r.Cut()
	r.work.Wait()
}
